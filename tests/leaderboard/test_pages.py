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
from airflow_compass.leaderboard.indexing import run_id, sync
from airflow_compass.leaderboard.routes import CSV, PAGES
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


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src") and tag != "link"]

    def handle_data(self, data):
        self.text += data


def crawl(client, *starts):
    pages, pending = {}, ["./", *starts]
    while pending:
        if (address := pending.pop()) not in pages:
            assert address.startswith("./"), "nothing may come from elsewhere"
            pages[address] = response = client.get(address[1:])
            assert response.status_code == 200, response.text[-500:]
            pending += Page(response.text).links if CSV not in address else []
    return pages


def key_of(result):
    return run_id(find_run(str(result.folder)))


def models_in(response):
    return re.findall(r'<th scope="row" data-order="(.*?)"', response.text)


@pytest.fixture
def hostile(project):
    """Markup, a formula and SQL in each thing that can hold them. A model's own name cannot."""
    project.jsonl("quiz.jsonl", [{"question": f"{MARKUP}{n}", "answer": MARKUP, "part": MARKUP} for n in range(10)])
    project.write("own.py", f"def score(response, reference, row):\n    return {{{MARKUP!r}: 'good' in response}}\n")
    models = []
    for name, reply in (("old", "good"), ("new", "bad"), ("partial", "good")):
        lines = [{"dataset": "quiz", "subset": MARKUP, "index": n, "response": MARKUP + reply} for n in range(10)]
        file = project.jsonl(f"{name}{MARKUP.replace('{', '')}.jsonl", lines[name == "partial" :])
        models.append({"name": name, "backend": "recorded", "model": file.name, "optional": name == "partial"})
    dataset = {"name": "quiz", "path": "quiz.jsonl", "group_by": "part", "scorer": "own.py:score"}
    dataset["metrics"] = {MARKUP: {"higher_is_better": True}}
    result = project.run(models=models, datasets=[dataset], gates=GATES)
    assert result.status == 3, result.err
    return result


def test_hostile_text_stays_text_in_every_page_the_csv_and_the_report(hostile, client):
    pages = crawl(client())
    assert {address[2:].partition("?")[0] for address in pages} == set(PAGES)
    documents = [response.text for address, response in pages.items() if CSV not in address]
    for page in map(Page, [*documents, (hostile.folder / "summary/report.html").read_text()]):
        assert "img" not in page.tags
        assert page.tags.count("script") <= 1
    assert sum(MARKUP in Page(document).text for document in documents) >= 6
    [table] = [response.text for address, response in pages.items() if CSV in address]
    assert {row["metric"] for row in csv.DictReader(io.StringIO(table))} == {f"'{MARKUP}"}


def test_hostile_parameters_stay_text(hostile, client):
    app, names = client(), ("board", "sort", "search", "model", "dataset", "status", "candidate", "metric", "page")
    known = {"run": key_of(hostile), "candidate": "new", "baseline": "old", "dataset": "quiz"}
    for route in PAGES.keys() - {CSV}:
        for name in (*names, "run"):
            response = app.get(f"/{route}", params=known | {name: MARKUP})
            assert response.status_code in (200, 404)
            assert "img" not in Page(response.text).tags
    assert models_in(app.get("/")) == ["old", "new", "partial"]


def test_hostile_text_stays_text_in_messages(hostile):
    run = find_run(str(hostile.folder))
    message = Notification.from_result(outcome_of(run.gate()) | {"url": "/results"}, run.summary())
    assert MARKUP in message.text
    assert MARKUP in Page(message.html).text
    assert Page(message.html).tags == ["h3", "pre", "p", "a"]
    assert (message.markdown.count("```"), "<" in message.markdown) == (2, False)


def test_a_model_name_cannot_hold_markup(project):
    result = project.run(models=[project.recorded(["1"]) | {"name": MARKUP}], datasets=[project.sums()])
    assert (result.status, "cannot name a file" in result.err) == (2, True)


def test_a_viewer_sees_nothing_of_other_dags_runs(project, client):
    keys = {}
    for dag_id, models in (("mine", {"shared": "+---"}), ("theirs", {"shared": "+++-", "secret": "++++"})):
        result = run_quiz(project, models)
        origin = Origin(dag_id=dag_id, run_id="r", task_id="plan", map_index=-1)
        RunMetadata(find_run(str(result.folder))).write_origin(origin)
        keys[dag_id] = key_of(result)
    app = client(lambda: lambda dag_ids: ["mine"])
    everything = "".join(response.text for response in crawl(app).values())
    assert ("25.0" in everything, "75.0" in everything, "secret" in everything) == (True, False, False)
    sides = {"candidate": "shared", "baseline": "shared", "dataset": "quiz"}
    for route in ("run", "shards", "samples", "compare", "flips"):
        assert app.get(f"/{route}", params=sides | {"run": keys["theirs"]}).status_code == 404
    for route in ("compare", "flips"):
        assert (
            app.get(f"/{route}", params=sides | {"run": keys["mine"], "baseline_run": keys["theirs"]}).status_code
            == 404
        )
    statuses = [app.get("/dag-run", params={"dag_id": dag_id, "run_id": "r"}).status_code for dag_id in keys]
    assert statuses == [200, 404]


