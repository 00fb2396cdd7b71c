"""Running jobs on Alibaba Cloud's PAI-DLC, each as a PyTorch job with one worker."""

import contextlib
import logging
import math
import os
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from airflow_compass.backends import variables_of
from airflow_compass.errors import CompassError, UnavailableError
from airflow_compass.runners import handover
from airflow_compass.runners.cluster import Cluster, Ending, Order, Submission
from airflow_compass.runners.dlc_client import DlcClient
from airflow_compass.runners.dlc_settings import Account, DlcSettings, find_account, read_settings
from airflow_compass.spec.validation import validate

log = logging.getLogger(__name__)

_SUCCEEDED = ("Succeeded", "SucceededReserving")
_ENDED = (*_SUCCEEDED, "Failed", "FailedReserving", "Stopped", "Deleted")
_CPUS_PER_GPU, _GIB_PER_GPU = 8, 128
_MOST_MISSED_POLLS = 30
_TRIES_TO_STOP = 3


class Dlc(Cluster):
    def __init__(
        self,
        settings: Mapping[str, Any],
        retry: int = 2,
        *,
        account: Account | None = None,
        source: str = "The DLC settings",
    ) -> None:
        super().__init__(retry)
        self._settings = validate(DlcSettings, dict(settings), source)
        self._client = DlcClient(self._settings, account or find_account(self._settings))
        self._unsettled: set[str] = set()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], retry: int = 2) -> Self:
        return cls(read_settings(path), retry, source=os.fspath(path))

    def _submit(self, order: Order) -> Submission:
        try:
            # An earlier try may have lost the reply to its request, or its launcher.
            live = self._live(order)
            self._unsettled.add(order.name)
            if not live:
                order.receipts.start_try()
            job_id = live[0] if live else self._client.create(self._request(order))
        except UnavailableError:
            self._pause(self._settings.dlc_sleep_time)
            raise
        log.info("%s: %s the DLC job %s.", order.label, "rejoined" if live else "created", job_id)
        return _DlcJob(self._client, job_id, self._settings.dlc_sleep_time)

    def _clean_up(self, order: Order) -> None:
        """Also stops a job whose id never reached us."""
        if order.name in self._unsettled:
            self._unsettled.discard(order.name)
            with contextlib.suppress(CompassError):
                for job_id in self._live(order):
                    _stop(self._client, job_id)
            handover.discard_seal(order.job.file)

    def _live(self, order: Order) -> list[str]:
        return [job["JobId"] for job in self._client.named(order.name) if job["Status"] not in (*_ENDED, "Stopping")]

    def _request(self, order: Order) -> dict[str, Any]:
        settings, wanted = self._settings, order.resources
        cpus = math.ceil(wanted.cpus or max(settings.worker_cpu, _CPUS_PER_GPU * wanted.gpus))
        memory = f"{math.ceil(order.mebibytes / 1024) or max(settings.worker_memory, _GIB_PER_GPU * wanted.gpus)}Gi"
        public, secret = self._environments(order)
        resources = {"CPU": str(cpus), "GPU": str(wanted.gpus), "Memory": memory, "SharedMemory": memory}
        worker = {"Type": "Worker", "PodCount": 1, "Image": settings.worker_image, "RestartPolicy": "Never"}
        return {
            "DisplayName": order.name,
            "JobType": "PyTorchJob",
            "Accessibility": "PRIVATE",
            "WorkspaceId": settings.workspace_id,
            "ResourceId": settings.resource_id or None,
            "Priority": settings.priority,
            "DataSources": [{"DataSourceId": source} for source in settings.data_sources],
            "JobSpecs": [worker | {"ResourceConfig": resources}],
            "Settings": {"OversoldType": "AcceptQuotaOverSold"} if settings.preemptible else None,
            "Envs": public
            | {handover.SEALED_VARIABLE: handover.seal(order.secrets | {"environment": secret}, order.job.file)},
            "UserCommand": self._command(order, secret),
        }

    def _environments(self, order: Order) -> tuple[dict[str, str], dict[str, str]]:
        settings = self._settings
        offline = "1" if settings.hf_offline else None
        given = {
            "PYTHONUNBUFFERED": "1",
            "COMPASS_IMAGE": settings.worker_image,
            "HF_HUB_CACHE": settings.huggingface_cache,
            "TORCH_HOME": settings.torch_cache,
            "HF_ENDPOINT": settings.hf_endpoint,
            **dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"), offline),
            **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), settings.http_proxy),
        }
        needed = [name for model in order.models for name in variables_of(model)]
        public: dict[str, str] = {}
        secret = {name: os.environ[name] for name in needed if name in os.environ}
        for name, value in given.items():
            if value:
                (secret if handover.is_secret(name, value) else public)[name] = value
        for name, _, value in (text.partition("=") for text in settings.extra_envs):
            if name in needed or handover.is_secret(name, value):
                secret[name] = os.path.expandvars(value.strip("'\""))
        return public, secret

    def _command(self, order: Order, secret: Mapping[str, str]) -> str:
        settings, steps = self._settings, []
        if settings.bashrc_path:
            steps.append(f"source {shlex.quote(os.fspath(Path(settings.bashrc_path).expanduser()))}")
        if settings.conda_env_name:
            steps.append(f"conda activate {shlex.quote(settings.conda_env_name)} || exit")
        elif settings.python_env_path:
            steps.append(f'export PATH={shlex.quote(settings.python_env_path)}/bin:"$PATH"')
        # Unquoted, since they may build on the image's own, as in PATH=/opt/bin:$PATH.
        steps += [f"export {text}" for text in settings.extra_envs if text.partition("=")[0] not in secret]
        steps += [settings.pre_cmd] if settings.pre_cmd else []
        steps.append(shlex.join(["exec", "python", *order.arguments, "sealed"]))
        return shlex.join(["exec", "bash", "-c", "\n".join(steps)])


