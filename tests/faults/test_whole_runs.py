"""Whole runs while the store fails, and the faults mixed at random."""

import os
import subprocess
import sys
import threading

import pytest

from scripts.local_airflow import ROOT
from tests.faults.paid_model import PaidModel

pytestmark = pytest.mark.slow

QUESTIONS, CONCURRENCY = 30, 4


@pytest.fixture
def model():
    with PaidModel() as model:
        yield model


def run(project, model, *flags, **places):
    spec = {"models": [model.model(concurrency=CONCURRENCY)], "datasets": [project.sums(QUESTIONS)]}
    return project.run(*flags, **spec, **places, sharding={"per_model": 2})


def assert_done(result, model):
    assert (result.status, "66.67" in result.out) == (0, True), result.err
    assert QUESTIONS <= model.paid <= QUESTIONS + CONCURRENCY


def test_a_run_waits_for_a_store_that_comes_back(project, model, proxy, bucket):
    def stop_for_a_while():
        proxy.mode = "reset"
        threading.Timer(1, setattr, (proxy, "mode", "up")).start()

    model.after(5, stop_for_a_while)
    result = run(project, model, work_dir=bucket)
    assert_done(result, model)
    assert model.paid == QUESTIONS
    assert [result.err.count(text) for text in ("The store is down", "The store is back", "Traceback")] == [1, 1, 0]


def test_a_store_that_stays_down_ends_the_run_with_one_error_and_loses_nothing(
    project, model, proxy, bucket, monkeypatch
):
    monkeypatch.setenv("COMPASS_STORE_PATIENCE", "0.3")
    model.after(5, lambda: setattr(proxy, "mode", "reset"))
    failed = run(project, model, work_dir=bucket)
    assert (failed.status, failed.err.count("compass: "), failed.err.count("Traceback")) == (1, 1, 0)
    assert failed.err.splitlines()[-1].startswith(f"compass: The store is down: cannot use {bucket}")
    assert model.paid < QUESTIONS
    proxy.mode = "up"
    assert_done(run(project, model, "--reuse", work_dir=bucket), model)


@pytest.mark.parametrize("place", ["work_dir", "cache_dir"])
def test_a_disk_that_stays_full_ends_the_run_with_one_error_and_loses_nothing(project, model, disk, monkeypatch, place):
    monkeypatch.setenv("COMPASS_STORE_PATIENCE", "0.2")
    model.after(5, disk.fill)
    failed = run(project, model, **{place: str(disk.path)})
    assert (failed.status, failed.err.count("compass: "), failed.err.count("Traceback")) == (1, 1, 0)
    assert failed.err.splitlines()[-1].startswith(f"compass: The store is full: cannot use {disk.path}")
    disk.make_room()
    assert_done(run(project, model, "--reuse", **{place: str(disk.path)}), model)


def test_no_request_is_sent_for_a_read_only_cache(project, model, disk):
    disk.set_read_only(True)
    failed = run(project, model, cache_dir=str(disk.path))
    assert (failed.status, model.calls) == (2, [])
    assert str(disk.path) in failed.err
    assert "Read-only file system" in failed.err


def test_faults_mixed_at_random_change_no_score_and_cost_only_what_was_in_flight(s3):
    command = [sys.executable, "-m", "tests.faults", "0", "4", "--s3"]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | s3, capture_output=True, text=True, check=False)
    assert result.stdout.startswith("4 of 4 seeds passed"), result.stdout + result.stderr
