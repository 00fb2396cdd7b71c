"""The example DAGs on one real Airflow with its results in PostgreSQL, and then its UI in Chromium."""

import contextlib
import html
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from airflow_compass import Leaderboard
from airflow_compass.leaderboard.routes import PAGES
from scripts.local_airflow import ROOT, USER, LocalAirflow
from tests.leaderboard.databases import erase_database
from tests.support.airflow import AirflowApi, DagRun
from tests.support.project import files_holding, wait_until
from tests.support.servers import Response, ScriptedServer, completion, error

pytestmark = [pytest.mark.slow, pytest.mark.airflow]

EVALUATION_DAG = "compass_evaluate_checkpoint"
SUMS = [json.loads(line) for line in (ROOT / "dags/evals/data/sums.jsonl").read_text().splitlines()]
MARKUP = "<img src=x onerror=\"document.title='hacked'\">"
WEBHOOK_TOKEN = "bot-token-1"
BROWSER_TIMEOUT_MS = 90_000


class Gateway(ScriptedServer):
    """Serves the examples' models. All answer right except step-2, and every reply starts with markup."""

    def __init__(self):
        self.expired_models = set()
        models = [{"id": name} for name in ("production", "partner", "step-1", "step-2")]
        super().__init__(self._answer, listing=Response({"data": models}))

    def _answer(self, call):
        model = call.body["model"]
        if model in self.expired_models:
            return error(401, "The partner's key has expired.")
        [row] = [row for row in SUMS if row["question"] in call.body["messages"][-1]["content"]]
        answer = row["answer"] + 1 if model == "step-2" else row["answer"]
        return completion(f"{MARKUP} The answer is {answer}.")


@dataclass
class Deployment:
    """A running Airflow, and the servers that its Connections point to."""

    airflow: LocalAirflow
    api: AirflowApi
    dag_folder: Path
    gateway: Gateway
    lark_bot: ScriptedServer
    database_url: str

    def get_page(self, path, user=USER):
        """Log in as this user, and request a page of the leaderboard."""
        login = {"username": user, "password": self.airflow.password}
        token = httpx.post(f"{self.airflow.url}/auth/token", json=login, timeout=60).json()["access_token"]
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.get(f"{self.airflow.url}/compass/{path}", headers=headers, follow_redirects=True, timeout=60)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, postgres):
    erase_database(postgres)
    dag_folder = tmp_path_factory.mktemp("dags")
    shutil.copytree(ROOT / "dags/evals", dag_folder / "evals")
    for name in ("compass_on_checkpoint.py", "compass_leaderboard.py"):
        shutil.copy(ROOT / "dags" / name, dag_folder)

    with contextlib.ExitStack() as stack:
        gateway = stack.enter_context(Gateway())
        lark_bot = stack.enter_context(ScriptedServer(lambda _: Response({"code": 0})))
        webhook = f"{lark_bot.root}/hook/{WEBHOOK_TOKEN}"
        airflow = LocalAirflow(
            home=tmp_path_factory.mktemp("airflow"),
            dags=dag_folder,
            PYTHONPATH=str(ROOT),
            AIRFLOW__COMPASS__DATABASE_CONN_ID="results",
            AIRFLOW__CORE__AUTH_MANAGER="tests.leaderboard.one_dag_auth.OneDagAuthManager",
            AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS=f"{USER}:admin,guest:viewer",
            AIRFLOW_CONN_RESULTS=postgres,
            AIRFLOW_CONN_LLM_GATEWAY=json.dumps({"conn_type": "compass_openai", "host": gateway.url}),
            AIRFLOW_CONN_LARK_DEFAULT=json.dumps({"conn_type": "http", "host": webhook}),
        )
        (airflow.home / "passwords.json").write_text(json.dumps({USER: airflow.password, "guest": airflow.password}))
        airflow.migrate()
        stack.enter_context(airflow.running())
        yield Deployment(
            airflow=airflow,
            api=AirflowApi(airflow),
            dag_folder=dag_folder,
            gateway=gateway,
            lark_bot=lark_bot,
            database_url=postgres,
        )


def unpause(api, dag_id):
    wait_until(lambda: api.client.get(f"/dags/{dag_id}").is_success, pause=0.5)
    api.call("PATCH", f"/dags/{dag_id}", is_paused=False)


