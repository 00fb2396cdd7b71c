"""Chat models whose makers publish code that encodes a conversation, in place of a Jinja template."""

import importlib
import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from airflow_compass.backends.call_formats import families
from airflow_compass.backends.local.parts import ModelParts
from airflow_compass.errors import InputError, abridged

TEKKEN_FILE = "tekken.json"
MISTRAL = "mistral_common"
# The modules of `vllm.tokenizers` that vLLM itself picks for these architectures.
_VLLM_ENCODERS = {
    "DeepseekV32ForCausalLM": "deepseek_v32",
    "DeepseekV4ForCausalLM": "deepseek_v4",
    "DeepseekV4ForConditionalGeneration": "deepseek_v4",
    "DeepseekV41ForCausalLM": "deepseek_v41",
}
# vLLM encodes their conversations straight to tokens, with no text that could be stored as the prompt.
_ARCHITECTURES_WITHOUT_TEXT = (
    "KimiK3ForConditionalGeneration",
    "InklingForCausalLM",
    "InklingForConditionalGeneration",
)
# These makers' base models have the same files as their chat models, and only the name tells them apart.
_BASE_MODEL_NAME = re.compile(r"-Base(-[^/]*)?/?$")


def is_chat_model(parts: ModelParts) -> bool:
    """Return whether the checkpoint's files show a chat model, by a template or by a family that has an encoder."""
    if parts.has_chat_template:
        return True
    has_encoder = TEKKEN_FILE in parts.tokenizer.files or _architecture(parts) is not None
    return has_encoder and not _BASE_MODEL_NAME.search(parts.weights.name)


def find_chat_encoder(label: str, parts: ModelParts, packages: Sequence[str]) -> str | None:
    """Return the name of a chat model's encoder, or None if it has a template. Raise an `InputError` if it has neither.

    Args:
        label: What error messages call the model.
        parts: The model.
        packages: The packages on which its backend runs.
    """
    if parts.chat_template:
        return None
    if parts.has_chat_template:
        raise InputError(
            f"{label}: {parts.tokenizer} has the chat templates {abridged(sorted(parts.chat_templates))}, but no "
            "default one. Save the one that it was trained with as chat_template.jinja."
        )
    if TEKKEN_FILE in parts.tokenizer.files:
        return MISTRAL
    architecture = _architecture(parts)
    if architecture is None:
        raise InputError(f"{label}: chat is true, but {parts.tokenizer} has no chat template.")
    if architecture in _VLLM_ENCODERS and "vllm" in packages:
        return _VLLM_ENCODERS[architecture]
    use_vllm = "Use the vllm backend" if architecture in _VLLM_ENCODERS else "Serve it and use the openai backend"
    raise InputError(
        f"{label}: {parts.tokenizer} has no chat template, and this backend has no encoder for a {architecture}. "
        f"{use_vllm}, or save a chat_template.jinja with the tokenizer. For a base model, set chat: false."
    )


def encoder_call_format(encoder: str) -> str:
    """Return the name of the format in which an encoder writes calls. Plan does not load it to find out."""
    return families.MISTRAL.name if encoder == MISTRAL else families.INVOKE_TAGS.name


def require_chat_encoder(label: str, parts: ModelParts, encoder: str | None) -> None:
    """Raise an `InputError` if the encoder's package is not installed."""
    if encoder == MISTRAL and find_spec(MISTRAL) is None:
        raise InputError(
            f"{label}: {parts.tokenizer} has no chat template, so its conversations need Mistral's own encoder. "
            "Install it with: pip install mistral-common. For a base model, set chat: false."
        )


def with_chat_encoder(tokenizer: Any, encoder: str, parts: ModelParts) -> Any:
    """Return the tokenizer with an `apply_chat_template` that renders text as this encoder does."""
    if encoder == MISTRAL:
        templates = importlib.import_module("mistral_common.integrations.chat_templates.chat_templates")
        tokenizer.chat_template = templates.convert_tokenizer_to_chat_template(parts.tokenizer.fetch(TEKKEN_FILE))
        return tokenizer

    wrap = getattr(importlib.import_module(f"vllm.tokenizers.{encoder}"), f"get_{encoder}_tokenizer")
    encode = wrap(tokenizer).apply_chat_template

    def apply_chat_template(
        messages: list[Any], *, add_generation_prompt: bool = False, continue_final_message: bool = False, **rest: Any
    ) -> str:
        # These encoders always open the assistant's turn after a user's, and never leave a reply unfinished.
        rest["tokenize"] = False
        if messages[-1]["role"] == "assistant":
            # A reply that is given has no reasoning before it.
            rest |= {"thinking": False, "enable_thinking": False}
        if continue_final_message:
            return str(encode(messages[:-1], **rest) + messages[-1]["content"])
        return str(encode(messages, **rest))

    tokenizer.apply_chat_template = apply_chat_template
    # Callers ask for the template before they render. There is none, and the encoder ignores what they pass on.
    tokenizer.chat_template = ""
    return tokenizer


def _architecture(parts: ModelParts) -> str | None:
    """Return the model's architecture if it is one that comes without a template."""
    names = parts.weights.read_json("config.json").get("architectures") or []
    return next((name for name in names if name in _VLLM_ENCODERS or name in _ARCHITECTURES_WITHOUT_TEXT), None)
