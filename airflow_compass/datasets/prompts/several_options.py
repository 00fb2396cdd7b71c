"""Reads a reference that names several right options, such as AC, "A, C" or a list."""

import re
from collections.abc import Sequence
from typing import Any

from airflow_compass.datasets.nested import parse_cell
from airflow_compass.datasets.prompts.options import locate_option, read_options
from airflow_compass.datasets.rows import Row
from airflow_compass.errors import InputError
from airflow_compass.fields import as_text
from airflow_compass.records import LETTERS

_SEPARATOR = re.compile(r"\s*(?:[,;|&、，；\n]|\band\b)\s*")
_RUN_OF_LETTERS = re.compile(r"[A-Z](?: ?[A-Z])+")


def several_positions(row: Row, columns: Sequence[str], reference: Any, notation: str | None) -> list[int] | None:
    """Return the positions of all the options that a reference names, or None unless each part names another one.

    Numbers count as positions only under the spec's `answer_is`, given as `notation`.
    """
    try:
        options = read_options(row, columns)
    except InputError:
        return None
    text = as_text(reference).strip()
    items = parse_cell(reference)
    splittings = [[text], _SEPARATOR.split(text)]
    if isinstance(items, list):
        splittings = [[text], [as_text(item).strip() for item in items]]
    elif _RUN_OF_LETTERS.fullmatch(text):
        splittings.append(list(text.replace(" ", "")))
    for parts in splittings:
        positions = [locate_option(row, columns, options, part, notation) for part in parts if part]
        found = sorted({position for position in positions if position is not None})
        if found and len(found) == len(positions):
            return found
    return None


def right_letters(row: Row, columns: Sequence[str], reference: Any, notation: str | None) -> str:
    """Return the letters of a row's right options, such as AC."""
    positions = several_positions(row, columns, reference, notation)
    if positions is None:
        raise row.error(
            f"the answer {as_text(reference)!r} does not name options. Write their letters, such as AC. "
            "For their numbers, set answer_is: index_from_0, or answer_is: index_from_1."
        )
    return "".join(LETTERS[position] for position in positions)
