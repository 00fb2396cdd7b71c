"""Signs of life from whatever this process is computing, by which a stall is told from slow work."""

import contextlib
import time
from collections.abc import Iterator


class _Activity:
    def __init__(self) -> None:
        self._last = time.monotonic()
        self.is_loading = False

    def beat(self, *_: object) -> None:
        self._last = time.monotonic()

    @property
    def silence(self) -> float:
        return 0.0 if self.is_loading else time.monotonic() - self._last

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Hashing, downloading and loading give no sign of life, and may take hours."""
        before, self.is_loading = self.is_loading, True
        try:
            yield
        finally:
            self.beat()
            self.is_loading = before


activity = _Activity()
