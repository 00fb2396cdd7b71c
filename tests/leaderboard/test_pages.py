"""The leaderboard's pages, served and exported."""

import csv
import io
import re
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser

import httpx
import pytest

from airflow_compass.leaderboard import board_pages
from airflow_compass.leaderboard.database import Database
from airflow_compass.leaderboard.indexing import sync
from airflow_compass.leaderboard.routes import CSV, PAGES
from airflow_compass.leaderboard.run_identity import run_id
from airflow_compass.records.decisions import Origin
from airflow_compass.report.notification import Notification
from airflow_compass.report.result import outcome_of
from airflow_compass.store import find_run
from airflow_compass.store.heartbeat import Heartbeat, write_heartbeat
from airflow_compass.store.run_metadata import RunMetadata
from tests.support.project import files_holding
from tests.support.quizzes import quiz_spec, results, run_quiz
from tests.support.servers import completion, error

MARKUP = "=1+1\"'><img src=x onerror=alert(1)>{{7*7}}```<!channel>;DROP TABLE compass_runs;--"
GATES = [{"model": "new", "baseline": "old", "max_drop": 1}]


class ParsedPage(HTMLParser):
    """The tags, the links and the text of an HTML page."""

    def __init__(self, markup):
        super().__init__()
        self.tags = []
        self.links = []
        self.text = ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag != "link":
            self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def follow(client, link):
    assert link.startswith("./"), "nothing may come from elsewhere"
    return client.get(link.removeprefix("."))


def crawl(client):
    """Follow every link from the first page, and return each page's text by its link."""
    pages = {}
    pending_links = ["./"]
    while pending_links:
        link = pending_links.pop()
        if link in pages:
            continue
        response = follow(client, link)
        assert response.status_code == 200, response.text[-500:]
        pages[link] = response.text
        if CSV not in link:
            pending_links += ParsedPage(response.text).links
    return pages


def id_of(result):
    """The id under which the leaderboard knows a command's run."""
    return run_id(find_run(str(result.folder)))


def assign_to_dag(result, dag_id):
    """Make a command's run look as if this DAG's run "r" had planned it."""
    origin = Origin(dag_id=dag_id, run_id="r", task_id="plan", map_index=-1)
    RunMetadata(find_run(str(result.folder))).write_origin(origin)


def models_in(response):
    return re.findall(r'<th scope="row" data-order="(.*?)"', response.text)


@pytest.fixture
def hostile_run(project):
    """A run with markup, a formula and SQL in every name and text that can hold them. A model's name cannot."""
    rows = [{"question": f"{MARKUP}{index}", "answer": MARKUP, "part": MARKUP} for index in range(10)]
    project.jsonl("quiz.jsonl", rows)
    project.write("scorer.py", f"def score(response, reference, row):\n    return {{{MARKUP!r}: 'good' in response}}\n")
    dataset = {
        "name": "quiz",
        "path": "quiz.jsonl",
        "group_by": "part",
        "scorer": "scorer.py:score",
        "metrics": {MARKUP: {"higher_is_better": True}},
    }

    def recorded_model(name, reply, indexes):
        lines = [{"dataset": "quiz", "subset": MARKUP, "index": index, "response": MARKUP + reply} for index in indexes]
        file = project.jsonl(f"{name}{MARKUP.replace('{', '')}.jsonl", lines)
        return {"name": name, "backend": "recorded", "model": file.name}

    models = [
        recorded_model("old", "good", range(10)),
        recorded_model("new", "bad", range(10)),
        recorded_model("partial", "good", range(1, 10)) | {"optional": True},
    ]
    result = project.run(models=models, datasets=[dataset], gates=GATES)
    assert result.status == 3, result.err
    return result


def test_hostile_text_stays_text_in_every_page_the_csv_and_the_report(hostile_run, open_client):
    pages = crawl(open_client())
    assert {link.removeprefix("./").partition("?")[0] for link in pages} == set(PAGES)

    html_pages = [ParsedPage(text) for link, text in pages.items() if CSV not in link]
    report = ParsedPage((hostile_run.folder / "summary/report.html").read_text())
    for page in [*html_pages, report]:
        assert "img" not in page.tags
        assert page.tags.count("script") <= 1
    assert sum(MARKUP in page.text for page in html_pages) >= 6

    [csv_text] = [text for link, text in pages.items() if CSV in link]
    assert {row["metric"] for row in csv.DictReader(io.StringIO(csv_text))} == {f"'{MARKUP}"}


