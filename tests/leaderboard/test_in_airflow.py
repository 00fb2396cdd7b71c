"""The example DAGs on one real Airflow with its results in PostgreSQL, and then its UI in Chromium."""

import contextlib
import json
import re
import shutil
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from airflow_compass import Leaderboard
from airflow_compass.leaderboard.routes import PAGES
from scripts.local_airflow import ROOT, USER, LocalAirflow
from tests.leaderboard.test_database import erase
from tests.support.airflow import AirflowApi, DagRun
from tests.support.project import files_holding, wait_until
from tests.support.servers import Response, ScriptedServer, completion, error

pytestmark = [pytest.mark.slow, pytest.mark.airflow]

EVALUATION = "compass_evaluate_checkpoint"
SUMS = [json.loads(line) for line in (ROOT / "dags/evals/data/sums.jsonl").read_text().splitlines()]
MARKUP = "<img src=x onerror=\"document.title='hacked'\">"
PATIENCE_MS = 90_000


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres):
    erase(postgres)
    dags, down = tmp_path_factory.mktemp("dags"), set()
    shutil.copytree(ROOT / "dags/evals", dags / "evals")
    for name in ("compass_on_checkpoint.py", "compass_leaderboard.py"):
        shutil.copy(ROOT / "dags" / name, dags)

    def answer(call):
        if call.body["model"] in down:
            return error(401, "The partner's key has expired.")
        [row] = [row for row in SUMS if row["question"] in call.body["messages"][-1]["content"]]
        return completion(f"{MARKUP} The answer is {row['answer'] + (call.body['model'] == 'step-2')}.")

    listing = Response({"data": [{"id": name} for name in ("production", "partner", "step-1", "step-2")]})
    with contextlib.ExitStack() as stack:
        gateway = stack.enter_context(ScriptedServer(answer, listing))
        lark = stack.enter_context(ScriptedServer(lambda call: Response({"code": 0})))
        airflow = LocalAirflow(
            tmp_path_factory.mktemp("airflow"),
            dags,
            PYTHONPATH=str(ROOT),
            AIRFLOW__COMPASS__DATABASE_CONN_ID="results",
            AIRFLOW__CORE__AUTH_MANAGER="tests.leaderboard.one_dag_auth.OneDagAuthManager",
            AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS=f"{USER}:admin,guest:viewer",
            AIRFLOW_CONN_RESULTS=postgres,
            AIRFLOW_CONN_LLM_GATEWAY=json.dumps({"conn_type": "compass_openai", "host": gateway.url}),
            AIRFLOW_CONN_LARK_DEFAULT=json.dumps({"conn_type": "http", "host": f"{lark.root}/hook/bot-token-1"}),
        )
        (airflow.home / "passwords.json").write_text(json.dumps(dict.fromkeys((USER, "guest"), airflow.password)))
        airflow.migrate()
        stack.enter_context(airflow.running())
        yield SimpleNamespace(
            airflow=airflow,
            api=AirflowApi(airflow),
            dags=dags,
            gateway=gateway,
            lark=lark,
            down=down,
            database=postgres,
        )


def unpause(api, dag_id):
    wait_until(lambda: api.client.get(f"/dags/{dag_id}").is_success, pause=0.5)
    api.call("PATCH", f"/dags/{dag_id}", is_paused=False)


def runs_of(api, dag_id, count):
    def listed():
        runs = api.call("GET", f"/dags/{dag_id}/dagRuns")["dag_runs"]
        return len(runs) >= count and sorted(run["dag_run_id"] for run in runs)

    return [DagRun(api, dag_id, run_id) for run_id in wait_until(listed, seconds=600, pause=1)]


def asset_named(api, name):
    def find():
        return next((own["id"] for own in api.call("GET", "/assets")["assets"] if own["name"] == name), None)

    return wait_until(find, pause=0.5)


@pytest.fixture(scope="module")
def checkpoints(site):
    """The first is announced while the DAG is paused, so Airflow itself starts no run for it."""
    asset = asset_named(site.api, "checkpoints")
    site.api.call("POST", "/assets/events", asset_id=asset, extra={"model": "step-1"})
    unpause(site.api, "compass_on_checkpoint")
    site.api.call("POST", "/assets/events", asset_id=asset, extra={"model": "step-2"})
    runs = runs_of(site.api, EVALUATION, 2)
    assert [run.wait() for run in runs] == ["success", "success"]
    return runs


@pytest.fixture(scope="module")
def refreshes(site):
    """Before the second, the optional model gets a new revision and goes down."""
    unpause(site.api, "compass_leaderboard")
    assert site.api.start("compass_leaderboard").wait() == "success"
    spec = site.dags / "evals/leaderboard.yaml"
    spec.write_text(spec.read_text().replace('"1", optional', '"2", optional'))
    site.down.add("partner")
    before = len(site.gateway.calls)
    second = site.api.start("compass_leaderboard")
    return SimpleNamespace(run=second, state=second.wait(), calls=site.gateway.calls[before:])


def get(site, path, user=USER):
    login = {"username": user, "password": site.airflow.password}
    token = httpx.post(f"{site.airflow.url}/auth/token", json=login, timeout=60).json()["access_token"]
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.get(f"{site.airflow.url}/compass/{path}", headers=headers, follow_redirects=True, timeout=60)


