"""Parses Excel workbooks: finds the sheet that holds the table, and reads its cells as the text that they show."""

import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import IO, Any

from airflow_compass import limits
from airflow_compass.datasets.files.cells import FlawedText, cell_text
from airflow_compass.datasets.files.tables import HEADER_SEARCH_LINES, TableLine, header_score, table_rows
from airflow_compass.datasets.rows import Row
from airflow_compass.errors import InputError, abridged, suggest

# In read-only mode, which takes far less memory, openpyxl tells of neither. So they are looked for in the XML.
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")
_FAR_ROW = re.compile(rb"""row r=["'](\d{8,20})""")
_FAR_RIGHT_CELL = re.compile(rb"""c r=["']([A-Z]{3})(\d+)""")
_UNCOMPUTED = "is a formula that was never computed. Open the file in a spreadsheet and save it."


def parse_workbook(content: IO[bytes], file: str, expected: Collection[str], sheet_name: str | None) -> list[Row]:
    """Return the rows of the named sheet, or else of the one visible sheet that has the expected columns."""
    try:
        with zipfile.ZipFile(content) as archive, warnings.catch_warnings():
            # openpyxl warns of each feature that it would not write back.
            warnings.simplefilter("ignore")
            unpacked_bytes = sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename)
            if unpacked_bytes > limits.MAX_WORKBOOK_BYTES:
                raise limits.too_large(f"{file}, unpacked,", limits.MAX_WORKBOOK_BYTES)
            sheets = _load_sheets(content)
            sheet = _choose_sheet(sheets, file, expected, sheet_name)
            lines = _read_sheet(sheet, archive.read(sheet._worksheet_path), content, file)
            picture_rows = set(_rows_with_pictures(archive, sheet._worksheet_path))
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{file} cannot be read as a workbook ({type(error).__name__}: {error}). Save it again as .xlsx."
        ) from None
    unit = f"sheet {sheet.title!r}, row" if len(sheets) > 1 else "row"
    rows = table_rows(lines, file, expected, delimiter=None, unit=unit)
    picture_places = {f"{unit} {number}" for number in picture_rows}
    for row in rows:
        if row.place in picture_places:
            raise row.error(
                "a picture lies on this row, and the question would be asked without it. "
                "Save it as a file and name that in a column called image, or remove it."
            )
    return [_record_flaws(row) for row in rows]


def _load_sheets(content: IO[bytes], *, formulas: bool = False, read_only: bool = True) -> dict[str, Any]:
    """Return the sheets by title. Their cells hold the formulas if `formulas` is set, and else the saved results."""
    from openpyxl import load_workbook

    book = load_workbook(content, read_only=read_only, data_only=not formulas, keep_links=False, rich_text=True)
    sheets: dict[str, Any] = {sheet.title: sheet for sheet in book.worksheets}
    if read_only:
        for sheet in sheets.values():
            # Some programs state a wrong size, and openpyxl would read no further.
            sheet.reset_dimensions()
    return sheets


def _choose_sheet(sheets: dict[str, Any], file: str, expected: Collection[str], name: str | None) -> Any:
    if name is not None:
        if name not in sheets:
            raise InputError(f"{file} has no sheet {name!r}. {suggest(name, sheets)}")
        return sheets[name]
    scores = {}
    for title, sheet in sheets.items():
        if sheet.sheet_state != "visible":
            continue
        if first_lines := list(itertools.islice(_read_lines(sheet, file), HEADER_SEARCH_LINES)):
            scores[title] = max(header_score(cells, expected) for _, cells in first_lines)
    if not scores:
        return next(iter(sheets.values()))
    best_titles = [title for title, score in scores.items() if score == max(scores.values())]
    if len(best_titles) > 1:
        raise InputError(
            f"{file}: the sheets {abridged(map(repr, best_titles))} could each be the dataset. "
            f"Name one in the spec, such as sheet: {best_titles[0]}"
        )
    return sheets[best_titles[0]]


