"""The metrics and traits that scorers declare, and how a plan stores them."""

import pytest

from airflow_compass.errors import InputError
from airflow_compass.records import PlannedDataset, Reply, Sample
from airflow_compass.scoring import Attempt, Metric, open_scorer, plan_scorer
from airflow_compass.scoring.registry import default_method

FIRST_RELEASE_SCORERS = [
    *("choice", "letters", "number", "math", "arithmetic", "exact", "f1", "rouge", "perplexity", "next_words"),
    *("instructions", "code", "execution", "judge", "pairwise"),
    {"choice": {"circular": True}},
    {"bleu": {"first_reference": True}},
    {"longbench": {"measure": "f1"}},
    {"cascade": ["exact", "judge"]},
    {"by_subset": {"scorers": {"a": {"name": "rouge", "version": "1"}}}},
]


def planned_dataset(scorer, turns=1):
    planned = plan_scorer(scorer, "test").model_copy(update={"turns": turns})
    return PlannedDataset(
        name="quiz",
        content="",
        protocol="",
        method="gen",
        scorer=planned,
        metrics=open_scorer(planned).metrics,
        repeats=1,
        subsets=[],
        mean_prompt_length=1,
    )


@pytest.mark.parametrize("scorer", FIRST_RELEASE_SCORERS, ids=str)
def test_a_plan_gives_the_declarations_back_whether_or_not_it_stores_them(scorer):
    dataset = planned_dataset(scorer)
    assert PlannedDataset.model_validate_json(dataset.model_dump_json()) == dataset

    stored = dataset.model_dump()
    del stored["scorer"]["traits"], stored["scorer"]["metrics"]
    older = PlannedDataset.model_validate(stored)
    assert older.scorer.traits == dataset.scorer.traits
    # In those plans, only the verdicts' counts tell a ratio from a mean.
    expected = [
        metric.model_copy(update={"total": "mean"}) if metric.total == "ratio" else metric
        for metric in dataset.scorer.metrics
    ]
    assert list(older.scorer.metrics) == expected


def test_the_declarations_stay_out_of_what_protocols_digest():
    steps = [{"name": name, "version": plan_scorer(name, "test").version} for name in ("exact", "judge")]
    assert plan_scorer({"cascade": ["exact", "judge"]}, "test").model_dump() == {
        "name": "cascade",
        "settings": {"steps": steps},
        "version": "1",
        "source": None,
        "turns": 1,
    }


def test_a_turns_metric_is_totalled_as_the_scorers_own():
    assert planned_dataset("bleu", turns=2).metric("turn_2_chrf").total == "chrf"


def test_a_users_metric_is_a_bounded_mean_whatever_it_is_called(project):
    file = project.write("own.py", "def score(response, reference, row):\n    return {'perplexity': 0.5}\n")
    assert planned_dataset(f"{file}:score").metric("perplexity") == Metric(name="perplexity")


@pytest.mark.parametrize("scorer", ["exact", "f1", "bleu", {"letters": {"last_letter": True}}, "instructions"], ids=str)
def test_a_scorer_gives_its_declared_metrics_with_counts_for_those_that_are_no_mean(scorer):
    row = {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}
    sample = Sample(index=0, question=[], reference="B", row=row)
    opened = open_scorer(plan_scorer(scorer, "test"))
    score = opened.score(Attempt(sample, Reply(text="B")))
    assert tuple(score.values) == opened.metrics
    summed = {metric.name for metric in opened.declared_metrics if metric.total != "mean"}
    assert score.counts.keys() == opened.counts_without_answer(sample).keys() == summed


@pytest.mark.parametrize("fields", [{"bounded": False}, {"total": "perplexity"}, {"lower_is_better": True}], ids=str)
def test_a_metric_that_cannot_be_totalled_as_declared_is_refused(fields):
    with pytest.raises(ValueError, match=r"bounded|lower_is_better"):
        Metric(name="mine", **fields)


@pytest.mark.parametrize(
    "step", ["pairwise", "perplexity", {"choice": {"circular": True}}, {"cascade": ["exact", "f1"]}], ids=str
)
def test_a_cascade_refuses_a_step_that_cannot_accept_one_reply(step):
    with pytest.raises(InputError, match="cannot be a step"):
        plan_scorer({"cascade": ["exact", step]}, "test")


def test_the_default_method_is_the_scorers_first():
    scorers = ["perplexity", "choice", "own.py:score", None]
    assert [default_method(scorer) for scorer in scorers] == ["ppl", "gen", "gen", "gen"]
