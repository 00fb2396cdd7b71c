"""What a run has spent, over all its shards and tries."""

import contextlib
import math
import time
import uuid
from typing import NamedTuple, Self

from airflow_compass.errors import StoreError
from airflow_compass.store.checked_files import read_checked, write_checked
from airflow_compass.store.location import Location
from airflow_compass.store.outages import impatient
from airflow_compass.store.packs import DamagedError
from airflow_compass.store.run_folder import RunFolder

_SHARE_CLAIMED_AHEAD = 0.02
_MOST_OF_THE_REST = 0.1
_RENEWAL_SECONDS = 30
# A try that has settled no request for this long is taken to have been killed.
_SILENT_SECONDS = 600
_ROUNDING = 1e-6


class _Claim(NamedTuple):
    amount: float
    active_at: float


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
        if self._committed > self._claimed or time.time() - self._written_at > _RENEWAL_SECONDS:
            ahead = min(self._claimed, self._committed + _SHARE_CLAIMED_AHEAD * self.limit)
            # A reply is waiting to be saved. If the store is down, the next claim waits for it.
            with contextlib.suppress(StoreError), impatient():
                self._write(max(self._committed, ahead))

    def yield_to_others(self) -> bool:
        """Give back what is claimed and not spent, and return whether other tries still have requests under way."""
        if self._written_at:
            self._write(self._committed, is_active=False)
        return any(time.time() - claim.active_at < _SILENT_SECONDS for claim in self._other_claims())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._written_at:
            # If this fails, the try keeps its whole claim, as one that was killed does.
            with contextlib.suppress(StoreError):
                self._write(self._committed, is_active=False)

    def _claim(self, needed: float) -> bool:
        free = self.limit - self._claimed_by_others()
        if needed > free:
            return False
        before = self._claimed
        # However many shards start at once, what they claim ahead must leave some for the next.
        self._write(needed + min(_SHARE_CLAIMED_AHEAD * self.limit, _MOST_OF_THE_REST * (free - needed)))
        # Another try may have claimed meanwhile.
        free = self.limit - self._claimed_by_others()
        if self._claimed > free:
            self._write(needed if needed <= free else before)
        return self._claimed >= needed

    def _write(self, amount: float, *, is_active: bool = True) -> None:
        self._written_at = time.time() if is_active else 0.0
        # A write that fails may have arrived all the same, so only the lower amount can be relied on.
        self._claimed = min(self._claimed, amount)
        write_checked(self._file, {"claimed": amount, "active_at": self._written_at})
        self._claimed = amount

    def _other_claims(self) -> list[_Claim]:
        names = [name for name in self._folder.names() if name.endswith(".json") and name != self._file.name]
        return [_read_claim(self._folder / name) for name in names]

    def _claimed_by_others(self) -> float:
        return sum(claim.amount for claim in self._other_claims())


def _read_claim(file: Location) -> _Claim:
    try:
        match {"active_at": 0} | read_checked(file):
            case {"claimed": int(amount) | float(amount), "active_at": int(active_at) | float(active_at)}:
                # Rounding can leave a try that spent nothing just below zero.
                if math.isfinite(amount) and amount > -_ROUNDING:
                    return _Claim(amount, active_at)
        reason = "it states no amount"
    except ValueError as error:
        reason = str(error)
    raise DamagedError(
        f"{file} is damaged ({reason}), so what the run has spent of its max_cost is not known, and nothing more is "
        "bought. To go on, delete the file, and lower max_cost by what that try may have spent. Replies are kept."
    )
