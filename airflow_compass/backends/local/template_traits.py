"""What a checkpoint's files show of its replies, read at plan without loading the tokenizer."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from airflow_compass.backends.call_formats.described import DESCRIBED
from airflow_compass.backends.local.chat_encoders import encoder_call_format
from airflow_compass.backends.local.chat_template import own_tool_template, with_fixed_date
from airflow_compass.backends.local.checkpoint import Checkpoint
from airflow_compass.backends.local.options import LocalOptions
from airflow_compass.backends.local.parts import ModelParts
from airflow_compass.backends.local.tool_format import NoToolsError, read_tool_format
from airflow_compass.backends.local.turn_format import Render, TurnFormat, read_turn_format
from airflow_compass.backends.reply_markers import ANSWER_STARTS, REASONING_END, any_of
from airflow_compass.errors import InputError
from airflow_compass.spec import ModelSpec

# Raise it when replies in the formats below are read or asked for in another way.
_FORMAT_VERSION = 1
_FORMAT_TOKEN = re.compile(rf"think|thought|reason|channel|{any_of(ANSWER_STARTS)}|{REASONING_END.pattern}", re.I)
# These are split from the text alone, so a tokenizer that has them says nothing of its model.
_THINK_TAG = re.compile(r"</?think(?:ing)?>|\[/?THINK\]")
_GENERATION_TAG = re.compile(r"\{%(-?)\s*(end)?generation\s*(-?)%\}")
_ADDED_TOKENS_KEY = re.compile(r'"added_tokens"\s*:\s*')


@dataclass(frozen=True)
class TemplateTraits:
    """What `plan` needs to know of a model's reply format."""

    reasons: bool = False
    """Whether the template shows that the model reasons."""
    ingredients: dict[str, Any] = field(default_factory=dict)
    """What the format adds to the fingerprint. Empty for a plain model."""
    call_format: str | None = None
    """The name of the format in which the model writes its calls, or None if it cannot be offered tools."""
    why_no_tools: str | None = None


def find_template_traits(
    spec: ModelSpec, parts: ModelParts, options: LocalOptions, *, chat: bool, encoder: str | None = None
) -> TemplateTraits:
    """Read the chat template and the special tokens of a checkpoint.

    Raises:
        InputError: If the template opens reasoning, and nothing tells what closes it.
    """
    config: dict[str, Any] = parts.tokenizer.read_json("tokenizer_config.json") | options.tokenizer_kwargs
    added_tokens = _added_tokens(parts.tokenizer, config)
    has_format = any(_FORMAT_TOKEN.search(text) and not _THINK_TAG.fullmatch(text) for text in added_tokens.values())
    turn = TurnFormat()
    call_format, why_no_tools = None, "it is asked as a base model, without a chat template"
    if chat:
        source = _template_source(parts, options)
        named_tokens = _named_tokens(config)
        variables = options.chat_template_kwargs
        response_template = config.get("response_template")
        render = _renderer(source, named_tokens)
        turn = read_turn_format(render, source, variables, spec.reasoning_markers, response_template)
        if turn.unknown_opening and spec.reasoning is not False:
            raise InputError(
                f"Model {spec.name!r}: its chat template opens reasoning with {turn.unknown_opening}, and we do not "
                f"know what closes it. Write reasoning: {{start: {json.dumps(turn.unknown_opening)}, end: ...}}, or "
                "reasoning: false if that token opens none."
            )
        listed_ends = {named_tokens.get("eos_token"), *(added_tokens.get(token_id) for token_id in _eos_ids(parts))}
        has_format = (
            has_format
            or bool(turn.reasons or turn.markers or turn.lead_in or turn.closing or turn.has_channels)
            or bool(response_template or variables.get("tools"))
            or turn.turn_end(added_tokens.values()) not in (None, *listed_ends)
        )
        if tool_source := own_tool_template(parts, options):
            render = _renderer(tool_source, named_tokens)
        try:
            if encoder and not source:
                call_format = encoder_call_format(encoder)
            else:
                call_format = read_tool_format(render, variables, turn.markers, response_template).calls.name
        except NoToolsError as error:
            why_no_tools = str(error)
        except ImportError:
            # Only the machine that runs the model has transformers. It tries the format when it loads the tokenizer.
            call_format = DESCRIBED
    ingredients = {"reply_format": _FORMAT_VERSION} if has_format else {}
    return TemplateTraits(turn.reasons, ingredients, call_format, None if call_format else why_no_tools)


def _template_source(parts: ModelParts, options: LocalOptions) -> str:
    """Return the template that the tokenizer will use, or an empty text if the model has an encoder in its place."""
    processor_template = parts.tokenizer.read_json("chat_template.json").get("chat_template")
    if processor_template and parts.reads_images:
        return str(processor_template)
    return str(options.tokenizer_kwargs.get("chat_template") or parts.chat_template or "")


def _renderer(source: str, named_tokens: Mapping[str, str]) -> Render:
    """Return a stand-in for `apply_chat_template`, since importing transformers would slow down every plan."""

    @cache
    def compiled() -> Any:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, *_, **__: json.dumps(value)
        environment.globals["raise_exception"] = _raise_template_error
        # transformers' own tag `generation` only marks the assistant's text.
        return environment.from_string(_GENERATION_TAG.sub(r"{%\1 \2with \3%}", with_fixed_date(source)))

    def render(messages: list[Any], **variables: Any) -> str:
        defaults = {"tools": None, "documents": None, "strftime_now": str, **named_tokens}
        return str(compiled().render({**defaults, **variables, "messages": messages}))

    return render


def _raise_template_error(message: str) -> None:
    raise TemplateError(message)


def _named_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the tokens that a template can name, such as `eos_token`."""
    tokens = {key: value.get("content") if isinstance(value, dict) else value for key, value in config.items()}
    return {key: text for key, text in tokens.items() if key.endswith("_token") and isinstance(text, str)}


def _added_tokens(tokenizer: Checkpoint, config: Mapping[str, Any]) -> dict[int, str]:
    tokens = {int(token_id): token["content"] for token_id, token in config.get("added_tokens_decoder", {}).items()}
    if "tokenizer.json" not in tokenizer.files:
        return tokens
    # Parsing the whole file, with its vocabulary, can take a second.
    text = tokenizer.fetch("tokenizer.json").read_text(encoding="utf-8", errors="replace")
    if key := _ADDED_TOKENS_KEY.search(text):
        try:
            listed, _ = json.JSONDecoder().raw_decode(text, key.end())
        except ValueError as error:
            raise InputError(
                f"{tokenizer}: tokenizer.json is not valid JSON ({error}). Is it completely written?"
            ) from None
        tokens |= {token["id"]: token["content"] for token in listed}
    return tokens


def _eos_ids(parts: ModelParts) -> list[int]:
    ids = parts.weights.read_json("generation_config.json").get("eos_token_id", parts.config.get("eos_token_id"))
    return [ids] if isinstance(ids, int) else list(ids or ())
