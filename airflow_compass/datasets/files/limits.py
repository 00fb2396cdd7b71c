"""The most that a dataset's file may hold. The limits keep a damaged file from taking all the memory."""

from airflow_compass.errors import InputError

MAX_FILE_BYTES = 2**32
MAX_WORKBOOK_BYTES = 2**29
MAX_IMAGE_BYTES = 2**26
MAX_ROWS = 10_000_000
MAX_COLUMNS = 2**14
MAX_CELL_CHARACTERS = 2**28
MAX_NESTING = 100


def too_large(file: str, max_bytes: int) -> InputError:
    return InputError(f"{file} holds more than {max_bytes / 2**30:g} GiB. Split it into several datasets.")


def too_many_rows(file: str) -> InputError:
    return InputError(f"{file} has more than {MAX_ROWS:,} rows. Split it into several datasets.")


def too_deep(file: str, place: str) -> InputError:
    return InputError(f"{file}, {place}: values are nested more than {MAX_NESTING} deep.")
