"""What a run has spent, over all its shards and tries."""

import json
import time
import uuid
from typing import Any, Self

from airflow_compass.records import FORMAT
from airflow_compass.store import packs
from airflow_compass.store.run_folder import RunFolder

_SHARE_CLAIMED_AHEAD = 0.02
_RENEWAL_SECONDS = 30
# A try that has settled no request for this long is taken to have been killed.
_SILENT_SECONDS = 600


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
        self._claimed = self._committed = self._written_at = 0.0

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
        if time.time() - self._written_at > _RENEWAL_SECONDS:
            self._write(min(self._claimed, self._committed + _SHARE_CLAIMED_AHEAD * self.limit))

    def yield_to_others(self) -> bool:
        """Give back what is claimed and not spent, and return whether other tries still have requests under way."""
        if self._written_at:
            self._write(self._committed, is_active=False)
        return any(time.time() - claim.get("active_at", 0) < _SILENT_SECONDS for claim in self._other_claims())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._written_at:
            self._write(self._committed, is_active=False)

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

    def _write(self, amount: float, *, is_active: bool = True) -> None:
        self._written_at = time.time() if is_active else 0.0
        self._file.write(json.dumps({"format": FORMAT, "claimed": amount, "active_at": self._written_at}).encode())
        self._claimed = amount

    def _other_claims(self) -> list[dict[str, Any]]:
        names = [name for name in self._folder.names() if name.endswith(".json") and name != self._file.name]
        return [packs.parse_versioned(self._folder / name, (self._folder / name).read()) for name in names]

    def _claimed_by_others(self) -> float:
        return float(sum(claim["claimed"] for claim in self._other_claims()))
