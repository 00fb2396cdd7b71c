"""Generation on the fast path: prefill over a trie of the prompts, and continuous batching of their replies.

Prefill and decoding take turns. As soon as prefill has reached a prompt's last token, that prompt joins the decode
batch. While the batch is full it generates, until a reply finishes and makes room for the next prompt.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from airflow_compass.backends.local.tokens import TokenizedPrompt, Tokens, common_prefix_length
from airflow_compass.backends.transformers.batch_limits import BatchLimits
from airflow_compass.backends.transformers.decode_batch import DecodeBatch, SharedPrefix
from airflow_compass.backends.transformers.prefill import TriePrefill
from airflow_compass.backends.transformers.sampling import PartialReply, add_next_tokens
from airflow_compass.backends.transformers.trie import Nodes, Trie

# A shared prefix costs a second attention in each step, which a shorter one does not repay.
_MIN_SHARED_PREFIX_TOKENS = 16


def generate_together(model: Any, partials: Sequence[PartialReply], limits: BatchLimits) -> Iterator[PartialReply]:
    """Generate all the replies, and yield each as it finishes."""
    repetition_penalty = model.generation_config.repetition_penalty or 1.0
    trie = Trie([partial.prompt.tokens for partial in partials])
    prefill = TriePrefill(model, trie, limits.batch_tokens)
    prefixes = _PrefixCopier(prefill)
    prefix_lengths = _shared_prefix_lengths([partial.prompt for partial in partials])
    row_capacity = max(
        len(partial.prompt.tokens) - prefix_length + partial.prompt.max_tokens
        for partial, prefix_length in zip(partials, prefix_lengths, strict=True)
    )
    last_nodes = [path[-1] for path in trie.paths]
    waiting = deque(trie.sorted_order)
    # Only the first forward pass shows the shapes of the model's keys and values, so the batch is made after it.
    batch: DecodeBatch | None = None

    def decode_step(batch: DecodeBatch) -> list[PartialReply]:
        running, logits = batch.step(model)
        add_next_tokens(running, logits, repetition_penalty)
        return batch.release_finished()

    for forward_pass in prefill.run(np.arange(len(trie)), logit_nodes=np.unique(last_nodes)):
        while waiting and last_nodes[waiting[0]] <= forward_pass.last_node:
            index = waiting.popleft()
            partial, path, prefix_length = partials[index], trie.paths[index], prefix_lengths[index]

            # The reply's first token comes from the logits of the prompt's last.
            logit_row = int(np.searchsorted(forward_pass.logit_nodes, last_nodes[index]))
            add_next_tokens([partial], forward_pass.logits[logit_row][None], repetition_penalty)
            if partial.is_finished:
                yield partial
                continue

            if batch is None:
                size = min(limits.choose_batch_size(prefill.cache_bytes_per_token * row_capacity), len(waiting) + 1)
                batch = DecodeBatch(like=prefill.cache, size=size, row_capacity=row_capacity)
            prefix = prefixes.copy(path[:prefix_length])
            batch.add(partial, prefix, source=prefill.cache, source_slots=prefill.slots_of(path[prefix_length:]))
            while batch.is_full:
                yield from decode_step(batch)

    prefill.cache.clear()
    while batch is not None and len(batch) > 0:
        yield from decode_step(batch)


def _shared_prefix_lengths(prompts: Sequence[TokenizedPrompt]) -> list[int]:
    """Return how many leading tokens each prompt shares with all that have the same examples, or 0 if only a few."""
    group_keys = [(prompt.request.preamble.digest, prompt.dropped_examples) for prompt in prompts]
    groups: dict[tuple[str, int], list[Tokens]] = {}
    for key, prompt in zip(group_keys, prompts, strict=True):
        groups.setdefault(key, []).append(prompt.tokens)

    lengths = {}
    for key, sequences in groups.items():
        # What the first and the last in sorted order share, all of them share.
        length = common_prefix_length(min(sequences), max(sequences)) if len(sequences) > 1 else 0
        lengths[key] = length if length >= _MIN_SHARED_PREFIX_TOKENS else 0
    return [lengths[key] for key in group_keys]


class _PrefixCopier:
    """Copies shared prefixes out of the prefill's cache, which will overwrite them.

    Prompts arrive in sorted order, so those with one prefix follow each other, and only the latest copy is remembered.
    """

    def __init__(self, prefill: TriePrefill) -> None:
        self._prefill = prefill
        self._latest: SharedPrefix | None = None
        self._latest_last_node = -1

    def copy(self, nodes: Nodes) -> SharedPrefix | None:
        """Return the keys and values of the prefix that consists of these nodes, or None if it is empty."""
        if len(nodes) == 0:
            return None
        if nodes[-1] != self._latest_last_node:
            slots = self._prefill.slots_of(nodes)
            cache = [(keys[:, slots], values[:, slots]) for keys, values in self._prefill.cache]
            self._latest = SharedPrefix(length=len(nodes), cache=cache)
            self._latest_last_node = int(nodes[-1])
        return self._latest
