"""Running jobs on Slurm.

Each is one `srun`. Unlike `sbatch`, it has an input through which keys reach the worker without Slurm storing them.
"""

import contextlib
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Sequence

from airflow_compass.errors import InputError
from airflow_compass.runners import handover
from airflow_compass.runners.cluster import Cluster, Ending, Order, Submission

_REFUSAL = re.compile(
    r"^srun: (?:error: )?((?:Unable to allocate resources|unrecognized option|invalid option|Invalid|fatal).*)", re.M
)
_PASSING = re.compile(r"Unable to contact|timed out|temporarily|try again|Zero Bytes|standby|revoked|cancel", re.I)
# What the client itself needs. Any other variable of Slurm's would tie the job to the allocation that we run in.
_OF_THE_CLIENT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
_OF_AIRFLOW = ("AIRFLOW__", "AIRFLOW_CONN_", "AIRFLOW_VAR_", "_AIRFLOW")
_GRACE_SECONDS = 35


class Slurm(Cluster):
    def __init__(
        self,
        partition: str | None,
        qos: str | None = None,
        quotatype: str | None = None,
        retry: int = 2,
        extra_command: Sequence[str] = (),
        python: str | None = None,
    ) -> None:
        super().__init__(retry)
        if not shutil.which("srun"):
            raise InputError("Slurm's srun is not on the PATH. Run this on a machine that can submit jobs.")
        named = {"partition": partition, "qos": qos, "quotatype": quotatype}
        self._options = [f"--{name}={value}" for name, value in named.items() if value]
        extra = [extra_command] if isinstance(extra_command, str) else extra_command
        self._extra = [word for text in extra for word in shlex.split(text)]
        self._python = python or sys.executable

    def _submit(self, order: Order) -> Submission:
        # Cancelling goes by name, and must not hit another process's try at the same job.
        name, wanted = f"{order.name}-{uuid.uuid4().hex[:4]}", order.resources
        command = ["srun", "--nodes=1", "--ntasks=1", *self._options]
        command += [f"--gres=gpu:{wanted.gpus}"] if wanted.gpus else []
        command += [f"--cpus-per-task={math.ceil(wanted.cpus)}"] if wanted.cpus else []
        command += [f"--mem={math.ceil(order.mebibytes)}M"] if wanted.memory else []
        command += [*self._extra, f"--job-name={name}", self._python, "-u", *order.arguments, "stdin"]
        public, secret = self._environments(order)
        order.receipts.start_try()
        return _Srun(name, command, public, order.secrets | {"environment": secret})

    def _environments(self, order: Order) -> tuple[dict[str, str], dict[str, str]]:
        named = {model.api_key_env for model in order.models}
        dropped = (*_OF_AIRFLOW, "SLURM_", "SRUN_") if "SLURM_JOB_ID" in os.environ else _OF_AIRFLOW
        public: dict[str, str] = {}
        secret: dict[str, str] = {}
        for name, value in os.environ.items():
            if name in _OF_THE_CLIENT:
                public[name] = value
            elif name in named or not name.startswith(dropped):
                (secret if name in named or handover.is_secret(name, value) else public)[name] = value
        return public, secret


class _Srun(Submission):
    def __init__(self, name: str, command: list[str], environment: dict[str, str], secrets: handover.Secrets) -> None:
        self._name, self._environment = name, environment
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._lines: list[str] = []
        self._read = self._relayed = 0
        # In a session of its own, as srun would take Ctrl-C for a question about its status.
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin
        # It stays open. The worker stops when it closes, so that no job outlives a launcher that was killed.
        self._input = self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._input.write(json.dumps(secrets).encode() + b"\n")

    def poll(self) -> Ending | None:
        status = self._process.poll()
        self._collect(to_the_end=status is not None)
        if status is None:
            return None
        said = [line for line in self._lines if line.startswith(("srun:", "slurmstepd"))]
        refusals = _REFUSAL.findall("\n".join(said))
        if status and refusals and not _PASSING.search("\n".join(said)):
            hint = " Only some sites' Slurm has quota types." if "--quotatype" in refusals[0] else ""
            raise InputError(f"Slurm refuses the job: {refusals[-1].rstrip('.')}.{hint}")
        last = "; ".join([line for line in self._lines if line.strip()][-3:])
        return Ending(f"The Slurm job exited with {status}" + (f" ({last})" if status and last else ""), not status)

    def new_lines(self) -> list[str]:
        lines, self._relayed = self._lines[self._relayed :], len(self._lines)
        return lines

    def close(self) -> None:
        self._input.close()
        # If srun had not submitted the job yet, the first scancel finds nothing.
        for _ in range(_GRACE_SECONDS):
            if self._process.poll() is not None:
                break
            self._cancel()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        self._process.terminate()
        # An srun that was killed leaves its allocation behind.
        if self._process.wait() < 0:
            self._cancel()
        self._collect(to_the_end=True)
        self._output.close()

    def _cancel(self) -> None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            command = ["scancel", f"--name={self._name}", f"--user={os.getuid()}"]
            subprocess.run(command, env=self._environment, capture_output=True, timeout=10, start_new_session=True)

    def _collect(self, *, to_the_end: bool) -> None:
        descriptor = self._output.fileno()
        fresh = os.pread(descriptor, os.fstat(descriptor).st_size - self._read, self._read)
        fresh = fresh if to_the_end else fresh[: fresh.rfind(b"\n") + 1]
        self._read += len(fresh)
        self._lines += fresh.decode(errors="replace").splitlines()
