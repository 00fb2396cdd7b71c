"""Keeping the logs of a shard's stages in its run's folder, under OpenCompass's file names."""

import contextlib
import io
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from airflow_compass.file_names import file_name
from airflow_compass.records import Plan, Shard
from airflow_compass.redaction import describe_error, redact
from airflow_compass.store import Location, RunFolder
from airflow_compass.store.outages import impatient

log = logging.getLogger(__name__)


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


class _OptionalHandler(logging.StreamHandler[IO[str]]):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """A line that a full disk does not take is left out, without a traceback."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


@contextlib.contextmanager
def shard_log(run: RunFolder, plan: Plan, shard: Shard, stage: str) -> Iterator[None]:
    """Copy what the block logs to the shard's log file, between lines that say how the stage started and ended."""
    package_logger = logging.getLogger("airflow_compass")
    with _open_for_appending(_log_file(run, plan, shard, stage)) as stream:
        handler = _OptionalHandler(stream)
        handler.setFormatter(_RedactingFormatter("%(asctime)s %(levelname)s %(message)s"))

        def log_to_file_only(level: int, text: str) -> None:
            handler.handle(log.makeRecord(log.name, level, "", 0, "%s: %s %s", (shard.label, stage, text), None))

        package_logger.addHandler(handler)
        log_to_file_only(logging.INFO, "starts.")
        try:
            yield
            log_to_file_only(logging.INFO, "is done.")
        except BaseException as error:
            cause = describe_error(error).removeprefix(f"{shard.label}: ")
            log_to_file_only(logging.ERROR, f"failed. {cause}")
            raise
        finally:
            package_logger.removeHandler(handler)


def append_to_file(file: Location, text: str) -> None:
    """Add text to a file by writing it anew, since object stores cannot append."""
    content = file.read() if file.exists() else b""
    file.write(content + text.encode(errors="backslashreplace"))


def _log_file(run: RunFolder, plan: Plan, shard: Shard, stage: str) -> Location:
    """The file is named after the shard's first dataset, and numbered if several shards start in that dataset."""
    dataset = shard.pieces[0].dataset
    siblings = [other.id for other in plan.shards if other.model == shard.model and other.pieces[0].dataset == dataset]
    number = f"_{siblings.index(shard.id)}" if len(siblings) > 1 else ""
    return run.location / f"logs/{stage}" / file_name(shard.model) / file_name(dataset, f"{number}.out")


@contextlib.contextmanager
def _open_for_appending(file: Location) -> Iterator[IO[str]]:
    """A file on a disk can be followed as it grows. An object store, or a disk that is full, gets the text at the end.

    A log is not worth failing a shard for.
    """
    stream = None
    if file.is_local:
        with contextlib.suppress(OSError):
            Path(file.path).parent.mkdir(parents=True, exist_ok=True)
            stream = Path(file.path).open("a", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
    if stream:
        try:
            yield stream
        finally:
            with contextlib.suppress(OSError):
                stream.close()
        return
    buffer = io.StringIO()
    try:
        yield buffer
    finally:
        with impatient(), contextlib.suppress(Exception):
            append_to_file(file, buffer.getvalue())
