"""Logs and progress, on stderr."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from tqdm import tqdm

from airflow_compass.client.progress import Progress

_SECONDS_BETWEEN_REDRAWS = {True: 0.2, False: 10.0}


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("airflow_compass"), _AboveTheBar()
    level, logger.propagate = logger.level, False
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = True


def progress_bar(label: str, total: int, done: int) -> Progress:
    pause = _SECONDS_BETWEEN_REDRAWS[sys.stderr.isatty()]
    return tqdm(desc=label, total=total, initial=done, unit="reply", mininterval=pause, smoothing=0, dynamic_ncols=True)
