"""The runner for Alibaba Cloud's PAI-DLC, where each job is a PyTorch job with one worker."""

import contextlib
import logging
import math
import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from airflow_compass.backends import variables_of
from airflow_compass.errors import CompassError, UnavailableError
from airflow_compass.runners.cluster import DEFAULT_RETRY, Cluster, Ending, Submission
from airflow_compass.runners.dlc_client import ENDED, SUCCEEDED, DlcClient
from airflow_compass.runners.dlc_orphans import stop_at_death
from airflow_compass.runners.dlc_settings import Account, DlcSettings, find_account
from airflow_compass.runners.remote_job import RemoteJob
from airflow_compass.runners.secrets import SEALED_VARIABLE, discard_seal, is_secret, seal
from airflow_compass.spec.validation import validate

log = logging.getLogger(__name__)

_CPUS_PER_GPU = 8
_GIB_PER_GPU = 128
_MOST_MISSED_POLLS = 30


class Dlc(Cluster):
    """Runs jobs on PAI-DLC. A launcher that is killed takes its jobs along, unless a retry is to rejoin them.

    Args:
        aliyun_cfg: The settings, under the names of OpenCompass's `aliyun_cfg`.
        retry: How often a job that was stopped, preempted or crashed is submitted again.
        account: The access key. Default: that of the `dlc` program's file, else of the environment.
        source: Where the settings come from, for error messages.
    """

    def __init__(
        self,
        aliyun_cfg: Mapping[str, Any],
        *,
        retry: int = DEFAULT_RETRY,
        account: Account | None = None,
        source: str = "The DLC settings",
    ) -> None:
        super().__init__(retry)
        self._settings = validate(DlcSettings, dict(aliyun_cfg), source)
        self._account = account or find_account(self._settings)
        self._client = DlcClient(self._settings, self._account)
        self._names_to_release: set[str] = set()
        self._withdraw_stop_by_name: dict[str, Callable[[], None]] = {}

    def rejoin(self, remote: RemoteJob) -> Submission | None:
        """An earlier launch may have lost its launcher, or the reply to its request."""
        with self._pausing_if_unavailable():
            live_ids = self._client.live_job_ids(remote.name)
        if remote.name not in self._names_to_release and not self.expects_retry:
            withdraw = stop_at_death(self._settings, self._account, remote.name, remote.job.file)
            self._withdraw_stop_by_name[remote.name] = withdraw
        self._names_to_release.add(remote.name)
        if not live_ids:
            return None
        log.info("%s: rejoined the DLC job %s.", remote.job.label, live_ids[0])
        return _DlcSubmission(self._client, live_ids[0], self._settings.dlc_sleep_time)

    def submit(self, remote: RemoteJob) -> Submission:
        with self._pausing_if_unavailable():
            job_id = self._client.create(self._create_request(remote))
        log.info("%s: created the DLC job %s.", remote.job.label, job_id)
        return _DlcSubmission(self._client, job_id, self._settings.dlc_sleep_time)

    def release(self, remote: RemoteJob) -> None:
        """Discard the job's one-time key, and stop any launch whose id never reached us."""
        if remote.name not in self._names_to_release:
            return
        self._names_to_release.discard(remote.name)
        with contextlib.suppress(CompassError):
            self._client.stop_by_name(remote.name)
        if withdraw := self._withdraw_stop_by_name.pop(remote.name, None):
            withdraw()
        discard_seal(remote.job.file)

    def secret_variables(self, remote: RemoteJob) -> dict[str, str]:
        key_names = [name for model in remote.job.models() for name in variables_of(model)]
        secret = {name: os.environ[name] for name in key_names if name in os.environ}
        secret |= {name: value for name, value in self._setting_variables().items() if is_secret(name, value)}
        for assignment in self._settings.extra_envs:
            name, _, value = assignment.partition("=")
            if name in key_names or is_secret(name, value):
                secret[name] = os.path.expandvars(value.strip("'\""))
        return secret

    @contextlib.contextmanager
    def _pausing_if_unavailable(self) -> Iterator[None]:
        """Give a service that is throttled or down some time before the next launch."""
        try:
            yield
        except UnavailableError:
            time.sleep(self._settings.dlc_sleep_time)
            raise

    def _create_request(self, remote: RemoteJob) -> dict[str, Any]:
        settings = self._settings
        secret = self.secret_variables(remote)
        variables = {name: value for name, value in self._setting_variables().items() if not is_secret(name, value)}
        variables[SEALED_VARIABLE] = seal({**remote.secrets, "environment": secret}, remote.job.file)
        worker = {
            "Type": "Worker",
            "PodCount": 1,
            "Image": settings.worker_image,
            "RestartPolicy": "Never",
            "ResourceConfig": self._resource_config(remote),
        }
        return {
            "DisplayName": remote.name,
            "JobType": "PyTorchJob",
            "Accessibility": "PRIVATE",
            "WorkspaceId": settings.workspace_id,
            "ResourceId": settings.resource_id or None,
            "Priority": settings.priority,
            "DataSources": [{"DataSourceId": source} for source in settings.data_sources],
            "JobSpecs": [worker],
            "Settings": {"OversoldType": "AcceptQuotaOverSold"} if settings.preemptible else None,
            "Envs": variables,
            "UserCommand": self._user_command(remote, secret),
        }

    def _resource_config(self, remote: RemoteJob) -> dict[str, str]:
        """A model's own `cpus` and `memory` override the settings, which grow with the number of GPUs."""
        gpus = remote.resources.gpus
        cpus = remote.resources.cpus or max(self._settings.worker_cpu, _CPUS_PER_GPU * gpus)
        gibibytes = remote.mebibytes / 1024 or max(self._settings.worker_memory, _GIB_PER_GPU * gpus)
        memory = f"{math.ceil(gibibytes)}Gi"
        return {"CPU": str(math.ceil(cpus)), "GPU": str(gpus), "Memory": memory, "SharedMemory": memory}

    def _setting_variables(self) -> dict[str, str]:
        """Return the environment variables that the settings stand for, apart from `extra_envs`."""
        settings = self._settings
        offline = "1" if settings.hf_offline else None
        variables = {
            "PYTHONUNBUFFERED": "1",
            "COMPASS_IMAGE": settings.worker_image,
            "HF_HUB_CACHE": settings.huggingface_cache,
            "TORCH_HOME": settings.torch_cache,
            "HF_ENDPOINT": settings.hf_endpoint,
            **dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"), offline),
            **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), settings.http_proxy),
        }
        return {name: value for name, value in variables.items() if value}

    def _user_command(self, remote: RemoteJob, secret_variables: Mapping[str, str]) -> str:
        settings, steps = self._settings, []
        if settings.bashrc_path:
            steps.append(f"source {shlex.quote(os.fspath(Path(settings.bashrc_path).expanduser()))}")
        if settings.conda_env_name:
            steps.append(f"conda activate {shlex.quote(settings.conda_env_name)} || exit")
        elif settings.python_env_path:
            steps.append(f'export PATH={shlex.quote(settings.python_env_path)}/bin:"$PATH"')
        for assignment in settings.extra_envs:
            if assignment.partition("=")[0] not in secret_variables:
                # Unquoted, since it may build on the image's own variables, as in PATH=/opt/bin:$PATH.
                steps.append(f"export {assignment}")
        if settings.pre_cmd:
            steps.append(settings.pre_cmd)
        steps.append(shlex.join(["exec", "python", *remote.worker_arguments("sealed")]))
        return shlex.join(["exec", "bash", "-c", "\n".join(steps)])