class _DlcJob(Submission):
    def __init__(self, client: DlcClient, job_id: str, interval: float) -> None:
        self._client, self._id, self._interval = client, job_id, interval
        self._due, self._missed = time.monotonic() + interval, 0
        self._status: str | None = None
        self._window: list[str] = []
        self._lines: list[str] = []

    def poll(self) -> Ending | None:
        if time.monotonic() < self._due:
            return None
        self._due = time.monotonic() + self._interval
        try:
            job, self._missed = self._client.get(self._id), 0
        except CompassError as error:
            # A new job may not be visible yet, and one that is running is worth some patience.
            self._missed += 1
            return Ending(f"The DLC job {self._id} was lost: {error}") if self._missed >= _MOST_MISSED_POLLS else None
        if job["Status"] != self._status:
            self._status = job["Status"]
            self._lines.append(f"The DLC job {self._id} is {self._status}.")
        for pod in job.get("Pods", [])[:1]:
            with contextlib.suppress(CompassError):
                self._take(self._client.last_lines(self._id, pod["PodId"]))
        if self._status not in _ENDED:
            return None
        succeeded = self._status in _SUCCEEDED
        why = "" if succeeded else "; ".join(filter(None, (job.get("ReasonMessage"), *self._window[-2:])))
        return Ending(f"The DLC job {self._id} ended as {self._status}" + (f" ({why})" if why else ""), succeeded)

    def new_lines(self) -> list[str]:
        lines, self._lines = self._lines, []
        return lines

    def close(self) -> None:
        if self._status not in _ENDED:
            _stop(self._client, self._id)

    def _take(self, window: list[str]) -> None:
        """Each reply is the log's tail, which overlaps the one before."""
        seen = self._window
        overlap = next(size for size in range(len(seen), -1, -1) if window[:size] == seen[len(seen) - size :])
        self._lines += window[overlap:]
        self._window = window or seen


def _stop(client: DlcClient, job_id: str) -> None:
    for left in reversed(range(_TRIES_TO_STOP)):
        try:
            return client.stop(job_id)
        except CompassError as error:
            if not (left and error.retryable):
                return log.warning("Could not stop the DLC job %s, so stop it in the console. %s", job_id, error)
            time.sleep(1)
    return None
