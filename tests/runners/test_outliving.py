"""Nothing that a launcher has started on this machine outlives it. tests/clusters has the same for jobs."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from airflow_compass.runners.guard import guarded
from tests.support.processes import StuckEngines, family, is_alive, wait_until_gone
from tests.support.project import wait_until

COMPASS_RUN = ("-m", "airflow_compass", "run")


@pytest.fixture
def engines(project):
    return StuckEngines(project.folder / "plugins")


@pytest.fixture
def python(engines):
    """Start Python with these arguments, in a process group of its own."""
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, *map(str, arguments)]
            process = stack.enter_context(psutil.Popen(command, env=engines.environment, start_new_session=True))
            stack.callback(lambda: is_alive(process) and process.kill())
            return process

        yield start


def test_after_kill_9_no_worker_goes_on_buying_and_only_what_was_in_flight_is_bought_again(project, python, fake_llm):
    server = fake_llm("--latency", 0.2, "--sigma", 0)
    datasets = [project.sums(100), project.sums(100, "other")]
    spec = project.spec(models=[server.model(concurrency=2)], datasets=datasets)
    command = python(*COMPASS_RUN, spec, "--max-num-workers", 2)
    wait_until(lambda: server.stats["completions"] > 8, pause=0.01)
    processes = family(command)
    # The engines' tests have guards. Here they are killed too, as they would be by a kill of all that has our name.
    for guard in [process for process in processes if "guard_process" in " ".join(process.cmdline())]:
        guard.kill()
    command.kill()
    wait_until_gone(processes)
    assert server.stats["requests"] < 200

    assert project.run(models=[server.model(concurrency=64)], datasets=datasets).status == 0
    assert server.stats["repeats"] <= 4


@pytest.mark.parametrize(
    ("workers", "victim", "signal_number", "status"),
    [
        (1, "command", signal.SIGKILL, -signal.SIGKILL),
        (1, "command", signal.SIGTERM, 130),
        (2, "child", signal.SIGKILL, 137),
    ],
)
def test_an_engine_that_is_stuck_in_native_code_ends_with_the_command(
    project, python, engines, workers, victim, signal_number, status
):
    spec = project.spec(models=[engines.model()], datasets=[project.sums(1), project.sums(1, "other")])
    command = python(*COMPASS_RUN, spec, "--max-num-workers", workers)
    engines.wait_for(workers)
    processes = family(command)
    [child] = command.children()
    (command if victim == "command" else child).send_signal(signal_number)
    assert command.wait(60) == status
    wait_until_gone(processes)


def test_a_worker_that_is_killed_takes_its_engine_along_and_no_other(project, python, engines):
    spec = project.spec(models=[engines.model()], datasets=[project.sums(1), project.sums(1, "other")])
    python(*COMPASS_RUN, spec, "--max-num-workers", 2)
    first, second = engines.wait_for(2)
    first[0].kill()
    wait_until_gone(first)
    assert all(map(is_alive, second))


def test_a_program_that_dies_in_a_run_leaves_only_its_own_processes(project, python, engines):
    script = (
        "import subprocess, sys, airflow_compass; subprocess.Popen(['sleep', '77']); airflow_compass.run(sys.argv[1])"
    )
    program = python("-c", script, project.spec(models=[engines.model()], datasets=[project.sums(1)]))
    engines.wait_for(1)
    processes = family(program)
    [its_own] = [process for process in processes if process.cmdline() == ["sleep", "77"]]
    processes.remove(its_own)
    program.kill()
    wait_until_gone(processes)
    assert is_alive(its_own)
    its_own.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_a_sandboxed_program_ends_with_its_scorer(python, signal_number):
    script = (
        "import signal; signal.signal(signal.SIGTERM, signal.default_int_handler)\n"
        "from airflow_compass.records.scorers import PlannedScorer\n"
        "from airflow_compass.sandbox import Program\n"
        "from airflow_compass.scoring.code import CodeScorer\n"
        'program = Program(\'python\', (\'import os; os.fork(); os.execlp("sleep", "sleep", "600")\',))\n'
        "CodeScorer(PlannedScorer.model_construct(settings={'timeout': 600})).run_all([program])"
    )
    scorer = python("-c", script)

    def sleepers():
        with contextlib.suppress(psutil.Error):
            return [process for process in family(scorer) if process.name() == "sleep"][1:]

    wait_until(sleepers)
    processes = family(scorer)
    scorer.send_signal(signal_number)
    wait_until_gone(processes)


def test_a_guard_outlasts_the_thread_that_started_it_and_leaves_no_trace():
    environment, children = dict(os.environ), psutil.Process().children()
    with contextlib.ExitStack() as stack:
        thread = threading.Thread(target=stack.enter_context, args=[guarded()])
        thread.start()
        thread.join()
        # With preexec_fn this is a fork, which wakes the guard.
        sleeper = subprocess.Popen(["sleep", "600"], preexec_fn=os.getpid)
        time.sleep(0.5)
    assert sleeper.poll() is None
    sleeper.kill()
    sleeper.wait()
    assert os.environ.keys() - environment.keys() <= {"SPT_NOENV"}
    assert set(psutil.Process().children()) <= set(children)
