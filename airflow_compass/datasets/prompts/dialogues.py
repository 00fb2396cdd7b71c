"""Splits a column of messages into turns, at the points where the model replies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from airflow_compass.datasets.files.images import ImageLoader
from airflow_compass.datasets.nested import parse_cell, path_steps
from airflow_compass.datasets.prompts.call_messages import closing_calls, read_messages, without_closing_reply
from airflow_compass.datasets.prompts.messages import MUST_LIST_MESSAGES, closing_reply, message_text, role_of
from airflow_compass.datasets.prompts.usual_columns import is_among
from airflow_compass.datasets.rows import Row
from airflow_compass.fields import as_text
from airflow_compass.records import Message
from airflow_compass.spec import DatasetSpec

_ENDS_A_CUE = (":", "：")
_ENDS_A_SENTENCE = (".", "!", "?", "。", "！", "？")


@dataclass(frozen=True)
class Dialogue:
    """A row's messages and reference."""

    turns: list[list[Message]]
    """The messages that come before each of the model's replies."""
    reference: Any
    """With several turns, a list that has one reference or None for each."""


@dataclass(frozen=True)
class DialogueRules:
    """What holds for all the conversations of a file.

    Attributes:
        lists: Whether a reference that is a list has an item for each turn, or the answers that the last turn accepts.
        drops_closing_reply: Whether an assistant's message at the end is an answer, and so is not sent.
        one_request: Whether two user messages in a row are sent together, with no reply between them.
    """

    lists: Literal["per_turn", "any_of"] = "per_turn"
    drops_closing_reply: bool = False
    one_request: bool = False


def rules_for_calls(rows: Sequence[Row], column: str) -> DialogueRules:
    """Return the rules of a file whose references list calls. Such a list belongs whole to the model's one reply."""
    has_closings = any(closing_calls(row[column]) or closing_reply(row[column]) for row in rows)
    return DialogueRules(lists="any_of", drops_closing_reply=has_closings, one_request=True)


def detect_dialogue_rules(
    spec: DatasetSpec, rows: Sequence[Row], column: str, answer: str | None, references: Sequence[Any]
) -> DialogueRules:
    """Work out from all the rows of a user's file where the model replies, and what it must not see.

    Raises:
        InputError: The rows can be read in two ways.
    """
    _refuse_answer_among_texts(rows, column, references)
    # OpenAI Evals sends a row's messages at once, and accepts any item of its ideal.
    is_evals = answer is not None and is_among(path_steps(answer)[-1], ["ideal"]) and spec.answer_is != "per_turn"
    # In OpenCompass's ChatML files, a list always has an answer for each turn.
    is_chatml = (column, answer) == ("question", "answer")
    if is_evals or spec.answer_is == "any_of":
        is_any_of = True
    elif spec.answer_is == "per_turn":
        is_any_of = False
    else:
        is_any_of = _lists_alternatives(rows, column, references, may_ask=not is_chatml)
    return DialogueRules(
        lists="any_of" if is_any_of else "per_turn",
        drops_closing_reply=_closes_with_answers([closing_reply(row[column]) for row in rows], references),
        one_request=is_evals,
    )


def read_dialogue(row: Row, column: str, reference: Any, images: ImageLoader, rules: DialogueRules) -> Dialogue:
    """Read a row's messages. The model replies at each empty assistant message, between two user messages, and last.

    An assistant message with text is history. But if each user message has a reference, the model replies to each.
    """
    items = parse_cell(row[column])
    if not isinstance(items, list) or not items:
        raise row.error(f"{column} {MUST_LIST_MESSAGES}")
    if len(items) > 1:
        reference = _as_list_if_one(reference)
    # Calls at the end have no results, so they can only be an answer.
    messages = read_messages(without_closing_reply(items) if closing_calls(items) else items, row, column, images)
    while rules.drops_closing_reply and messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if rules.one_request and messages and all(message["role"] == "system" for message in messages):
        # Many of OpenAI's evals ask in a system message, which few other APIs take alone.
        messages[-1]["role"] = "user"
    user_messages = sum(message["role"] == "user" for message in messages)
    if not user_messages:
        raise row.error(f"{column} holds no user message. Add the question.")
    is_per_turn = rules.lists == "per_turn"
    each_has_a_reference = user_messages > 1 and isinstance(reference, list) and len(reference) == user_messages
    turns = _split_turns(messages, reply_to_each=is_per_turn and each_has_a_reference, together=rules.one_request)
    if len(turns) == 1 or reference is None:
        return Dialogue(turns, reference)
    return Dialogue(turns, _reference_for_each_turn(reference if is_per_turn else [reference], len(turns), row))


def closes_with_replies(rows: Sequence[Row], column: str) -> bool:
    """Tell whether some conversation ends with an assistant's message that is more than a cue such as "Answer:"."""
    closings = (closing_reply(row.peek(column)) for row in rows)
    return any(closing and not closing.endswith(_ENDS_A_CUE) for closing in closings)


