"""Ranking a leaderboard once for each state of its runs, and not at each click on a heading."""

import threading
from collections.abc import Hashable

from airflow_compass.leaderboard.queries import Queries
from airflow_compass.leaderboard.standings import Standings

_MOST_KEPT = 4


class KeptStandings:
    """Keyed by the runs that a viewer may see, so only viewers who see the same ones share an entry."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Standings] = {}
        self._lock = threading.Lock()

    def of(self, queries: Queries, board: str) -> Standings:
        state = queries.state(board)
        if (standings := self._kept.get(state)) is None:
            standings = queries.standings(board)
            # A run may have been indexed between the two queries.
            if queries.state(board) == state:
                with self._lock:
                    self._kept = dict([*self._kept.items(), (state, standings)][-_MOST_KEPT:])
        return standings