def test_hostile_parameters_stay_text(hostile_run, open_client):
    client = open_client()
    valid_parameters = {"run": id_of(hostile_run), "candidate": "new", "baseline": "old", "dataset": "quiz"}
    for route in PAGES.keys() - {CSV}:
        for name in ("board", "sort", "search", "model", "dataset", "status", "candidate", "metric", "page", "run"):
            response = client.get(f"/{route}", params=valid_parameters | {name: MARKUP})
            assert response.status_code in (200, 404)
            assert "img" not in ParsedPage(response.text).tags
    assert models_in(client.get("/")) == ["old", "new", "partial"]


def test_hostile_text_stays_text_in_notifications(hostile_run):
    run = find_run(str(hostile_run.folder))
    notification = Notification.from_result(outcome_of(run.gate()) | {"url": "/results"}, run.summary())
    assert MARKUP in notification.text

    email = ParsedPage(notification.html)
    assert MARKUP in email.text
    assert email.tags == ["h3", "pre", "p", "a"]

    assert notification.markdown.count("```") == 2
    assert "<" not in notification.markdown


def test_a_model_name_cannot_hold_markup(project):
    result = project.run(models=[project.recorded(["1"]) | {"name": MARKUP}], datasets=[project.sums()])
    assert result.status == 2
    assert "cannot name a file" in result.err


def test_a_viewer_sees_nothing_of_other_dags_runs(project, open_client):
    my_run = run_quiz(project, {"shared": "+---"})
    assign_to_dag(my_run, "mine")
    their_run = run_quiz(project, {"shared": "+++-", "secret": "++++"})
    assign_to_dag(their_run, "theirs")
    client = open_client(dag_ids=["mine"])

    all_text = "".join(crawl(client).values())
    assert "25.0" in all_text
    assert "75.0" not in all_text
    assert "secret" not in all_text

    def status_of(route, **parameters):
        models_and_dataset = {"candidate": "shared", "baseline": "shared", "dataset": "quiz"}
        return client.get(f"/{route}", params=models_and_dataset | parameters).status_code

    for route in ("run", "shards", "samples", "compare", "flips"):
        assert status_of(route, run=id_of(their_run)) == 404
    for route in ("compare", "flips"):
        assert status_of(route, run=id_of(my_run), baseline_run=id_of(their_run)) == 404
    assert status_of("dag-run", dag_id="mine", run_id="r") == 200
    assert status_of("dag-run", dag_id="theirs", run_id="r") == 404


def test_the_table_can_be_sorted_and_searched(project, open_client):
    run_quiz(project, {"a": {"x": "+-", "y": "+-"}, "b": {"x": "--", "y": "+-"}, "ab": {"x": "++"}})
    client = open_client()
    first_page = client.get("/")
    assert models_in(first_page) == ["a", "b", "ab"]

    [sort_by_x] = [link for link in ParsedPage(first_page.text).links if "sort=x" in link]
    assert models_in(follow(client, sort_by_x)) == ["ab", "a", "b"]
    assert models_in(follow(client, f"{sort_by_x}&reverse=1")) == ["b", "a", "ab"]
    assert models_in(client.get("/?search=B&sort=model")) == ["ab", "b"]


def test_the_cached_table_follows_each_change_of_the_runs_and_of_the_viewer(project, open_client, scripted):
    run_quiz(project, {"m": "+---"})
    # One app serves all the requests, so that its cache is shared among them.
    readable_dags = []
    client = open_client(dag_ids=readable_dags)
    command_line = ""

    def scores_for_reader_of(*dag_ids):
        readable_dags[:] = dag_ids
        sync(Database.in_folder(project.folder), [str(project.work_dir)])
        return re.findall(r"</i> <b>(.*?)</b>", client.get("/").text)

    assert scores_for_reader_of(command_line) == ["25.0"]

    response = error(500, "down")
    server = scripted(lambda _: response)
    spec = quiz_spec(project, {"m": "++++"}) | {"models": [server.model("m", retries=0)]}
    nightly_run = project.run(**spec)
    assign_to_dag(nightly_run, "nightly")
    assert scores_for_reader_of(command_line, "nightly") == ["25.0"]

    response = completion("1")
    assert project.run("--reuse", **spec).folder == nightly_run.folder
    assert scores_for_reader_of(command_line, "nightly") == ["100.0"]
    assert scores_for_reader_of(command_line) == ["25.0"]
    assert scores_for_reader_of() == []

    shutil.rmtree(nightly_run.folder)
    assert scores_for_reader_of(command_line, "nightly") == ["25.0"]


