"""Logs and progress bars, on stderr."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tqdm import tqdm

if TYPE_CHECKING:
    from airflow_compass.client.progress import Progress

_REDRAW_SECONDS_ON_TERMINAL = 0.2
_REDRAW_SECONDS_IN_FILE = 10.0


class _TqdmHandler(logging.Handler):
    """Writes each log record above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Send this package's log to stderr, and nowhere else, while the block runs."""
    logger = logging.getLogger("airflow_compass")
    handler = _TqdmHandler()
    previous_level = logger.level
    logger.propagate = False
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = True


def progress_bar(label: str, total: int, done: int) -> "Progress":
    """Open a progress bar for `total` replies, of which `done` are there already."""
    redraw_seconds = _REDRAW_SECONDS_ON_TERMINAL if sys.stderr.isatty() else _REDRAW_SECONDS_IN_FILE
    return tqdm(
        desc=label, total=total, initial=done, unit="reply", mininterval=redraw_seconds, smoothing=0, dynamic_ncols=True
    )
