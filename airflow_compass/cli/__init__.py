"""The `compass` command."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from airflow_compass.cli.arguments import build_parser
from airflow_compass.cli.exit_status import BAD_INPUT, INCOMPLETE, INTERRUPTED
from airflow_compass.cli.supervisor import INTERRUPTED_MESSAGE, run_in_child
from airflow_compass.errors import CompassError, InputError, StoreError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status.

    Args:
        argv: The arguments. Without them, this is the process's own command line: `compass run` then forks, and the
            caller must exit with the returned status.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Print the table even if the terminal's encoding lacks a character of some name.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    if argv is None and arguments.runs_user_code:
        return run_in_child(lambda: _execute(arguments))
    return _execute(arguments)


def _execute(arguments: Namespace) -> int:
    # It imports tqdm, which --help does not need.
    from airflow_compass.cli.terminal import logging_to_stderr

    status: int = arguments.status_on_closed_pipe
    try:
        with logging_to_stderr():
            status = arguments.main(arguments)
        sys.stdout.flush()
    except CompassError as error:
        print(f"compass: {error}", file=sys.stderr)
        is_refusal = isinstance(error, StoreError) and not error.retryable
        return BAD_INPUT if is_refusal or isinstance(error, InputError) else INCOMPLETE
    except KeyboardInterrupt:
        print(INTERRUPTED_MESSAGE, file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # A reader such as head has closed the pipe. Python would complain again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status