def test_compass_on_checkpoint(site, checkpoints):
    assert [run.states()["promote"] for run in checkpoints] == ["success", "skipped"]
    [promoted] = (site.airflow.home / "models/promotions.jsonl").read_text().splitlines()
    assert "step-1" in json.loads(promoted)["source"]
    assert site.api.start("compass_on_checkpoint").wait() == "success"
    assert len(runs_of(site.api, EVALUATION, 2)) == 2

    titles = [call.body["card"]["header"]["title"]["content"] for call in site.lark.calls]
    assert [title.partition(" (")[0] for title in titles] == ["checkpoints: inconclusive", "checkpoints: fail"]
    assert not files_holding("bot-token-1", site.airflow.home)


def test_only_the_run_that_went_on_is_an_asset_event(site, checkpoints):
    asset = asset_named(site.api, f"compass/{EVALUATION}/evaluate")
    events = site.api.call("GET", f"/assets/events?asset_id={asset}&order_by=timestamp")["asset_events"]
    assert [event["extra"]["scores"]["candidate"] for event in events] == [{"sums": 100}]


def test_compass_leaderboard(site, refreshes):
    assert refreshes.state == "success"
    assert {call.body["model"] for call in refreshes.calls} == {"partner"}
    table = Leaderboard(database=site.database).table("nightly").set_index("model")
    assert table["score"].to_dict() == {"partner": 100, "production": 100}
    assert table.loc["partner", "evaluated"] < table.loc["production", "evaluated"]
    assert f"as of {table.loc['partner', 'evaluated']:%Y-%m-%d}" in get(site, "?board=nightly").text


def test_clearing_summarize_doubles_nothing_and_a_lost_database_comes_back(site, refreshes):
    board = Leaderboard(database=site.database)
    scores, table = board.scores("nightly"), get(site, "scores.csv?board=nightly").text
    refreshes.run.clear("summarize")
    assert refreshes.run.wait() == "success"
    assert board.scores("nightly").equals(scores)
    erase(site.database)
    assert wait_until(lambda: get(site, "scores.csv?board=nightly").text == table, pause=1)


@pytest.mark.parametrize("route", [*PAGES, "dag-run", "docs", "openapi.json", "no/such/page"])
def test_every_route_needs_a_login(site, route):
    assert httpx.get(f"{site.airflow.url}/compass/{route}?page=x", timeout=60).status_code == 401


def test_dag_permissions_decide_what_a_user_sees(site, checkpoints, refreshes):
    address = re.search(r'href="\./(samples\?.*?)"', get(site, "?board=checkpoints").text)[1].replace("&amp;", "&")
    assert [get(site, address, user).status_code for user in (USER, "guest")] == [200, 404]
    page = get(site, "", "guest").text
    assert ("partner" in page, "checkpoints" in page) == (True, False)


@pytest.fixture(scope="module")
def page(site, browser):
    expect.set_options(timeout=PATIENCE_MS)
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(PATIENCE_MS)
    page.goto(site.airflow.url)
    page.locator("input[name=username]").fill(USER)
    page.locator("input[name=password]").fill(site.airflow.password)
    page.locator("button[type=submit]").click()
    expect(page.get_by_role("link", name="Leaderboard", exact=True)).to_be_visible()
    return page


def open_leaderboard(site, page, board):
    page.goto(site.airflow.url)
    page.get_by_role("link", name="Leaderboard", exact=True).click()
    frame = page.frame_locator("iframe")
    frame.get_by_label("Leaderboard").select_option(board)
    expect(frame.locator("input[name=board]")).to_have_value(board)
    return frame


def test_from_a_failed_gate_to_a_flipped_sample(site, checkpoints, refreshes, page):
    frame = open_leaderboard(site, page, "checkpoints")
    frame.get_by_role("link", name="Gate: fail").click()
    frame.get_by_role("link", name="12 got worse").click()
    sample = frame.locator("article").first
    for text in (SUMS[0]["question"], f"{MARKUP} The answer is 7.", f"{MARKUP} The answer is 8."):
        expect(sample).to_contain_text(text)
    expect(frame.locator("img")).to_have_count(0)

    expect(frame.locator("html")).to_have_css("color-scheme", "light")
    page.emulate_media(color_scheme="dark")
    expect(frame.locator("html")).to_have_css("color-scheme", "dark")


def test_from_a_failed_shard_to_its_task_and_back(site, checkpoints, refreshes, page):
    frame = open_leaderboard(site, page, "nightly")
    frame.get_by_role("link", name="last run failed").click()
    expect(frame.locator("#shards")).to_contain_text("key has expired")
    frame.get_by_role("link", name="infer task").first.click()
    index = refreshes.run.tasks()["infer", "partner / sums / 1 of 1"]["map_index"]
    expect(page).to_have_url(
        re.compile(rf"/dags/compass_leaderboard/runs/.+/tasks/evaluate.shard.infer/mapped/{index}")
    )
    expect(page.get_by_text("The key was refused").first).to_be_visible()

    page.get_by_role("link", name="Details").click()
    page.goto(page.get_by_role("link", name="Shards").get_attribute("href"))
    expect(page.locator("#shards")).to_contain_text("partner / sums / 1 of 1")
