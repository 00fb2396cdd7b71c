"""Translating a dataset's infer_cfg into the one template that a custom dataset takes.

A template is a text, a dialogue (a dict of "begin", "round" and "end"), or a dict with one of these for each label.
OpenCompass calls few-shot examples "ice", and the `ice_token` marks their place in a template.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_compass.datasets.rows import Row
from airflow_compass.opencompass.configs.sections import BRIDGE_ADVICE, ConfigSection
from airflow_compass.opencompass.dialogues import DIALOGUE_PARTS, FROM_OPENCOMPASS_ROLE, TO_OPENCOMPASS_ROLE

_Examples = str | list[Any]
"""All solved examples: as one text, or as the turns of a dialogue."""


def template_with_examples(infer: ConfigSection, rows: Sequence[Row], answer_column: str) -> Any:
    """Return the prompt's template, with the examples that its retriever picks from `rows` written into it."""
    example_template, example_token = _parse_template(infer.take_section("ice_template"))
    template, token = _parse_template(infer.take_section("prompt_template"))
    if template is None:
        template, token = example_template, example_token
    if template is None:
        raise infer.error("it needs a prompt_template.")

    retriever = infer.take_section("retriever")
    class_name = retriever.take_type("ZeroRetriever")
    if class_name not in ("ZeroRetriever", "FixKRetriever"):
        raise retriever.error(f"{class_name} is not supported. Use ZeroRetriever or FixKRetriever. {BRIDGE_ADVICE}")
    positions = retriever.take("fix_id_list", []) if class_name == "FixKRetriever" else []
    separator = retriever.take("ice_separator", "\n")
    ending = retriever.take("ice_eos_token", "\n" if positions else "")
    retriever.ignore("ice_num")
    retriever.reject_rest(BRIDGE_ADVICE)
    if class_name == "FixKRetriever" and not (positions and example_template and token and token in str(template)):
        raise retriever.error("it needs a fix_id_list, an ice_template, and an ice_token in the prompt's template.")
    if not all(isinstance(position, int) and 0 <= position < len(rows) for position in positions):
        raise retriever.error(f"fix_id_list must count from 0 among the file's {len(rows)} rows.")

    solved = [_fill_example(example_template, example_token, rows[position], answer_column) for position in positions]
    examples: _Examples
    if all(isinstance(example, str) for example in solved):
        examples = separator.join(solved) + ending
    else:
        examples = [turn for example in solved for turn in example]
    if _is_label_map(template):
        return {label: _insert_examples(variant, token, examples, infer) for label, variant in template.items()}
    return _insert_examples(template, token, examples, infer)


def judge_messages(section: ConfigSection) -> list[dict[str, str]] | None:
    """Return a judge's prompt_template as the `prompt` of our judge scorer, or None if there is none."""
    template, _ = _parse_template(section)
    if template is None or template == "":
        return None
    if isinstance(template, str):
        return [{"role": "user", "content": template}]
    turns = [turn for part in DIALOGUE_PARTS for turn in template.get(part, [])]
    if not turns or not all(isinstance(turn, Mapping) and turn.get("role") in FROM_OPENCOMPASS_ROLE for turn in turns):
        raise section.error("a judge's template must be text, or turns that each have a role and a prompt.")
    return [{"role": FROM_OPENCOMPASS_ROLE[turn["role"]], "content": turn.get("prompt", "")} for turn in turns]


def _parse_template(section: ConfigSection) -> tuple[Any, str | None]:
    """Return the template and its `ice_token`. The messages of a RawPromptTemplate become a dialogue."""
    class_name = section.take_type("PromptTemplate")
    if class_name == "PromptTemplate":
        template, token = section.take("template"), section.take("ice_token")
    elif class_name == "RawPromptTemplate":
        token = section.take("ice_token", "</E>")
        section.ignore("template")
        section.allow_only("format_variables", True)
        template = {"round": [_message_as_turn(message, token, section) for message in section.take("messages", [])]}
    else:
        raise section.error(f"{class_name} is not supported. {BRIDGE_ADVICE}")
    section.reject_rest(BRIDGE_ADVICE)
    return template, token


def _message_as_turn(message: Any, token: str, section: ConfigSection) -> Any:
    if message == token:
        return message
    if isinstance(message, Mapping) and set(message) == {"role", "content"} and message["role"] in TO_OPENCOMPASS_ROLE:
        return {"role": TO_OPENCOMPASS_ROLE[message["role"]], "prompt": message["content"]}
    raise section.error(f"the message {message!r} is not supported. Each needs a role and its content. {BRIDGE_ADVICE}")


def _is_label_map(template: Any) -> bool:
    return isinstance(template, Mapping) and not set(template) <= set(DIALOGUE_PARTS)


def _fill_example(template: Any, token: str | None, row: Row, answer_column: str) -> Any:
    """Return one solved example: a text, or the turns of a dialogue."""
    if _is_label_map(template):
        if row[answer_column] not in template:
            raise row.error(f"the ice_template has no text for its answer {row[answer_column]!r}.")
        template = template[row[answer_column]]

    def fill(text: str) -> str:
        if token:
            text = text.replace(token, "")
        for column, value in row.values.items():
            text = text.replace(f"{{{column}}}", str(value))
        return text

    if isinstance(template, str):
        return fill(template)
    turns = [turn for turn in template.get("round", []) if isinstance(turn, Mapping)]
    return [{**turn, "prompt": fill(turn.get("prompt", ""))} for turn in turns]


def _insert_examples(template: Any, token: str | None, examples: _Examples, infer: ConfigSection) -> Any:
    """Return a text or a dialogue with the examples in the place of the token."""
    if not token:
        return template
    if isinstance(template, str) and isinstance(examples, str):
        return template.replace(token, examples)
    if not isinstance(template, Mapping):
        raise infer.error("the examples are dialogues, so the prompt's template must be one too.")
    dialogue: dict[str, list[Any]] = {}
    for part, turns in template.items():
        dialogue[part] = []
        for turn in [turns] if isinstance(turns, str) else turns:
            dialogue[part] += _expand_turn(turn, token, examples, infer)
    return dialogue


def _expand_turn(turn: Any, token: str, examples: _Examples, infer: ConfigSection) -> list[Any]:
    """Return the turns that take the place of one. The token may be a whole turn, or stand in a turn's text."""
    if turn == token and (isinstance(examples, list) or not examples):
        return list(examples)
    if isinstance(turn, Mapping) and isinstance(examples, str):
        return [{**turn, "prompt": str(turn.get("prompt", "")).replace(token, examples)}]
    if token in str(turn):
        raise infer.error(f"the examples cannot stand where this template has {token}. {BRIDGE_ADVICE}")
    return [turn]
