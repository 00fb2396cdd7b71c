import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from airflow_compass.environments.base import EpisodeError
from airflow_compass.environments.worker_process import Worker, WorkerEndedError
from tests.support.processes import wait_until_gone

# It holds its answers until it has `batch` requests, and then gives the last one first.
SCRIPT = """
import json, os, socket, subprocess, sys
channel = socket.socket(fileno=int(sys.argv[-1]))
held = []
for line in channel.makefile("rb"):
    request = json.loads(line)
    if request.get("crash"):
        subprocess.Popen(["sleep", "60"], pass_fds=[channel.fileno()])
        print("out of luck", flush=True)
        os._exit(3)
    if request.get("child"):
        request["child"] = subprocess.Popen(["sleep", "60"]).pid
    held.append(request | {"pid": os.getpid()})
    if len(held) >= request.get("batch", 1):
        while held:
            channel.sendall(json.dumps(held.pop()).encode() + b"\\n")
"""


@pytest.fixture
def worker():
    worker = Worker([sys.executable, "-c", SCRIPT], name="the echo")
    yield worker
    worker.close()


def test_each_request_gets_its_own_answer_whatever_the_order(worker):
    def ask(number):
        return worker.process().request({"number": number, "batch": 8, "text": "é\n" * 100_000})["number"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == list(range(8))


def test_a_crash_fails_the_requests_of_that_process_and_the_next_gets_a_new_one(worker):
    first = worker.process()
    with pytest.raises(WorkerEndedError, match=r"the echo ended with the exit status 3\. Its last output: out of luck"):
        first.request({"crash": True})
    with pytest.raises(WorkerEndedError):
        first.request({})
    assert worker.process().request({"number": 1})["number"] == 1


def test_a_late_answer_reaches_no_other_request(worker):
    with pytest.raises(TimeoutError):
        worker.process().request({"number": 1, "batch": 2}, seconds=0.01)
    assert worker.process().request({"number": 2})["number"] == 2


def test_a_missing_program_is_named():
    with pytest.raises(EpisodeError, match="Inspect cannot be started with /no/python"):
        Worker(["/no/python"], name="Inspect").process()


def test_nothing_outlives_a_killed_owner():
    script = f"""
import sys
from airflow_compass.environments.worker_process import Worker
Worker([sys.executable, "-c", {SCRIPT!r}], name="echo").process().request({{"child": True}})
print("started", flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        started = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    assert len(started) == 3
    assert not wait_until_gone(started)
