"""The prompt of one of OpenCompass's custom datasets, as a spec's keys."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_compass.datasets.prompts.templates import field_names
from airflow_compass.errors import InputError
from airflow_compass.records import LETTERS, Message

log = logging.getLogger(__name__)

_ROLES = {"HUMAN": "user", "BOT": "assistant", "SYSTEM": "system"}
_PARTS = ("begin", "round", "end")


def prompt_keys(meta: Mapping[str, Any], options: Sequence[str], *, circular: bool, ragged: bool) -> dict[str, Any]:
    """`ragged` says that some questions have fewer options than others."""
    where, answer = str(meta["path"]), f"{{{meta.get('output_column', 'answer')}}}"
    letters = LETTERS[: len(options)]
    listing = "\n".join(f"{letter}. {{{letter}}}" for letter in letters)
    template = meta.get("template") or {
        "round": [
            {
                "role": "HUMAN",
                "prompt": meta.get("human_prompt", f"Question: {{question}}\n{listing}" if options else "{question}"),
            },
            {"role": "BOT", "prompt": meta.get("bot_prompt", f"Answer: {answer}" if options else answer)},
        ]
    }
    if meta.get("infer_method") == "ppl":
        turns = [Message(role="user", content=_opening(template, letters, answer, where))]
    else:
        turns = [
            Message(role=own["role"], content=own["content"].replace(answer, "")) for own in _turns(template, where)
        ]
    cue = turns.pop()["content"] if turns[-1]["role"] == "assistant" else ""
    if circular or ragged:
        # Only this field follows a rotation, and leaves out the options that a question lacks.
        turns = [Message(role=own["role"], content=own["content"].replace(listing, "{choices}")) for own in turns]
    if circular and any(f"{{{letter}}}" in own["content"] for own in turns for letter in letters):
        raise InputError(f"{where}: the options of this prompt cannot be rotated. List them with {{choices}}.")
    if not field_names(cue) and not any(own["role"] == "assistant" for own in turns):
        return {"prompt": turns, "base_cue": cue or None}
    if cue.strip():
        log.warning("%s: base models are not shown the opening of the answer, %r.", where, cue)
    return {"prompt": turns}


def _turns(template: Any, where: str) -> list[Message]:
    if isinstance(template, str):
        return [Message(role="user", content=template)]
    if not isinstance(template, Mapping) or not template.get("round") or not set(template) <= set(_PARTS):
        raise InputError(f"{where}: the template must be text, or a dialogue with 'round' and perhaps 'begin'.")
    if template.get("end"):
        raise InputError(f"{where}: a template's 'end' is not supported. Move its text into the last turn.")
    begin = template.get("begin") or []
    turns = []
    for turn in [*(begin if isinstance(begin, list | tuple) else [begin]), *template["round"]]:
        if not isinstance(turn, Mapping) or turn.get("role") not in _ROLES or not isinstance(turn.get("prompt"), str):
            raise InputError(f"{where}: the template's turn {turn!r} needs a prompt and a role: {', '.join(_ROLES)}.")
        turns.append(Message(role=_ROLES[turn["role"]], content=turn["prompt"]))
    return turns


def _opening(template: Any, letters: str, answer: str, where: str) -> str:
    """What the texts that ppl compares have in common. Each must end in its option's letter, or in its text."""
    by_label = isinstance(template, Mapping) and set(template) == set(letters)
    texts = {
        letter: "\n".join(
            own["content"].replace(answer, letter) for own in _turns(template[letter] if by_label else template, where)
        )
        for letter in letters
    }
    for ending in ("{}", "{{{}}}"):
        opening = texts["A"].removesuffix(ending.format("A"))
        lists_options = "{choices}" in opening or all(f"{{{letter}}}" in opening for letter in letters)
        if lists_options == (ending == "{}") and all(texts[own] == opening + ending.format(own) for own in letters):
            return opening
    raise InputError(
        f"{where}: this ppl template is not supported. Its texts may differ only at their end: "
        "in the letter, after a list of all options, or in the option's own text."
    )