def _holds_answer(text: str, reference: Any) -> bool:
    """Tell whether a text has the reference, or any item of it, as whole words."""
    answers = reference if isinstance(reference, list) else [reference]
    words = [re.escape(word.casefold()) for answer in answers if (word := as_text(answer).strip())]
    return bool(words and re.search(rf"(?<![a-z0-9])(?:{'|'.join(words)})(?![a-z0-9])", text.casefold()))


def _closes_with_answers(closings: Sequence[str], references: Sequence[Any]) -> bool:
    """Tell the assistant's closing answers, right or wrong, from a cue such as "Answer:" that opens the reply."""
    closed = [(closing, reference) for closing, reference in zip(closings, references, strict=True) if closing]
    if not closed:
        return False
    if all(closing.endswith(_ENDS_A_CUE) for closing, _ in closed):
        return False
    first_closing = closed[0][0]
    if len(closed) == 1 or first_closing.endswith(_ENDS_A_SENTENCE):
        return True
    return any(closing != first_closing or _holds_answer(closing, reference) for closing, reference in closed)


def _lists_alternatives(rows: Sequence[Row], column: str, references: Sequence[Any], *, may_ask: bool) -> bool:
    """Tell whether the lists of answers in conversations with solved turns are all for the last turn."""
    fitting_rows = []
    fits_its_history = False
    for row, reference in zip(rows, map(_as_list_if_one, references), strict=True):
        replies = _solved_replies(row[column])
        if not replies or not isinstance(reference, list) or len(reference) < 2:
            continue
        if len(reference) != len(replies) + 1:
            return True
        fitting_rows.append(row)
        earlier_turns = zip(replies, reference, strict=False)
        if any(answer in (None, "") or _holds_answer(reply, answer) for reply, answer in earlier_turns):
            fits_its_history = True
    if fitting_rows and may_ask and not fits_its_history:
        raise fitting_rows[0].error(
            "its list of answers can be read in two ways. Say which in the spec: answer_is: any_of if each is right "
            "for the last turn, or answer_is: per_turn if the model is to reply to every user message."
        )
    return False


def _solved_replies(cell: Any) -> list[str]:
    """Return the reply to each user message but the last, or nothing unless the conversation gives them all."""
    items = parse_cell(cell)
    if not isinstance(items, list):
        return []
    roles = [role_of(item) for item in items]
    replies = [items[position + 1] for position, role in enumerate(roles[:-1]) if role == "user"]
    replies = replies[: roles.count("user") - 1]
    if all(role_of(reply) == "assistant" and message_text(reply) for reply in replies):
        return [message_text(reply) for reply in replies]
    return []


def _refuse_answer_among_texts(rows: Sequence[Row], column: str, references: Sequence[Any]) -> None:
    """Refuse lists of plain texts in which the user and the assistant take turns, since all would be sent."""
    for row, reference in zip(rows, references, strict=True):
        items = parse_cell(row[column])
        if not isinstance(items, list) or len(items) < 2 or not isinstance(items[-1], str):
            return
        if items[-1].strip() != as_text(reference).strip():
            return
    raise rows[0].error(
        f"the last text of {column} is the answer, and plain texts are all sent as the user's. Give each its role."
    )


def _split_turns(messages: list[Message], *, reply_to_each: bool, together: bool) -> list[list[Message]]:
    turns: list[list[Message]] = []
    turn: list[Message] = []
    for message in messages:
        role = message["role"]
        follows_user = bool(turn) and turn[-1]["role"] == "user"
        is_reply_slot = role == "assistant" and (not message["content"] or (reply_to_each and follows_user))
        is_reply_slot = is_reply_slot and "tool_calls" not in message
        if follows_user and (is_reply_slot or (role == "user" and not together)):
            turns.append(turn)
            turn = []
        if not is_reply_slot:
            turn.append(message)
    if turn:
        turns.append(turn)
    return turns


def _reference_for_each_turn(reference: Any, turns: int, row: Row) -> list[Any]:
    """Return a reference or None for each turn. A single reference belongs to the last."""
    answers = reference if isinstance(reference, list) else [reference]
    if len(answers) not in (1, turns):
        raise row.error(
            f"{turns} turns have {len(answers)} answers. Give one for each turn, or one for the last. "
            "If each is right for the last, set answer_is: any_of."
        )
    padding = [None] * (turns - len(answers))
    return [*padding, *(None if answer == "" else answer for answer in answers)]


def _as_list_if_one(reference: Any) -> Any:
    """Return the list that a table's cell holds as JSON, or else the cell as it is."""
    if isinstance(reference, str) and reference.lstrip().startswith(("[{", '["', "[ ", "[\n")):
        return parse_cell(reference)
    return reference