def _read_sheet(sheet: Any, sheet_xml: bytes, content: IO[bytes], file: str) -> list[TableLine]:
    """Return a sheet's lines. The workbook is loaded again only for formulas, or for raised or lowered text."""
    _check_extent(sheet_xml, file)
    formula_sheet = _load_sheets(content, formulas=True)[sheet.title] if _FORMULA.search(sheet_xml) else None
    merged_ranges = [cell_range.decode() for cell_range in _MERGED_RANGE.findall(sheet_xml)]
    if b"vertAlign" in sheet_xml:
        # In read-only mode, openpyxl keeps the styles only of shared strings, and not of those in the sheet itself.
        if sum(map(_cell_count, merged_ranges)) > limits.MAX_ROWS:
            raise InputError(f"{file}: more than {limits.MAX_ROWS:,} cells are merged. Unmerge those that are empty.")
        sheet = _load_sheets(content, read_only=False)[sheet.title]
    lines = list(_read_lines(sheet, file, formula_sheet))
    _fill_merged_cells(lines, merged_ranges)
    # A text that repeats is stored once.
    if sum(len(text) for _, texts in lines for text in texts) > limits.MAX_FILE_BYTES:
        raise limits.too_large(f"{file}, with its repeated texts written out,", limits.MAX_FILE_BYTES)
    return lines


def _check_extent(sheet_xml: bytes, file: str) -> None:
    """Raise if the sheet is too large with the empty cells that its file leaves out, which openpyxl fills in."""
    from openpyxl.utils import column_index_from_string

    if any(int(row[1]) > limits.MAX_ROWS + 1 for row in _FAR_ROW.finditer(sheet_xml)):
        raise limits.too_many_rows(file)
    widths = {cell[2]: column_index_from_string(cell[1].decode()) for cell in _FAR_RIGHT_CELL.finditer(sheet_xml)}
    if sum(widths.values()) > limits.MAX_VALUES:
        raise limits.too_many_values(file)


def _cell_count(cell_range: str) -> int:
    from openpyxl.worksheet.cell_range import CellRange

    size = CellRange(cell_range).size
    return size["columns"] * size["rows"]


def _read_lines(sheet: Any, file: str, formula_sheet: Any = None) -> Iterator[TableLine]:
    """Yield the lines that are not blank. `formula_sheet` is the same sheet with formulas in place of results."""
    formula_rows = formula_sheet.iter_rows() if formula_sheet else itertools.repeat(())
    for number, (cells, formula_cells) in enumerate(zip(sheet.iter_rows(), formula_rows, strict=False), 1):
        if number > limits.MAX_ROWS + 1:
            raise limits.too_many_rows(file)
        if not cells:
            continue
        texts = [cell_text(cell) for cell in cells]
        for position, formula_cell in enumerate(formula_cells):
            if formula_cell.data_type == "f" and cells[position].value is None and cells[position].data_type == "n":
                texts[position] = FlawedText("", f"cell {formula_cell.coordinate} {_UNCOMPUTED}")
        if any(text.strip() or isinstance(text, FlawedText) for text in texts):
            yield number, texts


def _fill_merged_cells(lines: list[TableLine], cell_ranges: list[str]) -> None:
    """Copy a cell that spans rows, such as a passage with several questions, into each of those rows."""
    from openpyxl.utils import range_boundaries

    cells_by_row = dict(lines)
    last_line = max(cells_by_row, default=0)
    for cell_range in cell_ranges:
        column, first_row, _, last_row = (bound or 0 for bound in range_boundaries(cell_range))
        top_cells = cells_by_row.get(first_row, [])
        if column > len(top_cells):
            continue
        for number in range(first_row + 1, min(last_row, last_line) + 1):
            if cells := cells_by_row.get(number):
                cells += [""] * (column - len(cells))
                cells[column - 1] = top_cells[column - 1]


def _rows_with_pictures(archive: zipfile.ZipFile, sheet_path: str) -> Iterator[int]:
    """Yield the numbers of the rows on which a picture starts. In read-only mode, openpyxl skips the drawings."""
    from openpyxl.packaging.relationship import get_dependents, get_rels_path
    from openpyxl.xml.constants import REL_NS
    from openpyxl.xml.functions import fromstring

    relations_path = get_rels_path(sheet_path)  # type: ignore[no-untyped-call]
    if relations_path not in archive.namelist():
        return
    for drawing in get_dependents(archive, relations_path).find(f"{REL_NS}/drawing"):
        for anchor in fromstring(archive.read(drawing.target)):
            row_index = anchor.findtext("{*}from/{*}row")
            if row_index and anchor.find(".//{*}pic") is not None:
                yield int(row_index) + 1


def _record_flaws(row: Row) -> Row:
    """Move the problems of a row's cells into its `flaws`, which leaves plain strings as its values."""
    flaws = {column: text.problem for column, text in row.values.items() if isinstance(text, FlawedText)}
    if not flaws:
        return row
    return replace(row, values={column: str(text) for column, text in row.values.items()}, flaws=flaws)
