"""The parser of all commands."""

import argparse
import pkgutil
from importlib import import_module

import airflow_compass.cli.commands as commands
from airflow_compass.cli.exit_status import INCOMPLETE
from airflow_compass.version import __version__

_EPILOG = "Exit status: 0 complete, 1 incomplete or undecided, 2 bad usage or input, 3 held by a gate."


def build_parser() -> argparse.ArgumentParser:
    """Return a parser with a command for each module in `cli/commands/`."""
    parser = argparse.ArgumentParser(prog="compass", description="Evaluate language models.", epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"airflow-compass {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module_info in pkgutil.iter_modules(commands.__path__):
        module = import_module(f"{commands.__name__}.{module_info.name}")
        # The command "import" is the module import_, since a module cannot be named like a keyword.
        name = module_info.name.rstrip("_")
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__, epilog=_EPILOG)
        subparser.set_defaults(main=module.main, runs_user_code=False, status_on_closed_pipe=INCOMPLETE)
        module.add_arguments(subparser)
    return parser
