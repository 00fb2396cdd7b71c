"""The columns that reach the model where the spec has no prompt, and the text that they make."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_compass.datasets.files.images import ImageLoader
from airflow_compass.datasets.nested import contains_path, is_empty, parse_cell
from airflow_compass.datasets.prompts import promptfoo
from airflow_compass.datasets.prompts.call_messages import read_messages
from airflow_compass.datasets.prompts.column_words import states_truth
from airflow_compass.datasets.prompts.messages import holds_messages, message_text
from airflow_compass.datasets.prompts.usual_columns import (
    CONTEXT_COLUMNS,
    HISTORY_COLUMNS,
    INSTRUCTION_COLUMNS,
    PASSAGES_COLUMNS,
    QUESTION_COLUMNS,
    REFERENCE_COLUMNS,
    SYSTEM_COLUMNS,
    UsualColumns,
    is_among,
)
from airflow_compass.datasets.rows import Row
from airflow_compass.fields import as_text
from airflow_compass.records import Message

_PASSAGE_TEXT_KEYS = ("text", "content", "page_content")


@dataclass(frozen=True)
class Inputs:
    """The columns that are sent, by their part in the prompt. An empty cell adds nothing, unless it is the question's.

    Attributes:
        question: The question. A file of instructions, or of named fields, may have none.
        context: A passage that stands right before the question, as its cell holds it.
        system: The system message.
        history: Earlier turns, as messages or as pairs of a question and a reply.
        instruction: What the model is to do with the rest.
        passages: Texts, or lists of texts, to answer from.
        fields: Further inputs, by the label under which each is shown.
    """

    question: str | None = None
    context: str | None = None
    system: str | None = None
    history: str | None = None
    instruction: str | None = None
    passages: Sequence[str] = ()
    fields: dict[str, str] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """All the columns that are sent."""
        columns = [self.system, self.history, self.instruction, *self.passages, self.context, *self.fields.values()]
        return [column for column in (*columns, self.question) if column]

    def opening(self, row: Row) -> str:
        """Return the lines that come before the question, each with its line end."""
        text = ""
        if self.instruction and not is_empty(row.get(self.instruction)):
            text += f"{row.text(self.instruction)}\n"
        for column in self.passages:
            text += "".join(f"{passage}\n\n" for passage in _passages(row.get(column)))
        if self.context:
            text += f"{as_text(row.get(self.context))}\n"
        for label, column in self.fields.items():
            if not is_empty(row.get(column)):
                text += f"{label}: {row.text(column)}\n"
        return text

    def with_earlier_messages(self, messages: list[Message], row: Row, images: ImageLoader) -> list[Message]:
        """Return the messages after the row's system message and its history."""
        if self.history:
            position = 1 if messages[0]["role"] == "system" else 0
            history = read_messages(_history(row, self.history), row, self.history, images)
            messages = [*messages[:position], *history, *messages[position:]]
        system = as_text(row.get(self.system)) if self.system else ""
        if not system.strip():
            return messages
        if messages[0]["role"] != "system":
            return [Message(role="system", content=system), *messages]
        if system.strip() in messages[0]["content"]:
            return messages
        # Many chat templates take only one system message.
        return [Message(role="system", content=f"{system}\n\n{messages[0]['content']}"), *messages[1:]]


