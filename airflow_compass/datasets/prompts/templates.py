"""Text with {column} fields. Other braces stay as they are, and a filled-in value is never searched for fields."""

import re

from airflow_compass.datasets.rows import Columns, Row
from airflow_compass.errors import InputError, suggest
from airflow_compass.fields import FIELD, LOOKS_LIKE_A_COLUMN
from airflow_compass.spec.datasets import DatasetSpec, PromptMessage

OPTIONS_FIELD = "choices"

# What stands before the braces in \boxed{x}, x_{i}, x^{2} and the second pair of \frac{a}{b}.
_BEFORE_LATEX_ARGUMENT = re.compile(r"(?:\\[A-Za-z]+|[_^}])$")


def field_names(text: str) -> list[str]:
    """Return what stands in each pair of braces."""
    return FIELD.findall(text)


def prompt_messages(spec: DatasetSpec) -> list[PromptMessage]:
    """Return the spec's prompt as a list of messages, which is empty if the spec has no prompt."""
    if isinstance(spec.prompt, str):
        return [PromptMessage(role="user", content=spec.prompt)]
    return spec.prompt or []


class Template:
    """A text whose fields have been matched with a dataset's columns.

    Args:
        text: The text with its fields.
        columns: The dataset's columns.
        has_options: Whether {choices} stands for the lettered options.
        answer: A column that the text must not give away.

    Raises:
        InputError: A field shows the answer, or looks like the name of a column that is not there.
    """

    def __init__(self, text: str, columns: Columns, *, has_options: bool, answer: str | None = None) -> None:
        self._lists_options = False
        # Each field's column, with the text that comes before the field.
        self._fields: list[tuple[str, str]] = []
        end_of_last_field = 0
        for field in FIELD.finditer(text):
            name = field[1]
            text_before = text[end_of_last_field : field.start()]
            follows_a_field = bool(self._fields) and "{" not in text_before and text.endswith("}", 0, field.start())
            is_latex = not follows_a_field and bool(_BEFORE_LATEX_ARGUMENT.search(text, 0, field.start()))
            if name == OPTIONS_FIELD and has_options:
                self._lists_options = True
                column: str | None = OPTIONS_FIELD
            else:
                column = _match_column(name, columns, answer=answer, is_latex=is_latex)
            if column:
                self._fields.append((text_before, column))
                end_of_last_field = field.end()
        self._ending = text[end_of_last_field:]

    @property
    def columns(self) -> set[str]:
        """The columns that the text shows."""
        return {column for _, column in self._fields}

    def fill(self, row: Row, options: str = "") -> str:
        """Return the text with the row's cells filled in, and `options` in place of {choices}."""
        text = ""
        for text_before, column in self._fields:
            text += text_before
            text += options if self._lists_options and column == OPTIONS_FIELD else row.text(column)
        return text + self._ending


def _match_column(name: str, columns: Columns, *, answer: str | None, is_latex: bool) -> str | None:
    """Return the column that a field stands for, or None if its braces are only text."""
    if is_latex:
        return name if name in columns.names and name != answer else None
    is_padded = name != name.strip()
    if is_padded and name not in columns.names:
        return None
    column = columns.find(name)
    if column and column == answer:
        raise InputError(f"{columns.file}: the prompt shows {{{name}}}, which is the answer. Take it out.")
    if not column and LOOKS_LIKE_A_COLUMN.fullmatch(name):
        raise InputError(
            f"{columns.file} has no column {name!r}, which the prompt names. {suggest(name, columns.names)} "
            f"To keep the braces as text, put a space inside them: {{ {name} }}."
        )
    return column