def wait_for_runs(api, dag_id, count):
    """Wait until the DAG has at least this many runs, and return them all in the order of their ids."""

    def run_ids():
        return sorted(run["dag_run_id"] for run in api.call("GET", f"/dags/{dag_id}/dagRuns")["dag_runs"])

    wait_until(lambda: len(run_ids()) >= count, seconds=600, pause=1)
    return [DagRun(api, dag_id, run_id) for run_id in run_ids()]


def wait_for_asset_id(api, name):
    def find_id():
        ids = {asset["name"]: asset["id"] for asset in api.call("GET", "/assets")["assets"]}
        return ids.get(name)

    return wait_until(find_id, pause=0.5)


@pytest.fixture(scope="module")
def checkpoint_runs(deployment):
    """The finished evaluations of the good checkpoint step-1 and of the bad checkpoint step-2."""
    api = deployment.api
    asset_id = wait_for_asset_id(api, "checkpoints")
    # The DAG is still paused, so Airflow itself starts no run for this event.
    api.call("POST", "/assets/events", asset_id=asset_id, extra={"model": "step-1"})
    unpause(api, "compass_on_checkpoint")
    api.call("POST", "/assets/events", asset_id=asset_id, extra={"model": "step-2"})
    runs = wait_for_runs(api, EVALUATION_DAG, count=2)
    assert [run.wait() for run in runs] == ["success", "success"]
    return runs


@dataclass
class NightlyRun:
    dag_run: DagRun
    state: str
    gateway_calls: list


@pytest.fixture(scope="module")
def second_night(deployment):
    """The second run of the nightly DAG. Since the first, the optional model has a new revision and an expired key."""
    unpause(deployment.api, "compass_leaderboard")
    assert deployment.api.start("compass_leaderboard").wait() == "success"

    spec = deployment.dag_folder / "evals/leaderboard.yaml"
    spec.write_text(spec.read_text().replace('"1", optional', '"2", optional'))
    deployment.gateway.expired_models.add("partner")
    earlier_calls = len(deployment.gateway.calls)
    dag_run = deployment.api.start("compass_leaderboard")
    state = dag_run.wait()
    return NightlyRun(dag_run, state, gateway_calls=deployment.gateway.calls[earlier_calls:])


def test_compass_on_checkpoint(deployment, checkpoint_runs):
    """Each checkpoint is evaluated once, and only the good one is promoted."""
    assert [run.states()["promote"] for run in checkpoint_runs] == ["success", "skipped"]
    [promotion] = (deployment.airflow.home / "models/promotions.jsonl").read_text().splitlines()
    assert "step-1" in json.loads(promotion)["source"]

    assert deployment.api.start("compass_on_checkpoint").wait() == "success"
    assert len(wait_for_runs(deployment.api, EVALUATION_DAG, count=2)) == 2


def test_lark_hears_of_each_verdict_and_its_token_is_not_stored(deployment, checkpoint_runs):
    titles = [call.body["card"]["header"]["title"]["content"] for call in deployment.lark_bot.calls]
    assert [title.partition(" (")[0] for title in titles] == ["checkpoints: inconclusive", "checkpoints: fail"]
    assert not files_holding(WEBHOOK_TOKEN, deployment.airflow.home)


def test_only_the_run_that_went_on_is_an_asset_event(deployment, checkpoint_runs):
    asset_id = wait_for_asset_id(deployment.api, f"compass/{EVALUATION_DAG}/evaluate")
    events = deployment.api.call("GET", f"/assets/events?asset_id={asset_id}&order_by=timestamp")["asset_events"]
    assert [event["extra"]["scores"]["candidate"] for event in events] == [{"sums": 100}]


def test_compass_leaderboard(deployment, second_night):
    """The nightly DAG asks only what is new, and keeps the scores of a model that failed."""
    assert second_night.state == "success"
    assert {call.body["model"] for call in second_night.gateway_calls} == {"partner"}

    table = Leaderboard(database=deployment.database_url).table("nightly").set_index("model")
    assert table["score"].to_dict() == {"partner": 100, "production": 100}
    partner_evaluated = table.loc["partner", "evaluated"]
    assert partner_evaluated < table.loc["production", "evaluated"]
    assert f"as of {partner_evaluated:%Y-%m-%d}" in deployment.get_page("?board=nightly").text


