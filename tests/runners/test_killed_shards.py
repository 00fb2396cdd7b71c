"""Every runner records a killed shard in the same way. tests/kubernetes/test_pods.py checks the same of pods."""

import json
import sys

import pytest

import airflow_compass
from airflow_compass.store import find_run
from tests.runners.killing import assert_only_the_doomed_shard_failed, spec_with_a_fatal_reply


def test_on_warm_processes(project):
    assert project.run("--max-num-workers", 2, **spec_with_a_fatal_reply(project)).status == 1
    assert_only_the_doomed_shard_failed(find_run(str(project.work_dir)), cause="Its process ended with status -9")


@pytest.mark.slow
def test_on_slurm(project, slurm):
    assert project.run("--slurm", "-p", "gpu", "--retry", 0, **spec_with_a_fatal_reply(project)).status == 1
    assert_only_the_doomed_shard_failed(find_run(str(project.work_dir)), cause="The Slurm job exited with 137")


def test_on_dlc(project, dlc):
    project.write(".aliyun.cfg", json.dumps(dlc.settings()))
    assert project.run("--dlc", "--retry", 0, **spec_with_a_fatal_reply(project)).status == 1
    assert_only_the_doomed_shard_failed(find_run(str(project.work_dir)), cause="ended as Failed")


def test_on_a_runner_that_was_added_by_following_the_guide(project, ssh):
    runner = {"type": "ssh", "host": "gpu-1", "python": sys.executable, "retry": 0}
    assert not airflow_compass.run(project.spec(**spec_with_a_fatal_reply(project)), runner=runner)["complete"]
    assert_only_the_doomed_shard_failed(find_run(str(project.work_dir)), cause="The job exited with -9")


def test_in_process_where_only_an_interrupt_leaves_anyone_to_record_it(project):
    spec = spec_with_a_fatal_reply(project, dying="os.kill(os.getppid(), signal.SIGINT); time.sleep(30)")
    spec["models"].reverse()
    assert project.run(**spec).status == 130
    assert project.compass("run", "--mode", "viz", "--reuse", "--work-dir", project.work_dir).status == 1
    assert_only_the_doomed_shard_failed(find_run(str(project.work_dir)), cause="KeyboardInterrupt")
