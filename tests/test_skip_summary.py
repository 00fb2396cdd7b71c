"""On a machine that lacks something, a test run ends by saying what it skipped and how to get it."""

import os
import subprocess
import sys

import pytest

from scripts.local_airflow import ROOT

TESTS = """
import pytest

@pytest.mark.parametrize("number", range(3))
def test_needs_data(data_dir, number):
    pass

def test_needs_a_program():
    pytest.skip("needs node")

@pytest.mark.skip(reason="needs a phase of the moon")
def test_needs_something_unlisted():
    pass

def test_fails():
    assert 1 + 1 == 3
"""


def run_pytest(folder, *flags, **variables):
    (folder / "test_bare.py").write_text(TESTS)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "COMPASS_DATA_DIR": str(folder), "CI": "", **variables}
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--color=no", *flags]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout


@pytest.mark.parametrize("flags", [[], ["--numprocesses", "2"]], ids=["one process", "xdist"])
def test_the_last_lines_say_what_was_skipped_and_how_to_get_it(tmp_path, flags):
    *_, failure, heading, most_skipped, second, third, totals = run_pytest(tmp_path, *flags).splitlines()
    assert failure.startswith("FAILED test_bare.py::test_fails")
    assert "skipped tests, and how to run them" in heading
    assert most_skipped.startswith("3 skipped: needs the public benchmark files. Put them into COMPASS_DATA_DIR")
    assert {second, third} == {
        "1 skipped: needs Node.js. On Debian: sudo bash .ci/setup/sandbox.sh",
        "1 skipped: needs a phase of the moon",
    }
    assert "1 failed, 5 skipped" in totals


def test_in_ci_a_skip_is_a_failure(tmp_path):
    output = run_pytest(tmp_path, CI="true")
    assert "No test may skip in CI: needs node" in output
    assert "skipped" not in output.splitlines()[-1]
    assert "how to run them" not in output
