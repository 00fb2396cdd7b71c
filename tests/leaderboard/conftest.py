import contextlib
import shutil

import pytest
from fastapi.testclient import TestClient

from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.indexing import sync
from airflow_compass.leaderboard.web import anyone, create_app
from scripts.local_postgres import programs, running_postgres


@pytest.fixture(scope="session")
def postgres():
    """The URL of a database on a throwaway PostgreSQL server."""
    if programs() is None:
        pytest.skip("needs a PostgreSQL server's programs: run .ci/setup/leaderboard.sh")
    with running_postgres() as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    """The machine's Chromium, driven by Playwright."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("needs Chromium: run .ci/setup/leaderboard.sh")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])
        with contextlib.closing(chromium):
            yield chromium


@pytest.fixture
def open_client(project):
    """A function that indexes the project's runs so far, and returns a client of the web app.

    The client sees the runs of the DAGs in `dag_ids`, or by default all runs.
    """

    def index_and_open(dag_ids=None):
        def restricted_viewer():
            return lambda _all_dag_ids: dag_ids

        database = Database.in_folder(project.folder)
        sync(database, [str(project.work_dir)])
        app = create_app(lambda: (database, []), viewer=anyone if dag_ids is None else restricted_viewer)
        return TestClient(app)

    return index_and_open
