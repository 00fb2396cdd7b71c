"""The pages of runs from before and after a scorer's new version."""

from airflow_compass import Leaderboard
from airflow_compass.scoring.number import NumberScorer
from tests.leaderboard.test_pages import id_of
from tests.support.quizzes import results, run_quiz
from tests.support.upgrades import earlier_release


def test_versions_are_ranked_apart_and_compared_by_the_stored_verdicts(project, open_client, monkeypatch):
    with earlier_release():
        old = run_quiz(project, {"prod": results(20)})
    gate = {"model": "new", "baseline": {"run": old.folder.name, "model": "prod"}, "max_drop": 1}
    gated = run_quiz(project, {"new": results(14, 6)}, gates=[gate])
    ungated = run_quiz(project, {"other": results(12, 8)})
    monkeypatch.setattr(NumberScorer, "__init__", None)

    table = Leaderboard(str(project.work_dir)).table().set_index("model")
    assert table.loc["prod", "protocol"] != table.loc["new", "protocol"]
    assert (table.loc["prod", "score"], table.loc["prod", "rank"], table.loc["new", "rank"]) == (50, 1, 1)

    client = open_client()
    baseline = {"baseline_run": id_of(old), "baseline": "prod"}
    flips = client.get("/flips", params=baseline | {"run": id_of(gated), "candidate": "new", "dataset": "quiz"})
    assert ("6 got worse" in flips.text, "Its old accuracy is 50.00" in flips.text) == (True, True)
    compared = client.get("/compare", params=baseline | {"run": id_of(ungated), "candidate": "other"})
    assert "must be rescored, and are not" in compared.text
