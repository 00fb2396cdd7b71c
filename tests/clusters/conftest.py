import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.cluster import TOOLS
from tests.support.dlc import FakeDlc

KEY = "open-sesame-4711"


class LocalSlurm:
    """Calls Slurm's commands on the tests' own cluster."""

    def __init__(self, config):
        self.config, self.state = config, config.parent

    def call(self, *command):
        return subprocess.check_output(command, text=True, env=os.environ | {"SLURM_CONF": str(self.config)})

    def queue(self, *options):
        return self.call("squeue", "--noheader", "--format=%i", *options).split()

    def records(self):
        return self.call("scontrol", "--details", "--oneliner", "show", "job")


@pytest.fixture(scope="session")
def _slurm():
    if not (shutil.which("srun") and Path("/usr/sbin/slurmctld").exists()):
        pytest.skip("needs Slurm; see .ci/setup/slurm.sh")
    # pytest's folders are too deep for Slurm's sockets, and another test process may be taking the usual ports.
    environment = {"LOCAL_RIG_PORTS": "18300-18349", **os.environ}
    with tempfile.TemporaryDirectory() as folder:
        tool = [sys.executable, TOOLS / "local-slurm"]
        try:
            yield LocalSlurm(Path(subprocess.check_output([*tool, "up", folder], text=True, env=environment).strip()))
        finally:
            subprocess.run([*tool, "down", folder], check=True, env=environment)


@pytest.fixture
def slurm(_slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(_slurm.config))
    yield _slurm
    _slurm.call("scancel", "--partition=gpu")


@pytest.fixture
def dlc(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder))
    with FakeDlc(project.folder) as server:
        yield server


@pytest.fixture
def start(project):
    """Start `compass run` as a process of its own, which has the key in MY_CREDENTIAL."""
    with contextlib.ExitStack() as stack:

        def start(*flags, **spec):
            process = subprocess.Popen(
                [sys.executable, "-m", "airflow_compass", "run", project.spec(**spec), *map(str, flags)],
                env=os.environ | {"MY_CREDENTIAL": KEY},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                # Tests that run in the background inherit an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start
