"""Print a run's samples, a JSON line each."""

import json
import sys
from argparse import ArgumentParser, Namespace

from airflow_compass.cli.commands import RUN_HELP
from airflow_compass.cli.exit_status import INCOMPLETE

_STATUSES = ("correct", "wrong", "unanswered", "unclear", "failed", "scored")


def add_arguments(parser: ArgumentParser) -> None:
    # This command gives no verdict, so piping it into head is no failure.
    parser.set_defaults(status_on_closed_pipe=0)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("--model", help="only this model's samples")
    parser.add_argument("--dataset", help="only this dataset's samples")
    parser.add_argument("--status", choices=_STATUSES, help="only the samples with this status, or the unclear ones")


def main(arguments: Namespace) -> int:
    from airflow_compass.results.reader import RunReader
    from airflow_compass.results.samples import has_status, sample_lines
    from airflow_compass.store import find_run

    run = RunReader(find_run(arguments.run))
    lost_files: list[str] = []
    for line in sample_lines(run, arguments.model, arguments.dataset, on_loss=lost_files.append):
        if has_status(line, arguments.status):
            # All but ASCII is escaped, so that no reader takes a Unicode separator for the end of a line.
            print(json.dumps(line))
    for message in dict.fromkeys(lost_files):
        print(f"compass: {message}", file=sys.stderr)
    return INCOMPLETE if lost_files else 0
