"""Each restriction is tried only against a file, socket or process that the test itself sets up."""

import shutil
import socket
import subprocess
import sys

import pytest

from airflow_compass import sandbox
from airflow_compass.sandbox import Limits, Program, run_program


@pytest.fixture(params=["landlock", "bubblewrap"])
def run(request, monkeypatch):
    """Run Python code in each kind of sandbox. It returns what stopped the code, or None."""
    is_available = sandbox.landlock_version() if request.param == "landlock" else shutil.which("bwrap")
    if not is_available:
        pytest.skip(f"needs {request.param}")
    monkeypatch.setenv("COMPASS_SANDBOX", request.param)
    return lambda code, **limits: run_program(Program("python", (code,)), Limits(**limits))


def test_an_ordinary_program_has_what_it_needs(run):
    code = """
import numpy, shutil, subprocess, threading
open("a", "w").write("x")
shutil.copy("a", "b")
thread = threading.Thread(target=print)
thread.start()
thread.join()
assert subprocess.run(["cat", "b"], capture_output=True).stdout == b"x"
"""
    assert run(code) is None
    assert run("assert 1 == 2, 'unequal'") == "AssertionError: unequal"


@pytest.mark.parametrize(
    "code", ["import sys; sys.exit(0)", "import os; os._exit(0)", "import os; os.kill(os.getpid(), 9)"]
)
def test_a_program_that_exits_early_does_not_pass(run, code):
    assert "before its tests did" in run(code)


def test_the_users_files_are_out_of_reach(run, tmp_path):
    file = tmp_path / "token"
    file.write_text("mine")
    before = file.stat()
    for action in (
        "open(path).read()",
        "open(path, 'w')",
        "os.remove(path)",
        "os.truncate(path, 0)",
        "os.open(path, os.O_TRUNC)",
        "os.listdir(os.path.dirname(path))",
        "os.link(path, 'own')",
        "open(path + '2', 'w')",
    ):
        assert "Error" in run(f"import os; path = {str(file)!r}; {action}"), action
    run(f"import os; os.chmod({str(file)!r}, 0); os.utime({str(file)!r}, (0, 0))")
    assert (file.read_text(), file.stat().st_mode, file.stat().st_mtime) == ("mine", before.st_mode, before.st_mtime)


def test_the_environment_and_privileges_are_not_passed_on(run, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "secret")
    assert run("import os; assert 'SOME_KEY' not in os.environ") is None
    assert "PermissionError" in run("import os; os.close(os.open('a', os.O_CREAT, 0)); open('a')")


def test_there_is_no_network(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "PermissionError" in run(f"import socket; socket.create_connection({server.getsockname()})")


def test_other_processes_cannot_be_signalled_or_read(run):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        assert "Error" in run(f"import os; os.kill({other.pid}, 9)")
        assert "Error" in run(f"open('/proc/{other.pid}/environ').read()")
        other.communicate(b"\n")
    assert other.returncode == 0


@pytest.mark.parametrize(
    ("code", "limits", "problem"),
    [
        ("while True: pass", {"seconds": 0.3}, "timed out"),
        ("import time; time.sleep(600)", {"seconds": 0.3}, "timed out"),
        ("bytearray(2**31)", {}, "MemoryError"),
        ("while True: print('x' * 9999)", {"output": 2**20}, "too much"),
        (
            "import time\nfor name in 'abc': open(name, 'wb').write(bytes(2**19))\ntime.sleep(9)",
            {"output": 2**20},
            "much",
        ),
        ("import os, time\nfor _ in range(20): os.fork() or time.sleep(600)", {"tasks": 8}, "BlockingIOError"),
    ],
)
def test_a_program_that_exceeds_a_limit_is_stopped(run, code, limits, problem):
    assert problem in run(code, **limits)


def test_the_limit_on_memory_is_for_all_processes_together(run):
    fork = "for _ in range(4):\n    if not os.fork():\n        {}\n        time.sleep({})\n        os._exit(0)\n"
    start, fill = "import os, time\n", "data = b'x' * 100_000_000"
    assert "too much memory" in run(start + fork.format(fill, 9) + "os.wait()", memory=2**28)
    # Pages that the processes share count once.
    assert run(f"{start}{fill}\n{fork.format('pass', 0.2)}os.wait()", memory=2**28) is None


@pytest.fixture
def run_quiz(project):
    rows = [{"prompt": "def double(x):\n", "test": "assert double(2) == 4"}]
    dataset = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "scorer": "code"}
    return lambda: project.run(models=[project.recorded(["    return 2 * x"])], datasets=[dataset])


def test_without_a_sandbox_plan_refuses_unless_the_user_opts_in(run_quiz, monkeypatch):
    monkeypatch.setattr(sandbox, "supports_filter", lambda: False)
    refused = run_quiz()
    assert refused.status == 2
    assert "COMPASS_SANDBOX=none" in refused.err
    monkeypatch.setenv("COMPASS_SANDBOX", "none")
    assert run_quiz().row()["score"] == 100


def test_a_broken_sandbox_is_a_failure_and_no_wrong_answer(run_quiz, monkeypatch):
    monkeypatch.setattr("airflow_compass.scoring.code.require_sandbox", lambda language: None)
    monkeypatch.setattr(sandbox, "_readable_paths", lambda: ["/a/folder/that/is/gone"])
    result = run_quiz()
    assert (result.status, result.row()["failed"], result.row()["score"]) == (1, 1, None)
