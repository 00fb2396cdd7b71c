"""Sharing a shard's work with the other runs that use the same cache."""

import itertools
import logging
import random
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from airflow_compass.activity import activity
from airflow_compass.store import ReplyCache

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_BLOCK_SECONDS = 2.0
"""A block holds about this much work, so that a slow writer keeps little from the others."""
_SECONDS_PER_OTHER_WRITER = 1.0
"""A claim costs a request or two for each other writer, so among many writers the blocks last longer."""
_WINDOWS_ON_AN_OBJECT_STORE = 8
_FIRST_PAUSE_SECONDS = 0.1
LONGEST_WAIT_SECONDS = 1800.0
"""A writer that is alive, but finishes nothing of what we wait for in this time, is waited for no longer."""


class SharedWork(Iterator[tuple[str, Item]], Generic[Item]):
    """Yields items with their keys, in blocks that it has claimed. Those that another writer has claimed come later.

    By then their replies are mostly cached. It may have more after it has run dry: see `wait`.

    Args:
        items: The work, in its order.
        key_of: Returns what stands for an item in each run that has it.
        cache: A cache that is inside its `saving` block.
        window: How many items are worked on at once.
        first_block: The size of the first block.
    """

    def __init__(
        self, items: Iterable[Item], key_of: Callable[[Item], str], cache: ReplyCache, window: int, first_block: int
    ) -> None:
        self._unseen = ((key_of(item), item) for item in items)
        self._cache = cache
        self._window, self._block_size = window, first_block
        self._claimed: deque[tuple[str, Item]] = deque()
        self._postponed: list[tuple[str, Item]] = []
        self._claimed_at: float | None = None
        self._is_sharing = True
        self._has_announced_wait = self._has_met_another = self._has_started_one = self._has_finished_one = False

    def __next__(self) -> tuple[str, Item]:
        # A model that needs room to reason is asked twice until its first reply shows so. One run's window is enough.
        if self._has_met_another and self._has_started_one and not self._has_finished_one and self._is_sharing:
            raise StopIteration
        while not self._claimed:
            block = self._next_block()
            if not block:
                raise StopIteration
            self._claim(block)
        self._has_started_one = True
        return self._claimed.popleft()

    def finish(self, key: str) -> None:
        """Give up an item's claim, as soon as its replies are stored."""
        self._has_finished_one = True
        if self._is_sharing:
            self._cache.writer().release_claim(key)

    def wait(self) -> bool:
        """Wait until another writer has let go of an item. Returns False at once if none is postponed."""
        if not self._postponed:
            return False
        if not self._has_announced_wait:
            self._has_announced_wait = True
            log.info("Waiting for %d samples that another shard is working on.", len(self._postponed))
        claims = self._cache.claims
        # The others may be waiting for us.
        self._cache.writer().wait_until_saved()
        claims.publish()
        give_up_at = time.monotonic() + LONGEST_WAIT_SECONDS
        pause = _FIRST_PAUSE_SECONDS
        while all(key in claims.others_keys for key, _ in self._postponed):
            if time.monotonic() > give_up_at:
                log.warning("The other shard makes no progress, so this one asks for those samples itself.")
                self.stop_sharing()
                break
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, self._block_seconds() / 2)
            activity.beat()
            self._cache.recover()
            claims.look()
        return True

    def stop_sharing(self) -> None:
        """From now on, yield what is left without claiming it."""
        self._is_sharing = False

    def _next_block(self) -> list[tuple[str, Item]]:
        taken = self._cache.claims.others_keys if self._is_sharing else set()
        block = [(key, item) for key, item in self._postponed if key not in taken]
        self._postponed = [(key, item) for key, item in self._postponed if key in taken]
        # Most of those that were postponed are cached by now, but not if their writer has died.
        self._postponed += block[self._largest_block :]
        return block[: self._largest_block] or list(itertools.islice(self._unseen, self._next_block_size()))

    def _next_block_size(self) -> int:
        if self._claimed_at is not None:
            seconds = max(time.monotonic() - self._claimed_at, 0.001)
            fitting = round(self._block_size * min(self._block_seconds() / seconds, 2))
            self._block_size = max(1, min(fitting, self._largest_block))
            self._claimed_at = None
        return self._block_size

    @property
    def _largest_block(self) -> int:
        """A block waits in memory, so it is larger than the window only where a claim is costly."""
        windows = 1 if self._cache.folder.is_local else _WINDOWS_ON_AN_OBJECT_STORE
        return self._window * max(windows, len(self._cache.claims.other_writers))

    def _block_seconds(self) -> float:
        return max(_BLOCK_SECONDS, _SECONDS_PER_OTHER_WRITER * len(self._cache.claims.other_writers))

    def _claim(self, block: list[tuple[str, Item]]) -> None:
        if not self._is_sharing:
            self._claimed.extend(block)
            return
        started = time.monotonic()
        try:
            taken = self._cache.claim([key for key, _ in block])
        except BaseException:
            self._postponed += block
            raise
        self._has_met_another |= bool(taken)
        self._postponed += [(key, item) for key, item in block if key in taken]
        self._claimed.extend((key, item) for key, item in block if key not in taken)
        if self._claimed:
            self._claimed_at = time.monotonic()
        else:
            # Two that claim at the same moment both step back, and must not go on in step.
            time.sleep(random.uniform(0, min(2 * (time.monotonic() - started), _BLOCK_SECONDS)))
