"""A user's scorer runs in a process of its own: what goes wrong there fails one sample, and all else works as usual."""

import importlib
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from airflow_compass.errors import InputError
from airflow_compass.records import Reply, Sample
from airflow_compass.scoring import Attempt, open_scorer, plan_scorer
from tests.support.servers import completion

# It runs each response as its code.
OBEDIENT = "import os, sys, time\ndef score(response, reference, row):\n    return eval(response)\n"
FAULTS = {
    "sum(iter(int, 1))": "timed out after 0.5 s",
    "time.sleep(999)": "timed out",
    "[print(end='') for _ in iter(int, 1)]": "timed out",
    "sys.exit(3)": "raised SystemExit: 3",
    "exec('raise KeyboardInterrupt')": "raised KeyboardInterrupt",
    "os._exit(0)": "ended its process, with the exit status 0",
    "os.kill(os.getpid(), 11)": "crashed: Segmentation fault",
    "os.kill(os.getpid(), 9)": "runs out of memory",
    "bytearray(2**60)": "raised MemoryError",
    "input()": "raised EOFError",
}


def attempts(*responses):
    sample = Sample(index=0, question=[{"role": "user", "content": "?"}], reference="yes")
    return [Attempt(sample, Reply(text=response)) for response in responses]


def scorer_of(folder, source=OBEDIENT, **settings):
    (folder / "own.py").write_text(source)
    return open_scorer(plan_scorer({f"{folder}/own.py:score": settings}, "test"))


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(") ")[2][0] != "Z"


def test_a_hang_or_a_crash_fails_its_sample_by_name_and_no_other(tmp_path):
    scorer = scorer_of(tmp_path, timeout=0.5)
    for code, problem in FAULTS.items():
        faulty, following = scorer.score_all(attempts(code, "True"))
        assert faulty.error.startswith("The scorer own.py:score ")
        assert problem in faulty.error
        assert following.values == {"score": 1}


def test_a_scorer_that_takes_too_much_memory_is_ended(tmp_path):
    hog, following = scorer_of(tmp_path, memory_mb=60).score_all(attempts("[b'x' * 10**8, time.sleep(99)]", "True"))
    assert "over 60 MB" in hog.error
    assert following.values == {"score": 1}


def test_a_run_ends_with_a_summary_and_the_limits_are_no_part_of_the_protocol(project):
    project.write("own.py", f"import pytest\n{OBEDIENT}")
    responses = ["True", "pytest.fail('no')", "time.sleep(999)", "os._exit(1)", "False"]
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", [{"question": code} for code in responses]).name}
    limited = project.run(
        models=[project.recorded(responses)], datasets=[quiz | {"scorer": {"own.py:score": {"timeout": 1}}}]
    )
    assert [sample["status"] for sample in project.samples()] == ["correct", "failed", "failed", "failed", "wrong"]
    assert (limited.status, limited.row()["failed"]) == (1, 3)
    usual = project.run(models=[project.recorded(["True"] * 5)], datasets=[quiz | {"scorer": "own.py:score"}])
    assert usual.row()["protocol"] == limited.row()["protocol"]


def test_a_crash_while_loading_is_named_in_plan(tmp_path):
    with pytest.raises(InputError, match=r"own\.py:score does not load: it ended its process"):
        scorer_of(tmp_path, "import os\nos._exit(7)")


def test_any_kind_of_number_counts_and_a_rounding_error_is_forgiven(tmp_path):
    imports = "from decimal import Decimal\nfrom fractions import Fraction\nimport numpy\n"
    expected = {"1.0000000000000002": 1, "-1e-17": 0, "Decimal('0.25')": 0.25, "Fraction(1, 2)": 0.5}
    expected |= {"numpy.float32(1.0000001)": 1, "numpy.int64(1)": 1, "numpy.array([[0.5]])": 0.5}
    refused = ["1.01", "Decimal('NaN')", "numpy.array([1, 1])", "'1'", "10**400", "{1: 1}", "{}"]
    scorer = scorer_of(tmp_path, imports + OBEDIENT)
    assert [score.values["score"] for score in scorer.score_all(attempts(*expected))] == list(expected.values())
    assert all("It must return" in score.error for score in scorer.score_all(attempts(*refused)))


