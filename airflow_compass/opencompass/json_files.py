"""Reading and writing JSON files as OpenCompass formats them."""

import io
import json
from typing import Any

from pydantic_core import to_json

from airflow_compass import limits
from airflow_compass.datasets.files.sizes import check_json_size
from airflow_compass.errors import InputError
from airflow_compass.store import Location


def encode_json(content: Any) -> bytes:
    """Encode as JSON that is indented by four. The standard library would indent in Python, ten times slower."""
    return to_json(content, indent=4)


def write_json(file: Location, content: Any) -> None:
    with file.writing() as stream:
        stream.write(encode_json(content))


def read_json_object(file: Location) -> dict[str, Any]:
    """Read a file that must hold one JSON object."""
    try:
        _check_size(file)
        with limits.fitting_in_memory(str(file)):
            content = json.loads(file.read())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid JSON: {error}. Restore the file, or remove it.") from None
    if not isinstance(content, dict):
        raise InputError(f"{file}: expected one JSON object. Restore the file, or remove it.")
    return content


def _check_size(file: Location) -> None:
    size = file.size()
    if size > limits.MAX_FILE_BYTES:
        raise limits.too_large(str(file), limits.MAX_FILE_BYTES)
    if limits.may_be_past_a_limit(size):
        with io.TextIOWrapper(file.open(), "utf-8", errors="replace") as stream:
            check_json_size(stream, str(file))
