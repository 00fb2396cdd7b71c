"""Only a decided pass exits with 0, whatever died on the way."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.project import wait_until
from tests.support.quizzes import quiz_spec, run_quiz

COMPASS = [sys.executable, "-m", "airflow_compass"]
GATES = [{"model": "m", "min_score": 90}]


@pytest.mark.parametrize("keys", [{"gates": GATES}, {"quality": {"block": ["empty"]}}], ids=["gate", "quality"])
def test_a_run_that_stopped_before_its_gate_is_undecided(project, monkeypatch, keys):
    def die(run):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("airflow_compass.runners.local.decide_gates", die)
        assert run_quiz(project, {"m": "+-"}, **keys).status == 130
    result = project.compass("summary", project.work_dir)
    assert (result.status, "undecided" in result.err) == (1, True)
    advised = result.err.partition("To decide it: compass ")[2].split()
    assert project.compass(*advised).status == (3 if "gates" in keys else 0)


@pytest.mark.parametrize(
    "source",
    [
        "import os\ndef score(*_): os._exit(0)",
        "import os\nos._exit(0)",
        "import ctypes\ndef score(*_): ctypes.CDLL(None).exit(0)",
        "import os\ndef score(*_): os.execvp('true', ['true'])",
    ],
)
def test_a_scorer_that_ends_the_process_with_0_does_not_pass(project, source):
    project.write("own.py", source)
    spec = project.spec(**quiz_spec(project, {"m": "+-"}, dataset={"scorer": "own.py:score"}, gates=GATES))
    ended = subprocess.run([*COMPASS, "run", spec], capture_output=True, text=True)
    assert (ended.returncode, "before it was done" in ended.stderr) == (1, True)


def test_nothing_turns_a_verdict_into_0_afterwards(project):
    project.write("own.py", "import atexit, os\natexit.register(os._exit, 0)\ndef score(*_): return False")
    spec = project.spec(**quiz_spec(project, {"m": "+-"}, dataset={"scorer": "own.py:score"}, gates=GATES))
    assert subprocess.run([*COMPASS, "run", spec], capture_output=True).returncode == 3


def test_a_module_that_exits_as_it_is_imported_is_bad_input(project, monkeypatch):
    project.write("leaving.py", "raise SystemExit(0)")
    monkeypatch.syspath_prepend(project.folder)
    assert run_quiz(project, {"m": "+"}, dataset={"scorer": "leaving:score"}).status == 2


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["run", "spec.yaml"], 3),
        (["run", "spec.yaml", "--config-verbose"], 1),
        (["summary", "work"], 3),
        (["samples", "work"], 0),
    ],
)
def test_a_reader_that_has_left_changes_no_verdict(project, arguments, status):
    run_quiz(project, {"m": "+-"}, gates=GATES)
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.call([*COMPASS, *arguments], cwd=project.folder, stdout=writer) == status
    os.close(writer)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_whole_group_interrupts_once_and_saves_the_replies(project, fake_llm, sent):
    server = fake_llm("--latency", 0.05)
    spec = project.spec(models=[server.model(concurrency=2)], datasets=[project.sums(400)])

    def heed_signals():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    options = {"start_new_session": True, "preexec_fn": heed_signals, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMPASS, "run", spec], **options) as process:
        wait_until(lambda: server.stats["completions"] > 5)
        os.killpg(process.pid, sent)
        assert b"Traceback" not in process.communicate()[1]
    assert (process.returncode, list(project.work_dir.rglob("*.journal"))) == (130, [])
