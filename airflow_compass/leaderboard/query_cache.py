"""A cache for the queries that read all of a board's latest scores."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

from airflow_compass.leaderboard.queries import Queries

Result = TypeVar("Result")

_MAX_VERSIONS = 4


class QueryCache:
    """Keeps a query's result until one of the board's runs changes.

    A board's version lists the runs that the viewer may see, so only viewers who see the same runs share a result.
    """

    def __init__(self) -> None:
        # Gives each of the most recently used versions its own dict of results.
        self._results_for: Callable[[Hashable], dict[Hashable, Any]] = lru_cache(_MAX_VERSIONS)(lambda version: {})

    def get(self, query: Callable[..., Result], queries: Queries, board: str, *arguments: str) -> Result:
        """Return `query(queries, board, *arguments)`. The result is shared, so the caller must not change it."""
        version = queries.board_version(board)
        results = self._results_for(version)
        result: Result | None = results.get((query, arguments))
        if result is None:
            result = query(queries, board, *arguments)
            # A run may have been indexed meanwhile, and then the result is not this version's.
            if queries.board_version(board) == version:
                results[query, arguments] = result
        return result
