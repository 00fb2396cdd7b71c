"""The results database follows the store, in SQLite and in PostgreSQL."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from pandas.testing import assert_frame_equal

from airflow_compass import CompassError, Leaderboard
from airflow_compass.leaderboard import database as database_module
from airflow_compass.leaderboard.database import REVISION, Database
from airflow_compass.leaderboard.indexing import index_run
from airflow_compass.leaderboard.tables import VERSION_TABLE, metadata
from airflow_compass.results.reader import RunReader
from airflow_compass.stages.summarize import summarize_run
from airflow_compass.store import find_run
from scripts.local_airflow import free_port
from tests.leaderboard.databases import erase_database
from tests.support.quizzes import quiz_spec, results, run_quiz
from tests.support.servers import completion, error

# Once it has started, it prints a line and waits for its stdin to close. So several can begin at the same moment.
INDEXING_SCRIPT = """
import sys
from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.indexing import index_run
from airflow_compass.store import find_run
database = Database(sys.argv[1])
print(flush=True)
sys.stdin.read()
for folder in sys.argv[2:]:
    index_run(database, find_run(folder))
"""


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def url(request, tmp_path):
    """The URL of an empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/results.db"
    postgres = request.getfixturevalue("postgres")
    erase_database(postgres)
    return postgres


@pytest.fixture
def board(project, url):
    return Leaderboard(project.work_dir, database=url)


def table_rows(board, *columns):
    """The rows of the leaderboard's table, each as the model's name and these columns."""
    return list(board.table()[["model", *columns]].itertuples(index=False, name=None))


def test_the_migrations_build_the_declared_tables(url):
    assert ScriptDirectory(Path(database_module.__file__).parent / "migrations").get_current_head() == REVISION
    with contextlib.closing(Database(url)) as database, database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


def test_a_database_from_a_newer_release_is_refused(url, board):
    with contextlib.closing(Database(url)) as database, database.writing() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(CompassError, match="newer airflow-compass"):
        board.table()


def test_summarizing_again_doubles_nothing_and_a_rebuild_gives_the_same(project, url, board):
    gated_run = run_quiz(project, {"a": "++-", "b": "+--"}, gates=[{"model": "a", "min_score": 90}])
    # The first run is indexed by itself, and the others later.
    board.table()
    run_quiz(project, {"a": "+++", "b": "+!-"})
    run_quiz(project, {"c": "++++"})
    table, scores = board.table(), board.scores()
    assert board.runs()["verdict"].iloc[-1] == "fail"
    assert len(scores) == 5
    assert list(scores["score"][:2]) == [row["score"] for row in gated_run.summary["rows"]]

    def assert_same_scores():
        assert_frame_equal(board.table(), table)
        # A new summary withdraws the gate's verdict.
        assert_frame_equal(board.scores().drop(columns="verdict"), scores.drop(columns="verdict"))

    summarize_run(RunReader(find_run(str(gated_run.folder))))
    assert_same_scores()

    runs = board.runs()
    erase_database(url)
    assert_same_scores()
    assert_frame_equal(board.runs(), runs)

    assert project.compass("leaderboard", project.work_dir, "--database", url, "--rebuild").status == 0
    assert_frame_equal(Leaderboard(database=url).table(), table)


def test_the_table_follows_runs_that_change_or_are_deleted(project, board, scripted):
    run_quiz(project, {"a": "+---", "b": "----"})
    response = error(500, "down")
    server = scripted(lambda _: response)
    spec = quiz_spec(project, {"b": "++--"})
    spec["models"].append(server.model("a", retries=0))
    newer_run = project.run(**spec).folder
    assert table_rows(board, "score") == [("b", 50), ("a", 25)]

    response = completion("1")
    assert project.run("--reuse", newer_run.name, **spec).folder == newer_run
    assert table_rows(board, "score") == [("a", 100), ("b", 50)]

    shutil.rmtree(newer_run)
    assert table_rows(board, "score") == [("a", 25), ("b", 0)]


def test_ranks_mark_ties_and_never_cross_protocols(project, board):
    run_quiz(project, {"easy": results(100)}, dataset={"prompt": "Hint: 1. {question}"})
    run_quiz(project, {"a": results(80, 20), "b": results(76, 24), "c": results(30, 70)})
    assert table_rows(board, "rank", "tied") == [("a", 1, True), ("b", 1, True), ("c", 3, False), ("easy", 1, False)]


def test_concurrent_writers_index_each_run_once_in_a_new_database(project, url):
    folders = [run_quiz(project, {"a": results(right, 4 - right), "b": "++++"}).folder for right in range(4)]
    writers = []
    for order in (folders, folders[::-1], folders[2:] + folders[:2]):
        command = [sys.executable, "-c", INDEXING_SCRIPT, url, *order]
        writers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
        writer.stdout.close()
    assert [writer.wait(120) for writer in writers] == [0, 0, 0]
    board = Leaderboard(database=url)
    assert len(board.scores()) == 8
    assert table_rows(board, "score") == [("b", 100), ("a", 75)]


def test_sql_and_nul_in_a_name_stay_data(project, board):
    sql = "x'); DROP TABLE compass_runs;--"
    scores = {f"{sql}\0": 1}
    project.write("scorer.py", f"def score(response, reference, row):\n    return {scores!r}\n")
    run_quiz(project, {"a": "+"}, dataset={"scorer": "scorer.py:score"})
    assert table_rows(board, "metric") == [("a", f"{sql}\N{REPLACEMENT CHARACTER}")]


def test_a_damaged_run_hides_no_other(project):
    damaged_run = run_quiz(project, {"a": "+"})
    (damaged_run.folder / "summary/summary.json").write_text("{")
    run_quiz(project, {"b": "+"})
    assert table_rows(Leaderboard(project.work_dir)) == [("b",)]


def test_an_unreachable_database_is_named_without_its_password(project):
    run = find_run(str(run_quiz(project, {"a": "+"}).folder))
    with pytest.raises(CompassError, match=r"Cannot use the results database .*127\.0\.0\.1") as caught:
        index_run(Database(f"postgresql://me:swordfish@127.0.0.1:{free_port()}/results"), run)
    assert "swordfish" not in str(caught.value)
