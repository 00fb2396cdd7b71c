"""Keeping what a shard's stage logs, under OpenCompass's names."""

import contextlib
import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from airflow_compass.records import Plan, Shard
from airflow_compass.redaction import describe_error, redact
from airflow_compass.store import Location, RunFolder

log = logging.getLogger(__name__)


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def log_file(run: RunFolder, plan: Plan, shard: Shard, stage: str) -> Location:
    """Named after the shard's first dataset, and numbered where several shards start in that."""
    dataset = shard.pieces[0].dataset
    alike = [own.id for own in plan.shards if (own.model, own.pieces[0].dataset) == (shard.model, dataset)]
    number = f"_{alike.index(shard.id)}" * (len(alike) > 1)
    return run.location / f"logs/{stage}/{shard.model}/{dataset}{number}.out"


@contextlib.contextmanager
def keeping_log(run: RunFolder, plan: Plan, shard: Shard, stage: str) -> Iterator[None]:
    """A file on a disk can be followed as it grows. Object storage gets it at the end."""
    file, logger = log_file(run, plan, shard, stage), logging.getLogger("airflow_compass")
    with _appending(file) as stream:
        handler = logging.StreamHandler(stream)
        handler.setFormatter(_Redacting("%(asctime)s %(levelname)s %(message)s"))

        def note(level: int, text: str) -> None:
            handler.handle(log.makeRecord(log.name, level, "", 0, "%s: %s %s", (shard.label, stage, text), None))

        logger.addHandler(handler)
        note(logging.INFO, "starts.")
        try:
            yield
            note(logging.INFO, "is done.")
        except BaseException as error:
            note(logging.ERROR, f"failed. {describe_error(error).removeprefix(f'{shard.label}: ')}")
            raise
        finally:
            logger.removeHandler(handler)


@contextlib.contextmanager
def _appending(file: Location) -> Iterator[IO[str]]:
    if file.is_local:
        Path(file.path).parent.mkdir(parents=True, exist_ok=True)
        with Path(file.path).open("a", encoding="utf-8", errors="backslashreplace") as stream:
            yield stream
        return
    text = io.StringIO()
    try:
        yield text
    finally:
        # A log is not worth failing a shard for.
        with contextlib.suppress(Exception):
            file.write((file.read() if file.exists() else b"") + text.getvalue().encode(errors="backslashreplace"))
