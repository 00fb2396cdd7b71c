"""Parquet files, as the values that JSON has."""

import base64
import datetime
import math
from decimal import Decimal
from typing import Any

from airflow_compass.datasets.files.json_files import DEEPEST
from airflow_compass.datasets.files.text_files import LARGEST_FILE, too_large
from airflow_compass.datasets.rows import MOST_ROWS, Row, too_many_rows
from airflow_compass.errors import InputError


def parquet_rows(content: bytes, file: str) -> list[Row]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    rows: list[Row] = []
    try:
        parquet = ParquetFile(pyarrow.BufferReader(content))
        metadata, fields = parquet.metadata, list(parquet.schema_arrow)
        if metadata.num_rows > MOST_ROWS:
            raise too_many_rows(file)
        names = [field.name.strip() for field in fields]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{file}: two columns are named {twice[0]!r}. Rename one.")
        size = sum(metadata.row_group(number).total_byte_size for number in range(metadata.num_row_groups))
        if size > LARGEST_FILE:
            raise too_large(file)
        size = 0
        for batch in parquet.iter_batches(batch_size=256, use_threads=False):
            # A value that repeats is stored once, so the file's own figure may be far too low.
            if (size := size + batch.nbytes) > LARGEST_FILE:
                raise too_large(file)
            for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                values = (_plain(cell, field.type, DEEPEST) for cell, field in zip(cells, fields, strict=True))
                rows.append(Row(dict(zip(names, values, strict=True)), file, f"row {len(rows) + 1}"))
    except RecursionError:
        raise InputError(f"{file}, row {len(rows) + 1}: values are nested more than {DEEPEST} deep.") from None
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{file} cannot be read as Parquet: {error}") from None
    return [row for row in rows if any(value not in (None, "") for value in row.values.values())]


def _plain(value: Any, kind: Any, left: int) -> Any:
    if left < 0:
        raise RecursionError
    match value:
        case None | str() | bool() | int():
            return value
        case dict():
            return {key: _plain(item, kind.field(key).type, left - 1) for key, item in value.items()}
        case list() if hasattr(kind, "item_type"):
            return {str(key): _plain(item, kind.item_type, left - 1) for key, item in value}
        case list():
            return [_plain(item, kind.value_type, left - 1) for item in value]
        case float():
            return _number(value, kind.bit_width)
        case bytes():
            return _text(value)
        case Decimal():
            return f"{value:f}"
        case datetime.datetime() if value.time() == datetime.time() and not value.tzinfo:
            return value.date().isoformat()
    return str(value)


def _number(value: float, bits: int) -> float | str | None:
    """pandas writes a missing value as NaN. A 32-bit 0.1 must not become 0.10000000149."""
    import numpy

    if not math.isfinite(value):
        return None if math.isnan(value) else str(value).replace("inf", "Infinity")
    return float(str({16: numpy.float16, 32: numpy.float32}.get(bits, float)(value)))


def _text(value: bytes) -> str:
    """Some writers store text as bytes. Any others, such as an image's, become base64."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return base64.b64encode(value).decode()
