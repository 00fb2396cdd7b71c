"""What takes a pass over all of a board's latest scores, kept until its runs change."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

from airflow_compass.leaderboard.queries import Queries

Answer = TypeVar("Answer")

_MOST_STATES = 4


class Kept:
    """Keyed by the runs that a viewer may see, so only viewers who see the same ones share an answer."""

    def __init__(self) -> None:
        self._answers_in: Callable[[Hashable], dict[Hashable, Any]] = lru_cache(_MOST_STATES)(lambda state: {})

    def ask(self, query: Callable[..., Answer], queries: Queries, board: str, *arguments: str) -> Answer:
        """`query` is a method of `Queries`. Its answer is shared, and must not be changed."""
        state = queries.state(board)
        answers = self._answers_in(state)
        answer: Answer | None = answers.get((query, arguments))
        if answer is None:
            answer = query(queries, board, *arguments)
            # A run may have been indexed meanwhile.
            if queries.state(board) == state:
                answers[query, arguments] = answer
        return answer
