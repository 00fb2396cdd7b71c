"""The [compass] section of Airflow's configuration. Airflow is imported only when a setting is read."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_compass.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy.engine import URL

    from airflow_compass.leaderboard.database import Database

URL_PREFIX = "/compass"

_POSTGRES_EXTRAS = ("sslmode", "sslrootcert", "sslcert", "sslkey", "options")


def airflow_conf() -> Any:
    """Return Airflow's configuration, which has moved between the supported versions."""
    try:
        from airflow.sdk import conf
    except ImportError:  # Airflow 3.1
        from airflow.configuration import conf  # type: ignore[assignment]
    return conf


def airflow_home() -> Path:
    return Path(os.environ.get("AIRFLOW_HOME") or "~/airflow").expanduser()


def airflow_url() -> str:
    """Return where Airflow's UI is, without a closing slash. It is only a path, unless `[api] base_url` is set."""
    return (_setting("api", "base_url") or "").rstrip("/")


def default_work_dir() -> str:
    """Return where runs are stored if neither the DAG nor the spec says."""
    return _setting("compass", "work_dir") or str(airflow_home() / "compass")


def default_store_conn_id() -> str | None:
    """Return the object store's Connection for tasks that name none."""
    return _setting("compass", "store_conn_id")


def open_index() -> tuple["Database", list[str]]:
    """Return the leaderboard's database and the work dirs that it is rebuilt from, for a process that is no task."""
    from airflow_compass.filesystems import use_store_options
    from airflow_compass.hooks.stores import store_options
    from airflow_compass.leaderboard.database import Database

    use_store_options(store_options(default_store_conn_id()))
    return Database(database_url()), [default_work_dir()]


def database_url() -> "URL":
    """Return the URL of the leaderboard's database: that of `database_conn_id`, or else of a local SQLite file."""
    from sqlalchemy.engine import URL

    from airflow_compass.hooks.connections import read_connection
    from airflow_compass.leaderboard.database import FILE_NAME
    from airflow_compass.store import Location

    conn_id = _setting("compass", "database_conn_id")
    if not conn_id:
        work_dir = Location.of(default_work_dir())
        folder = Path(work_dir.path) if work_dir.is_local else airflow_home() / "compass"
        return URL.create("sqlite", database=str(folder / FILE_NAME))
    connection = read_connection(conn_id)
    if connection.conn_type == "sqlite":
        # Airflow's URI parser takes the path of sqlite:////a/b.db for a schema.
        return URL.create("sqlite", database=connection.host or connection.schema)
    if connection.conn_type not in ("postgres", "postgresql"):
        raise InputError(
            f"[compass] database_conn_id names {conn_id!r}, a Connection of type {connection.conn_type!r}. "
            "Use one of type postgres or sqlite."
        )
    return URL.create(
        "postgresql",
        username=connection.login,
        password=connection.password,
        host=connection.host,
        port=connection.port,
        database=connection.schema,
        query={key: str(value) for key, value in connection.extra_dejson.items() if key in _POSTGRES_EXTRAS},
    )


def _setting(section: str, key: str) -> str | None:
    value: str | None = airflow_conf().get(section, key, fallback=None)
    return value
