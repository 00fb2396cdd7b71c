"""Text with {column} fields. Other braces stay, and a filled-in value is never read again."""

import re
from collections.abc import Mapping

from airflow_compass.datasets.rows import Columns, Row
from airflow_compass.errors import InputError, suggest
from airflow_compass.fields import FIELD, LOOKS_LIKE_A_COLUMN

OPTIONS_FIELD = "choices"

_LATEX_ARGUMENT = re.compile(r"(?:\\[A-Za-z]+|[_^}])$")


def field_names(text: str) -> list[str]:
    return FIELD.findall(text)


class Template:
    def __init__(self, text: str, columns: Columns, *, has_options: bool, answer: str | None = None) -> None:
        """`answer` is a column that the text must not give away."""
        self._text = text
        self._columns: dict[int, str] = {}
        self.lists_options = False
        for field in FIELD.finditer(text):
            name = field[1]
            is_latex = _LATEX_ARGUMENT.search(text, 0, field.start()) and not self._follows_a_field(field)
            column = name if name in columns.names else None if is_latex or name != name.strip() else columns.find(name)
            if name == OPTIONS_FIELD and has_options:
                self.lists_options = True
                self._columns[field.start()] = OPTIONS_FIELD
            elif column and column != answer:
                self._columns[field.start()] = column
            elif column and not is_latex:
                raise InputError(f"{columns.file}: the prompt shows {{{name}}}, which is the answer. Take it out.")
            elif not is_latex and LOOKS_LIKE_A_COLUMN.fullmatch(name):
                raise InputError(
                    f"{columns.file} has no column {name!r}, which the prompt names. {suggest(name, columns.names)} "
                    f"To keep the braces as text, put a space inside them: {{ {name} }}."
                )

    @property
    def columns(self) -> set[str]:
        return set(self._columns.values())

    def fill(self, row: Row, options: str = "") -> str:
        given: Mapping[str, str] = {OPTIONS_FIELD: options} if self.lists_options else {}

        def value(field: re.Match[str]) -> str:
            column = self._columns.get(field.start())
            return field[0] if column is None else given[column] if column in given else row.text(column)

        return FIELD.sub(value, self._text)

    def _follows_a_field(self, field: re.Match[str]) -> bool:
        previous = self._text.rfind("{", 0, field.start())
        return previous in self._columns and self._text[field.start() - 1] == "}"
