"""Evaluate here, without a scheduler. Takes a spec, or OpenCompass's configs and flags."""

import atexit
import gc
import logging
import signal
from argparse import ArgumentParser, Namespace

from airflow_compass.cli.run.flags import add_flags


def add_arguments(parser: ArgumentParser) -> None:
    add_flags(parser)


def main(arguments: Namespace) -> int:
    from airflow_compass.cli.run.modes import run

    if arguments.debug or arguments.dry_run:
        logging.getLogger("airflow_compass").setLevel(logging.DEBUG)
    # A run holds many small objects without cycles. Looking through them at Python's usual pace takes a fifth of it.
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000, 20)
    # Nor need the interpreter look through them all as it ends.
    atexit.register(gc.freeze)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return run(arguments)
    finally:
        signal.signal(signal.SIGTERM, previous)
        gc.set_threshold(*thresholds)
