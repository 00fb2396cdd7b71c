"""A dataset's prompt: the user's or a default one, filled in for each row."""

from airflow_compass.datasets.prompts.image_marks import image_slot
from airflow_compass.datasets.prompts.layout import CONTEXT_COLUMNS, QUESTION_COLUMNS, Layout
from airflow_compass.datasets.prompts.templates import OPTIONS_FIELD, Template, prompt_messages
from airflow_compass.datasets.rows import Row
from airflow_compass.errors import InputError, suggest
from airflow_compass.records import LETTERS, Message
from airflow_compass.spec.datasets import DatasetSpec, PromptMessage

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
        messages = prompt_messages(spec) or [PromptMessage(role="user", content=_default_prompt(layout))]
        self._templates = [(message.role, question_template(message.content, layout)) for message in messages]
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
        listing = "\n".join([label + option for label, option in zip(_OPTION_LABELS, options, strict=False)])
        if self._layout.images:
            row = row.with_values(**{column: image_slot(column) for column in self._layout.images})
        messages: list[Message] = [
            {"role": role, "content": template.fill(row, listing)} for role, template in self._templates
        ]
        if self.appends_options:
            last_user = next((message for message in reversed(messages) if message["role"] == "user"), messages[-1])
            last_user["content"] += f"\n{listing}"
        hint = self._layout.hint
        if hint and row.text(hint).strip() not in ("", "nan"):
            messages[0]["content"] = f"Hint: {row.text(hint)}\n{messages[0]['content']}"
        return messages

    def _require_question(self, row: Row) -> None:
        for column in self.question_columns:
            if row.text(column).strip():
                return
        if self.question_columns:
            columns = ", ".join(self.question_columns)
            raise row.error(f"the question is empty ({columns}). Fill it in, or remove the row.")


def question_template(text: str, layout: Layout) -> Template:
    """Return the template of a text that the model sees before it answers, and that so must not show the answer."""
    return Template(text, layout.columns, has_options=bool(layout.options), answer=layout.answer)


def _default_prompt(layout: Layout) -> str:
    columns = layout.columns
    question = columns.find(*QUESTION_COLUMNS)
    if question is None:
        raise InputError(
            f"{columns.file} has no column 'question'. {suggest('question', columns.names)} "
            'Give the dataset a prompt that names its columns, such as prompt: "{text}".'
        )
    lines = []
    if context := columns.find(*CONTEXT_COLUMNS):
        lines.append(f"{{{context}}}")
    lines.append(f"Question: {{{question}}}")
    if layout.options:
        lines.append(f"{{{OPTIONS_FIELD}}}")
    lines.append("Answer:")
    return "\n".join(lines)