def test_the_table_sorts_and_finds(project, client):
    run_quiz(project, {"a": {"x": "+-", "y": "+-"}, "b": {"x": "--", "y": "+-"}, "ab": {"x": "++"}})
    app = client()
    [by_x] = [link for link in Page(app.get("/").text).links if "sort=x" in link]
    assert models_in(app.get("/")) == ["a", "b", "ab"]
    assert models_in(app.get(by_x[1:])) == ["ab", "a", "b"]
    assert models_in(app.get(by_x[1:] + "&reverse=1")) == ["b", "a", "ab"]
    assert models_in(app.get("/?search=B&sort=model")) == ["ab", "b"]


def test_the_table_follows_each_change_of_the_runs_and_of_the_viewer(project, client, scripted):
    def shown(*dag_ids):
        allowed[:] = dag_ids
        sync(Database.in_folder(project.folder), [str(project.work_dir)])
        return re.findall(r"</i> <b>(.*?)</b>", app.get("/").text)

    allowed = []
    run_quiz(project, {"m": "+---"})
    app = client(lambda: lambda dag_ids: allowed)
    assert shown("") == ["25.0"]
    answers = [error(500, "down")]
    server = scripted(lambda call: answers[-1])
    spec = quiz_spec(project, {"m": "++++"}) | {"models": [server.model("m", retries=0)]}
    later = project.run(**spec)
    RunMetadata(find_run(str(later.folder))).write_origin(Origin(dag_id="d", run_id="r", task_id="plan", map_index=-1))
    assert shown("", "d") == ["25.0"]
    answers.append(completion("1"))
    assert project.run("--reuse", **spec).folder == later.folder
    assert (shown("", "d"), shown(""), shown()) == (["100.0"], ["25.0"], [])
    shutil.rmtree(later.folder)
    assert shown("", "d") == ["25.0"]


def test_samples_are_filtered_searched_and_paged(project, client):
    key, app = key_of(run_quiz(project, {"m": results(30, 2) + "?"})), client()

    def found(**parameters):
        text = app.get("/samples", params={"run": key, **parameters}).text
        return [int(index) for index in re.findall(r"<b>quiz #(\d+)", text)]

    assert (found(), found(page=2)) == (list(range(25)), list(range(25, 33)))
    assert (found(status="wrong"), found(search="NO IDEA"), found(status="correct", search="n 3")) == (
        [30, 31],
        [32],
        [3],
    )


def test_history_draws_one_chart_for_each_protocol(project, client):
    run_quiz(project, {"m": "+++"})
    for marks in ("+---", "++--", "+++-"):
        run_quiz(project, {"m": marks})
    lines = re.findall(r'<polyline points="(.*?)"', client().get("/history").text)
    heights = [[float(point.split(",")[1]) for point in line.split()] for line in lines]
    assert [len(own) for own in heights] == [3, 1]
    assert heights[0] == sorted(set(heights[0]), reverse=True)


def test_history_pages_its_points_and_says_when_it_leaves_out_old_ones(project, client, monkeypatch):
    monkeypatch.setattr(board_pages, "_MAX_POINTS_PER_MODEL", 3)
    monkeypatch.setattr(board_pages, "_POINTS_PER_PAGE", 2)
    for marks in ("----", "+---", "++--", "+++-"):
        run_quiz(project, {"m": marks, "other": "++++"})
    app = client()
    first = app.get("/history?model=m").text
    [following] = [link for link in Page(first).links if "page=2" in link]
    listed = [re.findall(r'<td class="number">(.*?)<', text) for text in (first, app.get(following[1:]).text)]
    assert listed == [["75.00", "50.00"], ["25.00"]]
    assert (first.count("<rect"), "newest 3" in first) == (3, True)


@pytest.mark.parametrize(("age", "state"), [(0, "running"), (30, "silent")])
def test_a_shards_progress_comes_from_its_heartbeat(project, client, age, state):
    result = run_quiz(project, {"m": "++++"})
    run = find_run(str(result.folder))
    (result.folder / "summary/summary.json").unlink()
    updated = datetime.now(UTC) - timedelta(minutes=age)
    write_heartbeat(run, run.plan().shards[0], Heartbeat(state="running", done=3, total=4, updated=updated, host={}))
    text = Page(client().get("/shards", params={"run": key_of(result)}).text).text
    assert f"1 {state}" in text
    assert "3 of 4" in text


def test_an_export_holds_samples_only_when_asked(project):
    run_quiz(project, {"old": results(10), "new": results(0, 10)}, gates=GATES)
    site = project.folder / "site"
    for flags in (["--samples"], []):
        assert project.compass("leaderboard", project.work_dir, "--export", site, *flags).status == 0
        assert bool(files_holding("quiz question 3", site)) == bool(flags)
        assert all((site / link).exists() for page in site.glob("*.html") for link in Page(page.read_text()).links)
    assert not files_holding(str(project.folder), site)
    assert "100.0" in (site / "index.html").read_text()


@pytest.mark.slow
def test_an_export_sorts_and_follows_the_colour_scheme_without_a_server(project, browser):
    run_quiz(project, {"a": {"x": "++", "y": "+-"}, "b": {"x": "--", "y": "++"}})
    project.compass("leaderboard", project.work_dir, "--export", project.folder / "site")
    page = browser.new_page()
    page.goto((project.folder / "site/index.html").as_uri())
    orders = []
    for _ in range(2):
        page.get_by_role("button", name="y", exact=True).click()
        orders.append([own.get_attribute("data-order") for own in page.locator("tbody th").all()])
    assert orders == [["b", "a"], ["a", "b"]]
    background = "getComputedStyle(document.documentElement).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert light == "rgb(255, 255, 255)" != page.evaluate(background)


def test_the_command_serves_on_loopback_under_its_own_name_only(project):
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
    assert (result.status, "There are no runs in" in result.err) == (2, True)
