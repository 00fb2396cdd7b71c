"""Small JSON files with a checksum, for the figures that money depends on."""

import json
from collections.abc import Mapping
from typing import Any

from airflow_compass.digest import digest
from airflow_compass.records import FORMAT
from airflow_compass.store import packs
from airflow_compass.store.location import Location


def write_checked(file: Location, fields: Mapping[str, Any]) -> None:
    """Replace the file by these fields, with the format's version and a checksum."""
    stored = {"format": FORMAT, **fields}
    file.write(json.dumps({**stored, "checksum": digest(stored)}).encode())


def read_checked(file: Location) -> dict[str, Any]:
    """Return a file's fields, or raise `ValueError` if they are damaged. Release 0.1.0 wrote no checksum."""
    content = file.read()
    stored = json.loads(content)
    if isinstance(stored, dict) and "checksum" in stored and stored.pop("checksum") != digest(stored):
        raise ValueError("its checksum is wrong")
    return packs.parse_versioned(file, content)
