"""A work dir that a release wrote keeps opening, and keeps sparing requests. Only the command line is used."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from airflow_compass import Leaderboard
from tests.release.server import serve

FROZEN = Path(__file__).parent / "810d98c"
EXPECTED = json.loads((FROZEN / "expected.json").read_text())
RUNS = EXPECTED["runs"]
FINISHED = ("gated", "held", "judged")


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(FROZEN / "evals", tmp_path, dirs_exist_ok=True)
    shutil.copytree(FROZEN / "work", tmp_path / "work")
    return tmp_path


@pytest.fixture
def compass(folder):
    def run(*arguments):
        command = [sys.executable, "-m", "airflow_compass", *map(str, arguments)]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    return run


@pytest.fixture
def server():
    with serve() as started:
        yield started


def newest(folder, file):
    return json.loads((max((folder / "work").glob("2*")) / "summary" / file).read_text())


def scores(summary):
    return {(row["model"], row["dataset"]): row["score"] for row in summary["rows"]}


@pytest.mark.parametrize("name", FINISHED)
def test_a_run_opens_with_its_scores_verdict_and_samples(compass, name):
    expected = RUNS[name]
    summary = compass("summary", f"work/{expected['run']}")
    assert summary.returncode == expected["status"]
    printed = [line.split() for line in summary.stdout.splitlines()]
    for row in (line.split() for line in expected["table"].splitlines()[1:]):
        assert row in [words[: len(row)] for words in printed]
    samples = map(json.loads, compass("samples", f"work/{expected['run']}").stdout.splitlines())
    for sample, released in zip(samples, expected["samples"], strict=True):
        assert sample.items() >= released.items()


def test_two_of_its_models_can_be_compared(compass):
    result = compass("compare", f"work/{RUNS['gated']['run']}", "prod", "candidate", "--max-drop", 1, "--json")
    sums = json.loads(result.stdout)["comparisons"][0]
    assert (result.returncode, sums["difference"], sums["better"], sums["worse"]) == (0, 5, 2, 0)


@pytest.mark.parametrize("name", FINISHED)
def test_a_rerun_sends_no_request(compass, folder, server, name):
    result = compass("run", f"{name}.yaml", "-w", "work")
    assert (result.returncode, server.calls) == (RUNS[name]["status"], [])
    released = scores(json.loads((FROZEN / f"work/{RUNS[name]['run']}/summary/summary.json").read_text()))
    whole = [key for key in released if key[1] in ("sums", "faq")]
    assert [scores(newest(folder, "summary.json"))[key] for key in whole] == [released[key] for key in whole]


@pytest.mark.parametrize("baseline", [{"last_passed": True}, {"run": RUNS["gated"]["run"]}])
@pytest.mark.parametrize(
    ("model", "revision", "status", "difference"), [("candidate", "2", 0, 0), ("worse", "3", 3, -45)]
)
def test_a_run_serves_as_a_baseline(compass, folder, server, baseline, model, revision, status, difference):
    spec = yaml.safe_load((folder / "held.yaml").read_text())
    spec["models"][0] |= {"model": model, "revision": revision}
    spec["gates"][0]["baseline"] = baseline
    (folder / "next.yaml").write_text(yaml.safe_dump(spec))
    assert compass("run", "next.yaml", "-w", "work").returncode == status
    comparison = newest(folder, "gate.json")["checks"][0]["comparison"]
    assert (comparison["baseline"]["run"], comparison["difference"]) == (RUNS["gated"]["run"], difference)
    assert comparison["rescored"] == {"metric": "accuracy", "old_score": 95}


def test_first_keeps_the_protocol_that_limit_had(compass, folder, server):
    spec = yaml.safe_load((folder / "gated.yaml").read_text().replace("limit: 12", "first: 12"))
    spec["gates"] = [{"model": "candidate", "dataset": "head", "baseline": {"last_passed": True}, "max_drop": 0}]
    (folder / "next.yaml").write_text(yaml.safe_dump(spec))
    assert (compass("run", "next.yaml", "-w", "work").returncode, server.calls) == (0, [])
    assert newest(folder, "gate.json")["checks"][0]["comparison"]["baseline"]["run"] == RUNS["gated"]["run"]


@pytest.mark.parametrize("mode", ["all", "eval", "viz"])
def test_reuse_leaves_a_shipped_run_as_it_is(compass, folder, server, mode):
    shipped = f"work/{RUNS['gated']['run']}"
    compass("run", "gated.yaml", "-w", "work", "--reuse", RUNS["gated"]["run"], "--mode", mode).check_returncode()
    assert subprocess.call(["diff", "--recursive", FROZEN / shipped, folder / shipped]) == 0


def test_its_replies_are_scored_again_in_a_new_run_without_the_cache(compass, folder, server):
    shutil.rmtree(folder / "work/.cache")
    result = compass("run", "held.yaml", "-w", "work", "--reuse", RUNS["held"]["run"], "--mode", "eval")
    summary = newest(folder, "summary.json")
    assert (result.returncode, server.calls, scores(summary)) == (3, [], {("candidate", "sums"): 50})
    assert summary["run"] != RUNS["held"]["run"]


def test_a_killed_run_is_carried_on_with_only_what_it_lacks(compass, folder, server):
    killed = RUNS["killed"]
    assert compass("summary", f"work/{killed['run']}").returncode != 0
    result = compass("run", "killed.yaml", "-w", "work", "--reuse")
    assert (result.returncode, len(server.calls)) == (0, 40 - killed["replies"])
    summary = newest(folder, "summary.json")
    assert (summary["run"], scores(summary)) == (killed["run"], {("unpinned", "sums"): 80})


def test_its_cache_is_listed(compass):
    listed = [line.split() for line in compass("cache", "size", "work").stdout.splitlines()]
    assert {"candidate", "prod", "judge"} <= {word for words in listed for word in words}


def test_its_database_opens_whole(folder):
    frame = Leaderboard(database=f"sqlite:///{folder}/work/leaderboard.db").scores()
    rows = json.loads(frame.to_json(orient="records", date_format="iso"))
    for row, released in zip(rows, EXPECTED["leaderboard"], strict=True):
        assert row.items() >= released.items()


def test_its_runs_fill_a_new_leaderboard_and_its_pages(compass, folder):
    assert compass("leaderboard", "work", "--rebuild").returncode == 0
    found = Leaderboard(str(folder / "work")).scores()
    assert sorted(found["score"]) == pytest.approx(sorted(row["score"] for row in EXPECTED["leaderboard"]))
    assert compass("leaderboard", "work", "--export", "site", "--samples").returncode == 0
    pages = "".join(page.read_text() for page in (folder / "site").rglob("*.html"))
    assert all(RUNS[name]["run"] in pages for name in FINISHED)
    assert "What is 39 + 7?" in pages
