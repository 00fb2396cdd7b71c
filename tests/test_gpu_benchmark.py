"""`python -m benchmarks.gpu` runs on a CPU with tiny models, so that it is ready for a GPU."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.gpu.parts import MissingError, Part, run_in_time

KINDS = ("dense", "sliding", "experts", "hybrid")


@pytest.mark.slow
def test_it_checks_and_times_each_kind_of_model_without_network_or_data(tmp_path):
    variables = {"COMPASS_DATA_DIR": str(tmp_path), "HF_HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu"],
        cwd=Path(__file__).parent.parent,
        env=os.environ | variables | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    for part in ("check-loras", *(f"{job}-{kind}" for job in ("check", "speed") for kind in KINDS)):
        assert f"{part}: done" in result.stdout
    assert result.stdout.count("x lm-evaluation-harness at batch") == 2 * len(KINDS)
    assert "Loads: 1." in result.stdout
    assert "check-memory: not run" in result.stdout
    assert "sharding: not run" in result.stdout


def differ(device, folder):
    raise SystemExit("The answers differ.")


def hang(device, folder):
    time.sleep(3600)


def lack_vllm(device, folder):
    raise MissingError("It needs vllm.")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    ("run", "seconds", "is_check", "outcome"),
    [
        (differ, 60, True, "FAILED"),
        (hang, 0.1, True, "FAILED: out of time"),
        (hang, 0.1, False, "not measured: out of time"),
        (hang, -1, True, "FAILED: out of time"),
        (lack_vllm, 60, False, "not run: see above"),
    ],
)
def test_a_check_that_differs_or_does_not_end_fails(run, seconds, is_check, outcome):
    assert run_in_time(Part(run, 60, is_check=is_check), "cpu", seconds) == outcome
