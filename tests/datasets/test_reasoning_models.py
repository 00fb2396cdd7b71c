"""A served model that thinks at length gets full marks on the catalog, with no setting but its address."""

import pytest

from airflow_compass.backends import as_messages
from airflow_compass.records import Access
from airflow_compass.results.reader import RunReader
from airflow_compass.runners.planning import trial_plan
from airflow_compass.scoring import open_scorer
from airflow_compass.spec import Spec
from airflow_compass.store import WorkDir
from tests.support.thinkers import thinker

# One entry for each kind of limit, stop and scorer.
ENTRIES = ["mmlu", "gsm8k", "mgsm", "drop", "bbh", "nq_open", "lambada", "math_500", "needle"]


def right_replies(project, spec):
    """The reply that earns full marks, by the last message of each prompt."""
    replies = {}
    with trial_plan(Spec(**spec), WorkDir(str(project.folder / "trial")), lambda _: Access()) as (folder, plan):
        for shard in plan.shards:
            scorer = open_scorer(plan.datasets[shard.pieces[0].dataset].scorer)
            for sample, request in RunReader(folder, plan).requests(shard):
                replies[as_messages(request)[-1]["content"]] = scorer.right_reply(sample)
    return replies


@pytest.mark.slow
@pytest.mark.parametrize("style", ["field", "closing tag"])
def test_a_thinking_model_gets_full_marks(project, scripted, data_dir, style):
    replies = {}
    server = scripted(thinker(style, answer=replies.__getitem__))
    datasets = [{"name": name, "method": "gen", "first": 1} for name in ENTRIES]
    spec = {"models": [server.model(concurrency=8)], "datasets": datasets}
    replies |= right_replies(project, spec)
    result = project.run(**spec)
    assert {name: result.row(dataset=name)["score"] for name in ENTRIES} == dict.fromkeys(ENTRIES, 100)
