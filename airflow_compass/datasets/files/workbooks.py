"""Excel workbooks: finding the sheet that holds the table, and its cells as the text that they show."""

import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from airflow_compass.datasets.files.cells import Flawed, shown
from airflow_compass.datasets.files.tables import LINES_ABOVE_A_HEADER, Line, header_fit, table_rows
from airflow_compass.datasets.files.text_files import too_large
from airflow_compass.datasets.rows import Row
from airflow_compass.errors import InputError, abridged, suggest

LARGEST_WORKBOOK = 2**29

_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")
_UNCOMPUTED = "is a formula that was never computed. Open the file in a spreadsheet and save it."


def workbook_rows(content: bytes, file: str, expected: Collection[str], name: str | None) -> list[Row]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings():
            # openpyxl warns of each feature that it would not write back.
            warnings.simplefilter("ignore")
            if sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename) > LARGEST_WORKBOOK:
                raise too_large(f"{file}, unpacked,", LARGEST_WORKBOOK)
            sheets = _sheets(content, computed=True)
            sheet = _choose(sheets, file, expected, name)
            source = archive.read(sheet._worksheet_path)
            formulas = _sheets(content, computed=False)[sheet.title] if _FORMULA.search(source) else None
            # In read-only mode, openpyxl keeps the styles only of shared strings, and not of those in the sheet itself.
            styled = _sheets(content, computed=True, read_only=False)[sheet.title] if b"vertAlign" in source else sheet
            lines = list(_lines(styled, formulas))
            _fill_merged(lines, [found.decode() for found in _MERGED.findall(source)])
            pictured = set(_rows_with_pictures(archive, sheet._worksheet_path))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{file} cannot be read as a workbook ({type(error).__name__}: {error}). Save it again as .xlsx."
        ) from None
    place = f"sheet {sheet.title!r}, row" if len(sheets) > 1 else "row"
    rows = table_rows(lines, file, expected, None, place)
    for row in rows if pictured else ():
        if int(row.place.rpartition(" ")[2]) in pictured:
            raise row.error(
                "a picture lies on this row, and the question would be asked without it. "
                "Save it as a file and name that in a column called image, or remove it."
            )
    return [_with_flaws(row) for row in rows]


def _rows_with_pictures(archive: zipfile.ZipFile, sheet_path: str) -> Iterator[int]:
    """The numbers of the rows on which a picture starts. In read-only mode, openpyxl skips a sheet's drawings."""
    from openpyxl.packaging.relationship import get_dependents, get_rels_path
    from openpyxl.xml.constants import REL_NS
    from openpyxl.xml.functions import fromstring

    relations = get_rels_path(sheet_path)  # type: ignore[no-untyped-call]
    if relations not in archive.namelist():
        return
    for relation in get_dependents(archive, relations).find(f"{REL_NS}/drawing"):
        for anchor in fromstring(archive.read(relation.target)):
            row = anchor.findtext("{*}from/{*}row")
            if row and anchor.find(".//{*}pic") is not None:
                yield int(row) + 1


def _sheets(content: bytes, *, computed: bool, read_only: bool = True) -> dict[str, Any]:
    from openpyxl import load_workbook

    book = load_workbook(io.BytesIO(content), read_only=read_only, data_only=computed, keep_links=False, rich_text=True)
    sheets: dict[str, Any] = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values() if read_only else ():
        # Some programs state a wrong size, and openpyxl would read no further.
        sheet.reset_dimensions()
    return sheets


def _choose(sheets: dict[str, Any], file: str, expected: Collection[str], name: str | None) -> Any:
    if name is not None:
        if name not in sheets:
            raise InputError(f"{file} has no sheet {name!r}. {suggest(name, sheets)}")
        return sheets[name]
    fits = {}
    for title, sheet in sheets.items():
        if sheet.sheet_state == "visible" and (top := list(itertools.islice(_lines(sheet), LINES_ABOVE_A_HEADER))):
            fits[title] = max(header_fit(cells, expected) for _, cells in top)
    best = [title for title, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        raise InputError(
            f"{file}: the sheets {abridged(map(repr, best))} could each be the dataset. "
            f"Name one in the spec, such as sheet: {best[0]}"
        )
    return sheets[best[0] if best else next(iter(sheets))]


def _lines(sheet: Any, formulas: Any = None) -> Iterator[Line]:
    """The rows that are not blank."""
    written = formulas.iter_rows() if formulas else itertools.repeat(())
    for number, (row, sources) in enumerate(zip(sheet.iter_rows(), written, strict=False), 1):
        cells = [shown(cell) for cell in row]
        for position, source in enumerate(sources):
            if source.data_type == "f" and row[position].value is None and row[position].data_type == "n":
                cells[position] = Flawed("", f"cell {source.coordinate} {_UNCOMPUTED}")
        if any(cell.strip() or isinstance(cell, Flawed) for cell in cells):
            yield number, cells


def _fill_merged(lines: list[Line], ranges: list[str]) -> None:
    """A cell that spans rows, such as a passage with several questions, belongs to each."""
    from openpyxl.utils import range_boundaries

    by_number = dict(lines)
    for area in ranges:
        column, first, _, last = (bound or 0 for bound in range_boundaries(area))
        if column <= len(top := by_number.get(first, [])):
            for number in range(first + 1, min(last, lines[-1][0]) + 1):
                if (cells := by_number.get(number)) is not None:
                    cells += [""] * (column - len(cells))
                    cells[column - 1] = top[column - 1]


def _with_flaws(row: Row) -> Row:
    flaws = {column: cell.problem for column, cell in row.values.items() if isinstance(cell, Flawed)}
    return (
        replace(row, values={column: str(cell) for column, cell in row.values.items()}, flaws=flaws) if flaws else row
    )
