"""A throwaway PostgreSQL server on loopback, for the tests and the benchmark."""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scripts.local_airflow import free_port


def programs() -> Path | None:
    """Return the folder of the server's programs, or None if they are not installed."""
    initdb = shutil.which("initdb")
    if initdb:
        return Path(initdb).resolve().parent
    # Debian keeps them off the PATH, in a folder for each version.
    debian_initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return debian_initdb.resolve().parent if debian_initdb else None


@contextlib.contextmanager
def running_postgres() -> Iterator[str]:
    """Run a server for the length of a `with` block, and yield the URL of its database."""
    folder = programs()
    if folder is None:
        raise SystemExit("PostgreSQL's initdb is not installed.")
    port = free_port()
    password = secrets.token_hex(8)
    # The server refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as home:
        Path(home, "password").write_text(password)
        if user:
            shutil.chown(home, user)

        def run(program: str, *arguments: str) -> None:
            command = [folder / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=home, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=compass", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "start", "--wait", "--log=log", f"--options=-h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"postgresql://compass:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")
