"""A backend that starts processes as an engine does, and a way to see which processes a command has left."""

import contextlib
import os
import subprocess
import sys

import psutil

from tests.support.project import wait_until

ENGINE = """
import ctypes, multiprocessing, os, subprocess, sys, time
from pathlib import Path

from airflow_compass.backends import Backend, BackendTraits


class Engine(Backend):
    '''Starts two processes, writes their ids and its own to the file that `model` names, and never answers.'''

    traits = BackendTraits(connection_type=None)

    def answer(self, planned, requests, meter=None):
        fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        fork.start()
        # It takes a title, as vLLM's processes do.
        code = "import setproctitle, time; setproctitle.setproctitle('Core'); print(flush=True); time.sleep(600)"
        detached = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, start_new_session=True)
        detached.stdout.readline()
        with Path(self.spec.model).open("a") as file:
            print(os.getpid(), fork.pid, detached.pid, file=file)
        # Native code that holds the interpreter's lock and sleeps through signals.
        lock, libc = ctypes.create_string_buffer(256), ctypes.PyDLL(None)
        libc.pthread_mutex_lock(lock)
        libc.pthread_mutex_lock(lock)
        yield
"""


class StuckEngines:
    """Installs the backend `engine` in a folder, for the processes that have it in their PYTHONPATH."""

    def __init__(self, folder):
        self.folder = folder
        info = folder / "stuck_engine-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Name: stuck-engine\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[airflow_compass.backends]\nengine = stuck_engine:Engine\n")
        (folder / "stuck_engine.py").write_text(ENGINE)
        self._pid_file = folder / "pids"
        self.environment = os.environ | {"PYTHONPATH": str(folder)}

    def model(self, name="stuck"):
        self._pid_file.write_text("")
        return {"name": name, "backend": "engine", "model": str(self._pid_file)}

    def wait_for(self, count):
        """Wait until so many engines are stuck. Return for each its own process, and then those that it started."""
        wait_until(lambda: self._pid_file.read_text().count("\n") >= count, seconds=300, pause=0.01)
        lines = self._pid_file.read_text().splitlines()
        return [[psutil.Process(int(pid)) for pid in line.split()] for line in lines]


def family(process):
    """Return a process and all that descend from it."""
    return [process, *process.children(recursive=True)]


def wait_until_gone(processes, seconds=60):
    """Wait until all these processes have ended. Any that has not in time is killed, and fails the test."""
    try:
        wait_until(lambda: not any(map(is_alive, processes)), seconds)
    finally:
        for process in filter(is_alive, processes):
            print("Left over:", process)
            process.kill()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_run_at(spec, signal_file):
    """Run a spec in a process, kill that once the file has content, and return the processes that it then had."""
    code = "import sys, airflow_compass; airflow_compass.run(sys.argv[1])"
    with subprocess.Popen([sys.executable, "-c", code, spec]) as command:
        try:
            wait_until(lambda: signal_file.exists() and signal_file.read_text())
            return family(psutil.Process(command.pid))
        finally:
            command.kill()
