"""Sharing a model's limits among the shards that are asking it right now, through the store alone.

Each such shard keeps an empty file in the model's folder. Its name says what the shard holds and wants, so one listing
shows everything. To take more, a shard writes first and lists afterwards: of two at once, at least one sees the other.
To give back, it first lets its requests end. So the parts that are in use never add up to more than the limit.
"""

import contextlib
import random
import re
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, Self

from airflow_compass.digest import digest
from airflow_compass.errors import StoreError
from airflow_compass.spec import ModelSpec
from airflow_compass.store.outages import impatient
from airflow_compass.store.run_folder import RunFolder

LOOK_SECONDS = 2.0
"""Between two listings. A shard that waits for its part looks twice as often."""
RENEWAL_SECONDS = 7.0
LEASE_SECONDS = 18.0
"""A shard that could not renew its file for this long sends nothing more."""
DEAD_SECONDS = 25.0
"""A shard whose file was seen unchanged for this long is dead."""
# A file that was there before our first look is aged by its writer's clock, which may be this far behind ours.
_CLOCK_TOLERANCE_SECONDS = 10
_WHOLE_RATE = 1_000_000
_NAME = re.compile(r"(\w+)\.(\d+)\.(\d+)\.(\d+)\.(\d+)\.(\d+)")


class _Part(NamedTuple):
    slots: int
    """The requests that may be in flight."""
    rate: int
    """Millionths of the rate limits."""


_NOTHING = _Part(0, 0)


class _Entry(NamedTuple):
    """What the name of a shard's file says. One that wants nothing has left."""

    member: str
    version: int
    written_at: int
    wanted: int
    slots: int
    rate: int

    @property
    def name(self) -> str:
        return ".".join(map(str, self))


