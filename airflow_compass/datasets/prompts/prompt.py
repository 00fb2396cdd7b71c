"""A dataset's prompt: the user's or a default one, filled in for each row."""

from typing import Literal

from airflow_compass.datasets.nested import contains_path
from airflow_compass.datasets.prompts.image_marks import image_slot
from airflow_compass.datasets.prompts.layout import Layout
from airflow_compass.datasets.prompts.messages import MUST_LIST_MESSAGES
from airflow_compass.datasets.prompts.templates import OPTIONS_FIELD, Template, prompt_messages
from airflow_compass.datasets.rows import Row
from airflow_compass.errors import InputError
from airflow_compass.fields import as_text
from airflow_compass.records import LETTERS, Message
from airflow_compass.spec.datasets import DatasetSpec

_OPTION_LABELS = [f"{letter}. " for letter in LETTERS]


class Prompt:
    """The templates of the messages that ask one question.

    Attributes:
        question_columns: The columns that it shows, other than options and images.
        shows_options: Whether its text shows the options.
        appends_options: Whether the options are listed after it, because its text shows none.
    """

    def __init__(self, spec: DatasetSpec, layout: Layout) -> None:
        self._layout = layout
        self._templates: list[tuple[Literal["system", "user", "assistant"], Template | _DefaultTemplate]] = [
            (message.role, question_template(message.content, layout)) for message in prompt_messages(spec)
        ]
        if not self._templates:
            self._templates = [("user", _DefaultTemplate(layout))]
        shown_columns = {column for _, template in self._templates for column in template.columns}
        if not shown_columns:
            example = layout.columns.names[0]
            raise InputError(f"Dataset {spec.name!r}: its prompt names no column, such as {{{example}}}.")
        self.question_columns = sorted(shown_columns - {OPTIONS_FIELD, *layout.options, *layout.images})
        has_options = bool(layout.options)
        self.shows_options = has_options and (
            OPTIONS_FIELD in shown_columns or shown_columns.issuperset(layout.options)
        )
        self.appends_options = has_options and not self.shows_options and not spec.uses_likelihoods

    def fill(self, row: Row, options: list[str]) -> list[Message]:
        """Return the row's messages. A column of images leaves a slot, which `place_images` fills."""
        self._require_question(row)
        listing = list_options(options)
        if self._layout.images:
            row = row.with_values(**{column: image_slot(column) for column in self._layout.images})
        messages: list[Message] = [
            {"role": role, "content": template.fill(row, listing)} for role, template in self._templates
        ]
        if self.appends_options:
            append_options(messages, options)
        hint = self._layout.hint
        if hint and row.text(hint).strip() not in ("", "nan"):
            messages[0]["content"] = f"Hint: {row.text(hint)}\n{messages[0]['content']}"
        return messages

    def _require_question(self, row: Row) -> None:
        for column in self.question_columns:
            if as_text(row.get(column)).strip():
                return
        if self.question_columns:
            columns = ", ".join(self.question_columns)
            raise row.error(f"the question is empty ({columns}). Fill it in, or remove the row.")


class _DefaultTemplate:
    """The prompt of a dataset that has none: the usual columns, the question, the options, and a cue to answer."""

    def __init__(self, layout: Layout) -> None:
        self._inputs = inputs = layout.inputs
        self._has_options = bool(layout.options)
        self._has_tools = bool(layout.tools)
        columns = layout.columns
        if not (inputs.question or inputs.instruction or inputs.fields):
            if messages := columns.detect("messages"):
                raise columns.rows[0].error(f"{messages} {MUST_LIST_MESSAGES}")
            raise InputError(
                f"{columns.file} has no column 'question'. {columns.suggest('question')} "
                'Give the dataset a prompt that names its columns, such as prompt: "{text}".'
            )
        self.columns = set(inputs.columns) - {inputs.system, inputs.history}
        for column in self.columns:
            if any(contains_path(column, answer) for answer in layout.references.columns):
                raise InputError(
                    f"{columns.file}: the prompt would show {column}, which is the answer. Write a prompt."
                )
        if self._has_options:
            self.columns.add(OPTIONS_FIELD)

    def fill(self, row: Row, options: str) -> str:
        text = self._inputs.opening(row)
        if self._has_tools and not self._has_options:
            # Only chat models take tools, and a cue to answer would talk them out of a call.
            return f"{text}{row.text(self._inputs.question) if self._inputs.question else ''}".rstrip("\n")
        if self._inputs.question:
            text += f"Question: {row.text(self._inputs.question)}\n"
        if self._has_options:
            text += f"{options}\n"
        return f"{text}Answer:"


def question_template(text: str, layout: Layout) -> Template:
    """Return the template of a text that the model sees before it answers, and that so must not show the answer."""
    return Template(text, layout.columns, has_options=bool(layout.options), answers=layout.references.columns)


def list_options(options: list[str]) -> str:
    """Return the options with their letters, one on each line."""
    return "\n".join([label + option for label, option in zip(_OPTION_LABELS, options, strict=False)])


def append_options(messages: list[Message], options: list[str]) -> None:
    """List the options at the end of the user's last message."""
    last_user = next((message for message in reversed(messages) if message["role"] == "user"), messages[-1])
    last_user["content"] += f"\n{list_options(options)}"
