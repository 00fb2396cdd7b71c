"""The entry point of a pod or a cluster's job: python -m airflow_compass.runners.worker VERSION JOB_URL [CHANNEL]

CHANNEL is where its secrets come from: a mounted `file`, `stdin`, or a `sealed` variable.
"""

import contextlib
import json
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_compass.errors import CompassError, InputError, UnavailableError
from airflow_compass.version import __version__

if TYPE_CHECKING:
    from airflow_compass.store import Location

RETRY, GIVE_UP, TERMINATED = 1, 2, 128 + signal.SIGTERM
SECRET_FOLDER = "/var/run/compass"
SECRET_FILE = "access.json"

_TERMINATION_LOG = Path("/dev/termination-log")
_LONGEST_MESSAGE = 3500

log = logging.getLogger("airflow_compass.worker")


class _Terminated(BaseException):
    pass


def main(expected_version: str, job_url: str, channel: str = "file") -> int:
    logging.basicConfig(stream=sys.stdout, format="%(levelname)s %(message)s")
    logging.getLogger("airflow_compass").setLevel(logging.INFO)
    # As a container's first process, Python would ignore the signal.
    signal.signal(signal.SIGTERM, _terminate)
    place = "pod" if channel == "file" else "job"
    try:
        _work(expected_version, job_url, channel, place)
    except _Terminated:
        return _report(f"The {place} was told to stop. Finished replies are saved.", TERMINATED)
    except CompassError as error:
        return _report(str(error), RETRY if error.retryable else GIVE_UP)
    return 0


def _work(expected_version: str, job_url: str, channel: str, place: str) -> None:
    # Before the imports, since libraries read their variables as they load.
    secrets = _from_stdin() if channel == "stdin" else _from_file() if channel == "file" else {}
    os.environ.update(secrets.get("environment", {}))

    from airflow_compass.filesystems import use_store_options
    from airflow_compass.redaction import redact
    from airflow_compass.runners.receipts import Receipts
    from airflow_compass.store import Location

    use_store_options(secrets.get("store", {}))
    job_file = Location.of(job_url)
    receipts = Receipts(job_file)
    try:
        description, try_id = job_file.read(), receipts.current_try()
    except Exception as error:
        _require_version(expected_version, channel)
        kind = InputError if isinstance(error, FileNotFoundError | PermissionError) else UnavailableError
        raise kind(
            redact(f"The {place} cannot read {job_url} ({type(error).__name__}: {error}). ")
            + f"The work dir must be on object storage or a shared volume, and the {place} needs its credentials."
        ) from None
    try:
        _require_version(expected_version, channel)
        _perform(job_file, description, secrets, channel)
    except CompassError as error:
        # The store may be the problem. The log has the message too.
        with contextlib.suppress(Exception):
            receipts.sign(try_id, error)
        raise
    receipts.sign(try_id)


def _require_version(expected: str, channel: str) -> None:
    if expected != __version__:
        raise InputError(
            f"The image has airflow-compass {__version__}, but Airflow has {expected}. "
            "Build the image from the same version."
            if channel == "file"
            else f"The job has airflow-compass {__version__}, but its launcher has {expected}. "
            "Install the same version on both."
        )


def _perform(job_file: "Location", description: bytes, secrets: dict[str, Any], channel: str) -> None:
    from airflow_compass.filesystems import use_store_options
    from airflow_compass.runners.handover import unseal

    if channel == "sealed":
        secrets = unseal(job_file)
        os.environ.update(secrets["environment"])
        use_store_options(secrets["store"])

    from airflow_compass.records import Access
    from airflow_compass.runners.jobs import Job, perform

    job, keys = Job.model_validate_json(description), secrets.get("models", {})
    perform(job, lambda model: Access(**job.addresses.get(model.name, {}), **keys.get(model.name, {})))


def _from_file() -> dict[str, Any]:
    file = Path(SECRET_FOLDER) / SECRET_FILE
    return dict(json.loads(file.read_text())) if file.exists() else {}


def _from_stdin() -> dict[str, Any]:
    """One line. The launcher keeps the pipe open for as long as it wants the job."""
    if not (line := sys.stdin.readline()):
        raise InputError("The job's input is closed, and its keys come that way. Give srun no --input option.")

    def stop_when_closed() -> None:
        while os.read(0, 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_when_closed, name="compass-lifeline", daemon=True).start()
    return dict(json.loads(line))


def _terminate(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Terminated


def _report(message: str, status: int) -> int:
    log.error("%s", message)
    # Kubernetes shows this file in the pod's status, where the operator reads it.
    with contextlib.suppress(OSError):
        if os.environ.get("KUBERNETES_SERVICE_HOST"):
            _TERMINATION_LOG.write_bytes(message.encode()[:_LONGEST_MESSAGE])
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
