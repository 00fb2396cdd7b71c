"""The replies that are generated together, one token per step, and their key-value cache.

The cache is allocated once, and each reply has one *row* of it. A step writes one more position in each row, where
transformers' own cache would be copied to grow. When a reply finishes, the next prompt takes over its row.

Few-shot examples that many prompts share are in no row. They are held once, as a `SharedPrefix`.

See `attention` for the names in tensor shapes.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from airflow_compass.backends.transformers import attention
from airflow_compass.backends.transformers.attention import KVCache, fold_query_groups, unfold_query_groups
from airflow_compass.backends.transformers.sampling import PartialReply

# Zeroing this many positions ahead saves doing so at every step.
_POSITIONS_ZEROED_AHEAD = 15


@dataclass(eq=False)
class SharedPrefix:
    """The first tokens of several prompts. Its memory is freed when no row refers to it any more."""

    length: int
    cache: KVCache
    """Each tensor is [kv_heads, length, head_dim]."""


@dataclass
class _CacheRow:
    partial: PartialReply
    prefix: SharedPrefix | None
    length: int
    """How many positions of the row are written: the rest of the prompt, and the reply without its latest token."""


class DecodeBatch:
    """Up to `size` replies that each get one more token per step.

    Args:
        like: A cache of [kv_heads, any length, head_dim] tensors, whose shapes, dtypes and devices are copied.
        size: The number of rows.
        row_capacity: The most tokens in one row.
    """

    def __init__(self, like: KVCache, size: int, row_capacity: int) -> None:
        def allocate(example: Tensor) -> Tensor:
            kv_heads, _, head_dim = example.shape
            return example.new_empty(size, kv_heads, row_capacity, head_dim)

        self._size = size
        self._cache: KVCache = [(allocate(keys), allocate(values)) for keys, values in like]
        self._rows: list[_CacheRow] = []
        self._vacant: list[int] = []
        """The indexes in `_rows` whose reply has finished."""
        self._initialized_length = 0
        """Up to this position, every row in `_rows` holds data or zeros."""

    def __len__(self) -> int:
        return len(self._rows) - len(self._vacant)

    @property
    def is_full(self) -> bool:
        return len(self) == self._size

    def add(self, partial: PartialReply, prefix: SharedPrefix | None, source: KVCache, source_slots: Tensor) -> None:
        """Give a row to a reply that has its first token, and copy its prompt's keys and values into that row.

        Args:
            partial: The reply.
            prefix: The start of its prompt, if other prompts share that.
            source: The prefill's cache, of [kv_heads, slots, head_dim] tensors.
            source_slots: Where `source` holds the prompt's tokens after the prefix.
        """
        row = _CacheRow(partial, prefix, length=len(source_slots))
        if self._vacant:
            index = self._vacant.pop()
            self._rows[index] = row
        else:
            index = len(self._rows)
            self._rows.append(row)
        self._initialize_up_to(row.length)
        for tensor, source_tensor in zip(_tensors_of(self._cache), _tensors_of(source), strict=True):
            tensor[index, :, : row.length] = source_tensor.index_select(1, source_slots.to(source_tensor.device))
            tensor[index, :, row.length : self._initialized_length] = 0

    def step(self, model: Any) -> tuple[list[PartialReply], Tensor]:
        """Feed each reply's latest token to the model. Return the replies and their logits, [replies, vocabulary]."""
        self._fill_vacant_rows()
        rows = self._rows
        lengths = torch.tensor([row.length for row in rows])
        read_length = int(lengths.max()) + 1
        self._initialize_up_to(read_length)
        step_attention = _StepAttention(self._cache, rows, lengths.to(model.device), read_length)
        tokens = torch.tensor([row.partial.tokens[-1] for row in rows])
        positions = lengths + torch.tensor([row.prefix.length if row.prefix else 0 for row in rows])
        logits = attention.forward(model, step_attention.attend, tokens, positions, logits_to_keep=0)
        for row in rows:
            row.length += 1
        return [row.partial for row in rows], logits

    def release_finished(self) -> list[PartialReply]:
        """Return the replies that finished in the last step, and make their rows vacant."""
        self._vacant = [index for index, row in enumerate(self._rows) if row.partial.is_finished]
        return [self._rows[index].partial for index in self._vacant]

    def _fill_vacant_rows(self) -> None:
        """Move the last rows into the vacant ones, so that a step can take the rows in use as one slice.

        A row is still vacant at a step only when no prompt is left to take it.
        """
        for index in sorted(self._vacant, reverse=True):
            last_row = self._rows.pop()
            last_index = len(self._rows)
            if index < last_index:
                self._rows[index] = last_row
                for tensor in _tensors_of(self._cache):
                    tensor[index, :, : self._initialized_length] = tensor[last_index, :, : self._initialized_length]
        self._vacant = []

    def _initialize_up_to(self, length: int) -> None:
        """Zero whatever is uninitialized in the first `length` positions of the rows.

        A step reads every row as far as the longest. What lies past a row's end gets a weight of zero, but zero times
        a stray NaN is still NaN. The cache is not zeroed all at once, because on a CPU untouched pages take no memory.
        """
        if length > self._initialized_length:
            new_length = length + _POSITIONS_ZEROED_AHEAD
            for tensor in _tensors_of(self._cache):
                tensor[: len(self._rows), :, self._initialized_length : new_length] = 0
            self._initialized_length = new_length


