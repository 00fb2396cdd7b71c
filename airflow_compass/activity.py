"""Signs of life from whatever this process is computing, by which a stall is told from slow work."""

import contextlib
import time
from collections.abc import Iterator


class _Activity:
    def __init__(self) -> None:
        self._last = time.monotonic()
        self._loads: list[None] = []
        """An item for each open `loading` block. Unlike a count, a list is safe to change from several threads."""

    @property
    def is_loading(self) -> bool:
        return bool(self._loads)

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
        self._loads.append(None)
        try:
            yield
        finally:
            self.beat()
            self._loads.pop()


activity = _Activity()