class _DlcSubmission(Submission):
    def __init__(self, client: DlcClient, job_id: str, poll_seconds: float) -> None:
        self._client, self._id, self._poll_seconds = client, job_id, poll_seconds
        self._next_poll = time.monotonic() + poll_seconds
        self._missed_polls = 0
        self._status: str | None = None
        self._log_tail: list[str] = []
        self._new_lines: list[str] = []

    def poll(self) -> Ending | None:
        if time.monotonic() < self._next_poll:
            return None
        self._next_poll = time.monotonic() + self._poll_seconds
        try:
            job = self._client.get(self._id)
        except CompassError as error:
            # A new job may not be visible yet, and one that is running is worth some patience.
            self._missed_polls += 1
            if self._missed_polls < _MOST_MISSED_POLLS:
                return None
            return Ending(f"The DLC job {self._id} was lost: {error}")
        self._missed_polls = 0
        if job["Status"] != self._status:
            self._status = job["Status"]
            self._new_lines.append(f"The DLC job {self._id} is {self._status}.")
        if pods := job.get("Pods"):
            with contextlib.suppress(CompassError):
                self._merge_log_tail(self._client.last_lines(self._id, pods[0]["PodId"]))
        return self._ending(job) if self._status in ENDED else None

    def new_lines(self) -> list[str]:
        lines, self._new_lines = self._new_lines, []
        return lines

    def close(self) -> None:
        if self._status not in ENDED:
            self._client.stop(self._id)

    def _ending(self, job: Mapping[str, Any]) -> Ending:
        description = f"The DLC job {self._id} ended as {self._status}"
        if self._status in SUCCEEDED:
            return Ending(description, succeeded=True)
        reasons = [reason for reason in (job.get("ReasonMessage"), *self._log_tail[-2:]) if reason]
        return Ending(f"{description} ({'; '.join(reasons)})" if reasons else description)

    def _merge_log_tail(self, tail: list[str]) -> None:
        """DLC returns only the log's last lines, so each reply overlaps the one before."""
        previous = self._log_tail
        overlap = len(previous)
        while overlap and tail[:overlap] != previous[-overlap:]:
            overlap -= 1
        self._new_lines += tail[overlap:]
        if tail:
            self._log_tail = tail