def test_samples_are_filtered_searched_and_paged(project, open_client):
    result = run_quiz(project, {"m": results(right=30, wrong=2) + "?"})
    client = open_client()

    def listed_indexes(**parameters):
        text = client.get("/samples", params={"run": id_of(result), **parameters}).text
        return [int(index) for index in re.findall(r"<b>quiz #(\d+)", text)]

    assert listed_indexes() == list(range(25))
    assert listed_indexes(page=2) == list(range(25, 33))
    assert listed_indexes(status="wrong") == [30, 31]
    assert listed_indexes(search="NO IDEA") == [32]
    assert listed_indexes(status="correct", search="n 3") == [3]


def test_history_draws_one_chart_for_each_protocol(project, open_client):
    run_quiz(project, {"m": "+++"})
    for marks in ("+---", "++--", "+++-"):
        run_quiz(project, {"m": marks})
    newer_line, older_line = re.findall(r'<polyline points="(.*?)"', open_client().get("/history").text)
    assert len(older_line.split()) == 1
    first_y, second_y, third_y = (float(point.split(",")[1]) for point in newer_line.split())
    # In SVG, y grows downwards. So these scores rise.
    assert first_y > second_y > third_y


def test_history_pages_its_points_and_says_when_it_leaves_out_old_ones(project, open_client, monkeypatch):
    def listed_scores(text):
        return re.findall(r'<td class="number">(.*?)<', text)

    monkeypatch.setattr(board_pages, "_MAX_POINTS_PER_MODEL", 3)
    monkeypatch.setattr(board_pages, "_POINTS_PER_PAGE", 2)
    for marks in ("----", "+---", "++--", "+++-"):
        run_quiz(project, {"m": marks, "other": "++++"})
    client = open_client()

    first_page = client.get("/history?model=m").text
    assert listed_scores(first_page) == ["75.00", "50.00"]
    assert first_page.count("<rect") == 3
    assert "newest 3" in first_page

    [next_link] = [link for link in ParsedPage(first_page).links if "page=2" in link]
    assert listed_scores(follow(client, next_link).text) == ["25.00"]


@pytest.mark.parametrize(("age_in_minutes", "state"), [(0, "running"), (30, "silent")])
def test_a_shards_progress_comes_from_its_heartbeat(project, open_client, age_in_minutes, state):
    result = run_quiz(project, {"m": "++++"})
    run = find_run(str(result.folder))
    (result.folder / "summary/summary.json").unlink()
    updated = datetime.now(UTC) - timedelta(minutes=age_in_minutes)
    write_heartbeat(run, run.plan().shards[0], Heartbeat(state="running", done=3, total=4, updated=updated, host={}))

    page = ParsedPage(open_client().get("/shards", params={"run": id_of(result)}).text)
    assert f"1 {state}" in page.text
    assert "3 of 4" in page.text


def test_an_export_holds_samples_only_when_asked(project):
    run_quiz(project, {"old": results(right=10), "new": results(wrong=10)}, gates=GATES)
    site = project.folder / "site"

    def export(*flags):
        assert project.compass("leaderboard", project.work_dir, "--export", site, *flags).status == 0
        for page in site.glob("*.html"):
            assert all((site / link).exists() for link in ParsedPage(page.read_text()).links)

    export("--samples")
    assert files_holding("quiz question 3", site)

    export()
    assert not files_holding("quiz question 3", site)
    assert not files_holding(str(project.folder), site)
    assert "100.0" in (site / "index.html").read_text()


@pytest.mark.slow
def test_an_export_sorts_and_follows_the_colour_scheme_without_a_server(project, browser):
    run_quiz(project, {"a": {"x": "++", "y": "+-"}, "b": {"x": "--", "y": "++"}})
    project.compass("leaderboard", project.work_dir, "--export", project.folder / "site")
    page = browser.new_page()
    page.goto((project.folder / "site/index.html").as_uri())

    def models_after_clicking_y():
        page.get_by_role("button", name="y", exact=True).click()
        return [cell.get_attribute("data-order") for cell in page.locator("tbody th").all()]

    assert models_after_clicking_y() == ["b", "a"]
    assert models_after_clicking_y() == ["a", "b"]

    background = "getComputedStyle(document.documentElement).backgroundColor"
    white = "rgb(255, 255, 255)"
    assert page.evaluate(background) == white
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != white


def test_the_command_serves_on_loopback_and_refuses_other_host_names(project):
    run_quiz(project, {"m": "+-"})
    command = [sys.executable, "-m", "airflow_compass", "leaderboard", project.work_dir, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[1]
            assert url.startswith("http://127.0.0.1:")
            assert models_in(httpx.get(url, timeout=60)) == ["m"]
            assert httpx.get(url, headers={"Host": "elsewhere.example"}).status_code == 400
        finally:
            server.send_signal(signal.SIGINT)


def test_a_folder_without_runs_is_refused(project):
    result = project.compass("leaderboard", project.folder)
    assert result.status == 2
    assert "There are no runs in" in result.err
