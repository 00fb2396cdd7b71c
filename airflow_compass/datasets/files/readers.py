"""Rows from a file, by its name's ending and its first bytes."""

from collections.abc import Collection

from airflow_compass.datasets.files.json_files import json_rows
from airflow_compass.datasets.files.parquet_files import parquet_rows
from airflow_compass.datasets.files.tables import delimited_rows
from airflow_compass.datasets.files.text_files import ENCODING_FIX, read_bytes
from airflow_compass.datasets.files.workbooks import workbook_rows
from airflow_compass.datasets.rows import Row
from airflow_compass.errors import InputError
from airflow_compass.text import decode, open_text

_JSON = (".jsonl", ".ndjson", ".json")
_BINARY = (".parquet", ".xlsx", ".xlsm")
_ENDINGS = (".csv", ".tsv", ".txt", *_JSON, *_BINARY)
_LFS_POINTER = b"version https://git-lfs"


def read_rows(
    url: str, encoding: str | None = None, expected: Collection[str] = (), sheet: str | None = None
) -> list[Row]:
    """`expected` are names of columns, by which a table's header is told from a title above it."""
    name = url.lower().removesuffix(".gz")
    if not name.endswith(_ENDINGS):
        raise InputError(f"{url}: a dataset's file name must end in one of {', '.join(_ENDINGS)}. Save it as one.")
    content = read_bytes(url)
    if not content:
        rows = []
    elif content.startswith(b"PK\x03\x04"):
        rows = workbook_rows(content, url, expected, sheet)
    elif sheet:
        raise InputError(f"{url} is no workbook, so it has no sheet {sheet!r}. Remove that key.")
    elif content.startswith(b"PAR1") and (content.endswith(b"PAR1") or name.endswith(".parquet")):
        rows = parquet_rows(content, url)
    elif content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{url} is an old .xls workbook, or has a password. Save it as .xlsx without one.")
    elif content.startswith(_LFS_POINTER):
        raise InputError(f"{url} is only Git LFS's pointer to the file. Fetch that with: git lfs pull")
    elif name.endswith(_BINARY):
        raise InputError(f"{url} is not what its ending says. If it is text, name it .csv or .jsonl.")
    elif name.endswith(_JSON):
        rows = json_rows(decode(content, url, encoding, fix=ENCODING_FIX), url)
    else:
        with open_text(content, url, encoding, fix=ENCODING_FIX) as stream:
            rows = delimited_rows(stream, url, expected)
    if not rows:
        raise InputError(f"{url} holds no rows.")
    return rows
