"""Translating the prompt of one of OpenCompass's custom datasets into a spec's keys."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_compass.datasets.prompts.templates import field_names
from airflow_compass.errors import InputError
from airflow_compass.opencompass.dialogues import DIALOGUE_PARTS, FROM_OPENCOMPASS_ROLE
from airflow_compass.records import LETTERS, Message

log = logging.getLogger(__name__)


def translate_prompt(
    meta: Mapping[str, Any], options: Sequence[str], *, circular: bool, option_count_varies: bool
) -> dict[str, Any]:
    """Return the dataset's `prompt` and, where the template opens the answer for the model, its `base_cue`."""
    where = str(meta["path"])
    answer_field = _field(meta.get("output_column", "answer"))
    letters = LETTERS[: len(options)]
    option_list = "\n".join(f"{letter}. {_field(letter)}" for letter in letters)
    template = meta.get("template") or _default_template(meta, option_list, answer_field)

    if meta.get("infer_method") == "ppl":
        turns = [Message(role="user", content=_shared_opening(template, letters, answer_field, where))]
    else:
        turns = _replace_in_turns(_parse_turns(template, where), answer_field, "")
    cue = turns.pop()["content"] if turns[-1]["role"] == "assistant" else ""
    if circular or option_count_varies:
        # Only this field follows a rotation, and leaves out the options that a question lacks.
        turns = _replace_in_turns(turns, option_list, "{choices}")
    if circular and any(_field(letter) in turn["content"] for turn in turns for letter in letters):
        raise InputError(f"{where}: the options of this prompt cannot be rotated. List them with {{choices}}.")

    has_solved_examples = any(turn["role"] == "assistant" for turn in turns)
    if not field_names(cue) and not has_solved_examples:
        return {"prompt": turns, "base_cue": cue or None}
    if cue.strip():
        log.warning("%s: base models are not shown the opening of the answer, %r.", where, cue)
    return {"prompt": turns}


def _field(column: str) -> str:
    """Return the placeholder that a template fills with a column's value."""
    return "{" + column + "}"


def _default_template(meta: Mapping[str, Any], option_list: str, answer_field: str) -> dict[str, Any]:
    if option_list:
        question, answer = f"Question: {{question}}\n{option_list}", f"Answer: {answer_field}"
    else:
        question, answer = "{question}", answer_field
    return {
        "round": [
            {"role": "HUMAN", "prompt": meta.get("human_prompt", question)},
            {"role": "BOT", "prompt": meta.get("bot_prompt", answer)},
        ]
    }


def _replace_in_turns(turns: Sequence[Message], old: str, new: str) -> list[Message]:
    return [Message(role=turn["role"], content=turn["content"].replace(old, new)) for turn in turns]


def _parse_turns(template: Any, where: str) -> list[Message]:
    if isinstance(template, str):
        return [Message(role="user", content=template)]
    if not isinstance(template, Mapping) or not template.get("round") or not set(template) <= set(DIALOGUE_PARTS):
        raise InputError(f"{where}: the template must be text, or a dialogue with 'round' and perhaps 'begin'.")
    if template.get("end"):
        raise InputError(f"{where}: a template's 'end' is not supported. Move its text into the last turn.")
    begin = template.get("begin") or []
    if not isinstance(begin, list | tuple):
        begin = [begin]
    return [_parse_turn(turn, where) for turn in (*begin, *template["round"])]


def _parse_turn(turn: Any, where: str) -> Message:
    if isinstance(turn, Mapping) and turn.get("role") in FROM_OPENCOMPASS_ROLE and isinstance(turn.get("prompt"), str):
        return Message(role=FROM_OPENCOMPASS_ROLE[turn["role"]], content=turn["prompt"])
    roles = ", ".join(FROM_OPENCOMPASS_ROLE)
    raise InputError(f"{where}: the template's turn {turn!r} needs a prompt and a role: {roles}.")


def _shared_opening(template: Any, letters: str, answer_field: str, where: str) -> str:
    """Return what the texts that ppl compares have in common.

    Each must end in its option's letter, after a list of all options, or else in its option's own text.
    """
    has_text_per_letter = isinstance(template, Mapping) and set(template) == set(letters)
    texts = {}
    for letter in letters:
        turns = _parse_turns(template[letter] if has_text_per_letter else template, where)
        texts[letter] = "\n".join(turn["content"].replace(answer_field, letter) for turn in turns)

    opening = texts["A"].removesuffix("A")
    if _lists_options(opening, letters) and all(texts[letter] == opening + letter for letter in letters):
        return opening
    opening = texts["A"].removesuffix(_field("A"))
    if not _lists_options(opening, letters) and all(texts[letter] == opening + _field(letter) for letter in letters):
        return opening
    raise InputError(
        f"{where}: this ppl template is not supported. Its texts may differ only at their end: "
        "in the letter, after a list of all options, or in the option's own text."
    )


def _lists_options(text: str, letters: str) -> bool:
    return "{choices}" in text or all(_field(letter) in text for letter in letters)
