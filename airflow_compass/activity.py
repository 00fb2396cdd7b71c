"""Signs of life from whatever this process is computing, by which a stall is told from slow work."""

import contextlib
import time
from collections.abc import Iterator


class _Activity:
    def __init__(self) -> None:
        self._last = time.monotonic()
        self.is_loading = False

    def beat(self, *_: object) -> None:
        """Note a sign of life. It takes any arguments, so that it can serve as a library's callback."""
        self._last = time.monotonic()

    @property
    def silence(self) -> float:
        """The seconds since the last sign of life."""
        return 0.0 if self.is_loading else time.monotonic() - self._last

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Count no silence inside the block. Hashing, downloading and loading give no sign, and may take hours."""
        was_loading = self.is_loading
        self.is_loading = True
        try:
            yield
        finally:
            self.beat()
            self.is_loading = was_loading


activity = _Activity()
