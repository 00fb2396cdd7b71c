"""Running a model over a trie of prompts: each node once, many branches in one forward pass, and no padding.

A pass takes the next `batch_tokens` nodes in depth-first order, and each attends to itself and its ancestors. Of all
earlier nodes, only the ancestors of the pass's first node can still be needed. So the key-value cache holds just that
one path and the pass itself, however many prompts there are. A position in the cache is called a *slot*.

A hybrid model's recurrent layers follow the same passes in `recurrent_prefill`.

See `attention` for the names in tensor shapes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from airflow_compass.backends.transformers import attention
from airflow_compass.backends.transformers.attention_math import (
    AttentionLayer,
    LayerCache,
    Window,
    fold_query_groups,
    softmax_average,
    unfold_query_groups,
)
from airflow_compass.backends.transformers.onednn import masked_attention
from airflow_compass.backends.transformers.recurrent import RecurrentLayer, State, recurrent_modules
from airflow_compass.backends.transformers.recurrent_prefill import RecurrentPrefill
from airflow_compass.backends.transformers.trie import Nodes, Trie

# A pass's queries attend in blocks, each of which reads only the keys that one of its queries needs. Smaller blocks
# compute fewer scores that are then masked, but a GPU is faster with few, large calls.
_CPU_BLOCK_SIZE = 128
_GPU_BLOCK_SIZE = 1024
# torch's fused attention has no soft cap or sinks. Without it, all scores of a block are in memory at once.
_UNFUSED_BLOCK_SIZE = 128


class ForwardPass(NamedTuple):
    """The result of one pass over a part of the trie."""

    last_node: int
    """All nodes that were asked for, up to this one, have now been computed."""
    logit_nodes: Nodes
    """The nodes of this pass whose logits were asked for, in ascending order."""
    logits: Tensor
    """Their logits, [logit nodes, vocabulary]. If there are no such nodes, it has one row, which is to be ignored."""


@dataclass
class _QueryBlock:
    """Consecutive tokens of a pass, and the keys to which they attend. All layers with one window share it."""

    tokens: slice
    key_slots: Tensor | slice
    is_masked: Tensor
    """[block's tokens, key slots]: True where the key is outside the window, or not on the token's own path."""
    _additive_mask: Tensor | None = None

    def additive_mask(self, queries: Tensor) -> Tensor:
        """Return the mask as 0 and -inf, [block's tokens * group, key slots], on the queries' device."""
        if self._additive_mask is None or self._additive_mask.device != queries.device:
            group = queries.shape[2]
            is_masked = self.is_masked.to(queries.device).repeat_interleave(group, dim=0)
            self._additive_mask = torch.zeros_like(is_masked, dtype=queries.dtype).masked_fill_(is_masked, -torch.inf)
        return self._additive_mask


class TriePrefill:
    """One depth-first walk of a model over a trie. Use it inside `attention.replaced_attention`.

    Attributes:
        cache: The keys and values of the latest pass and of its ancestors. Each tensor is [kv_heads, slots, head_dim].
            It is empty until the first pass, which shows the model's shapes and windows.
    """

    def __init__(self, model: Any, trie: Trie, batch_tokens: int) -> None:
        self.cache: list[LayerCache] = []
        self._model = model
        self._trie = trie
        self._batch_tokens = batch_tokens
        self._block_size = _CPU_BLOCK_SIZE if model.device.type == "cpu" else _GPU_BLOCK_SIZE
        self._slot_count = min(trie.max_length + batch_tokens, len(trie))
        self._cached_nodes: Nodes = np.empty(0, np.int64)
        """The node in each slot that is in use, in ascending order."""
        self._blocks: dict[tuple[Window | None, int], list[_QueryBlock]] = {}
        """The blocks of the current pass, for each window and block size that a layer has asked for."""
        self._recurrent: RecurrentPrefill | None = None

    def run(self, nodes: Nodes, logit_nodes: Nodes, state_nodes: Nodes | None = None) -> Iterator[ForwardPass]:
        """Feed nodes to the model, and yield each pass. Until the next is taken, `cache` holds its keys and values.

        Args:
            nodes: The nodes to compute, in ascending order. Each one's ancestors must be among them.
            logit_nodes: Those of them whose logits are needed, in ascending order.
            state_nodes: Those of them for which `states_at` will be called.
        """
        if recurrent_modules(self._model):
            state_nodes = nodes[:0] if state_nodes is None else state_nodes
            self._recurrent = RecurrentPrefill(self._trie, nodes, state_nodes, self._batch_tokens, self._model.device)
        for start in range(0, len(nodes), self._batch_tokens):
            batch = nodes[start : start + self._batch_tokens]
            self._evict_all_but_ancestors_of(batch[0])
            self._cached_nodes = np.concatenate([self._cached_nodes, batch])
            self._blocks = {}
            if self._recurrent:
                self._recurrent.start_pass(batch)

            first = np.searchsorted(logit_nodes, batch[0])
            stop = np.searchsorted(logit_nodes, batch[-1], side="right")
            batch_logit_nodes = logit_nodes[first:stop]
            # Not every model can return no logits at all, so a pass that needs none asks for its last token's.
            logits_to_keep = torch.from_numpy(np.searchsorted(batch, batch_logit_nodes if stop > first else batch[-1:]))
            tokens = torch.from_numpy(self._trie.token[batch])
            positions = torch.from_numpy(self._trie.depth[batch])
            yield ForwardPass(
                last_node=int(batch[-1]),
                logit_nodes=batch_logit_nodes,
                logits=attention.forward(self._model, self, tokens, positions, logits_to_keep),
            )

    def slots_of(self, nodes: Nodes) -> Tensor:
        """Return where `cache` holds these nodes, which must be in the latest pass or be ancestors of its nodes."""
        return torch.from_numpy(np.searchsorted(self._cached_nodes, nodes))

    def states_at(self, node: int) -> list[State]:
        """Return each recurrent layer's state after this node, which must be one of the latest pass's `state_nodes`."""
        return self._recurrent.states_at(node) if self._recurrent else []

    def attend(self, layer: AttentionLayer, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Compute one layer of the current pass, as `attention.TokenMixing` describes."""
        token_count, kv_heads, group, _ = queries.shape
        if layer.number == len(self.cache):
            self.cache.append(LayerCache(self._allocate_like(keys), self._allocate_like(values), layer.window))
        key_cache, value_cache = self.cache[layer.number].tensors
        new_slots = slice(len(self._cached_nodes) - token_count, len(self._cached_nodes))
        key_cache[:, new_slots] = keys.transpose(0, 1)
        value_cache[:, new_slots] = values.transpose(0, 1)

        can_fuse = layer.softcap is None and layer.sinks is None
        layout = (layer.window, self._block_size if can_fuse else _UNFUSED_BLOCK_SIZE)
        if layout not in self._blocks:
            self._blocks[layout] = list(self._make_blocks(token_count, *layout))

        output = queries.new_empty(token_count, kv_heads, group, values.shape[2])
        for block in self._blocks[layout]:
            block_queries = fold_query_groups(queries[block.tokens])
            block_keys = _select_slots(key_cache, block.key_slots)
            block_values = _select_slots(value_cache, block.key_slots)
            mask = block.additive_mask(queries)
            if can_fuse:
                block_output = masked_attention(block_queries, block_keys, block_values, mask)
                output[block.tokens] = unfold_query_groups(block_output, group)
            else:
                block_output, logsumexp = softmax_average(
                    layer.scores(block_queries, block_keys).add_(mask), block_values
                )
                output[block.tokens] = layer.with_sinks(
                    unfold_query_groups(block_output, group), unfold_query_groups(logsumexp, group)
                )
        return output

    def recur(self, number: int, layer: RecurrentLayer, inputs: Tensor) -> Tensor:
        """Compute one recurrent layer of the current pass, as `attention.TokenMixing` describes."""
        assert self._recurrent is not None
        return self._recurrent.run_layer(number, layer, inputs)

    def _evict_all_but_ancestors_of(self, node: int) -> None:
        """Keep only the node's ancestors in the cache, and move them to its first slots."""
        ancestor_slots = np.flatnonzero(self._trie.subtree_end[self._cached_nodes] > node)
        ancestor_count = len(ancestor_slots)
        # Those before the first gap, such as the few-shot examples, are already where they belong.
        in_place_count = int(np.count_nonzero(ancestor_slots == np.arange(ancestor_count)))
        if in_place_count < ancestor_count:
            slots_to_move = torch.from_numpy(ancestor_slots[in_place_count:])
            for layer in self.cache:
                for tensor in layer.tensors:
                    tensor[:, in_place_count:ancestor_count] = _select_slots(tensor, slots_to_move)
        self._cached_nodes = self._cached_nodes[ancestor_slots]

    def _make_blocks(self, token_count: int, window: Window | None, block_size: int) -> Iterator[_QueryBlock]:
        """Split the pass into blocks, and find the keys and the mask of each."""
        subtree_end, depth, cached_nodes = self._trie.subtree_end, self._trie.depth, self._cached_nodes
        for offset in range(0, token_count, block_size):
            query_nodes = cached_nodes[-token_count:][offset : offset + block_size]
            first_visible = window.first_visible(depth[query_nodes]) if window else np.zeros(1, np.int64)
            # A key is needed if its subtree overlaps the block's range of nodes, and it is in some query's window.
            is_ancestor = (cached_nodes <= query_nodes[-1]) & (subtree_end[cached_nodes] > query_nodes[0])
            slots = np.flatnonzero(is_ancestor & (depth[cached_nodes] >= first_visible.min()))
            key_nodes = cached_nodes[slots]
            is_masked = (key_nodes > query_nodes[:, None]) | (subtree_end[key_nodes] <= query_nodes[:, None])
            is_masked |= depth[key_nodes] < first_visible[:, None]
            # If they have no gap, a slice selects them without a copy.
            has_no_gap = slots[-1] - slots[0] == len(slots) - 1
            yield _QueryBlock(
                tokens=slice(offset, offset + len(query_nodes)),
                key_slots=slice(slots[0], slots[-1] + 1)
                if has_no_gap
                else torch.from_numpy(slots).to(self._model.device),
                is_masked=torch.from_numpy(is_masked),
            )

    def _allocate_like(self, new_entries: Tensor) -> Tensor:
        _, kv_heads, head_dim = new_entries.shape
        return new_entries.new_empty(kv_heads, self._slot_count, head_dim)


def _select_slots(tensor: Tensor, slots: Tensor | slice) -> Tensor:
    if isinstance(slots, slice):
        return tensor[:, slots]
    return tensor.index_select(1, slots.to(tensor.device))
