"""How secrets pass from a launcher to its worker on a cluster."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from airflow_compass.errors import UnavailableError
from airflow_compass.redaction import redact
from airflow_compass.store import Location

SEALED_VARIABLE = "COMPASS_SEALED"

Secrets = dict[str, Any]
"""`store` has the store's options, `models` each model's keys, and `environment` the variables to set."""

_SECRET_NAME = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSW(?:OR)?D|CONNECTION_STRING)S?(?:_|$)", re.I)


def is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name)) or redact(value) != value


def texts_of(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Iterable):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_of(item)


def seal(secrets: Secrets, job_file: Location) -> str:
    """For a cluster that shows a job's variables. They are of no use without a one-time key, which is in the store."""
    from cryptography.fernet import Fernet

    _seal_of(job_file).write(key := Fernet.generate_key())
    return Fernet(key).encrypt(json.dumps(secrets).encode()).decode()


def unseal(job_file: Location) -> Secrets:
    from cryptography.fernet import Fernet, InvalidToken

    try:
        secrets = Fernet(_seal_of(job_file).read()).decrypt(os.environ.pop(SEALED_VARIABLE))
    except (FileNotFoundError, InvalidToken, ValueError):
        raise UnavailableError("The job was started again, or too late, and its keys are gone.") from None
    discard_seal(job_file)
    return dict(json.loads(secrets))


def discard_seal(job_file: Location) -> None:
    _seal_of(job_file).withdraw()


def _seal_of(job_file: Location) -> Location:
    return job_file.parent / f"{job_file.name}.seal"
