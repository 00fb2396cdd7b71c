"""Any one changed byte of a run's files gives the same score, or an error that names the file."""

import contextlib
import json
import random
import shutil

import pytest

from airflow_compass.errors import CompassError
from airflow_compass.records import Reply
from airflow_compass.store import Location, RunFolder, packs
from tests.support.quizzes import decision_of, quiz_spec, results, run_quiz
from tests.support.upgrades import earlier_release

BOUND = {"model": "new", "min_score": 0}
LAST_PASSED = {"model": "new", "baseline": {"last_passed": True}, "max_drop": 50, "on_inconclusive": "pass"}


def changes_of(content, masks=(0x02, 0xFF)):
    for position, byte in enumerate(content):
        for mask in masks:
            yield content[:position] + bytes([byte ^ mask]) + content[position + 1 :]


@contextlib.contextmanager
def damaged(path):
    """Change a byte in the middle of a pack, or the last digit of a JSON file's first score or count of samples."""
    content = path.read_bytes()
    if path.suffix == ".gz":
        position = len(content) // 2
    else:
        position = content.index(b",", content.index(b'"samples": ' if b'"samples": ' in content else b'"score": ')) - 1
    path.write_bytes(content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :])
    yield
    path.write_bytes(content)


def read_whole(file):
    pack = packs.Pack(file)
    return pack.header, list(pack)


def test_each_byte_of_a_pack_is_checked(tmp_path):
    path = tmp_path / "replies.jsonl.gz"
    file = Location.of(path)
    packs.write_pack(file, {"shard": "a1"}, [packs.line_of(Reply(text=f"It is {number}.")) for number in range(9)])
    expected, errors = read_whole(file), []
    for content in changes_of(path.read_bytes()):
        path.write_bytes(content)
        try:
            assert read_whole(file) == expected
        except CompassError as error:
            errors.append(str(error))
    assert errors
    assert all(str(path) in error for error in errors)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("configs/plan.json", RunFolder.plan),
        ("summary/summary.json", RunFolder.summary),
        ("summary/gate.json", RunFolder.gate),
    ],
)
def test_the_plan_the_summary_and_the_decision_are_checked(project, name, read):
    folder = run_quiz(project, {"new": results(2, 1)}, gates=[BOUND]).folder
    run, path = RunFolder(Location.of(folder)), folder / name
    expected, intact, errors = read(run), path.read_bytes(), []
    changes = list(changes_of(intact, masks=[0x01]))
    for content in changes[::11] + changes[-40:]:
        path.write_bytes(content)
        try:
            assert read(run) == expected
        except CompassError as error:
            errors.append(str(error))
    assert len(errors) > len(intact) // 11
    assert all(str(path) in error for error in errors)

    without_checksum = {key: value for key, value in json.loads(intact).items() if key != "checksum"}
    path.write_text(json.dumps(without_checksum, indent=2) + "\n")
    assert read(run) == expected


@pytest.mark.parametrize("pattern", ["shards/*/replies*", "shards/*/verdicts*", "samples/*/*"])
def test_commands_give_the_same_result_or_name_the_file_and_a_rerun_mends_it(project, pattern):
    spec = quiz_spec(project, {"old": results(5, 3), "new": results(7, 1)}, sharding={"max_samples": 4})
    first = project.run(**spec)
    rows = first.summary["rows"]
    commands = [("compare", first.folder, "old", "new", "--json"), ("samples", first.folder)]
    expected = [project.compass(*command).out for command in commands]
    path = random.Random(0).choice(sorted(first.folder.glob(pattern)))
    with damaged(path):
        compared, listed = (project.compass(*command) for command in commands)
        assert compared.out == expected[0] or str(path) in compared.err
        assert listed.out == expected[1] or str(path) in listed.err
        again = project.run("-r", "-m", "viz", **spec)
        if again.status == 0:
            assert again.summary["rows"] == rows
        else:
            assert str(path) in again.out + again.err
        mended = project.run("-r", **spec)
        assert (mended.status, mended.summary["rows"]) == (0, rows)
        assert project.compass("samples", mended.folder).out == expected[1]


@pytest.mark.parametrize("is_rescored", [False, True])
@pytest.mark.parametrize(
    "pattern",
    ["shards/*/replies*", "shards/*/verdicts*", "configs/plan.json", "summary/summary.json", "summary/gate.json"],
)
def test_a_gate_never_decides_on_a_damaged_baseline_or_goes_back_to_an_older_one(project, pattern, is_rescored):
    def run(marks, gate):
        return run_quiz(project, {"new": marks}, gates=[gate], sharding={"max_samples": 4})

    with earlier_release() if is_rescored else contextlib.nullcontext():
        run(results(2, 6), BOUND)
        baseline = run(results(7, 1), BOUND).folder
    clean = run(results(6, 2), LAST_PASSED)
    expected = decision_of(clean)["checks"][0]["comparison"]
    shutil.rmtree(clean.folder)
    path = min(baseline.glob(pattern))
    with damaged(path):
        result = run(results(6, 2), LAST_PASSED)
    if result.status == 0:
        assert decision_of(result)["checks"][0]["comparison"] == expected
    else:
        assert str(path) in result.out + result.err


def test_damaged_verdicts_on_a_baseline_are_made_again(project):
    with earlier_release():
        run_quiz(project, {"new": results(7, 1)}, gates=[BOUND])
    first = run_quiz(project, {"new": results(6, 2)}, gates=[LAST_PASSED])
    expected = decision_of(first)["checks"][0]["comparison"]
    shutil.rmtree(first.folder / "decisions")
    (first.folder / "summary/gate.json").unlink()
    [path] = first.folder.glob("rescored/*/*")
    with damaged(path):
        again = project.compass("run", project.folder / "spec.yaml", "-r", "-m", "viz")
    assert decision_of(again)["checks"][0]["comparison"] == expected
    assert str(path) in again.err
