"""Tables as people and spreadsheets save them. Every cell stays text."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TextIO

from airflow_compass.datasets.rows import MOST_ROWS, Row, column_key, too_many_rows
from airflow_compass.errors import InputError

Line = tuple[int, list[str]]
"""A row's line number and cells."""

LINES_ABOVE_A_HEADER = 20
LARGEST_CELL = 2**28
MOST_COLUMNS = 2**14

_DELIMITERS = ",\t;|"
_TOTAL = re.compile(r"(?:(?:grand )?totals?|sum|summe|合计|总计)[:：]?", re.I)
_DELIMITER_HINT = re.compile(r'"?sep=(.)"?[,;]*\n', re.I)


def delimited_rows(stream: TextIO, file: str, expected: Collection[str] = ()) -> list[Row]:
    """Line by line: as one text, a file of images would take several times its size."""
    start = stream.read(100_000)
    hint = _DELIMITER_HINT.match(start)
    delimiter = hint[1] if hint else max(_DELIMITERS, key=lambda candidate: _fit(start, candidate, expected))

    def texts() -> Iterator[str]:
        stream.seek(0)
        for number, text in enumerate(stream):
            yield "\n" if hint and not number else text.rstrip("\x1a")

    try:
        lines = list(_parsed(texts(), file, delimiter))
    except InputError:
        # Many programs write TSV without quoting, so that a cell may start with a quotation.
        if delimiter == "\t":
            with contextlib.suppress(InputError):
                lines = list(_parsed(texts(), file, delimiter, quoted=False))
                if len({len(cells) for _, cells in lines}) == 1 and not any(map(_is_quoted, lines)):
                    return table_rows(lines, file, expected, delimiter)
        raise
    return table_rows(lines, file, expected, delimiter)


def delimited_lines(text: str, file: str, delimiter: str = ",") -> Iterator[Line]:
    """The rows that are not blank."""
    return _parsed(io.StringIO(text), file, delimiter)


def table_rows(
    lines: Sequence[Line], file: str, expected: Collection[str], delimiter: str | None, unit: str = "line"
) -> list[Row]:
    """Without a `delimiter` they are a sheet's, whose rows leave out the empty cells at their end."""
    if not lines:
        return []
    top = max(range(min(len(lines), LINES_ABOVE_A_HEADER)), key=lambda index: header_fit(lines[index][1], expected))
    header_line, header = lines[top][0], [cell.strip() for cell in lines[top][1]]
    if len(header) > MOST_COLUMNS:
        raise InputError(f"{file}, {unit} {header_line}: a table has at most {MOST_COLUMNS:,} columns.")
    names = [name for name in header if name]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{file}, {unit} {header_line}: two columns are named {twice!r}. Rename one.")
    width = max((position for position, name in enumerate(header, 1) if name), default=0)
    rows = []
    for number, cells in lines[top + 1 :]:
        stripped = [cell.strip() for cell in cells] + [""] * (width - len(cells)) * (not delimiter)
        if [cell.lstrip("\ufeff") for cell in stripped[:width]] == header[:width]:
            raise InputError(f"{file}, {unit} {number}: the header stands here again. Remove this {unit}.")
        if not delimiter and any(stripped[width:]):
            raise InputError(f"{file}, {unit} {number}: a cell stands right of the header's end. Name its column.")
        if len(stripped) < width or any(stripped[width:]):
            raise InputError(
                f"{file}, line {number}: {len(cells)} cells, but the header on line {header_line} has {width}. "
                "Give each row all its cells, and put quotes around a cell that holds the delimiter."
            )
        values = {name: cell for name, cell in zip(header, stripped, strict=False) if name}
        rows.append(Row(values, file, f"{unit} {number}", delimiter=delimiter))
    if len(rows) > 1 and _is_total(rows[-1]):
        raise rows[-1].error(
            "this looks like a row of totals, which is no question. Remove it, or move it up if it is."
        )
    return rows


def header_fit(cells: Iterable[str], expected: Collection[str]) -> int:
    """Two known names make a header. More must not count: a question's options may be input, output and label."""
    return min(2, len({column_key(cell[:200]) for cell in cells} & set(map(column_key, expected))))


def _is_total(row: Row) -> bool:
    label, *figures = [cell for cell in row.values.values() if cell] or [""]
    return bool(_TOTAL.fullmatch(label)) and all(re.fullmatch(r"[-\d.,%$€ ]+", figure) for figure in figures)


def _parsed(texts: Iterable[str], file: str, delimiter: str, *, quoted: bool = True) -> Iterator[Line]:
    csv.field_size_limit(LARGEST_CELL)
    reader = csv.reader(
        texts,
        delimiter=delimiter,
        strict=True,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    number = 1
    try:
        for count, cells in enumerate(reader):
            if count > MOST_ROWS:
                raise too_many_rows(file)
            if any(cell.strip() for cell in cells):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(f"{file}, line {number}: a cell holds over {LARGEST_CELL:,} characters.") from None
        raise InputError(
            f'{file}, line {number}: a quoted cell is not closed properly ({error}). Inside quotes, write " as "".'
        ) from None


def _is_quoted(line: Line) -> bool:
    """Whether a cell looks like the work of a program that does quote."""
    return any(cell.startswith('"') and (cell.endswith('"') or cell.count('"') % 2) for cell in line[1])


def _fit(start: str, delimiter: str, expected: Collection[str]) -> tuple[int, int]:
    """How well a delimiter explains the first rows: by the names it reveals, then by the header's width."""
    texts = itertools.islice(filter(str.strip, start.split("\n")), LINES_ABOVE_A_HEADER)
    lines = [[cell.strip('" ') for cell in text.split(delimiter)] for text in texts]
    return max((header_fit(cells, expected) for cells in lines), default=0), len(lines[0]) if lines else 0
