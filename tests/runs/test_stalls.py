import subprocess
import sys

from airflow_compass.client.watchdog import STALLED
from airflow_compass.store import find_run
from airflow_compass.store.heartbeat import read_heartbeat
from tests.support.servers import completion

RUN_WITH_A_BACKEND_THAT_HANGS_AFTER_4_REPLIES = """
import sys, threading
from airflow_compass.backends.api.base import ApiBackend
from airflow_compass.cli import main
answer = ApiBackend.answer
def hanging(self, planned, requests, meter):
    yield from answer(self, planned, list(requests)[:4], meter)
    threading.Event().wait()
ApiBackend.answer = hanging
main(["run", sys.argv[1]])
"""


def run_until_it_hangs(spec):
    return subprocess.call([sys.executable, "-c", RUN_WITH_A_BACKEND_THAT_HANGS_AFTER_4_REPLIES, spec], timeout=300)


def test_a_model_that_hangs_ends_the_shard_and_keeps_its_replies(project, fake_llm):
    server = fake_llm()
    spec = project.spec(models=[server.model(stall_timeout=8)], datasets=[project.sums()])
    assert run_until_it_hangs(spec) == STALLED
    run = find_run(str(project.work_dir))
    [shard] = run.plan().shards
    heartbeat = read_heartbeat(run, shard)
    assert (heartbeat.state, heartbeat.done, heartbeat.total) == ("failed", 4, 10)
    assert "stalled" in run.problem(shard)
    assert (project.compass("run", spec).status, server.stats["completions"]) == (0, 10)


def test_a_judge_that_hangs_ends_the_shard_and_keeps_its_verdicts(project, scripted):
    judge = scripted(lambda call: completion("Grade: A"))
    spec = project.spec(
        models=[project.recorded([f"It is {number}." for number in range(10)], "sums")],
        datasets=[project.sums(scorer="judge")],
        judge=judge.model("judge", stall_timeout=8),
    )
    assert run_until_it_hangs(spec) == STALLED
    run = find_run(str(project.work_dir))
    [shard] = run.plan().shards
    assert "stalled" in run.problem(shard)
    assert len(judge.calls) == 4
    rerun = project.compass("run", spec)
    assert (rerun.status, rerun.row()["score"], len(judge.calls)) == (0, 100, 10)


def test_a_slow_reply_is_no_stall(project, fake_llm):
    spec = project.spec(
        models=[fake_llm("--latency", 9, "--sigma", 0).model(stall_timeout=6)], datasets=[project.sums(1)]
    )
    assert subprocess.call([sys.executable, "-m", "airflow_compass", "run", spec]) == 0
