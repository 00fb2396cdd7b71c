"""Reading a user's suite from its file."""

import json
from typing import Any

import yaml

from airflow_compass import limits
from airflow_compass.errors import InputError, StoreError, no_such_file
from airflow_compass.spec.sizes import BoundedLoader
from airflow_compass.store import Location


def read_suite(path: str) -> dict[str, Any]:
    """Read a suite in JSON or YAML, or raise `InputError` if it does not have the shape of one."""
    try:
        with Location.of(path).open() as file:
            content = file.read(limits.MAX_SPEC_BYTES + 1)
        if len(content) > limits.MAX_SPEC_BYTES:
            raise limits.too_large(path, limits.MAX_SPEC_BYTES)
        suite = json.loads(content) if path.endswith(".json") else BoundedLoader(content, path).get_single_data()
    except FileNotFoundError:
        raise no_such_file("The suite", path) from None
    except StoreError as error:
        if error.retryable:
            raise
        raise InputError(f"Cannot read the suite {path}: {error.cause}") from None
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the suite {path}: {' '.join(str(error).split())}") from None
    expectations = suite.get("expectations") if isinstance(suite, dict) else None
    if not expectations or not isinstance(expectations, list):
        raise InputError(f"{path}: a suite needs a list under 'expectations', as ExpectationSuite.to_json_dict gives.")
    for position, expectation in enumerate(expectations):
        if not _is_expectation(expectation):
            raise InputError(f"{path}: expectations[{position}] needs a 'type' and a mapping of 'kwargs'.")
    # YAML reads dates as objects. The round trip through JSON turns them into text, which can be stored.
    return {"expectations": json.loads(json.dumps(expectations, default=str))}


def _is_expectation(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("type"), str) and isinstance(value.get("kwargs"), dict)