def test_state_lasts_between_calls_and_prints_are_shown(tmp_path, capsys):
    source = "seen = []\ndef score(response, reference, row, top=10):\n    print('saw', response)\n"
    scorer = scorer_of(tmp_path, source + "    seen.append(response)\n    return len(seen) / top\n")
    assert [score.primary for score in scorer.score_all(attempts("a", "b"))] == [0.1, 0.2]
    assert capsys.readouterr().out == "saw a\nsaw b\n"


def test_an_installed_module_is_imported_once(tmp_path, monkeypatch, capsys):
    (tmp_path / "loaded_once.py").write_text(f"print('loading')\n{OBEDIENT}")
    monkeypatch.syspath_prepend(tmp_path)
    planned = plan_scorer("loaded_once:score", "test")
    monkeypatch.setenv("SET_LATER", "1")
    assert [open_scorer(planned).score(*attempts("'SET_LATER' in os.environ")).primary for _ in range(2)] == [1, 1]
    assert capsys.readouterr().out == "loading\n"


def test_a_module_that_the_caller_imported_keeps_its_state_and_the_callers_input(tmp_path, monkeypatch):
    (tmp_path / "set_up_here.py").write_text(OBEDIENT)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("set_up_here").threshold = 0.5
    # Another test may have loaded it, and then no fork is made.
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    # An Airflow task's way to its Connections is the descriptor of its sys.stdin.
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", Path(os.devnull).open())  # noqa: SIM115
        code = f"threshold if os.fstat({sys.stdin.fileno()}) else 0"
        assert open_scorer(plan_scorer("set_up_here:score", "test")).score(*attempts(code)).values == {"score": 0.5}
        sys.stdin.close()


def score_in_a_daemon(folder):
    sys.exit(int(scorer_of(folder).score(*attempts("True")).primary) + 40)


def test_a_daemonic_process_can_score(tmp_path):
    daemon = multiprocessing.get_context("fork").Process(target=score_in_a_daemon, args=[tmp_path], daemon=True)
    daemon.start()
    daemon.join()
    assert daemon.exitcode == 41


@pytest.mark.parametrize("target", ["own.py:score", "__main__:score"])
def test_nothing_outlives_a_parent_that_is_killed(tmp_path, target):
    (tmp_path / "own.py").write_text(
        "import os, subprocess\n"
        "def score(response, reference, row):\n"
        '    os.write(1, f\'{os.getpid()} {subprocess.Popen(["sleep", "99"]).pid}\\n\'.encode())\n'
        "    sum(iter(int, 1))\n"
        "if __name__ == '__main__':\n"
        "    from airflow_compass.records import Reply, Sample\n"
        "    from airflow_compass.scoring import Attempt, open_scorer, plan_scorer\n"
        f"    open_scorer(plan_scorer('{target}', '')).score(Attempt(Sample(index=0, question=[]), Reply()))\n"
    )
    with subprocess.Popen([sys.executable, "own.py"], cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        pids = [int(pid) for pid in parent.stdout.readline().split()]
        assert [is_running(pid) for pid in pids] == [True, True]
        os.kill(parent.pid, 9)
    deadline = time.monotonic() + 30
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(map(is_running, pids))


@pytest.mark.parametrize(
    ("parameters", "statuses"),
    [("reply", ["correct"] * 3), ("reply=None", ["correct"] * 3), ("top=1", ["unanswered", "unanswered", "wrong"])],
)
def test_a_fourth_parameter_gets_the_reasoning_and_any_refusal(project, scripted, parameters, statuses):
    replies = [completion(None, refusal="No."), completion("", "content_filter"), completion("<think>Hm.</think>Yes.")]
    body = "(reply.refusal or reply.reasoning) == reference" if "reply" in parameters else "top != 1"
    project.write("own.py", f"def score(response, reference, row, {parameters}):\n    return {body}\n")
    answers = ["No.", "[The assistant refused to answer.]", "Hm."]
    rows = [{"question": "#" * number, "answer": answer} for number, answer in enumerate(answers, 1)]
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "scorer": "own.py:score"}
    server = scripted(lambda call: replies[str(call.body["messages"]).count("#") - 1])
    project.run(models=[server.model()], datasets=[quiz])
    assert [sample["status"] for sample in project.samples()] == statuses
