"""The [compass] section of Airflow's configuration."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_compass.errors import InputError

if TYPE_CHECKING:
    from airflow_compass.leaderboard.database import Database

URL_PREFIX = "/compass"

_POSTGRES_EXTRAS = ("sslmode", "sslrootcert", "sslcert", "sslkey", "options")


def default_work_dir() -> str:
    return _setting("compass", "work_dir") or str(airflow_home() / "compass")


def airflow_url() -> str:
    """Where Airflow's UI is, without a closing slash. Only a path, unless `[api] base_url` is set."""
    return (_setting("api", "base_url") or "").rstrip("/")


def open_index() -> tuple["Database", list[str]]:
    """For a process that is no task: the database, and the work dir that it is rebuilt from."""
    from airflow_compass.filesystems import use_store_options
    from airflow_compass.hooks.stores import store_options

    use_store_options(store_options(_setting("compass", "store_conn_id")))
    return results_database(), [default_work_dir()]


def results_database() -> "Database":
    from sqlalchemy.engine import URL

    from airflow_compass.hooks.connections import read_connection
    from airflow_compass.leaderboard.database import Database
    from airflow_compass.store import Location

    if not (conn_id := _setting("compass", "database_conn_id")):
        work_dir = Location.of(default_work_dir())
        return Database.in_folder(work_dir.path if work_dir.is_local else airflow_home() / "compass")
    given = read_connection(conn_id)
    if given.conn_type == "sqlite":
        # Airflow's URI parser takes the path of sqlite:////a/b.db for a schema.
        return Database(URL.create("sqlite", database=given.host or given.schema))
    if given.conn_type not in ("postgres", "postgresql"):
        raise InputError(
            f"[compass] database_conn_id names {conn_id!r}, a Connection of type {given.conn_type!r}. "
            "Use one of type postgres or sqlite."
        )
    query = {key: str(value) for key, value in given.extra_dejson.items() if key in _POSTGRES_EXTRAS}
    return Database(URL.create("postgresql", given.login, given.password, given.host, given.port, given.schema, query))


def _setting(section: str, key: str) -> str | None:
    from airflow_compass.operators.compat import conf

    return conf.get(section, key, fallback=None)


def airflow_home() -> Path:
    return Path(os.environ.get("AIRFLOW_HOME") or "~/airflow").expanduser()
