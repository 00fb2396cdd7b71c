"""The methods `loglikelihood` and `ppl` on the fast path.

All sequences of all prompts form one trie. A token's log-probability is read from the logits of the token before it,
which is its parent in the trie. So only the parents of scored nodes need logits, and no leaf is fed to the model.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from airflow_compass.backends.local.tokens import TokenizedPrompt
from airflow_compass.backends.transformers.prefill import ForwardPass, TriePrefill
from airflow_compass.backends.transformers.trie import Nodes, Trie
from airflow_compass.records import Reply


def score_together(
    model: Any, prompts: Sequence[TokenizedPrompt], batch_tokens: int
) -> Iterator[tuple[TokenizedPrompt, Reply]]:
    """Yield each prompt with its reply, as soon as the log-probabilities of all its sequences are known."""
    trie = Trie(
        [sequence for prompt in prompts for sequence in prompt.sequences],
        paths_from=[start for prompt in prompts for start in prompt.score_from],
    )
    remaining_paths = iter(trie.paths)
    scored_paths = {prompt: [next(remaining_paths) for _ in prompt.sequences] for prompt in prompts}
    # Nodes are computed in ascending order, so a prompt is complete once the last node that it reads from is.
    last_needed_node = {prompt: max(int(trie.parent[path[-1]]) for path in scored_paths[prompt]) for prompt in prompts}
    waiting = deque(sorted(prompts, key=lambda prompt: last_needed_node[prompt]))

    logprobs = _NodeLogprobs(trie, check_greedy=any(prompt.needs_greedy_check for prompt in prompts))
    prefill = TriePrefill(model, trie, batch_tokens)
    for forward_pass in prefill.run(trie.inner_nodes(), logit_nodes=logprobs.logit_nodes()):
        logprobs.read(forward_pass)
        while waiting and last_needed_node[waiting[0]] <= forward_pass.last_node:
            prompt = waiting.popleft()
            paths = scored_paths[prompt]
            is_greedy = logprobs.is_greedy(paths[0]) if prompt.needs_greedy_check else None
            yield prompt, prompt.likelihood_reply([logprobs.total(path) for path in paths], is_greedy)


class _NodeLogprobs:
    """Collects the log-probability of each node on the trie's paths, pass by pass."""

    def __init__(self, trie: Trie, *, check_greedy: bool) -> None:
        self._trie = trie
        self._check_greedy = check_greedy
        is_scored = np.zeros(len(trie), bool)
        for path in trie.paths:
            is_scored[path] = True
        scored_nodes = np.flatnonzero(is_scored)
        # Sorted by parent, the nodes that one pass can score form one slice of these two arrays.
        self._scored_nodes = scored_nodes[np.argsort(trie.parent[scored_nodes], kind="stable")]
        self._parents = trie.parent[self._scored_nodes]
        self._logprob = np.full(len(trie), np.nan)
        self._is_likeliest = np.zeros(len(trie), bool)

    def logit_nodes(self) -> Nodes:
        """Return the nodes whose logits are needed, in ascending order."""
        return np.unique(self._parents)

    def read(self, forward_pass: ForwardPass) -> None:
        """Record the log-probabilities of the scored nodes whose parents were in this pass."""
        logit_nodes, logits = forward_pass.logit_nodes, forward_pass.logits
        if len(logit_nodes) == 0:
            return
        start = np.searchsorted(self._parents, logit_nodes[0])
        stop = np.searchsorted(self._parents, logit_nodes[-1], side="right")
        nodes = self._scored_nodes[start:stop]
        # For each of those nodes: its parent's row of the logits, and its own token as the column.
        rows = torch.from_numpy(np.searchsorted(logit_nodes, self._parents[start:stop]))
        tokens = torch.from_numpy(self._trie.token[nodes])
        self._logprob[nodes] = logits.log_softmax(-1, dtype=torch.float32)[rows, tokens].cpu().numpy()
        if self._check_greedy:
            self._is_likeliest[nodes] = (logits.argmax(-1).cpu()[rows] == tokens).numpy()

    def total(self, path: Nodes) -> float:
        return float(self._logprob[path].sum())

    def is_greedy(self, path: Nodes) -> bool:
        return bool(self._is_likeliest[path].all())