class _StepAttention:
    """The attention of one step, in which each row has one new token.

    The token attends to its row and to its shared prefix separately, so that the prefix is never copied. Weighting the
    two results by their softmax denominators gives exactly what one softmax over both would.

    Args:
        cache: The batch's cache, of [size, kv_heads, row_capacity, head_dim] tensors.
        rows: The rows in use, which are its first ones.
        lengths: Their lengths, [rows]. These are also the positions to which the new tokens are written.
        read_length: The length of the longest row with its new token.
    """

    def __init__(self, cache: KVCache, rows: list[_CacheRow], lengths: Tensor, read_length: int) -> None:
        self._cache = cache
        self._lengths = lengths
        self._read_length = read_length
        self._row_indexes = torch.arange(len(rows), device=lengths.device)
        is_past_end = torch.arange(read_length, device=lengths.device) > lengths[:, None]
        self._is_past_end = is_past_end[:, None, None]  # [rows, 1, 1, read_length]

        indexes_by_prefix: dict[SharedPrefix, list[int]] = {}
        for index, row in enumerate(rows):
            if row.prefix:
                indexes_by_prefix.setdefault(row.prefix, []).append(index)
        # Usually all rows have the same prefix, and then a slice selects them without a copy.
        self._rows_by_prefix: dict[SharedPrefix, Tensor | slice] = {
            prefix: slice(None) if len(indexes) == len(rows) else torch.tensor(indexes)
            for prefix, indexes in indexes_by_prefix.items()
        }

    def attend(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Compute one layer, as `attention.Attend` describes. The tokens of the pass are the rows."""
        row_count, _, group, _ = queries.shape
        device = queries.device
        key_cache, value_cache = self._cache[layer]
        row_indexes, write_positions = self._row_indexes.to(device), self._lengths.to(device)
        key_cache[row_indexes, :, write_positions] = keys
        value_cache[row_indexes, :, write_positions] = values

        row_keys = key_cache[:row_count, :, : self._read_length]
        row_values = value_cache[:row_count, :, : self._read_length]
        # [rows, kv_heads, group, read_length]
        scores = (queries @ row_keys.mT).float().masked_fill_(self._is_past_end.to(device), -torch.inf)
        output, row_logsumexp = _softmax_average(scores, row_values)

        for prefix, members in self._rows_by_prefix.items():
            prefix_keys, prefix_values = prefix.cache[layer]
            # [kv_heads, members * group, prefix length]
            scores = (fold_query_groups(queries[members]) @ prefix_keys.mT).float()
            prefix_output, prefix_logsumexp = _softmax_average(scores, prefix_values)
            prefix_output = unfold_query_groups(prefix_output, group)
            prefix_logsumexp = unfold_query_groups(prefix_logsumexp, group)
            # The prefix's share of the attention is exp(p) / (exp(p) + exp(r)), which is sigmoid(p - r).
            prefix_share = (prefix_logsumexp - row_logsumexp[members]).sigmoid_().to(values.dtype)
            output[members] = output[members].lerp(prefix_output, prefix_share)
        return output


def _softmax_average(scores: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Return `softmax(scores) @ values`, and the logarithm of the softmax's denominator. It overwrites `scores`."""
    logsumexp = scores.logsumexp(-1, keepdim=True)
    return scores.sub_(logsumexp).exp_().to(values.dtype) @ values, logsumexp


def _tensors_of(cache: KVCache) -> Iterator[Tensor]:
    return itertools.chain.from_iterable(cache)
