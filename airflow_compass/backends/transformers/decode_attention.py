"""The attention and the recurrent layers of one decoding step, in which each row of the batch has one new token.

The token attends to its row and to its shared prefix separately, so that the prefix is never copied. Weighting the two
results by their softmax denominators gives exactly what one softmax over both would.

See `attention` for the names in tensor shapes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from airflow_compass.backends.transformers.attention_math import (
    MASKED_SCORE,
    AttentionLayer,
    LayerCache,
    Window,
    fold_query_groups,
    softmax_average,
    unfold_query_groups,
)
from airflow_compass.backends.transformers.recurrent import RecurrentLayer, State


class SharedPrefix:
    """A copy of the first tokens of several prompts. Its memory is freed when no row refers to it any more.

    Args:
        source: The prefill's cache, of [kv_heads, slots, head_dim] tensors.
        source_slots: Where it holds the prefix.

    Attributes:
        cache: Each layer's keys and values for the prefix, or for as much of its end as the layer's window covers.
    """

    def __init__(self, source: Sequence[LayerCache], source_slots: Tensor) -> None:
        self.length = len(source_slots)
        self.cache: list[LayerCache] = []
        for layer in source:
            slots = source_slots[-layer.visible_length(self.length) :]
            self.cache.append(LayerCache(layer.keys[:, slots], layer.values[:, slots], layer.window))


class _PrefixRead(NamedTuple):
    """How the rows that have one prefix attend to it."""

    prefix: SharedPrefix
    members: Tensor | slice
    length: int
    """How many of the prefix's last tokens any of them sees."""
    is_masked: Tensor | None
    """[members, 1, length], or None if each of them sees all of those."""


class _Reads(NamedTuple):
    """Where a step writes and what it reads. All layers with one window on one device share it."""

    row_indexes: Tensor
    write_positions: Tensor
    is_masked: Tensor
    """[rows, 1, 1, positions that are read]: True past a row's end, and outside the window."""
    prefixes: list[_PrefixRead]


class DecodeStep:
    """The `attention.TokenMixing` of one step. The tokens of the pass are the rows.

    Args:
        cache: The batch's cache, of [size, kv_heads, positions, head_dim] tensors. The rows in use are its first ones.
        states: The batch's state in each recurrent layer.
        lengths: How many tokens each row has taken so far, [rows], on the CPU.
        prefixes: Each row's shared prefix.

    Attributes:
        positions: The position of each row's new token in its whole text, [rows].
    """

    def __init__(
        self,
        cache: Sequence[LayerCache],
        states: Sequence[State],
        lengths: Tensor,
        prefixes: Sequence[SharedPrefix | None],
    ) -> None:
        self.positions = lengths + torch.tensor([prefix.length if prefix else 0 for prefix in prefixes])
        self._cache = cache
        self._states = states
        self._lengths = lengths
        self._reads: dict[tuple[Window | None, torch.device], _Reads] = {}
        self._rows_by_prefix: dict[SharedPrefix, list[int]] = {}
        for index, prefix in enumerate(prefixes):
            if prefix:
                self._rows_by_prefix.setdefault(prefix, []).append(index)

    def attend(self, layer: AttentionLayer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        row_count, _, group, _ = queries.shape
        if (layer.window, queries.device) not in self._reads:
            self._reads[layer.window, queries.device] = self._plan_reads(layer.window, queries.device)
        reads = self._reads[layer.window, queries.device]
        key_cache, value_cache = self._cache[layer.number].tensors
        key_cache[reads.row_indexes, :, reads.write_positions] = keys
        value_cache[reads.row_indexes, :, reads.write_positions] = values

        read_length = reads.is_masked.shape[-1]
        # [rows, kv_heads, group, read_length]
        scores = layer.scores(queries, key_cache[:row_count, :, :read_length])
        scores.masked_fill_(reads.is_masked, MASKED_SCORE)
        output, logsumexp = softmax_average(scores, value_cache[:row_count, :, :read_length])

        for prefix, members, length, is_masked in reads.prefixes:
            prefix_keys, prefix_values = prefix.cache[layer.number].tensors
            # [kv_heads, members * group, length]
            scores = layer.scores(fold_query_groups(queries[members]), prefix_keys[:, -length:])
            if is_masked is not None:
                scores.unflatten(1, (-1, group)).masked_fill_(is_masked, MASKED_SCORE)
            prefix_output, prefix_logsumexp = softmax_average(scores, prefix_values[:, -length:])
            prefix_output = unfold_query_groups(prefix_output, group)
            prefix_logsumexp = unfold_query_groups(prefix_logsumexp, group)
            # The prefix's share of the attention is exp(p) / (exp(p) + exp(r)), which is sigmoid(p - r).
            prefix_share = (prefix_logsumexp - logsumexp[members]).sigmoid_().to(values.dtype)
            output[members] = output[members].lerp(prefix_output, prefix_share)
            if layer.sinks is not None:
                logsumexp[members] = logsumexp[members].logaddexp(prefix_logsumexp)
        return layer.with_sinks(output, logsumexp)

    def recur(self, number: int, layer: RecurrentLayer, inputs: Tensor) -> Tensor:
        # The layer writes its new state over the old, and so into the batch's rows.
        outputs, _ = layer.run(inputs[:, None], self._states[number].rows(0, len(inputs)))
        return outputs[:, 0]

    def _plan_reads(self, window: Window | None, device: torch.device) -> _Reads:
        lengths = self._lengths
        read_length = int(lengths.max()) + 1
        # How many earlier tokens each new one sees.
        reach = self.positions
        if window:
            read_length = min(read_length, window.size)
            reach = reach - window.first_visible(reach).clamp_min(0)

        # How many steps ago each position of a row was written. One that never was gets more than the row's length.
        device_lengths = lengths.to(device)
        ages = (device_lengths[:, None] - torch.arange(read_length, device=device)) % read_length
        is_masked = ages > reach.minimum(lengths).to(device)[:, None]

        prefix_reads = []
        for prefix, indexes in self._rows_by_prefix.items():
            visible_counts = (reach - lengths)[indexes]
            length = int(visible_counts.max())
            if length > 0:
                # Usually all rows have the same prefix, and then a slice selects them without a copy.
                members = slice(None) if len(indexes) == len(lengths) else torch.tensor(indexes, device=device)
                is_outside = None
                if visible_counts.min() < length:
                    is_outside = torch.arange(length, 0, -1, device=device) > visible_counts.to(device)[:, None, None]
                prefix_reads.append(_PrefixRead(prefix, members, length, is_outside))
        row_indexes = torch.arange(len(lengths), device=device)
        return _Reads(row_indexes, device_lengths % read_length, is_masked[:, None, None], prefix_reads)
