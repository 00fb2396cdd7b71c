import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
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
from tests.support.quizzes import quiz_spec, results, run_quiz
from tests.support.servers import completion, error


def erase(url):
    if url.startswith("sqlite"):
        Path(url.removeprefix("sqlite:///")).unlink(missing_ok=True)
        return
    with psycopg.connect(url) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def url(request, tmp_path):
    chosen = request.getfixturevalue("postgres") if request.param == "postgres" else f"sqlite:///{tmp_path}/results.db"
    erase(chosen)
    return chosen


@pytest.fixture
def board(project, url):
    return Leaderboard(project.work_dir, database=url)


def cells(board, *columns):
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
    first = run_quiz(project, {"a": "++-", "b": "+--"}, gates=[{"model": "a", "min_score": 90}])
    board.table()
    run_quiz(project, {"a": "+++", "b": "+!-"})
    run_quiz(project, {"c": "++++"})
    before = board.table(), board.scores()
    assert board.runs()["verdict"].iloc[-1] == "fail"
    assert list(board.scores()["score"][:2]) == [row["score"] for row in first.summary["rows"]]

    summarize_run(RunReader(find_run(str(first.folder))))
    after_clearing = board.table(), board.scores().assign(verdict=before[1]["verdict"])
    runs = board.runs()
    erase(url)
    rebuilt = board.table(), board.scores().assign(verdict=before[1]["verdict"])
    assert len(before[1]) == 5
    for frames in (after_clearing, rebuilt):
        assert_frame_equal(frames[0], before[0])
        assert_frame_equal(frames[1], before[1])
    assert_frame_equal(board.runs(), runs)
    assert project.compass("leaderboard", project.work_dir, "--database", url, "--rebuild").status == 0
    assert_frame_equal(Leaderboard(database=url).table(), before[0])


def test_the_table_follows_runs_that_change_or_go(project, board, scripted):
    run_quiz(project, {"a": "+---", "b": "----"})
    spec, answers = quiz_spec(project, {"b": "++--"}), [error(500, "down")]
    spec["models"].append(scripted(lambda call: answers[-1]).model("a", retries=0))
    newer = project.run(**spec).folder
    assert cells(board, "score") == [("b", 50), ("a", 25)]
    answers.append(completion("1"))
    assert project.run("--reuse", newer.name, **spec).folder == newer
    assert cells(board, "score") == [("a", 100), ("b", 50)]
    shutil.rmtree(newer)
    assert cells(board, "score") == [("a", 25), ("b", 0)]


def test_ranks_mark_ties_and_never_cross_protocols(project, board):
    run_quiz(project, {"easy": results(100)}, dataset={"prompt": "Hint: 1. {question}"})
    run_quiz(project, {"a": results(80, 20), "b": results(76, 24), "c": results(30, 70)})
    assert cells(board, "rank", "tied") == [("a", 1, True), ("b", 1, True), ("c", 3, False), ("easy", 1, False)]


def test_runs_indexed_at_once_into_a_new_database_all_land_once(project, url):
    folders = [run_quiz(project, {"a": results(right, 4 - right), "b": "++++"}).folder for right in range(4)]
    script = """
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
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    orders = [folders, folders[::-1], folders[2:] + folders[:2]]
    writers = [subprocess.Popen([sys.executable, "-c", script, url, *order], **pipes) for order in orders]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
        writer.stdout.close()
    assert [writer.wait(120) for writer in writers] == [0, 0, 0]
    board = Leaderboard(database=url)
    assert (len(board.scores()), cells(board, "score")) == (8, [("b", 100), ("a", 75)])


def test_sql_and_nul_in_a_name_stay_data(project, board):
    project.write(
        "own.py", 'def score(response, reference, row):\n    return {"x\'); DROP TABLE compass_runs;--\\0": 1}\n'
    )
    run_quiz(project, {"a": "+"}, dataset={"scorer": "own.py:score"})
    assert cells(board, "metric") == [("a", "x'); DROP TABLE compass_runs;--\N{REPLACEMENT CHARACTER}")]


def test_a_damaged_run_hides_no_other(project):
    (run_quiz(project, {"a": "+"}).folder / "summary/summary.json").write_text("{")
    run_quiz(project, {"b": "+"})
    assert cells(Leaderboard(project.work_dir)) == [("b",)]


def test_an_unreachable_database_is_named_without_its_password(project):
    run = find_run(str(run_quiz(project, {"a": "+"}).folder))
    with pytest.raises(CompassError, match=r"Cannot use the results database .*127\.0\.0\.1") as caught:
        index_run(Database(f"postgresql://me:swordfish@127.0.0.1:{free_port()}/results"), run)
    assert "swordfish" not in str(caught.value)
