"""How many requests may be in flight."""

_FEWEST_SUCCESSES_BEFORE_FIRST_GROWTH = 16


class ConcurrencyWindow:
    """Shrinks to what the server accepted when it throttles, and grows back to the ceiling in doubling steps."""

    def __init__(self, ceiling: int) -> None:
        self.size = ceiling
        self._ceiling = ceiling
        self._successes = 0
        self._step = 1

    def on_throttled(self, in_flight: int) -> None:
        """Shrink to the number of other requests that the server is still working on."""
        self.size = max(1, min(self.size, in_flight))
        self._successes = 0
        self._step = 1

    def on_success(self) -> None:
        """Count a reply, and grow once two whole windows have succeeded."""
        self._successes += 1
        needed = 2 * self.size
        if self._step == 1:
            # Each growth that fails costs a throttled request, so a small window must not try too often.
            needed = max(needed, _FEWEST_SUCCESSES_BEFORE_FIRST_GROWTH)
        if self._successes >= needed:
            self.size = min(self.size + self._step, self._ceiling)
            self._successes = 0
            self._step = min(2 * self._step, self._ceiling)
