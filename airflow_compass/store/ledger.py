"""What a run has spent, over all its shards and tries."""

import json
import uuid
from typing import Self

from airflow_compass.records import FORMAT
from airflow_compass.store import packs
from airflow_compass.store.run_folder import RunFolder

_SHARE_CLAIMED_AHEAD = 0.02


class Ledger:
    """Keeps a run's spending under its limit, while any number of shards spend at once.

    Each try of a shard claims money in a file of its own before it spends any.
    It writes its claim first and reads the others' afterwards: of two at once, at least one sees the other.
    A try that is killed keeps its whole claim.
    """

    def __init__(self, run: RunFolder, limit: float) -> None:
        self.limit = limit
        self._folder = run.location / "spending"
        self._file = self._folder / f"{uuid.uuid4().hex}.json"
        self._claimed = self._committed = 0.0

    def reserve(self, amount: float) -> bool:
        """Set an amount aside for a request. Returns False if the limit does not allow it."""
        needed = self._committed + amount
        if needed > self._claimed and not self._claim(needed):
            return False
        self._committed = needed
        return True

    def available(self) -> float:
        """Return the most that could be reserved now."""
        return self.limit - self._claimed_by_others() - self._committed

    def settle(self, reserved: float, cost: float) -> None:
        """Replace a reservation by what the request really cost."""
        self._committed += cost - reserved

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._claimed:
            self._write(self._committed)

    def _claim(self, needed: float) -> bool:
        free = self.limit - self._claimed_by_others()
        if needed > free:
            return False
        before = self._claimed
        self._write(min(needed + _SHARE_CLAIMED_AHEAD * self.limit, free))
        # Another try may have claimed meanwhile.
        free = self.limit - self._claimed_by_others()
        if self._claimed > free:
            self._write(needed if needed <= free else before)
        return self._claimed >= needed

    def _write(self, amount: float) -> None:
        self._file.write(json.dumps({"format": FORMAT, "claimed": amount}).encode())
        self._claimed = amount

    def _claimed_by_others(self) -> float:
        claims = []
        for name in self._folder.names():
            if name.endswith(".json") and name != self._file.name:
                file = self._folder / name
                claims.append(packs.parse_versioned(file, file.read())["claimed"])
        return float(sum(claims))
