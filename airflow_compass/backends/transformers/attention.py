"""The hook through which the fast path replaces a model's attention, and with it the key-value cache.

The model is fed a flat run of tokens, as a batch of one, with explicit positions. The tokens may belong to many
prompts. Every other part of a layer treats each token by itself, so only attention has to know which belong together.

The tensor shapes in this package use these names:

    tokens      the tokens of one forward pass
    kv_heads    the model's key-value heads
    group       the query heads that share one key-value head: 1 without grouped-query attention
    head_dim    the size of one head
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""Computes one layer's attention: `attend(layer, queries, keys, values)` returns the outputs.

Queries and outputs are [tokens, kv_heads, group, head_dim], and the queries are already scaled. Keys and values are
[tokens, kv_heads, head_dim], for the new tokens alone: the function keeps those of earlier passes itself.
"""

KVCache = list[tuple[Tensor, Tensor]]
"""The keys and the values of each layer."""

_IMPLEMENTATION_NAME = "compass"
_UNSUPPORTED_ARGUMENTS = ("sliding_window", "softcap", "s_aux", "position_bias")
# The `Attend` of the forward pass under way, and a counter that numbers the layers as they call it.
_current_pass: ContextVar[tuple[Attend, Iterator[int]]] = ContextVar("attention")


class UnsupportedAttentionError(Exception):
    """The model's attention is more than plain causal attention."""


@contextlib.contextmanager
def replaced_attention(model: Any) -> Iterator[None]:
    """Switch the model to our attention inside the block, where it must be called through `forward`."""
    original = model.config.get_text_config()._attn_implementation
    model.set_attn_implementation(_IMPLEMENTATION_NAME)
    try:
        yield
    finally:
        model.set_attn_implementation(original)


def forward(model: Any, attend: Attend, tokens: Tensor, positions: Tensor, logits_to_keep: Tensor | int) -> Tensor:
    """Run one forward pass.

    Args:
        model: A causal language model, inside `replaced_attention`.
        attend: Computes the attention of each layer.
        tokens: The token ids, [tokens].
        positions: Each token's position in its own sequence, [tokens].
        logits_to_keep: As in transformers: the indexes of the tokens whose logits are wanted, or a number n for the
            last n, or 0 for all.

    Returns:
        The logits, [kept tokens, vocabulary].
    """
    previous = _current_pass.set((attend, itertools.count()))
    try:
        output = model(
            input_ids=tokens[None].to(model.device),
            position_ids=positions[None].to(model.device),
            use_cache=False,
            logits_to_keep=logits_to_keep,
        )
    finally:
        _current_pass.reset(previous)
    logits: Tensor = output.logits[0]
    return logits


def _attention_function(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **arguments: Any
) -> tuple[Tensor, None]:
    """Adapt a layer's call to `Attend`. transformers passes [1, heads, tokens, head_dim], and takes tokens first."""
    if mask is not None or any(arguments.get(name) is not None for name in _UNSUPPORTED_ARGUMENTS):
        raise UnsupportedAttentionError("its attention has a mask, window, cap or bias of its own")
    attend, layer_numbers = _current_pass.get()
    _, query_heads, token_count, head_dim = query.shape
    kv_heads = key.shape[1]
    scale = arguments.get("scaling") or head_dim**-0.5
    queries = (query[0].transpose(0, 1) * scale).unflatten(1, (kv_heads, -1))
    output = attend(next(layer_numbers), queries, key[0].transpose(0, 1), value[0].transpose(0, 1))
    return output.reshape(1, token_count, query_heads, -1), None


def fold_query_groups(queries: Tensor) -> Tensor:
    """Reshape [tokens, kv_heads, group, n] to [kv_heads, tokens * group, n].

    The query heads of one group then count as further queries, so that keys and values need not be repeated for them.
    """
    return queries.transpose(0, 1).flatten(1, 2)


def unfold_query_groups(outputs: Tensor, group: int) -> Tensor:
    """Reshape [kv_heads, tokens * group, n] back to [tokens, kv_heads, group, n]."""
    return torch.unflatten(outputs, 1, (-1, group)).transpose(0, 1)


AttentionInterface.register(_IMPLEMENTATION_NAME, _attention_function)
