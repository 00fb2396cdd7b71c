"""The runner for Slurm.

Each job is one `srun`. Unlike `sbatch`, it has an input through which keys reach the worker without Slurm storing them.
"""

import contextlib
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from collections.abc import Sequence

from airflow_compass.errors import InputError
from airflow_compass.runners.cluster import DEFAULT_RETRY, Cluster, Ending, Submission
from airflow_compass.runners.command import CommandSubmission
from airflow_compass.runners.guard import run_at_death
from airflow_compass.runners.remote_job import RemoteJob
from airflow_compass.runners.secrets import WorkerSecrets, is_secret

_REFUSAL = re.compile(
    r"^srun: (?:error: )?((?:Unable to allocate resources|unrecognized option|invalid option|Invalid|fatal).*)", re.M
)
_TRANSIENT = re.compile(r"Unable to contact|timed out|temporarily|try again|Zero Bytes|standby|revoked|cancel", re.I)
# What the client itself needs. Any other variable of Slurm's would tie the job to the allocation that we run in.
_CLIENT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
_SLURM_PREFIXES = ("SLURM_", "SRUN_")
_AIRFLOW_PREFIXES = ("AIRFLOW__", "AIRFLOW_CONN_", "AIRFLOW_VAR_", "_AIRFLOW")


class Slurm(Cluster):
    """Runs jobs on Slurm. `SlurmRunner` describes the arguments."""

    def __init__(
        self,
        partition: str | None = None,
        *,
        qos: str | None = None,
        quotatype: str | None = None,
        retry: int = DEFAULT_RETRY,
        extra_command: Sequence[str] = (),
        python: str | None = None,
    ) -> None:
        super().__init__(retry)
        if not shutil.which("srun"):
            raise InputError("Slurm's srun is not on the PATH. Run this on a machine that can submit jobs.")
        options = {"partition": partition, "qos": qos, "quotatype": quotatype}
        self._options = [f"--{name}={value}" for name, value in options.items() if value]
        extra_texts = [extra_command] if isinstance(extra_command, str) else extra_command
        self._extra_options = [word for text in extra_texts for word in shlex.split(text)]
        self._python = python or sys.executable

    def submit(self, remote: RemoteJob) -> Submission:
        # Cancelling goes by name, and must not hit another process's launch of the same job.
        name = f"{remote.name}-{uuid.uuid4().hex[:4]}"
        command = [
            *("srun", "--nodes=1", "--ntasks=1"),
            *self._options,
            *_resource_options(remote),
            *self._extra_options,
            f"--job-name={name}",
            *(self._python, "-u", *remote.worker_arguments("stdin")),
        ]
        public, secret = _split_environment(remote)
        return _Srun(name, command, {**remote.secrets, "environment": secret}, public)

    def secret_variables(self, remote: RemoteJob) -> dict[str, str]:
        _, secret = _split_environment(remote)
        return secret


class _Srun(CommandSubmission):
    job_noun = "The Slurm job"

    def __init__(self, name: str, command: list[str], secrets: WorkerSecrets, environment: dict[str, str]) -> None:
        self._environment = environment
        self._cancel_command = ["scancel", f"--name={name}", f"--user={os.getuid()}"]
        # A job that waits in the queue cannot see that its input has closed.
        self._withdraw_cancel = run_at_death(self._cancel_command)
        super().__init__(command, secrets, environment)

    def poll(self) -> Ending | None:
        ending = super().poll()
        if ending and not ending.succeeded:
            self._raise_if_refused()
        return ending

    def close(self) -> None:
        super().close()
        self._withdraw_cancel()

    def cancel_on_cluster(self) -> None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                self._cancel_command, env=self._environment, capture_output=True, timeout=10, start_new_session=True
            )

    def _raise_if_refused(self) -> None:
        slurm_messages = "\n".join(line for line in self.lines if line.startswith(("srun:", "slurmstepd")))
        refusals = _REFUSAL.findall(slurm_messages)
        if refusals and not _TRANSIENT.search(slurm_messages):
            hint = " Only some sites' Slurm has quota types." if "--quotatype" in refusals[0] else ""
            raise InputError(f"Slurm refuses the job: {refusals[-1].rstrip('.')}.{hint}")


def _resource_options(remote: RemoteJob) -> list[str]:
    resources, options = remote.resources, []
    if resources.gpus:
        options.append(f"--gres=gpu:{resources.gpus}")
    if resources.cpus:
        options.append(f"--cpus-per-task={math.ceil(resources.cpus)}")
    if resources.memory:
        options.append(f"--mem={math.ceil(remote.mebibytes)}M")
    return options


def _split_environment(remote: RemoteJob) -> tuple[dict[str, str], dict[str, str]]:
    """Return the variables that a job inherits: those that Slurm may see and record, and those that it may not."""
    key_variables = {model.api_key_env for model in remote.job.models()}
    inside_a_job = "SLURM_JOB_ID" in os.environ
    dropped_prefixes = (*_AIRFLOW_PREFIXES, *_SLURM_PREFIXES) if inside_a_job else _AIRFLOW_PREFIXES
    public, secret = {}, {}
    for name, value in os.environ.items():
        if name in _CLIENT_VARIABLES:
            public[name] = value
        elif name in key_variables:
            secret[name] = value
        elif name.startswith(dropped_prefixes):
            continue
        elif is_secret(name, value):
            secret[name] = value
        else:
            public[name] = value
    return public, secret
