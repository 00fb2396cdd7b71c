"""Rows of a dataset, each of which knows where it came from."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_compass.errors import InputError, suggest
from airflow_compass.fields import as_text

MOST_ROWS = 10_000_000


@dataclass(frozen=True, slots=True)
class Row:
    values: dict[str, Any]
    file: str
    place: str
    """Such as "line 7"."""
    flaws: Mapping[str, str] | None = None
    """By column, why a cell cannot be trusted. Only reading that cell fails."""
    delimiter: str | None = None

    def __getitem__(self, column: str) -> Any:
        if column not in self.values:
            raise self.error(f"there is no column {column!r}. {suggest(column, self.values)}")
        if self.flaws and column in self.flaws:
            raise self.error(self.flaws[column])
        return self.values[column]

    def get(self, column: str) -> Any:
        return self[column] if column in self.values else None

    def text(self, column: str) -> str:
        return as_text(self[column])

    def with_values(self, **values: Any) -> "Row":
        return Row(self.values | values, self.file, self.place, self.flaws, self.delimiter)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.file}, {self.place}: {problem}")


@dataclass(frozen=True)
class Split:
    """One subset's questions, and its examples if it has any of its own."""

    subset: str | None
    rows: Sequence[Row]
    examples: Sequence[Row] | None = None


class Columns:
    """The columns of some rows, found by name whatever their case."""

    def __init__(self, rows: Iterable[Row], file: str) -> None:
        self.names = list(dict.fromkeys(name for row in rows for name in row.values))
        self.file = file

    def find(self, *wanted: str) -> str | None:
        for name in wanted:
            alike = [name] if name in self.names else [own for own in self.names if column_key(own) == column_key(name)]
            if len(alike) > 1:
                raise InputError(f"{self.file}: the columns {alike[0]!r} and {alike[1]!r} are alike. Rename one.")
            if alike:
                return alike[0]
        return None

    def require(self, name: str, key: str) -> str:
        if found := self.find(name):
            return found
        raise InputError(f"{self.file} has no column {name!r}, which '{key}' names. {suggest(name, self.names)}")


def column_key(name: str) -> str:
    return re.sub(r"[\s_\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def too_many_rows(file: str) -> InputError:
    return InputError(f"{file} has more than {MOST_ROWS:,} rows. Split it into several datasets.")
