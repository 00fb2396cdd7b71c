"""Print a run's samples, a JSON line each."""

import json
from argparse import ArgumentParser, Namespace

from airflow_compass.cli.commands import RUN_HELP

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
    for line in sample_lines(run, arguments.model, arguments.dataset):
        if has_status(line, arguments.status):
            # All but ASCII is escaped, so that no reader takes a Unicode separator for the end of a line.
            print(json.dumps(line))
    return 0
