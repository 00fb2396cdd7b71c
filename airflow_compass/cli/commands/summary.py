"""Print a run's scores."""

from argparse import ArgumentParser, Namespace

from airflow_compass.cli.commands import RUN_HELP


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)


def main(arguments: Namespace) -> int:
    from airflow_compass.cli.outcome import print_outcome
    from airflow_compass.results.reader import RunReader
    from airflow_compass.store import find_run

    return print_outcome(RunReader(find_run(arguments.run)))
