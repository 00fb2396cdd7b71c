"""Turns the lines of a CSV file or a sheet into rows: finds the header, and checks each line against it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from airflow_compass import limits
from airflow_compass.datasets.rows import Row, column_key
from airflow_compass.errors import InputError

HEADER_SEARCH_LINES = 20
"""The header is looked for among this many lines that are not blank."""

_TOTAL_LABEL = re.compile(r"(?:(?:grand )?totals?|sum|summe|合计|总计)[:：]?", re.I)
_FIGURE = re.compile(r"[-\d.,%$€ ]+")


TableLine = tuple[int, list[str]]
"""A line's number and its cells."""


def table_rows(
    lines: Sequence[TableLine], file: str, expected: Collection[str], *, delimiter: str | None, unit: str = "line"
) -> list[Row]:
    """Return a row for each line below the header. Every cell stays text.

    Args:
        lines: The lines that are not blank.
        file: The file's name, for messages.
        expected: Names of columns by which the header is recognised.
        delimiter: The CSV file's delimiter, or None for a sheet, whose lines leave out the empty cells at their end.
        unit: What messages call a line.
    """
    if not lines:
        return []
    scores = [header_score(cells, expected) for _, cells in lines[:HEADER_SEARCH_LINES]]
    header_index = scores.index(max(scores))
    header_number, header_cells = lines[header_index]
    header = _read_header(header_cells, f"{file}, {unit} {header_number}")
    width = len(header)
    rows = []
    for number, raw_cells in lines[header_index + 1 :]:
        place = f"{unit} {number}"
        cells = [cell.strip() for cell in raw_cells]
        if delimiter is None:
            cells += [""] * (width - len(cells))
        if [cell.lstrip("\ufeff") for cell in cells[:width]] == header:
            raise InputError(f"{file}, {place}: the header stands here again. Remove this {unit}.")
        if delimiter is None and any(cells[width:]):
            raise InputError(f"{file}, {place}: a cell stands right of the header's end. Name its column.")
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"{file}, {place}: {len(cells)} cells, but the header on line {header_number} has {width}. "
                "Give each row all its cells, and put quotes around a cell that holds the delimiter."
            )
        values = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        rows.append(Row(values, file, place, delimiter=delimiter))
    if len(rows) > 1 and _is_total(rows[-1]):
        raise rows[-1].error(
            "this looks like a row of totals, which is no question. Remove it, or move it up if it is."
        )
    return rows


def header_score(cells: Iterable[str], expected: Collection[str]) -> int:
    """Count the expected names among the cells, up to two.

    More must not count, or a question whose options are "input", "output" and "label" would beat the real header.
    """
    cell_keys = {column_key(cell[:200]) for cell in cells}
    return min(2, len(cell_keys.intersection(map(column_key, expected))))


def first_duplicate(names: Iterable[str]) -> str | None:
    """Return the first name that occurs more than once."""
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _read_header(cells: Sequence[str], where: str) -> list[str]:
    """Return the names of the columns, up to the last column that has a name."""
    if len(cells) > limits.MAX_COLUMNS:
        raise limits.too_many_columns(where)
    names = [cell.strip() for cell in cells]
    if duplicate := first_duplicate(name for name in names if name):
        raise InputError(f"{where}: two columns are named {duplicate!r}. Rename one.")
    while names and not names[-1]:
        names.pop()
    return names


def _is_total(row: Row) -> bool:
    cells = [cell for cell in row.values.values() if cell]
    if not cells or not _TOTAL_LABEL.fullmatch(cells[0]):
        return False
    return all(_FIGURE.fullmatch(cell) for cell in cells[1:])
