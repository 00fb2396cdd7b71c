"""A dataset's infer_cfg, as the one template that a custom dataset takes."""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_compass.datasets.rows import Row
from airflow_compass.opencompass.configs.values import Keys

BRIDGE = "To run it in OpenCompass's own way, name the file as the dataset opencompass:FILE.py."

_PARTS = ("begin", "round", "end")
_ROLES = {"system": "SYSTEM", "user": "HUMAN", "assistant": "BOT"}


def whole_template(infer: Keys, rows: Sequence[Row], answer: str) -> Any:
    """The prompt's template, with the examples that its retriever picks written into it."""
    example, example_token = _read(infer.part("ice_template"))
    template, token = _read(infer.part("prompt_template"))
    if template is None:
        template, token = example, example_token
    if template is None:
        raise infer.error("it needs a prompt_template.")
    retriever = infer.part("retriever")
    kind = retriever.kind("ZeroRetriever")
    if kind not in ("ZeroRetriever", "FixKRetriever"):
        raise retriever.error(f"{kind} is not supported. Use ZeroRetriever or FixKRetriever. {BRIDGE}")
    chosen = retriever.take("fix_id_list", []) if kind == "FixKRetriever" else []
    separator, closing = retriever.take("ice_separator", "\n"), retriever.take("ice_eos_token", "\n" * bool(chosen))
    retriever.skip("ice_num")
    retriever.finish(BRIDGE)
    if kind == "FixKRetriever" and not (chosen and example and token and token in str(template)):
        raise retriever.error("it needs a fix_id_list, an ice_template, and an ice_token in the prompt's template.")
    if any(not isinstance(position, int) or not 0 <= position < len(rows) for position in chosen):
        raise retriever.error(f"fix_id_list must count from 0 among the file's {len(rows)} rows.")
    solved = [_solved(example, example_token, rows[position], answer) for position in chosen]
    examples = (
        separator.join(solved) + closing
        if all(isinstance(own, str) for own in solved)
        else [turn for own in solved for turn in own]
    )
    if _is_label_map(template):
        return {label: _with_examples(own, token, examples, infer) for label, own in template.items()}
    return _with_examples(template, token, examples, infer)


def judge_prompt(keys: Keys) -> list[dict[str, str]] | None:
    template, _ = _read(keys)
    if template is None or isinstance(template, str):
        return [{"role": "user", "content": template}] if template else None
    roles = {theirs: ours for ours, theirs in _ROLES.items()}
    turns = [turn for part in _PARTS for turn in template.get(part, [])]
    if not turns or not all(isinstance(turn, Mapping) and turn.get("role") in roles for turn in turns):
        raise keys.error("a judge's template must be text, or turns that each have a role and a prompt.")
    return [{"role": roles[turn["role"]], "content": turn.get("prompt", "")} for turn in turns]


def _read(keys: Keys) -> tuple[Any, str | None]:
    kind = keys.kind("PromptTemplate")
    if kind not in ("PromptTemplate", "RawPromptTemplate"):
        raise keys.error(f"{kind} is not supported. {BRIDGE}")
    token = keys.take("ice_token", "</E>" if kind == "RawPromptTemplate" else None)
    template = keys.take("template")
    if kind == "RawPromptTemplate":
        keys.only("format_variables", True)
        template = {"round": [_raw_turn(message, token, keys) for message in keys.take("messages", [])]}
    keys.finish(BRIDGE)
    return template, token


def _raw_turn(message: Any, token: str, keys: Keys) -> Any:
    if message == token:
        return message
    if not isinstance(message, Mapping) or message.get("role") not in _ROLES or set(message) != {"role", "content"}:
        raise keys.error(f"the message {message!r} is not supported. Each needs a role and its content. {BRIDGE}")
    return {"role": _ROLES[message["role"]], "prompt": message["content"]}


def _is_label_map(template: Any) -> bool:
    return isinstance(template, Mapping) and not set(template) <= set(_PARTS)


def _solved(template: Any, token: str | None, row: Row, answer: str) -> Any:
    if _is_label_map(template):
        if row[answer] not in template:
            raise row.error(f"the ice_template has no text for its answer {row[answer]!r}.")
        template = template[row[answer]]

    def filled(text: str) -> str:
        text = text.replace(token, "") if token else text
        for column, value in row.values.items():
            text = text.replace(f"{{{column}}}", str(value))
        return text

    if isinstance(template, str):
        return filled(template)
    turns = [turn for turn in template.get("round", []) if isinstance(turn, Mapping)]
    return [{**turn, "prompt": filled(turn.get("prompt", ""))} for turn in turns]


def _with_examples(template: Any, token: str | None, examples: Any, keys: Keys) -> Any:
    if not token:
        return template
    if isinstance(template, str) and isinstance(examples, str):
        return template.replace(token, examples)
    if not isinstance(template, Mapping):
        raise keys.error("the examples are dialogues, so the prompt's template must be one too.")

    def placed(turn: Any) -> list[Any]:
        if turn == token and (isinstance(examples, list) or not examples):
            return list(examples)
        if isinstance(turn, Mapping) and isinstance(examples, str):
            return [{**turn, "prompt": str(turn.get("prompt", "")).replace(token, examples)}]
        if token in str(turn):
            raise keys.error(f"the examples cannot stand where this template has {token}. {BRIDGE}")
        return [turn]

    listed = {part: [turns] if isinstance(turns, str) else turns for part, turns in template.items()}
    return {part: [own for turn in turns for own in placed(turn)] for part, turns in listed.items()}
