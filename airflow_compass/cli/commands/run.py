"""Evaluate on this machine or a cluster, without a scheduler. Takes a spec, or OpenCompass's configs and flags."""

import atexit
import contextlib
import gc
import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from airflow_compass.cli.run.flags import add_flags
from airflow_compass.cli.supervisor import signals_as_interrupts


def add_arguments(parser: ArgumentParser) -> None:
    add_flags(parser)
    parser.set_defaults(runs_user_code=True)


def main(arguments: Namespace) -> int:
    if arguments.debug or arguments.dry_run:
        logging.getLogger("airflow_compass").setLevel(logging.DEBUG)
    with _rare_garbage_collection():
        from airflow_compass.cli.run.modes import run

        with signals_as_interrupts():
            return run(arguments)


@contextlib.contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Scan for cycles rarely. A run holds many small objects, and the usual pace would take a fifth of its time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000, 20)
    # The interpreter would scan them all once more as it exits.
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
