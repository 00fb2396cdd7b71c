"""A prefix tree of token sequences, in which each distinct prefix is one node."""

import itertools
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from airflow_compass.backends.local.tokens import Tokens, common_prefix_length

Nodes = npt.NDArray[np.int64]


class Trie:
    """A prefix tree that is stored as arrays, which are indexed by node.

    Nodes are numbered depth first, so the subtree of node `a` is the range from `a` up to `subtree_end[a]`. Node `b`
    may therefore attend to node `a` exactly if `a <= b < subtree_end[a]`. With letters for tokens, the sequences ABC,
    ABD and AE give:

        node          0  1  2  3  4          A - B - C
        token         A  B  C  D  E          |   |
        depth         0  1  2  2  1          |   D
        parent       -1  0  1  1  0          E
        subtree_end   5  4  3  4  5

    Their `paths` are [0, 1, 2], [0, 1, 3] and [0, 4].

    Args:
        sequences: The token sequences.
        paths_from: For each sequence, the position from which its path is recorded. Default: all of it.

    Attributes:
        token: Each node's token id.
        depth: Each node's position in its sequences.
        parent: The node before it, or -1 for a first token.
        subtree_end: The first node after all of its descendants.
        paths: For each sequence, its nodes.
        sorted_order: The sequences' indexes in lexical order, which is the order of their last nodes.
        max_length: The length of the longest sequence.
    """

    def __init__(self, sequences: Sequence[Tokens], paths_from: Sequence[int] | None = None) -> None:
        if paths_from is None:
            paths_from = [0] * len(sequences)
        # In sorted order, a sequence branches off from the one before it, and all of its other tokens are new nodes.
        self.sorted_order = sorted(range(len(sequences)), key=lambda index: sequences[index])
        sorted_sequences = [sequences[index] for index in self.sorted_order]
        shared_lengths = [0, *itertools.starmap(common_prefix_length, itertools.pairwise(sorted_sequences))]
        size = sum(map(len, sequences)) - sum(shared_lengths)
        self.max_length = max(map(len, sequences))
        self.token = np.empty(size, np.int64)
        self.depth = np.empty(size, np.int64)
        self.subtree_end = np.empty(size, np.int64)
        # Except at the start of a branch, a node's parent is the node before it.
        self.parent = np.arange(-1, size - 1)
        self.paths: list[Nodes] = [np.empty(0, np.int64)] * len(sequences)

        path = np.empty(self.max_length, np.int64)  # Its first `length` entries are the latest sequence's nodes.
        length = 0
        next_node = 0
        for index, sequence, shared in zip(self.sorted_order, sorted_sequences, shared_lengths, strict=True):
            # No later sequence passes through the previous one's nodes after the branch point.
            self.subtree_end[path[shared:length]] = next_node
            length = len(sequence)
            if length > shared:
                branch = slice(next_node, next_node + length - shared)
                self.token[branch] = sequence[shared:]
                self.depth[branch] = np.arange(shared, length)
                self.parent[branch.start] = path[shared - 1] if shared else -1
                path[shared:length] = np.arange(branch.start, branch.stop)
                next_node = branch.stop
            self.paths[index] = path[paths_from[index] : length].copy()
        self.subtree_end[path[:length]] = next_node

    def __len__(self) -> int:
        return len(self.token)

    def inner_nodes(self) -> Nodes:
        """Return the nodes that have children, in ascending order."""
        return np.flatnonzero(self.subtree_end > np.arange(len(self)) + 1)
