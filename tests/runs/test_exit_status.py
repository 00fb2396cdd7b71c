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


def gated_spec_with_scorer(project, source):
    project.write("scorer.py", source)
    return project.spec(**quiz_spec(project, {"m": "+-"}, dataset={"scorer": "scorer.py:score"}, gates=GATES))


@pytest.mark.parametrize(
    ("spec_keys", "decided_status"),
    [({"gates": GATES}, 3), ({"quality": {"block": ["empty"]}}, 0)],
    ids=["gate", "quality"],
)
def test_a_run_that_stopped_before_its_gate_is_undecided(project, monkeypatch, spec_keys, decided_status):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("airflow_compass.runners.local.decide_gates", interrupt)
        assert run_quiz(project, {"m": "+-"}, **spec_keys).status == 130
    result = project.compass("summary", project.work_dir)
    assert result.status == 1
    assert "undecided" in result.err
    _, _, advised_arguments = result.err.partition("To decide it: compass ")
    assert project.compass(*advised_arguments.split()).status == decided_status


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("import os\ndef score(*_): os._exit(0)", 1),
        ("import os\nos._exit(0)", 2),
        ("import ctypes\ndef score(*_): ctypes.CDLL(None).exit(0)", 1),
        ("import os\ndef score(*_): os.execvp('true', ['true'])", 1),
    ],
)
def test_a_scorer_that_ends_its_process_with_0_does_not_pass(project, source, status):
    spec = gated_spec_with_scorer(project, source)
    process = subprocess.run([*COMPASS, "run", spec], capture_output=True, text=True)
    assert process.returncode == status
    assert "ended its process, with the exit status 0" in process.stderr


def test_a_library_that_ends_the_run_with_0_does_not_pass(project):
    spec = project.spec(**quiz_spec(project, {"m": "+-"}, gates=GATES))
    program = (
        "import os; from airflow_compass.cli import main; from airflow_compass.scoring.number import NumberScorer\n"
        "from airflow_compass.scoring.exact import ExactScorer\n"
        "NumberScorer.score = ExactScorer.score = lambda *_: os._exit(0)\n"
        "raise SystemExit(main())"
    )
    process = subprocess.run([sys.executable, "-c", program, "run", spec], capture_output=True, text=True)
    assert process.returncode == 1
    assert "before it was done" in process.stderr


def test_an_exit_handler_cannot_turn_a_failed_gate_into_0(project):
    source = "import atexit, os\natexit.register(os._exit, 0)\ndef score(*_): return False"
    spec = gated_spec_with_scorer(project, source)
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
def test_a_closed_output_pipe_does_not_change_the_verdict(project, arguments, status):
    run_quiz(project, {"m": "+-"}, gates=GATES)
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.call([*COMPASS, *arguments], cwd=project.folder, stdout=writer) == status
    os.close(writer)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_whole_group_interrupts_once_and_saves_the_replies(project, fake_llm, signal_number):
    server = fake_llm("--latency", 0.05)
    spec = project.spec(models=[server.model(concurrency=2)], datasets=[project.sums(400)])

    def restore_default_handlers():
        # The tests may have been started with these ignored, as under nohup.
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    with subprocess.Popen(
        [*COMPASS, "run", spec], start_new_session=True, preexec_fn=restore_default_handlers, stderr=subprocess.PIPE
    ) as process:
        wait_until(lambda: server.stats["completions"] > 5)
        os.killpg(process.pid, signal_number)
        _, stderr = process.communicate()
    assert b"Traceback" not in stderr
    assert process.returncode == 130
    assert list(project.work_dir.rglob("*.journal")) == []
