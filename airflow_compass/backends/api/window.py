"""How many requests may be in flight."""


class Window:
    """Shrinks to what the server took when it refuses a request, and feels its way back up to the ceiling."""

    def __init__(self, ceiling: int) -> None:
        self.size = self._ceiling = ceiling
        self._successes = 0
        self._step = 1

    def refused(self, in_flight: int) -> None:
        self.size = max(1, min(self.size, in_flight))
        self._successes, self._step = 0, 1

    def succeeded(self) -> None:
        self._successes += 1
        # Each probe that fails costs a refusal, so a small window waits for a minimum of replies before its first.
        if self._successes >= max(2 * self.size, 16 if self._step == 1 else 0):
            self.size = min(self.size + self._step, self._ceiling)
            self._successes, self._step = 0, min(2 * self._step, self._ceiling)
