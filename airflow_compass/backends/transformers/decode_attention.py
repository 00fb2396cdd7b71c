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
    AttentionLayer,
    LayerCache,
    Window,
    additive_mask,
    fold_query_groups,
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
    """How the rows that see some of one prefix attend to it."""

    prefix: SharedPrefix
    members: Tensor | slice
    length: int
    """How many of the prefix's last tokens any of them sees."""
    mask: Tensor | None
    """[members * group, length], or None if each of them sees all of those."""


class _Reads(NamedTuple):
    """Where a step writes and what it reads. All layers with one window and group size on one device share it."""

    row_indexes: Tensor
    write_positions: Tensor
    mask: Tensor
    """[rows, 1, 1, positions that are read]. It hides what is past a row's end, or outside the window."""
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
        self._reads: dict[tuple[Window | None, int, torch.device], _Reads] = {}
        self._rows_by_prefix: dict[SharedPrefix, list[int]] = {}
        for index, prefix in enumerate(prefixes):
            if prefix:
                self._rows_by_prefix.setdefault(prefix, []).append(index)

    def attend(self, layer: AttentionLayer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        row_count, _, group, _ = queries.shape
        layout = (layer.window, group, queries.device)
        if layout not in self._reads:
            self._reads[layout] = self._plan_reads(*layout, queries.dtype)
        reads = self._reads[layout]
        key_cache, value_cache = self._cache[layer.number].tensors
        key_cache[reads.row_indexes, :, reads.write_positions] = keys
        value_cache[reads.row_indexes, :, reads.write_positions] = values

        in_use = (slice(row_count), slice(None), slice(reads.mask.shape[-1]))
        output, logsumexp = layer.attend(queries, key_cache[in_use], value_cache[in_use], reads.mask)

        for prefix, members, length, mask in reads.prefixes:
            prefix_keys, prefix_values = (tensor[None, :, -length:] for tensor in prefix.cache[layer.number].tensors)
            prefix_queries = fold_query_groups(queries[members])[None]
            prefix_output, prefix_logsumexp = (
                unfold_query_groups(result[0], group)
                for result in layer.attend(prefix_queries, prefix_keys, prefix_values, mask)
            )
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

    def _plan_reads(self, window: Window | None, group: int, device: torch.device, dtype: torch.dtype) -> _Reads:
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
        visible_counts = (reach - lengths).tolist()
        for prefix, all_indexes in self._rows_by_prefix.items():
            indexes = [index for index in all_indexes if visible_counts[index] > 0]
            if not indexes:
                continue
            # Usually all rows have the same prefix, and then a slice selects them without a copy.
            members = slice(None) if len(indexes) == len(lengths) else torch.tensor(indexes, device=device)
            counts = [visible_counts[index] for index in indexes]
            length, mask = max(counts), None
            if min(counts) < length:
                query_counts = torch.tensor(counts, device=device).repeat_interleave(group)
                mask = additive_mask(torch.arange(length, 0, -1, device=device) > query_counts[:, None], dtype)
            prefix_reads.append(_PrefixRead(prefix, members, length, mask))
        row_indexes = torch.arange(len(lengths), device=device)
        row_mask = additive_mask(is_masked[:, None, None], dtype)
        return _Reads(row_indexes, device_lengths % read_length, row_mask, prefix_reads)
