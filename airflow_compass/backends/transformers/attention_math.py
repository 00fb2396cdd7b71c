"""What sets one layer's attention apart, and the arithmetic that prefill and decoding share.

See `attention` for the names in tensor shapes.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_efficient_attention

from airflow_compass.backends.transformers.trie import Nodes

_Positions = TypeVar("_Positions", Tensor, Nodes)

# CUDA's fused attention needs each row of a mask to start at a multiple of this many elements.
_MASK_ALIGNMENT = 16


@dataclass(frozen=True)
class Window:
    """A limit to how far back a token attends: over `size` tokens with itself, or to the start of its chunk."""

    size: int
    is_chunked: bool = False

    def first_visible(self, positions: _Positions) -> _Positions:
        """Return the earliest position to which a token at each of these attends. It may be negative."""
        if self.is_chunked:
            return positions - positions % self.size
        return positions - (self.size - 1)


class AttentionLayer(NamedTuple):
    """One layer's attention. It is causal, and the defaults add nothing to that."""

    number: int
    window: Window | None = None
    softcap: float | None = None
    """The bound within which tanh keeps the scores."""
    sinks: Tensor | None = None
    """[kv_heads, group, 1]: each head's score for one more key, whose value is zero."""

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the outputs without the sinks, and the logarithm of each softmax's denominator, in float32.

        Args:
            queries: [batch, kv_heads, queries, head_dim]. Each must see at least one key.
            keys: [batch, kv_heads, keys, head_dim].
            values: The same.
            mask: An `additive_mask` that broadcasts to [batch, kv_heads, queries, keys], or None.
        """
        if self.softcap is None and _has_fused_kernel(queries, keys, values):
            mask = None if mask is None else mask.expand(*queries.shape[:3], -1)
            # The public function does not return the denominators.
            outputs, logsumexp, *_ = torch.ops.aten._scaled_dot_product_efficient_attention.default(
                queries, keys, values, mask, compute_log_sumexp=True, scale=1.0
            )
            return outputs, logsumexp[:, :, : queries.shape[2], None]

        scores = self.scores(queries, keys)
        if mask is not None:
            scores += mask
        weights = scores.softmax(-1)
        # The highest score has the highest weight, exp(score - logsumexp). That saves computing each exponential twice.
        logsumexp = scores.amax(-1, keepdim=True) - weights.amax(-1, keepdim=True).log()
        return weights.to(values.dtype) @ values, logsumexp

    def scores(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Return the scores of [..., queries, head_dim] for [..., keys, head_dim], in float32."""
        scores = (queries @ keys.mT).float()
        if self.softcap:
            scores.div_(self.softcap).tanh_().mul_(self.softcap)
        return scores

    def with_sinks(self, outputs: Tensor, logsumexp: Tensor) -> Tensor:
        """Take the sinks' share of the attention from outputs of [tokens, kv_heads, group, head_dim]."""
        if self.sinks is None:
            return outputs
        return outputs * (logsumexp - self.sinks).sigmoid_().to(outputs.dtype)


class LayerCache(NamedTuple):
    """The keys and values of one layer. Their last two dimensions are [positions, head_dim]."""

    keys: Tensor
    values: Tensor
    window: Window | None

    @property
    def tensors(self) -> tuple[Tensor, Tensor]:
        return self.keys, self.values

    def visible_length(self, length: int) -> int:
        """Return how many of so many tokens the layer has to keep."""
        return min(length, self.window.size) if self.window else length


def additive_mask(is_masked: Tensor, dtype: torch.dtype) -> Tensor:
    """Return -inf where a key is masked, and else 0."""
    *other_sizes, key_count = is_masked.shape
    padded = is_masked.new_zeros(*other_sizes, key_count + -key_count % _MASK_ALIGNMENT, dtype=dtype)
    return padded[..., :key_count].masked_fill_(is_masked, -torch.inf)


def fold_query_groups(queries: Tensor) -> Tensor:
    """Reshape [tokens, kv_heads, group, n] to [kv_heads, tokens * group, n].

    The query heads of one group then count as further queries, so that keys and values need not be repeated for them.
    """
    return queries.transpose(0, 1).flatten(1, 2)


def unfold_query_groups(outputs: Tensor, group: int) -> Tensor:
    """Reshape [kv_heads, tokens * group, n] back to [tokens, kv_heads, group, n]."""
    return torch.unflatten(outputs, 1, (-1, group)).transpose(0, 1)


def _has_fused_kernel(queries: Tensor, keys: Tensor, values: Tensor) -> bool:
    """Return whether CUDA has one, which depends on the card, the dtype and the size of a head."""
    return queries.is_cuda and can_use_efficient_attention(SDPAParams(queries, keys, values, None, 0.0, False, False))
