"""Reads the rows of a file. Its first bytes and the ending of its name decide the format."""

from collections.abc import Collection

from airflow_compass.datasets.files.csv_files import parse_csv
from airflow_compass.datasets.files.json_files import parse_json
from airflow_compass.datasets.files.parquet_files import parse_parquet
from airflow_compass.datasets.files.text_files import read_bytes
from airflow_compass.datasets.files.workbooks import parse_workbook
from airflow_compass.datasets.rows import Row
from airflow_compass.errors import InputError
from airflow_compass.text import decode, open_text

_JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
_BINARY_ENDINGS = (".parquet", ".xlsx", ".xlsm")
_ENDINGS = (".csv", ".tsv", ".txt", *_JSON_ENDINGS, *_BINARY_ENDINGS)

_ZIP_SIGNATURE = b"PK\x03\x04"
_PARQUET_SIGNATURE = b"PAR1"
_OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_LFS_POINTER = b"version https://git-lfs"

_ENCODING_FIX = (
    "Save the file as UTF-8, or name its encoding in the spec, such as encoding: cp1252 (Western Windows), "
    "cp1250 (Central European), gb18030 or big5 (Chinese), cp932 (Japanese) or mac_roman."
)


def is_table(url: str) -> bool:
    """Tell whether a file's format holds only text, so that a list or an object in it must be written as text."""
    return not url.lower().removesuffix(".gz").endswith((*_JSON_ENDINGS, ".parquet"))


def read_rows(
    url: str, encoding: str | None = None, expected: Collection[str] = (), sheet: str | None = None
) -> list[Row]:
    """Read a CSV, TSV, JSON Lines, JSON, Parquet or xlsx file, gzipped or not.

    Args:
        url: A local path or an fsspec URL.
        encoding: The encoding of a text file that is neither UTF-8 nor has a byte-order mark.
        expected: Names of columns that the file may have. They tell a table's header from a title above it.
        sheet: The sheet of a workbook. Default: the one visible sheet that has the expected columns.

    Returns:
        The rows that are not blank. There is at least one.

    Raises:
        InputError: The file is missing, malformed, ambiguous or empty.
        UnavailableError: The object store that holds it is out of reach.
    """
    name = url.lower().removesuffix(".gz")
    if not name.endswith(_ENDINGS):
        raise InputError(f"{url}: a dataset's file name must end in one of {', '.join(_ENDINGS)}. Save it as one.")
    content = read_bytes(url)
    if not content:
        rows = []
    elif content.startswith(_ZIP_SIGNATURE):
        rows = parse_workbook(content, url, expected, sheet)
    elif sheet:
        raise InputError(f"{url} is no workbook, so it has no sheet {sheet!r}. Remove that key.")
    elif content.startswith(_PARQUET_SIGNATURE) and (content.endswith(_PARQUET_SIGNATURE) or name.endswith(".parquet")):
        rows = parse_parquet(content, url)
    elif content.startswith(_OLD_OFFICE_SIGNATURE):
        raise InputError(f"{url} is an old .xls workbook, or has a password. Save it as .xlsx without one.")
    elif content.startswith(_LFS_POINTER):
        raise InputError(f"{url} is only Git LFS's pointer to the file. Fetch that with: git lfs pull")
    elif name.endswith(_BINARY_ENDINGS):
        raise InputError(f"{url} is not what its ending says. If it is text, name it .csv or .jsonl.")
    elif name.endswith(_JSON_ENDINGS):
        rows = parse_json(decode(content, url, encoding, fix=_ENCODING_FIX), url)
    else:
        with open_text(content, url, encoding, fix=_ENCODING_FIX) as stream:
            rows = parse_csv(stream, url, expected)
    if not rows:
        raise InputError(f"{url} holds no rows.")
    return rows
