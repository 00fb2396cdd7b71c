"""Which columns hold what, and how a row becomes a question. What a spec leaves out is worked out here."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from airflow_compass.datasets.images import IMAGE_COLUMNS, ImageLoader
from airflow_compass.datasets.numbers import refuse_regional_numbers
from airflow_compass.datasets.prompts.dialogues import dialogue_of, holds_messages
from airflow_compass.datasets.prompts.options import (
    answer_positions,
    detect_option_columns,
    names_an_option,
    options_of,
)
from airflow_compass.datasets.prompts.templates import OPTIONS_FIELD, Template, field_names
from airflow_compass.datasets.rows import Columns, Row
from airflow_compass.datasets.vlmevalkit import ROTATIONS, is_vlmevalkit
from airflow_compass.digest import digest
from airflow_compass.errors import InputError, suggest
from airflow_compass.fields import as_text
from airflow_compass.records import IMAGE_MARK, LETTERS, Message, Rotation
from airflow_compass.spec import DatasetSpec

AS_WRITTEN = "options as written"
"""A column in which an entry lists options whose stray spaces are part of its protocol."""

_QUESTION_COLUMNS = ("question", "prompt", "problem", "input", "query", "问题", "题目")
_ANSWER_COLUMNS = ("answer", "reference", "target", "gold", "label", "expected", "output", "答案")
_CONTEXT_COLUMNS = ("context", "passage")
# Not 007 or 1.10.2, which are names.
_ORDINARY_NUMBER = re.compile(r"[-+−]?[$€£¥]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?%?")
_SHORT_ANSWER = 100
_INSTRUCTIONS = {
    "choice": "Reply with the letter of the right option.",
    "number": 'End your reply with "The answer is" and the number.',
    "exact": "Reply with the answer alone.",
}


@dataclass(frozen=True)
class Item:
    row: Row
    system: list[Message]
    question: list[Message]
    choices: list[str]
    reference: Any
    later_turns: list[list[Message]] = field(default_factory=list)


def expected_columns(spec: DatasetSpec) -> list[str]:
    named = [spec.answer, spec.id, spec.group_by, spec.messages, *(spec.choices or ()), *(spec.images or ())]
    fields = [name for _, text in _prompt_texts(spec) for name in field_names(text)]
    return [*filter(None, named), *fields, *_QUESTION_COLUMNS, *_ANSWER_COLUMNS]


class Layout:
    def __init__(
        self,
        spec: DatasetSpec,
        rows: Sequence[Row],
        seed: int,
        examples: Sequence[Row] = (),
        images: ImageLoader | None = None,
    ) -> None:
        self._spec, self._seed, self.images = spec, seed, images or ImageLoader()
        self.chat_instruction = spec.chat_instruction or ""
        self.base_cue = spec.base_cue or ""
        self.columns = columns = Columns(rows, rows[0].file)
        self.notices: list[str] = []
        self._answer = columns.require(spec.answer, "answer") if spec.answer else columns.find(*_ANSWER_COLUMNS)
        self._messages = columns.require(spec.messages, "messages") if spec.messages else self._detected_messages(rows)
        self._image_columns = self._find_images(rows)
        self._hint = columns.find("hint") if spec.prompt is None and is_vlmevalkit(rows) else None
        if spec.choices is not None:
            self._options = [columns.require(name, "choices") for name in spec.choices]
        else:
            self._options = self._detected_options(rows)
        # The prompt follows from the data alone, so that a change of scorer costs no model call.
        kind = self._kind(rows)
        self.scorer = spec.scorer or self._default_scorer(kind, rows)
        if ROTATIONS in columns.names and not spec.scorer:
            self.scorer = {"choice": {"circular": True}}
        self.instruction = spec.instruction
        self._continuation = columns.require(spec.continuation, "continuation") if spec.continuation else None
        solved = Columns(examples, examples[0].file) if examples else columns
        self._solution = (
            Template(spec.solution, solved, has_options=False) if spec.solution and spec.shots != 0 else None
        )
        if self._messages:
            self.shows_options, self._appends_options = bool(self._options), False
        else:
            self._lay_out_prompt(kind)

    def _lay_out_prompt(self, kind: str) -> None:
        spec, columns = self._spec, self.columns
        if spec.instruction is None and spec.prompt is None and spec.method in (None, "gen"):
            self.instruction = _INSTRUCTIONS.get(kind)
        texts = _prompt_texts(spec) or [("user", self._default_prompt())]
        self._prompt = [(role, self.template(text)) for role, text in texts]
        shown = {column for _, template in self._prompt for column in template.columns}
        if not shown:
            raise InputError(f"Dataset {spec.name!r}: its prompt names no column, such as {{{columns.names[0]}}}.")
        self._shown = sorted(shown - {OPTIONS_FIELD, *self._options, *self._image_columns})
        self.shows_options = bool(self._options) and (OPTIONS_FIELD in shown or shown.issuperset(self._options))
        self._appends_options = bool(self._options) and not self.shows_options and spec.method in (None, "gen")
        if self._appends_options:
            self.notices.append(f"Dataset {spec.name!r}: its prompt shows no options, so they are listed after it.")

    def template(self, text: str) -> Template:
        return Template(text, self.columns, has_options=bool(self._options), answer=self._answer)

    def require_answers(self) -> None:
        if self._answer is None:
            raise InputError(
                f"{self.columns.file} has no column 'answer'. {suggest('answer', self.columns.names)} "
                "Name the references' column in the spec, as answer."
            )

    def items(self, rows: Sequence[Row]) -> Iterator[Item]:
        options = [options_of(row, self._options) for row in rows] if self._options else []
        positions = []
        if self._answer and options:
            positions = answer_positions(rows, options, self._answer, self._spec.answer_is)
        shuffles = self._spec.shuffle and options and not self._messages
        for at, row in enumerate(rows):
            reference = LETTERS[positions[at]] if positions else row[self._answer] if self._answer else None
            item = self._item(row, options[at] if options else [], reference)
            yield self._shuffled(item) if shuffles else item

    def rotations(self, item: Item) -> list[Rotation]:
        count = len(item.choices)
        if self._messages:
            raise item.row.error("its messages are sent as they are, so their options cannot be rotated. Use a prompt.")
        if ROTATIONS in self.columns.names:
            turned = list(self.items(item.row.values.get(ROTATIONS, ())))
        else:
            turned = [self._reordered(item, [(at + turn) % count for at in range(count)]) for turn in range(1, count)]
        return [
            Rotation(
                question=self.images.pinned(own.question),
                choices=own.choices,
                continuations=self.continuations(own),
                reference=own.reference,
            )
            for own in turned
        ]

    def content_of(self, row: Row) -> list[str]:
        """The cells that make the question, whatever the prompt's wording or the file's format."""
        asked = [self._messages] if self._messages else self._shown
        cells = (row.values.get(column) for column in (*asked, *self._options, *self._image_columns))
        texts = (cell if isinstance(cell, str) else json.dumps(cell, default=str) for cell in cells if cell is not None)
        return sorted(filter(None, (" ".join(text.split()) for text in texts)))

    def row_of(self, item: Item) -> dict[str, Any]:
        """What a scorer may read. Images are stored apart, once."""
        left_out = (ROTATIONS, *self._image_columns)
        row = {column: value for column, value in item.row.values.items() if column not in left_out}
        has_images = any("images" in own for turn in (item.question, *item.later_turns) for own in turn)
        return {column: value for column, value in row.items() if column != self._messages or not has_images}

    def contexts(self, item: Item) -> list[str]:
        return item.choices if self._continuation and self._spec.method not in (None, "gen") else []

    def _shuffled(self, item: Item) -> Item:
        order = sorted(range(len(item.choices)), key=lambda at: digest(self._seed, item.question, item.choices[at]))
        return self._reordered(item, order)

    def _reordered(self, item: Item, order: list[int]) -> Item:
        reference = item.reference and LETTERS[order.index(LETTERS.index(item.reference))]
        options = [item.choices[at] for at in order]
        # A prompt or a solution may name these columns itself, so they move too.
        moved: dict[str, Any] = dict(zip(self._options, options if len(self._options) > 1 else [options], strict=False))
        if self._answer and item.row.text(self._answer).strip() != item.choices[LETTERS.index(item.reference)]:
            moved[self._answer] = reference
        return self._item(item.row.with_values(**moved), options, reference)

    def continuations(self, item: Item) -> list[str]:
        """Letters where the prompt lists the options; otherwise their texts, as the prompt's next words."""
        if self._spec.method in (None, "gen"):
            return []
        if self._continuation:
            return [item.row.text(self._continuation)] * len(item.choices)
        if not item.choices:
            return ["" if self._spec.method == "ppl" else as_text(item.reference)]
        if self.shows_options:
            return list(LETTERS[: len(item.choices)])
        written = {text.strip(): f" {text}" for text in item.row.values.get(AS_WRITTEN, ()) if text != text.strip()}
        return [written.get(text, text) for text in item.choices]

    def solved(self, item: Item) -> list[Message]:
        if item.later_turns:
            raise item.row.error("a conversation of several turns cannot be an example. Set shots: 0.")
        if contexts := self.contexts(item):
            opening = Message(role="user", content=contexts[LETTERS.index(item.reference)])
            return [opening, Message(role="assistant", content=self.continuations(item)[0])]
        if self._solution:
            reply = self._solution.fill(item.row)
        elif item.choices and not (self.shows_options or self._appends_options):
            reply = item.choices[LETTERS.index(item.reference)]
        else:
            reply = as_text(item.reference[0] if isinstance(item.reference, list) else item.reference)
        question = self.images.pinned(item.question)
        return [*question, Message(role="assistant", content=reply)] if reply else question

    def _item(self, row: Row, options: list[str], reference: Any) -> Item:
        later_turns: list[list[Message]] = []
        if self._messages:
            dialogue = dialogue_of(row, self._messages, reference, self.images)
            (messages, *later_turns), reference = dialogue.turns, dialogue.reference
        else:
            messages = self._filled(row, options)
        if self._image_columns:
            self._add_images(messages, row)
        opening = next((at for at, message in enumerate(messages) if message["role"] != "system"), len(messages) - 1)
        return Item(row, messages[:opening], messages[opening:], options, reference, later_turns)

    def _filled(self, row: Row, options: list[str]) -> list[Message]:
        if self._shown and not any(row.text(column).strip() for column in self._shown):
            raise row.error(f"the question is empty ({', '.join(self._shown)}). Fill it in, or remove the row.")
        listing = "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, options, strict=False))
        if self._image_columns:
            row = row.with_values(**{column: _place_of(column) for column in self._image_columns})
        messages = [Message(role=role, content=template.fill(row, listing)) for role, template in self._prompt]
        if self._appends_options:
            last_user = next((message for message in reversed(messages) if message["role"] == "user"), messages[-1])
            last_user["content"] += f"\n{listing}"
        if self._hint and row.text(self._hint).strip() not in ("", "nan"):
            messages[0]["content"] = f"Hint: {row.text(self._hint)}\n{messages[0]['content']}"
        return messages

    def _add_images(self, messages: list[Message], row: Row) -> None:
        """Where the prompt names their column, or else before the user's first words."""
        noted = {_place_of(column): self.images.note(row.values.get(column), row) for column in self._image_columns}
        unplaced = [place for place in noted if not any(place in message["content"] for message in messages)]
        first_user = next((message for message in messages if message["role"] == "user"), messages[-1])
        first_user["content"] = "".join(unplaced) + first_user["content"]
        places = re.compile("|".join([*map(re.escape, noted), IMAGE_MARK]))
        for message in messages:
            earlier = iter(message.get("images", ()))
            found = [
                noted[own] if own in noted else list(islice(earlier, 1)) for own in places.findall(message["content"])
            ]
            texts = places.split(message["content"])
            message["content"] = "".join(
                text + IMAGE_MARK * len(own) for text, own in zip(texts, [*found, []], strict=True)
            )
            if any(found) and message["role"] != "user":
                raise row.error(
                    f"the prompt puts an image into the {message['role']}'s message. Move it to the user's."
                )
            if any(found):
                message["images"] = [key for keys in found for key in keys]

    def _detected_messages(self, rows: Sequence[Row]) -> str | None:
        columns = map(self.columns.find, ("messages", *_QUESTION_COLUMNS) if self._spec.prompt is None else ())
        return next((column for column in columns if column and holds_messages(rows[0].values.get(column))), None)

    def _find_images(self, rows: Sequence[Row]) -> list[str]:
        """Asking without a question's image would give a score all the same, so such a column is never passed over."""
        if self._spec.images is not None:
            return [self.columns.require(name, "images") for name in self._spec.images]
        columns = filter(None, map(self.columns.find, IMAGE_COLUMNS))
        return [column for column in columns if any(row.values.get(column) for row in rows)][:1]

    def _detected_options(self, rows: Sequence[Row]) -> list[str]:
        """Columns named a and b are just columns, if the spec knows its way and the answers name none of them."""
        found = detect_option_columns(self.columns)
        if (
            not found
            or not self._answer
            or self._spec.scorer == "choice"
            or not (self._spec.prompt or self._spec.scorer)
        ):
            return found
        naming = sum(names_an_option(row, found, self._answer) for row in rows)
        return found if naming >= len(rows) / 2 else []

    def _kind(self, rows: Sequence[Row]) -> str:
        if self._options:
            return "choice"
        if self._answer is None:
            return "open"
        if self._messages:
            answers = [own for row in rows for own in _listed(row[self._answer]) if own not in (None, "")]
            return "number" if all(_ORDINARY_NUMBER.fullmatch(as_text(own).strip()) for own in answers) else "exact"
        if len(self._without_a_number(rows)) <= len(rows) / 2:
            return "number"
        texts = [row[self._answer] for row in rows if isinstance(row[self._answer], str)]
        return "exact" if max(map(len, texts), default=0) <= _SHORT_ANSWER else "open"

    def _without_a_number(self, rows: Sequence[Row]) -> list[Row]:
        return [row for row in rows if not _ORDINARY_NUMBER.fullmatch(row.text(self._answer or "").strip() or "0")]

    def _default_scorer(self, kind: str, rows: Sequence[Row]) -> str:
        self.require_answers()
        if kind == "number" and not self._messages and (odd := self._without_a_number(rows)):
            raise odd[0].error(
                f"most answers are numbers, but {odd[0].text(self._answer or '')!r} is not. "
                "Mend it, or choose in the spec: scorer: exact, or scorer: number."
            )
        if kind != "choice":
            refuse_regional_numbers(rows, self._answer or "", all_ordinary=kind == "number")
        return "exact" if kind == "open" else kind

    def _default_prompt(self) -> str:
        question = self.columns.find(*_QUESTION_COLUMNS)
        if question is None:
            raise InputError(
                f"{self.columns.file} has no column 'question'. {suggest('question', self.columns.names)} "
                'Give the dataset a prompt that names its columns, such as prompt: "{text}".'
            )
        context = self.columns.find(*_CONTEXT_COLUMNS)
        lines = [f"{{{context}}}"] * bool(context) + [f"Question: {{{question}}}"]
        return "\n".join([*lines, *[f"{{{OPTIONS_FIELD}}}"] * bool(self._options), "Answer:"])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _place_of(column: str) -> str:
    """Stands for a column's images while the prompt is filled in."""
    return f"\0{column}\0"


def _prompt_texts(spec: DatasetSpec) -> list[tuple[str, str]]:
    if isinstance(spec.prompt, str):
        return [("user", spec.prompt)]
    return [(message.role, message.content) for message in spec.prompt or ()]
