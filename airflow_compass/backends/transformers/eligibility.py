"""Deciding whether a model gives the same answers on the fast path as on the plain one."""

import inspect
from typing import Any

import numpy as np
import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from airflow_compass.backends.transformers.attention import replaced_attention
from airflow_compass.backends.transformers.prefill import TriePrefill
from airflow_compass.backends.transformers.trie import Trie

_LENGTH_DEPENDENT_ROPE_TYPES = ("dynamic", "longrope")
_TOLERANCE_IN_FLOAT32 = 2e-4
_TOLERANCE_IN_16_BITS = 0.15
# The settings that `generate()` honours and the fast path does not, each with the values that turn it off.
_UNSUPPORTED_GENERATION_SETTINGS: dict[str, tuple[object, ...]] = {
    "no_repeat_ngram_size": (None, 0),
    "min_length": (None, 0),
    "min_new_tokens": (None, 0),
    "bad_words_ids": (None, []),
    "suppress_tokens": (None, []),
    "begin_suppress_tokens": (None, []),
    "sequence_bias": (None, []),
    "forced_bos_token_id": (None,),
    "forced_eos_token_id": (None,),
    "exponential_decay_length_penalty": (None,),
    "guidance_scale": (None, 1),
}


def has_vision_encoder(model: Any) -> bool:
    """Return whether a vision model was loaded whole, and not as its language model alone."""
    is_causal_lm = type(model).__name__ in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
    return not is_causal_lm and hasattr(model.config, "vision_config")


@torch.inference_mode()
def reason_for_plain_path(model: Any) -> str | None:
    """Return why the model must take the plain path, or None if it can take the fast one."""
    config = model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ())
    if model.config.is_encoder_decoder:
        return "it is an encoder-decoder"
    if "sliding_attention" in layer_types or (not layer_types and getattr(config, "sliding_window", None)):
        return "it has a sliding window"
    if layer_types - {"full_attention"} or getattr(model, "_is_stateful", False):
        return "not all of its layers are full attention"
    if any(rope_type in str(getattr(config, "rope_parameters", "")) for rope_type in _LENGTH_DEPENDENT_ROPE_TYPES):
        return "its rope scaling depends on the text's length"
    if not model._supports_attention_backend or "logits_to_keep" not in inspect.signature(model.forward).parameters:
        return "its attention cannot be replaced"
    return _compare_paths(model)


def reason_for_plain_generation(model: Any) -> str | None:
    """Return why a model that scores on the fast path must still generate on the plain one, or None."""
    settings_in_use = [
        name
        for name, off_values in _UNSUPPORTED_GENERATION_SETTINGS.items()
        if getattr(model.generation_config, name, None) not in off_values
    ]
    return f"its generation config sets {', '.join(settings_in_use)}" if settings_in_use else None


def _compare_paths(model: Any) -> str | None:
    """Run two sequences with a shared prefix down both paths, and say how they differ, if they do.

    This catches the architectures that the rules in `reason_for_plain_path` do not know of.
    """
    vocabulary_size = model.get_input_embeddings().num_embeddings
    tokens = np.random.default_rng(0).integers(vocabulary_size, size=20).tolist()
    sequences = [tokens[:12], tokens[:3] + tokens[12:]]
    trie = Trie(sequences)
    all_nodes = np.arange(len(trie))
    try:
        with replaced_attention(model):
            passes = TriePrefill(model, trie, batch_tokens=16).run(all_nodes, logit_nodes=all_nodes)
            fast_logits = torch.cat([forward_pass.logits for forward_pass in passes])
    except Exception as error:
        return f"a trial of the fast path failed ({error})"

    tolerance = _TOLERANCE_IN_FLOAT32 if model.dtype == torch.float32 else _TOLERANCE_IN_16_BITS
    for sequence, path in zip(sequences, trie.paths, strict=True):
        plain_logits = model(input_ids=torch.tensor([sequence], device=model.device), use_cache=False).logits[0]
        fast_logprobs = fast_logits[path].log_softmax(-1, dtype=torch.float32)
        plain_logprobs = plain_logits.log_softmax(-1, dtype=torch.float32)
        # Weighted by probability, so that rounding in the many unlikely tokens does not count.
        weighted_errors = (fast_logprobs - plain_logprobs).abs() * plain_logprobs.exp()
        worst_error = float(weighted_errors.nan_to_num().sum(-1).max())
        if worst_error > tolerance:
            return f"a trial of the fast path was off by {worst_error:.2g}"
    return None
