"""Telling the weights that a model would lose from the leftovers that no reply depends on."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import Any

from airflow_compass.backends.local.options import LocalOptions
from airflow_compass.backends.local.parts import ModelParts
from airflow_compass.backends.local.weight_sets import WeightSet, plain_name
from airflow_compass.errors import abridged

_LEFTOVERS = re.compile(
    r"""(^|\.)(
        # Buffers that the model computes itself, and the state of a training library
        (original_)?inv_freq | (cos|sin)_cached | position_ids | causal_mask | masked_bias | (attn|attention)\.bias
        | _extra_state
        # Scales for a quantized cache of keys and values
        | (q|k|v|kv|prob)_(scale|zero_point)
        # Heads for speculative decoding, and the value head of reinforcement learning
        | (mtp\w* | medusa_head\w* | v_head | value_head)\..*
    )$""",
    re.VERBOSE,
)
_OTHER_MODALITIES = re.compile(
    r"(^|\.)((vision|visual|audio|image)\w*|embed_(vision|audio)|multi_?modal_projector|mm_projector)(\.|$)"
)
_LAYER = re.compile(r"layers\.(\d+)\.")
_SPECULATIVE_LAYER_KEYS = ("num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers")

_QUANTIZATION_SUFFIXES = (".weight_scale", ".weight_scale_inv", ".scale_weight", ".qweight", ".weight.absmax", ".SCB")
_QUANTIZATION_KEYS = ("quantization_config", "compression_config", "quantization")

_PROJECTION_BIAS = re.compile(
    r"layers\.\d+\.(self_attn\.(?P<attention>[qkvo])_proj|mlp\.(gate|up|down|gate_up)_proj)\.bias"
)
_QKV_BIASES_ALWAYS = {"qwen2", "qwen2_moe", "qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"}
BIAS_KEYS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["llama", "granite", "smollm3"], ("attention_bias", "mlp_bias")),
    **dict.fromkeys(["qwen3", "qwen3_moe", "qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"], ("attention_bias",)),
    **dict.fromkeys(["gemma", "gemma2", "gemma3_text", "gemma4_text", "llama4_text"], ("attention_bias",)),
    **dict.fromkeys(["olmo", "olmo2", "olmo3", "olmoe", "cohere", "cohere2", "granitemoe"], ("attention_bias",)),
    **dict.fromkeys(["mistral", "ministral3", "mixtral", "phi3", "qwen2", "qwen2_moe"], ()),
}
"""For model types whose projections have no biases by default: the keys of config.json that add them."""


def unused_by_config(weights: WeightSet, parts: ModelParts, options: LocalOptions) -> list[str]:
    """Return the tensors for which config.json is known to have no place, on any engine. vLLM skips such biases."""
    config = parts.config | options.config_overrides()
    if options.trust_remote_code and "auto_map" in config:
        return []
    is_quantized = any(map(config.get, _QUANTIZATION_KEYS)) or any("quant" in file for file in parts.weights.files)
    unused = []
    for name, stored_name in weights.stored_names.items():
        is_stray_scale = name.endswith(_QUANTIZATION_SUFFIXES) and not is_quantized
        is_stray_layer = config.get("model_type") in BIAS_KEYS and _layers_past_end(name, config) > 0
        if is_stray_scale or is_stray_layer or _is_undeclared_bias(name, config):
            unused.append(stored_name)
    return unused


def without_leftovers(
    names: Iterable[str], weights: WeightSet | None, parts: ModelParts, options: LocalOptions, *, with_images: bool
) -> list[str]:
    """Return those of these unused tensors that are not known to be harmless."""
    config = parts.config | options.config_overrides()
    speculative_layers = max(config.get(key) or 0 for key in _SPECULATIVE_LAYER_KEYS)
    remaining = []
    for name in sorted(names):
        if _LEFTOVERS.search(name) or 0 < _layers_past_end(plain_name(name), config) <= speculative_layers:
            continue
        if (match := _OTHER_MODALITIES.search(name)) and (not with_images or "audio" in match[0]):
            continue
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in options.unused_weights):
            remaining.append(name)
    # GPTQ saves a bias of zeros for each layer that has none.
    if weights and all(_is_zero_bias(plain_name(name), weights) for name in remaining):
        return []
    return remaining


def describe_unused(parts: ModelParts, names: list[str]) -> str:
    """Return the error message for weights that would be dropped."""
    return (
        f"{parts.weights} holds weights that its config.json has no place for: {abridged(names, most=6)}. "
        "Without them it is another model. Correct config.json (such as mlp_bias, attention_bias or "
        "quantization_config), or list them under options: {unused_weights: [...]} if no reply depends on them."
    )


def _layers_past_end(name: str, config: Mapping[str, Any]) -> int:
    """Return 1 for a tensor of the layer after the model's last, 2 for the next, and 0 or less for any other."""
    match = _LAYER.match(name)
    layer_count = config.get("num_hidden_layers")
    return int(match[1]) + 1 - layer_count if match and isinstance(layer_count, int) else 0


def _is_undeclared_bias(name: str, config: Mapping[str, Any]) -> bool:
    match = _PROJECTION_BIAS.fullmatch(name)
    if not match:
        return False
    model_type = config.get("model_type")
    if match["attention"] in ("q", "k", "v") and model_type in _QKV_BIASES_ALWAYS:
        return False
    key = "attention_bias" if match["attention"] else "mlp_bias"
    # Keys such as `qkv_bias` and `use_bias` mean different things to different models and engines.
    if any(value is True for other, value in config.items() if "bias" in other and other not in BIAS_KEYS["llama"]):
        return False
    if model_type in BIAS_KEYS:
        return not (key in BIAS_KEYS[model_type] and config.get(key))
    return config.get(key) is False


def _is_zero_bias(name: str, weights: WeightSet) -> bool:
    if not name.endswith(".bias") or name not in weights.stored_names or not weights.is_readable:
        return False
    sample = weights.sample(name)
    return sample is not None and sample.is_zero
