"""Serve the leaderboard without Airflow, or export it as a static site."""

import contextlib
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_compass.errors import InputError

if TYPE_CHECKING:
    from airflow_compass.leaderboard.database import Database


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("work_dirs", nargs="*", metavar="WORK_DIR", help="folders or URLs that hold runs (default: outputs/default)")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--database", metavar="URL", help="SQLite or PostgreSQL (default: leaderboard.db in the first work dir)"
    )
    source.add_argument(
        "--airflow", action="store_true", help="use the database and work dir that Airflow is configured with"
    )
    add("--rebuild", action="store_true", help="empty the database, index the work dirs again, and stop")
    add("--export", type=Path, metavar="FOLDER", help="write a static site of the scores, and stop")
    add("--samples", action="store_true", help="with --export: also publish prompts, replies and references")
    add("--host", default="127.0.0.1", help="the address to listen on; there is no login (default: %(default)s)")
    add("--port", type=int, default=8765, help="default: %(default)s; 0 takes a free one")


def main(arguments: Namespace) -> int:
    from airflow_compass.leaderboard.export import export
    from airflow_compass.leaderboard.indexing import rebuild, sync

    if arguments.samples and not arguments.export:
        raise InputError("--samples goes with --export. The served leaderboard always has the samples.")
    with contextlib.ExitStack() as stack:
        database, work_dirs = _open_index(arguments, stack)
        stack.callback(database.close)
        if arguments.rebuild and not work_dirs:
            raise InputError("--rebuild needs the work dirs to rebuild from.")
        run_count = rebuild(database, work_dirs) if arguments.rebuild else sync(database, work_dirs)
        print(f"Runs found: {run_count}. Database: {database}", file=sys.stderr)
        if arguments.export:
            file_count = export(database, arguments.export, samples=arguments.samples)
            print(f"Wrote {file_count} files. Open {arguments.export / 'index.html'}")
        elif not arguments.rebuild:
            _serve(database, work_dirs, arguments.host, arguments.port)
    return 0


def _open_index(arguments: Namespace, stack: contextlib.ExitStack) -> tuple["Database", list[str]]:
    """Return the database and the work dirs that it indexes. `stack` deletes a temporary database."""
    from tempfile import TemporaryDirectory

    from airflow_compass.leaderboard.database import Database
    from airflow_compass.runners.local import DEFAULT_WORK_DIR
    from airflow_compass.store import Location

    if arguments.airflow:
        from airflow_compass.settings import open_index

        database, work_dirs = open_index()
        return database, [*work_dirs, *arguments.work_dirs]
    work_dirs = arguments.work_dirs
    if not work_dirs and not arguments.database:
        work_dirs = [DEFAULT_WORK_DIR]
    for work_dir in work_dirs:
        _check_work_dir(work_dir)
    if arguments.database:
        return Database(arguments.database), work_dirs
    first = Location.of(work_dirs[0])
    # SQLite cannot live in an object store.
    folder = first.path if first.is_local else stack.enter_context(TemporaryDirectory())
    return Database.in_folder(folder), work_dirs


def _check_work_dir(work_dir: str) -> None:
    """Refuse a folder without runs, and point out the runs that need importing."""
    from airflow_compass.opencompass.reuse import is_opencompass_run
    from airflow_compass.store import WorkDir

    runs = WorkDir(work_dir).runs()
    if not runs:
        raise InputError(f"There are no runs in {work_dir}. Give the work dir: the folder that holds the runs.")
    foreign_count = sum(map(is_opencompass_run, runs))
    if foreign_count:
        command = f"compass import {work_dir} -w {work_dir}"
        print(f"{foreign_count} runs there are OpenCompass's own, and show once imported: {command}", file=sys.stderr)


def _serve(database: "Database", work_dirs: list[str], host: str, port: int) -> None:
    import ipaddress
    import socket

    import uvicorn
    from fastapi.middleware.trustedhost import TrustedHostMiddleware

    from airflow_compass.leaderboard.web import create_app

    try:
        server_socket = socket.create_server((host, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host.") from None
    address, port = server_socket.getsockname()
    app = create_app(lambda: (database, work_dirs))
    if ipaddress.ip_address(address).is_loopback:
        # Otherwise any web page could read the samples, by pointing a name of its own at this address.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=[host, address, "localhost"])
    else:
        print("warning: there is no login, so whoever reaches this address can read every sample.", file=sys.stderr)
    print(f"Leaderboard: http://{host}:{port}/ (Ctrl-C stops it)", flush=True)
    with server_socket, contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([server_socket])
