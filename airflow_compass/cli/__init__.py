"""The `compass` command."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from airflow_compass.cli.arguments import parser
from airflow_compass.cli.supervisor import supervised
from airflow_compass.errors import CompassError, InputError

INCOMPLETE, BAD_INPUT, GATE_FAILED, INTERRUPTED = 1, 2, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv`, this is the process's own command line, and what it returns is the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks must not cost the table.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parser().parse_args(argv)
    if argv is None and arguments.runs_users_code:
        return supervised(lambda: _execute(arguments), if_cut_short=INCOMPLETE)
    return _execute(arguments)


def _execute(arguments: Namespace) -> int:
    from airflow_compass.cli.terminal import logging_to_stderr

    status: int = 0 if arguments.only_lists else INCOMPLETE
    try:
        with logging_to_stderr():
            status = arguments.main(arguments)
        sys.stdout.flush()
    except CompassError as error:
        print(f"compass: {error}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else INCOMPLETE
    except KeyboardInterrupt:
        print("compass: interrupted. Finished replies are saved; carry on with --reuse.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as head, has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status