def test_clearing_summarize_doubles_nothing_and_a_lost_database_comes_back(deployment, second_night):
    def download_csv():
        return deployment.get_page("scores.csv?board=nightly").text

    board = Leaderboard(database=deployment.database_url)
    scores_before = board.scores("nightly")
    csv_before = download_csv()

    second_night.dag_run.clear("summarize")
    assert second_night.dag_run.wait() == "success"
    assert board.scores("nightly").equals(scores_before)

    erase_database(deployment.database_url)
    assert wait_until(lambda: download_csv() == csv_before, pause=1)


@pytest.mark.parametrize("route", [*PAGES, "dag-run", "docs", "openapi.json", "no/such/page"])
def test_every_route_needs_a_login(deployment, route):
    assert httpx.get(f"{deployment.airflow.url}/compass/{route}?page=x", timeout=60).status_code == 401


def test_dag_permissions_decide_what_a_user_sees(deployment, checkpoint_runs, second_night):
    scores_page = deployment.get_page("?board=checkpoints").text
    samples_path = html.unescape(re.search(r'href="\./(samples\?.*?)"', scores_page)[1])
    assert deployment.get_page(samples_path).status_code == 200
    assert deployment.get_page(samples_path, user="guest").status_code == 404

    guests_page = deployment.get_page("", user="guest").text
    assert "partner" in guests_page
    assert "checkpoints" not in guests_page


@pytest.fixture(scope="module")
def page(deployment, browser):
    """A browser tab that is logged in to Airflow as the admin."""
    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(BROWSER_TIMEOUT_MS)
    page.goto(deployment.airflow.url)
    page.locator("input[name=username]").fill(USER)
    page.locator("input[name=password]").fill(deployment.airflow.password)
    page.locator("button[type=submit]").click()
    expect(page.get_by_role("link", name="Leaderboard", exact=True)).to_be_visible()
    return page


def open_leaderboard(deployment, page, board):
    """Go from Airflow's home page to a leaderboard, and return the frame that shows it."""
    page.goto(deployment.airflow.url)
    page.get_by_role("link", name="Leaderboard", exact=True).click()
    frame = page.frame_locator("iframe")
    frame.get_by_label("Leaderboard").select_option(board)
    expect(frame.locator("input[name=board]")).to_have_value(board)
    return frame


def test_a_failed_gate_leads_to_the_samples_that_got_worse(deployment, checkpoint_runs, second_night, page):
    frame = open_leaderboard(deployment, page, "checkpoints")
    frame.get_by_role("link", name="Gate: fail").click()
    frame.get_by_role("link", name="12 got worse").click()
    sample = frame.locator("article").first
    for text in (SUMS[0]["question"], f"{MARKUP} The answer is 7.", f"{MARKUP} The answer is 8."):
        expect(sample).to_contain_text(text)
    expect(frame.locator("img")).to_have_count(0)

    expect(frame.locator("html")).to_have_css("color-scheme", "light")
    page.emulate_media(color_scheme="dark")
    expect(frame.locator("html")).to_have_css("color-scheme", "dark")


def test_a_failed_shard_leads_to_its_task_and_back(deployment, checkpoint_runs, second_night, page):
    shard = "partner / sums / 1 of 1"
    frame = open_leaderboard(deployment, page, "nightly")
    frame.get_by_role("link", name="last run failed").click()
    expect(frame.locator("#shards")).to_contain_text("key has expired")

    frame.get_by_role("link", name="infer task").first.click()
    map_index = second_night.dag_run.tasks()["infer", shard]["map_index"]
    task_url = re.compile(rf"/dags/compass_leaderboard/runs/.+/tasks/evaluate.shard.infer/mapped/{map_index}")
    expect(page).to_have_url(task_url)
    expect(page.get_by_text("The key was refused").first).to_be_visible()

    page.get_by_role("link", name="Details").click()
    page.goto(page.get_by_role("link", name="Shards").get_attribute("href"))
    expect(page.locator("#shards")).to_contain_text(shard)