def detect_inputs(columns: UsualColumns, *, messages: str | None, taken: Collection[str]) -> Inputs:
    """Find the usual columns of a user's file.

    Args:
        columns: The file's columns.
        messages: The column of messages, which takes the question's place.
        taken: The columns that have another use, such as the references' and the options'.
    """
    used = [*taken, messages] if messages else list(taken)

    def take(*names: str, may_be_empty: bool = False) -> str | None:
        for column in columns.detect_all(*names):
            if _is_free(column, used) and (may_be_empty or columns.is_filled(column)):
                used.append(column)
                return column
        return None

    def unless_repeated(column: str | None) -> str | None:
        main = messages or question
        return None if column and main and _is_repeated(columns.rows, column, main) else column

    instruction = take(*INSTRUCTION_COLUMNS)
    if instruction and isinstance(columns.rows[0].peek(instruction), list):
        raise columns.rows[0].error(
            f"{instruction} is a list, and a row is one question. Give each item a row, or write a prompt."
        )
    question = None
    if not messages:
        # Beside an instruction, as in Alpaca, the input is what the instruction is applied to, and may be empty.
        names = [name for name in QUESTION_COLUMNS if not (instruction and name == "input")]
        question = take(*names, may_be_empty=not instruction)
    context = None if messages else take(*CONTEXT_COLUMNS, may_be_empty=bool(question))
    system = take(*SYSTEM_COLUMNS)
    history = take(*HISTORY_COLUMNS)
    passages = [take(name) for name in (*CONTEXT_COLUMNS, *PASSAGES_COLUMNS)]
    fields = {"Input": take("input")}
    if history and not any(_holds_turns(row.peek(history)) for row in columns.rows):
        fields["History"], history = history, None
    # A question is complete by itself. What promptfoo's other variables add to it, only a prompt can say.
    variables = {} if question and is_among(question, ["question"]) else promptfoo.variable_columns(columns)
    for name, column in (columns.inputs or variables).items():
        if _is_free(column, used) and not is_among(name, REFERENCE_COLUMNS) and not _is_true_answer(name):
            label = name.replace("_", " ").capitalize()
            fields[column if fields.get(label) else label] = column
    return Inputs(
        question=question,
        context=context,
        system=system,
        history=history,
        instruction=unless_repeated(instruction),
        passages=_distinct(
            columns.rows, [column for column in passages if column and unless_repeated(column)], context
        ),
        fields={label: column for label, column in fields.items() if column and unless_repeated(column)},
    )


def _is_true_answer(name: str) -> bool:
    """Tell whether an input is named as the reference. One such as target_class may well be meant for the model."""
    return states_truth(name) and "target" not in name.lower()


def _is_free(column: str, used: Collection[str]) -> bool:
    return not any(contains_path(column, other) or contains_path(other, column) for other in used)


def _is_repeated(rows: Sequence[Row], column: str, main: str) -> bool:
    """Tell whether each row's question, or its messages, already hold all that the column says."""
    for row in rows:
        cell = row.peek(main)
        asked = " ".join(map(message_text, parse_cell(cell))) if holds_messages(cell) else as_text(cell)
        words = " ".join(asked.split())
        if not all(" ".join(passage.split()) in words for passage in _passages(row.peek(column))):
            return False
    return True


def _distinct(rows: Sequence[Row], passages: Sequence[str], context: str | None) -> list[str]:
    """Return the columns of passages without those that equal an earlier one, or the context."""
    shown = [context] if context else []
    for column in passages:
        if all(any(row.peek(column) != row.peek(other) for row in rows) for other in shown):
            shown.append(column)
    return [column for column in shown if column != context]


def _passages(cell: Any) -> list[str]:
    """Return the texts in a cell that holds one passage or a list of them."""
    value = parse_cell(cell)
    items = value if isinstance(value, list) else [cell]
    return [_passage_text(item) for item in items if not is_empty(item)]


def _passage_text(item: Any) -> str:
    """Return a passage's title and text. Its other fields, such as its relevance, could give the answer away."""
    if isinstance(item, dict):
        for key in _PASSAGE_TEXT_KEYS:
            if isinstance(item.get(key), str):
                return f"{as_text(item.get('title'))}\n{item[key]}".strip()
    return as_text(item)


def _holds_turns(cell: Any) -> bool:
    items = parse_cell(cell)
    return holds_messages(items) or (isinstance(items, list) and bool(items) and all(map(_is_pair, items)))


def _is_pair(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and all(isinstance(text, str) for text in item)


def _history(row: Row, column: str) -> list[Any]:
    cell = row.get(column)
    if is_empty(cell):
        return []
    if not _holds_turns(cell):
        raise row.error(f'{column} must list messages, or pairs such as [["Hello", "Hi"]], as in the other rows.')
    items: list[Any] = parse_cell(cell)
    if holds_messages(items):
        return items
    return [message for question, reply in items for message in (["user", question], ["assistant", reply])]
