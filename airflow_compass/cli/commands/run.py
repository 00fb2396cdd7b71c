"""Evaluate here, without a scheduler. Takes a spec, or OpenCompass's configs and flags."""

import atexit
import gc
import logging
from argparse import ArgumentParser, Namespace

from airflow_compass.cli.run.flags import add_flags
from airflow_compass.cli.supervisor import interrupted_by_signals


def add_arguments(parser: ArgumentParser) -> None:
    add_flags(parser)
    parser.set_defaults(runs_users_code=True)


def main(arguments: Namespace) -> int:
    from airflow_compass.cli.run.modes import run

    if arguments.debug or arguments.dry_run:
        logging.getLogger("airflow_compass").setLevel(logging.DEBUG)
    # A run holds many small objects without cycles. Looking through them at Python's usual pace takes a fifth of it.
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000, 20)
    # Nor need the interpreter look through them all as it ends.
    atexit.register(gc.freeze)
    try:
        with interrupted_by_signals():
            return run(arguments)
    finally:
        gc.set_threshold(*thresholds)