class ServerShare:
    """One shard's part of a model's `max_in_flight` and rates. While it is entered, a thread keeps the part fair."""

    def __init__(self, run: RunFolder, model: ModelSpec) -> None:
        self._folder = run.location / "asking" / digest(model.name)[:16]
        self._limit = model.max_in_flight
        self._most_wanted = min(model.concurrency, self._limit or 1)
        has_rate = bool(model.requests_per_minute or model.tokens_per_minute)
        self._whole = _Part(self._limit or 0, _WHOLE_RATE if has_rate else 0)
        # Members sort by their arrival, so where the limit is too small for all, the earliest go first.
        self._member = f"{time.time_ns() // 10**6:012x}{uuid.uuid4().hex[:8]}"

        # The dispatcher's thread shares these.
        self._lock = threading.Lock()
        self._usable = _NOTHING
        self._usable_until = 0.0
        self._in_flight = 0
        self._has_more = True
        self._error: Exception | None = None

        self._own_entries: list[_Entry] = []
        self._renewed_at = self._looked_at = 0.0
        self._first_seen: dict[str, tuple[int, float]] = {}
        self._has_fair_part = False
        self._may_delete = True
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._keep_fair, name="compass-share", daemon=True)

    def __enter__(self) -> Self:
        self._adjust()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        # While the store is down the thread may wait on. It then leaves by itself, or its part lapses.
        self._thread.join(LEASE_SECONDS)

    @property
    def rate(self) -> float:
        """This shard's part of the rate limits, from 0 to 1."""
        return self._usable.rate / _WHOLE_RATE

    def acquire(self) -> bool:
        """Take a slot for one request, if this shard's part has one free. Raises if the store has failed."""
        if self._error:
            raise self._error
        with self._lock:
            is_full = self._limit is not None and self._in_flight >= self._usable.slots
            lacks_rate = self._whole.rate and not self._usable.rate
            if is_full or lacks_rate or time.monotonic() > self._usable_until:
                return False
            self._in_flight += 1
            return True

    def release(self) -> None:
        """Give back the slot of a request that has ended."""
        with self._lock:
            self._in_flight -= 1

    def note_demand(self, *, has_more: bool) -> None:
        """Say whether requests are waiting. If not, the slots that stand empty go to other shards."""
        self._has_more = has_more

    def _keep_fair(self) -> None:
        try:
            while True:
                seconds = LOOK_SECONDS if self._has_fair_part else LOOK_SECONDS / 2
                # Two shards that took the same slots and both backed off must not meet again.
                if self._ending.wait(seconds * random.uniform(0.9, 1.1)):
                    break
                self._adjust()
        except Exception as error:
            self._error = error
            self._ending.wait()
        with contextlib.suppress(StoreError), impatient():
            self._leave()

    def _adjust(self) -> None:
        """Look at the others, and move towards the fair part."""
        others = self._look()
        wanted = self._most_wanted if self._has_more else max(1, min(self._in_flight, self._most_wanted))
        wants = {entry.member: entry.wanted for entry in others}
        if not others:
            wanted = self._most_wanted
        fair = self._fair_part(wants | {self._member: wanted})
        with self._lock:
            if time.monotonic() > self._usable_until:
                # The others may have taken this shard for dead.
                self._usable = _NOTHING
            kept = self._usable = _least(self._usable, fair)
            held = _Part(max(kept.slots, self._in_flight) if self._limit else 0, kept.rate)
        target = _most(kept, _least(fair, self._left_by(others)))
        self._publish(wanted, _most(target, held), is_forced=target != kept)
        if target != kept:
            target = _most(kept, _least(target, self._left_by(self._look())))
            self._publish(wanted, _most(target, held))
        with self._lock:
            has_lapsed = kept != _NOTHING and time.monotonic() > self._usable_until
            self._usable = _NOTHING if has_lapsed else target
            self._usable_until = self._renewed_at + LEASE_SECONDS
        self._has_fair_part = target == fair and fair != _NOTHING

    def _fair_part(self, wants: Mapping[str, int]) -> _Part:
        """Divide the slots evenly, as far as each member wants them, and the rates among those that have a slot."""
        if self._limit is None:
            return _Part(0, self._whole.rate // len(wants))
        members = sorted(wants)[: self._limit]
        if self._member not in members:
            return _NOTHING
        slots, left = {}, self._limit
        for position, member in enumerate(sorted(members, key=wants.__getitem__)):
            slots[member] = min(wants[member], left // (len(members) - position))
            left -= slots[member]
        return _Part(slots[self._member], self._whole.rate // len(members))

    def _left_by(self, others: list[_Entry]) -> _Part:
        slots, rate = sum(entry.slots for entry in others), sum(entry.rate for entry in others)
        return _Part(self._whole.slots - slots, self._whole.rate - rate)

    def _look(self) -> list[_Entry]:
        """Return the latest entry of each other shard that is alive. The files of the dead are removed."""
        entries: defaultdict[str, list[_Entry]] = defaultdict(list)
        for name in self._folder.names():
            if (match := _NAME.fullmatch(name)) and match[1] != self._member:
                entries[match[1]].append(_Entry(match[1], *map(int, match.groups()[1:])))
        now = time.monotonic()
        is_first_look = not self._own_entries
        if now - self._looked_at > LEASE_SECONDS / 2:
            # If the store was down, the others could not renew their files either.
            self._first_seen.clear()
        self._looked_at = now

        alive = []
        for member, versions in entries.items():
            latest = max(versions)
            if member not in self._first_seen or self._first_seen[member][0] != latest.version:
                age = time.time() - latest.written_at - _CLOCK_TOLERANCE_SECONDS if is_first_look else 0
                self._first_seen[member] = (latest.version, now - max(age, 0))
            if now - self._first_seen[member][1] > DEAD_SECONDS:
                self._remove(versions)
            elif latest.wanted:
                alive.append(latest)
        return alive

    def _publish(self, wanted: int, part: _Part, *, is_forced: bool = False) -> None:
        now = time.monotonic()
        last = self._own_entries[-1] if self._own_entries else None
        is_unchanged = last is not None and (last.wanted, last.slots, last.rate) == (wanted, *part)
        if is_unchanged and not is_forced and now - self._renewed_at < RENEWAL_SECONDS:
            return
        entry = _Entry(self._member, last.version + 1 if last else 0, int(time.time()), wanted, *part)
        self._own_entries.append(entry)
        (self._folder / entry.name).write(b"")
        self._renewed_at = now
        # The one before stays, since a listing that is under way may miss the new one.
        self._remove(self._own_entries[:-2])
        del self._own_entries[:-2]

    def _leave(self) -> None:
        self._remove(self._own_entries)
        if not self._may_delete:
            self._publish(0, _NOTHING)

    def _remove(self, entries: list[_Entry]) -> None:
        for entry in sorted(entries):
            self._may_delete = self._may_delete and (self._folder / entry.name).remove_file()


def _least(first: _Part, second: _Part) -> _Part:
    return _Part(min(first.slots, second.slots), min(first.rate, second.rate))


def _most(first: _Part, second: _Part) -> _Part:
    return _Part(max(first.slots, second.slots), max(first.rate, second.rate))
