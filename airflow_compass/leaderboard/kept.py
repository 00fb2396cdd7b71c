"""What takes a pass over all of a board's latest scores, kept until its runs change."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from airflow_compass.leaderboard.queries import Queries

Answer = TypeVar("Answer")

_MOST_STATES = 4


class Kept:
    """Keyed by the runs that a viewer may see, so only viewers who see the same ones share an answer."""

    def __init__(self) -> None:
        self._by_state: dict[Hashable, dict[Hashable, Any]] = {}
        self._lock = threading.Lock()

    def ask(self, query: Callable[..., Answer], queries: Queries, board: str, *arguments: str) -> Answer:
        """`query` is a method of `Queries`. Its answer is shared, and must not be changed."""
        state = queries.state(board)
        with self._lock:
            answers = self._by_state.pop(state, {})
            self._by_state = dict([*self._by_state.items(), (state, answers)][-_MOST_STATES:])
        answer: Answer | None = answers.get((query, arguments))
        if answer is None:
            answer = query(queries, board, *arguments)
            # A run may have been indexed meanwhile.
            if queries.state(board) == state:
                answers[query, arguments] = answer
        return answer
