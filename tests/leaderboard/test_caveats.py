"""Caveats in the leaderboard's database, pages and exports."""

import contextlib
import csv
import io
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from airflow_compass import Leaderboard
from airflow_compass.leaderboard import database as database_module
from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.tables import metadata
from tests.leaderboard.databases import erase_database
from tests.leaderboard.test_pages import ParsedPage, crawl, id_of
from tests.runs.test_unclear import NO_FINDINGS, UNCLEAR_NUMBER, counting, replying
from tests.support.servers import completion, error

MESSAGE = "2 of 10 replies were cut off at your max_tokens of 64."


@pytest.fixture
def run_with_caveats(project, scripted):
    """On `sums`, the model `cut` has cut-off replies and `broken` has failed ones. All else is clean."""

    def model(name, flawed, **keys):
        def respond(call):
            return flawed if "POISON" in call.body["messages"][-1]["content"] else completion("4")

        return scripted(respond).model(name, **keys)

    return project.run(
        models=[
            model("cut", completion("Let me", "length"), generation={"max_tokens": 64}),
            model("broken", error(500, "oops"), retries=0),
            model("clean", completion("4")),
        ],
        datasets=[project.sums(marked=[8, 9]), project.sums(name="more1")],
        allow_failed=0.2,
        gates=[{"model": "cut", "dataset": "sums", "baseline": "clean", "max_drop": 50}],
    )


def caveats_on_sums(frame):
    return frame[frame["dataset"] == "sums"].set_index("model")["caveats"].to_dict()


def test_each_page_with_the_score_shows_its_caveat(run_with_caveats, open_client):
    client, run = open_client(), id_of(run_with_caveats)
    sides = f"run={run}&candidate=cut&baseline=clean"
    for address, words in {
        "/": "* cut_off",
        "/history?dataset=sums": "caveats: cut_off",
        f"/run?run={run}": f"cut on sums, caveat cut_off: {MESSAGE}",
        f"/compare?{sides}": MESSAGE,
        f"/flips?{sides}&dataset=sums": MESSAGE,
    }.items():
        text = ParsedPage(client.get(address).text).text
        assert words in text
        assert "10.0*" in text or "10.00*" in text
    lines = csv.DictReader(io.StringIO(client.get("/scores.csv").text))
    found = {line["model"]: line["caveats"] for line in lines if line["dataset"] == "sums"}
    assert found == {"cut": "cut_off", "broken": "failed", "clean": ""}
    assert crawl(client)


def test_the_pages_count_and_list_unclear_replies_and_show_readings(project, scripted, open_client):
    judge = scripted(lambda call: completion("Answer: <b>some</b>")).model("judge")
    datasets = [counting(project, 3, reader="judge")]
    result = project.run(models=[replying(project, "+?~")], datasets=datasets, judge=judge, quality=NO_FINDINGS)
    client, run = open_client(), id_of(result)
    assert "status=unclear" in client.get(f"/run?run={run}").text
    text = ParsedPage(client.get(f"/samples?run={run}&status=unclear").text).text
    assert UNCLEAR_NUMBER in text
    assert "Judge: <b>some</b>" in text
    assert "I do not know." not in text
    assert list(Leaderboard(str(project.work_dir)).scores()["unclear"]) == [1]


def test_an_export_leads_from_the_marked_score_to_the_fix(project, run_with_caveats, browser):
    site = project.folder / "site"
    assert project.compass("leaderboard", project.work_dir, "--export", site).status == 0
    with contextlib.closing(browser.new_page()) as page:
        page.goto((site / "index.html").as_uri())
        row = page.locator("#standings tbody tr", has=page.locator("th[data-order=cut]"))
        assert row.locator("td b").all_inner_texts() == ["5.0*", "0.0", "10.0*"]
        row.get_by_text("cut_off").click()
        assert page.locator("p.caveat", has_text=MESSAGE).is_visible()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_database_of_the_first_revision_gains_the_caveats(project, run_with_caveats, request, kind):
    url = f"sqlite:///{project.folder}/old.db" if kind == "sqlite" else request.getfixturevalue("postgres")
    erase_database(url)
    current = Leaderboard(str(project.work_dir))
    expected = current.scores()

    with (
        contextlib.closing(Database.in_folder(project.work_dir)) as source,
        contextlib.closing(Database(url)) as old,
        source.reading() as reading,
        old._engine.begin() as writing,
    ):
        config = Config(attributes={"connection": writing})
        config.set_main_option("script_location", str(Path(database_module.__file__).parent / "migrations"))
        command.upgrade(config, "0001")
        for table in metadata.sorted_tables:
            rows = reading.execute(table.select()).mappings()
            first_table = sa.Table(table.name, sa.MetaData(), autoload_with=writing)
            writing.execute(first_table.insert(), [{c.name: row[c.name] for c in first_table.c} for row in rows])

    without_store = Leaderboard(database=url)
    for frame in (without_store.table(), without_store.scores()):
        assert caveats_on_sums(frame) == {"cut": "", "broken": "failed", "clean": ""}
    with_store = Leaderboard(str(project.work_dir), database=url)
    assert with_store.scores().equals(expected)
    assert caveats_on_sums(with_store.table()) == {"cut": "cut_off", "broken": "failed", "clean": ""}
    erase_database(url)
