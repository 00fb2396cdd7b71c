"""Print a run's samples, a JSON line each."""

import json
from argparse import ArgumentParser, Namespace

from airflow_compass.cli.commands import RUN_HELP


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(only_lists=True)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument("--model")
    parser.add_argument("--dataset")
    parser.add_argument("--status", choices=["correct", "wrong", "unanswered", "failed", "scored"])


def main(arguments: Namespace) -> int:
    from airflow_compass.results.reader import RunReader
    from airflow_compass.results.samples import sample_lines
    from airflow_compass.store import find_run

    for line in sample_lines(RunReader(find_run(arguments.run)), arguments.model, arguments.dataset):
        if arguments.status in (None, line["status"]):
            # Escaped, so that no reader takes a Unicode separator for a line's end.
            print(json.dumps(line))
    return 0
