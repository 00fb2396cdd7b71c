"""The few calls of Alibaba Cloud's SDK that we make, with its errors turned into ours."""

import logging
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from airflow_compass.errors import CompassError, InputError, UnavailableError, require
from airflow_compass.redaction import redact
from airflow_compass.runners.dlc_settings import Account, DlcSettings

log = logging.getLogger(__name__)

SUCCEEDED = ("Succeeded", "SucceededReserving")
ENDED = (*SUCCEEDED, "Failed", "FailedReserving", "Stopped", "Deleted")

_TRIES_TO_STOP = 3
_TIMEOUT_MILLISECONDS = 30_000
_LOG_LINES = 2000
_LONGEST_MESSAGE = 600


class DlcClient:
    """A client of PAI-DLC's job API, which takes and returns the API's own JSON."""

    def __init__(self, settings: DlcSettings, account: Account) -> None:
        require("The DLC runner", "dlc", "alibabacloud_pai_dlc20201203")
        from alibabacloud_pai_dlc20201203 import client, models
        from alibabacloud_tea_openapi.models import Config

        region = settings.region or account.region
        endpoint = settings.endpoint
        # The account's endpoint is that of the account's region, so a region in the settings overrides it.
        if not endpoint and not settings.region:
            endpoint = account.endpoint
        if not (region or endpoint):
            raise InputError("DLC needs a region, such as cn-shanghai, or an endpoint. Add one to its settings.")
        protocol, _, host = (endpoint or f"pai-dlc.{region}.aliyuncs.com").rstrip("/").rpartition("://")
        config = Config(
            access_key_id=account.access_id,
            access_key_secret=account.access_key,
            security_token=account.security_token,
            region_id=region,
            endpoint=host,
            protocol=protocol or account.protocol or "https",
            connect_timeout=_TIMEOUT_MILLISECONDS,
            read_timeout=_TIMEOUT_MILLISECONDS,
        )
        self._sdk = client.Client(config)
        self._models = models
        self._workspace = settings.workspace_id
        self._secrets = [key for key in (account.access_id, account.access_key, account.security_token) if key]

    def create(self, request: dict[str, Any]) -> str:
        """Create a job, and return its id."""
        return str(self._call(self._sdk.create_job, self._models.CreateJobRequest().from_map(request))["JobId"])

    def get(self, job_id: str) -> dict[str, Any]:
        return self._call(self._sdk.get_job, job_id, self._models.GetJobRequest())

    def live_job_ids(self, name: str) -> list[str]:
        """Return the waiting and running jobs with exactly this name. The API alone would also match a part of one."""
        request = self._models.ListJobsRequest(display_name=name, workspace_id=self._workspace, page_size=100)
        jobs = self._call(self._sdk.list_jobs, request).get("Jobs", ())
        return [
            job["JobId"] for job in jobs if job["DisplayName"] == name and job["Status"] not in (*ENDED, "Stopping")
        ]

    def stop(self, job_id: str) -> None:
        """Stop a job, or log a warning if that fails several times."""
        for attempt in range(1, _TRIES_TO_STOP + 1):
            try:
                self._call(self._sdk.stop_job, job_id)
                return
            except CompassError as error:
                if attempt == _TRIES_TO_STOP or not error.retryable:
                    log.warning("Could not stop the DLC job %s, so stop it in the console. %s", job_id, error)
                    return
            time.sleep(1)

    def stop_by_name(self, name: str) -> None:
        for job_id in self.live_job_ids(name):
            self.stop(job_id)

    def last_lines(self, job_id: str, pod_id: str) -> list[str]:
        """Return the end of a pod's log."""
        request = self._models.GetPodLogsRequest(max_lines=_LOG_LINES)
        return list(self._call(self._sdk.get_pod_logs, job_id, pod_id, request).get("Logs", ()))

    def _call(self, method: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        try:
            return dict(method(*arguments).body.to_map())
        # Each generation of the SDK has error classes of its own.
        except Exception as error:
            code = str(getattr(error, "code", None) or "")
            text = getattr(error, "message", None) or error
            message = redact(f"{code} {text}".strip(), self._secrets)[:_LONGEST_MESSAGE]
            status = _http_status(error)
            is_throttled = status == HTTPStatus.TOO_MANY_REQUESTS or "Throttling" in code
            if HTTPStatus.BAD_REQUEST <= status < HTTPStatus.INTERNAL_SERVER_ERROR and not is_throttled:
                raise InputError(f"DLC refuses {method.__name__}: {message}") from None
            raise UnavailableError(f"DLC did not answer {method.__name__}: {message}") from None


def _http_status(error: Exception) -> int:
    """Return the status of the response behind an SDK error, or 0 if there was no response."""
    if status := getattr(error, "status_code", None):
        return int(status)
    data = getattr(error, "data", None)
    return int(data.get("statusCode") or 0) if isinstance(data, dict) else 0
