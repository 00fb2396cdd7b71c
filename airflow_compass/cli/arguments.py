"""The parser of all commands."""

import argparse
import pkgutil
from importlib import import_module

from airflow_compass.cli import commands
from airflow_compass.version import __version__

_EXIT_STATUS = "Exit status: 0 complete, 1 incomplete or undecided, 2 bad usage or input, 3 held by a gate."


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="compass", description="Evaluate language models.", epilog=_EXIT_STATUS)
    root.add_argument("--version", action="version", version=f"airflow-compass {__version__}")
    choices = root.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{found.name}")
        # A module cannot be named like a keyword.
        own = choices.add_parser(
            found.name.rstrip("_"), help=command.__doc__, description=command.__doc__, epilog=_EXIT_STATUS
        )
        own.set_defaults(main=command.main, runs_users_code=False, only_lists=False)
        command.add_arguments(own)
    return root
