"""A dataset's rows, each of which knows the file and the place that it came from."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_compass.errors import InputError, suggest
from airflow_compass.fields import as_text


# Not frozen, since a frozen dataclass takes three times as long to make.
@dataclass(slots=True)
class Row:
    """One row of a dataset's file. `row["question"]` gives a cell, or fails with the file and the place.

    Attributes:
        values: The cells, by column.
        file: The path or URL of the file.
        place: Where the row stands in the file, such as "line 7".
        flaws: For each cell that cannot be trusted, the reason. Only reading that cell fails.
        delimiter: The delimiter of the CSV or TSV file, if the row came from one.
    """

    values: dict[str, Any]
    file: str
    place: str
    flaws: Mapping[str, str] | None = None
    delimiter: str | None = None

    def __getitem__(self, column: str) -> Any:
        if column not in self.values:
            raise self.error(f"there is no column {column!r}. {suggest(column, self.values)}")
        if self.flaws and column in self.flaws:
            raise self.error(self.flaws[column])
        return self.values[column]

    def get(self, column: str) -> Any:
        """Return a cell, or None if the row has no such column."""
        if self.flaws and column in self.flaws:
            raise self.error(self.flaws[column])
        return self.values.get(column)

    def cells(self, columns: Iterable[str]) -> Iterable[Any]:
        """Return several cells, each as `get` does."""
        return map(self.get if self.flaws else self.values.get, columns)

    def text(self, column: str) -> str:
        """Return a cell as it is filled into a prompt: text as it is, and other values as JSON."""
        value = self.values.get(column)
        if isinstance(value, str) and not self.flaws:
            return value
        return as_text(self[column])

    def with_values(self, **values: Any) -> "Row":
        """Return a copy with these cells added or replaced."""
        return Row(self.values | values, self.file, self.place, self.flaws, self.delimiter)

    def error(self, problem: str) -> InputError:
        """Return an error whose message starts with the row's file and place."""
        return InputError(f"{self.file}, {self.place}: {problem}")


@dataclass(frozen=True)
class Split:
    """One subset's rows, and its few-shot examples if they are kept apart from those rows."""

    subset: str | None
    rows: Sequence[Row]
    examples: Sequence[Row] | None = None


class Columns:
    """The columns of some rows. They are found by name, whatever the name's case or spacing."""

    def __init__(self, rows: Iterable[Row], file: str) -> None:
        self.names = list(dict.fromkeys(itertools.chain.from_iterable(row.values for row in rows)))
        self.file = file

    def find(self, *candidates: str) -> str | None:
        """Return the column for the first of the candidate names that has one."""
        for candidate in candidates:
            if candidate in self.names:
                return candidate
            key = column_key(candidate)
            matches = [name for name in self.names if column_key(name) == key]
            if len(matches) > 1:
                raise InputError(f"{self.file}: the columns {matches[0]!r} and {matches[1]!r} are alike. Rename one.")
            if matches:
                return matches[0]
        return None

    def require(self, name: str, key: str) -> str:
        """Return the column that the spec's `key` names, or fail with the nearest name."""
        if column := self.find(name):
            return column
        raise InputError(f"{self.file} has no column {name!r}, which '{key}' names. {suggest(name, self.names)}")


def column_key(name: str) -> str:
    """Return a column's name without what does not tell columns apart: case, width, spaces, dashes, underscores."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())
