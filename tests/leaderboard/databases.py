"""Losing a results database on purpose."""

from pathlib import Path

import psycopg


def erase_database(url):
    """Delete a SQLite file, or drop all the tables of a PostgreSQL database."""
    if url.startswith("sqlite"):
        Path(url.removeprefix("sqlite:///")).unlink(missing_ok=True)
        return
    with psycopg.connect(url) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
