"""Works out which column holds what, where the spec does not say."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_compass.datasets.files.vlmevalkit import ROTATIONS_COLUMN, is_vlmevalkit
from airflow_compass.datasets.prompts.dialogues import holds_messages
from airflow_compass.datasets.prompts.options import detect_option_columns, names_an_option
from airflow_compass.datasets.prompts.templates import field_names, prompt_messages
from airflow_compass.datasets.rows import Columns, Row
from airflow_compass.errors import InputError, suggest
from airflow_compass.spec import DatasetSpec

QUESTION_COLUMNS = ("question", "prompt", "problem", "input", "query", "问题", "题目")
CONTEXT_COLUMNS = ("context", "passage")
_ANSWER_COLUMNS = ("answer", "reference", "target", "gold", "label", "expected", "output", "答案")
_IMAGE_COLUMNS = ("image", "images", "image_path", "image_url")


@dataclass(frozen=True)
class Layout:
    """The role of each column of a dataset. Every field but `columns` holds names of columns."""

    columns: Columns
    answer: str | None
    messages: str | None
    images: list[str]
    hint: str | None
    options: list[str]
    continuation: str | None

    @property
    def has_rotations(self) -> bool:
        """Whether the file itself lists each question with its options rotated."""
        return ROTATIONS_COLUMN in self.columns.names

    def require_answer(self) -> str:
        """Return the references' column, or fail if there is none."""
        if self.answer is None:
            raise InputError(
                f"{self.columns.file} has no column 'answer'. {suggest('answer', self.columns.names)} "
                "Name the references' column in the spec, as answer."
            )
        return self.answer


def expected_columns(spec: DatasetSpec) -> list[str]:
    """Return the names that the header of the dataset's file is likely to hold."""
    names = [name for name in (spec.answer, spec.id, spec.group_by, spec.messages) if name]
    names += spec.choices or []
    names += spec.images or []
    for message in prompt_messages(spec):
        names += field_names(message.content)
    return [*names, *QUESTION_COLUMNS, *_ANSWER_COLUMNS]


def detect_layout(spec: DatasetSpec, rows: Sequence[Row], *, needs_options: bool) -> Layout:
    """Return the columns that the spec names, and find the others by their usual names.

    `needs_options` says that the spec's scorer cannot do without options.
    """
    columns = Columns(rows, rows[0].file)
    answer = columns.require(spec.answer, "answer") if spec.answer else columns.find(*_ANSWER_COLUMNS)
    return Layout(
        columns=columns,
        answer=answer,
        messages=_messages_column(spec, columns, rows[0]),
        images=_image_columns(spec, columns, rows),
        hint=columns.find("hint") if spec.prompt is None and is_vlmevalkit(rows) else None,
        options=_option_columns(spec, columns, rows, answer, needs_options=needs_options),
        continuation=columns.require(spec.continuation, "continuation") if spec.continuation else None,
    )


def _messages_column(spec: DatasetSpec, columns: Columns, first_row: Row) -> str | None:
    if spec.messages:
        return columns.require(spec.messages, "messages")
    if spec.prompt is not None:
        return None
    for name in ("messages", *QUESTION_COLUMNS):
        column = columns.find(name)
        if column and holds_messages(first_row.values.get(column)):
            return column
    return None


def _image_columns(spec: DatasetSpec, columns: Columns, rows: Sequence[Row]) -> list[str]:
    """Find the images even if the prompt names none, since a question without its image would still get a score."""
    if spec.images is not None:
        return [columns.require(name, "images") for name in spec.images]
    for name in _IMAGE_COLUMNS:
        column = columns.find(name)
        if column and any(row.values.get(column) for row in rows):
            return [column]
    return []


def _option_columns(
    spec: DatasetSpec, columns: Columns, rows: Sequence[Row], answer: str | None, *, needs_options: bool
) -> list[str]:
    if spec.choices is not None:
        return [columns.require(name, "choices") for name in spec.choices]
    candidates = detect_option_columns(columns)
    if not candidates or not answer or needs_options:
        return candidates
    if not spec.prompt and not spec.scorer:
        return candidates
    # With the user's prompt or scorer, columns named a and b may be ordinary ones. The answers decide.
    rows_naming_an_option = sum(names_an_option(row, candidates, answer) for row in rows)
    return candidates if rows_naming_an_option >= len(rows) / 2 else []
