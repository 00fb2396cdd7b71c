"""What sets one layer's attention apart, and the arithmetic that prefill and decoding share.

See `attention` for the names in tensor shapes.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from airflow_compass.backends.transformers.trie import Nodes

_Positions = TypeVar("_Positions", Tensor, Nodes)

# Unlike -inf, this gives no NaN if all of a query's keys are masked.
MASKED_SCORE = -1e30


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


def softmax_average(scores: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Return `softmax(scores) @ values`, and the logarithm of the softmax's denominator."""
    weights = scores.softmax(-1)
    # The highest score has the highest weight, exp(score - logsumexp). That saves computing each exponential twice.
    logsumexp = scores.amax(-1, keepdim=True) - weights.amax(-1, keepdim=True).log()
    return weights.to(values.dtype) @ values, logsumexp


def fold_query_groups(queries: Tensor) -> Tensor:
    """Reshape [tokens, kv_heads, group, n] to [kv_heads, tokens * group, n].

    The query heads of one group then count as further queries, so that keys and values need not be repeated for them.
    """
    return queries.transpose(0, 1).flatten(1, 2)


def unfold_query_groups(outputs: Tensor, group: int) -> Tensor:
    """Reshape [kv_heads, tokens * group, n] back to [tokens, kv_heads, group, n]."""
    return torch.unflatten(outputs, 1, (-1, group)).transpose(0, 1)
