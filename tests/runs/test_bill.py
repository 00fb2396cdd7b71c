"""The summary's usage is what the server billed: each request once, and none left out."""

import itertools
import json
import shutil

import pytest

from airflow_compass.errors import StoreError
from airflow_compass.store import Location, RunFolder
from airflow_compass.store.ledger import Ledger
from tests.support.servers import Response, completion, error
from tests.support.thinkers import thinker

pytestmark = pytest.mark.usefixtures("short_waits")

# A token costs 1, so a scripted completion costs 15.
PRICES = {"input": 1e6, "output": 1e6}
GATES = [{"model": "api", "min_score": 0}]


@pytest.fixture
def billing(scripted):
    """Starts a server whose `billed` holds the tokens of each response that it has sent."""

    def start(respond=lambda call: completion("4")):
        billed = []

        def respond_and_bill(call):
            response = respond(call)
            if usage := response.body.get("usage"):
                billed.append(usage["prompt_tokens"] + usage["completion_tokens"])
            return response

        server = scripted(respond_and_bill)
        server.billed = billed
        return server

    return start


def totals(result, *keys):
    return tuple(sum(usage[key] for usage in result.summary["usage"]) for key in keys)


def assert_true_bill(result, server):
    assert server.billed
    assert totals(result, "replies", "cost") == (len(server.billed), sum(server.billed))


def under_two_scorers(project):
    dataset = project.sums()
    return [dataset, dataset | {"name": "again", "scorer": "exact"}]


@pytest.mark.parametrize(
    ("flags", "sharding"), [([], {"per_model": 1}), ([], {}), (["--max-num-workers", 2], {})], ids=str
)
def test_one_file_under_two_scorers_is_paid_once_and_saved_once(project, billing, flags, sharding):
    server = billing()
    spec = {"models": [server.model(prices=PRICES)], "datasets": under_two_scorers(project), "sharding": sharding}
    first = project.run(*flags, **spec)
    assert_true_bill(first, server)
    assert totals(first, "cached_replies", "saved") == (0, 0)
    assert totals(project.run(**spec), "replies", "cached_replies", "saved") == (0, 10, 150)


def test_two_names_of_one_model_and_equal_prompts_count_once(project, billing):
    server = billing()
    rows = [{"question": f"What is {number % 5} + 1?", "answer": 1} for number in range(10)]
    spec = {
        "models": [server.model(name, prices=PRICES) for name in ("one", "two")],
        "datasets": [{"name": "twice", "path": project.jsonl("twice.jsonl", rows).name}],
    }
    assert totals(project.run(**spec), "replies", "cost", "cached_replies") == (5, 75, 0)
    assert totals(project.run(**spec), "replies", "saved", "cached_replies") == (0, 75, 5)


def test_replies_that_a_new_run_takes_over_are_saved_once(project, billing):
    spec = {"models": [billing().model(prices=PRICES)], "datasets": under_two_scorers(project)}
    project.run(**spec, gates=GATES)
    shutil.rmtree(project.work_dir / ".cache")
    result = project.run("-r", **spec, gates=[{"model": "api", "min_score": 1}])
    assert totals(result, "replies", "cached_replies", "saved") == (0, 10, 150)


def test_a_run_of_the_same_name_in_another_work_dir_pays_for_itself(project, billing):
    spec = {"models": [billing().model(prices=PRICES)], "cache_dir": str(project.folder / "cache")}
    first = project.run(**spec, datasets=[project.sums(4)])
    project.work_dir = project.folder / "other"
    second = project.run(**spec, datasets=[project.sums(10)])
    second.folder.rename(second.folder.with_name(first.folder.name))
    result = project.compass("run", "-w", project.work_dir, "-r", first.folder.name, "-m", "viz")
    assert totals(result, "replies", "cached_replies") == (6, 4)


def test_every_try_of_a_shard_counts_with_its_failures(project, billing):
    faults = iter(
        [
            completion(None, "tool_calls", tool_calls=[{"function": {"name": "add"}}]),
            completion("4", "gave_up"),
            completion("4", images=["drawn"]),
            error(400, "No."),
        ]
    )
    server = billing(lambda call: next(faults, completion("4")))
    spec = {"models": [server.model(prices=PRICES)], "datasets": [project.sums()]}
    first = project.run(**spec)
    assert first.status == 1
    assert_true_bill(first, server)
    second = project.run("-r", **spec)
    assert (second.status, len(server.billed)) == (0, 13)
    assert_true_bill(second, server)


@pytest.mark.parametrize("style", ["field", "closing tag"])
def test_trials_and_first_attempts_without_room_count(project, billing, style):
    server = billing(thinker(style, thoughts=700))
    result = project.run(models=[server.model(prices=PRICES)], datasets=[project.sums(20)])
    assert len(server.billed) > 20
    assert_true_bill(result, server)


def test_a_reply_that_the_last_of_the_money_cuts_off_counts(project, billing):
    server = billing(thinker())
    model = server.model(prices=PRICES, reasoning=True)
    result = project.run(models=[model], datasets=[project.sums(4)], max_cost=8000)
    assert (result.status, len(server.billed)) == (1, 3)
    assert_true_bill(result, server)


@pytest.mark.parametrize(("recount", "status"), [(3000, 0), (1100, 1)])
def test_the_request_that_recounts_a_prompt_counts(project, billing, recount, status):
    counts = iter([1100, recount])
    server = billing(
        lambda call: Response(completion("4").body | {"usage": {"prompt_tokens": next(counts), "completion_tokens": 1}})
    )
    rows = [{"question": "A long question. " * 700, "answer": 4}]
    dataset = {"name": "long", "path": project.jsonl("long.jsonl", rows).name}
    result = project.run(models=[server.model(prices=PRICES)], datasets=[dataset])
    assert (result.status, len(server.billed)) == (status, 2)
    assert_true_bill(result, server)


def test_a_judges_equal_queries_count_once_and_its_unreadable_replies_count(project, billing):
    unreadable = iter([completion("Hm.")] * 4)
    server = billing(lambda call: next(unreadable, completion("Grade: A")))
    dataset = project.sums(1, name="quiz", scorer="judge")
    spec = {
        "models": [project.recorded(["It is 4."], name=name) for name in ("one", "two")],
        "datasets": [dataset],
        "judge": server.model("judge", prices=PRICES),
    }
    project.run(**spec)
    result = project.run("-r", **spec)
    assert (result.status, len(server.billed)) == (0, 5)
    assert_true_bill(result, server)
    assert totals(project.run(**spec), "replies", "cached_replies") == (0, 1)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_receipts_make_up_for_a_bill_that_is_behind_or_damaged(project, billing, monkeypatch, is_damaged):
    server = billing()
    spec = {"models": [server.model(prices=PRICES)], "datasets": under_two_scorers(project)}
    write = Location.write

    def write_as_if_killed(file, content, **options):
        if b'"is_open": true' in content and is_damaged:
            content = content.replace(b"api", b"apy")
        if b'"is_open": false' not in content:
            write(file, content, **options)

    monkeypatch.setattr(Location, "write", write_as_if_killed)
    result = project.run(**spec)
    assert_true_bill(result, server)
    [bill] = (result.folder / "bills").iterdir()
    assert any(f"{bill} is damaged" in notice for notice in result.summary["notices"]) == is_damaged


def test_a_request_without_an_answer_is_named_and_not_priced(project, scripted):
    numbers = itertools.count()
    server = scripted(lambda call: completion("4") if next(numbers) else None)
    result = project.run(models=[server.model(prices=PRICES, options={"timeout": 1})], datasets=[project.sums(1)])
    assert totals(result, "replies", "cost", "unanswered_requests") == (1, 15, 1)
    assert "may have billed" in result.out


@pytest.mark.parametrize("count", [0, -1, "n/a", 10**9])
def test_max_cost_holds_and_the_bill_says_that_it_is_estimated(project, scripted, count):
    # Each reply has really taken all of its 50 tokens, most of them unseen.
    usage = {"prompt_tokens": count, "completion_tokens": count}
    server = scripted(lambda call: Response(completion("It is 4.").body | {"usage": usage}))
    model = server.model(prices={"input": 0, "output": 1e6}, generation={"max_tokens": 50})
    spec = {"models": [model], "datasets": [project.sums(40)]}
    stopped = project.run(**spec, max_cost=1000)
    assert (stopped.status, len(server.calls)) == (1, 20)
    assert "usage is missing or absurd" in stopped.err

    result = project.run("-r", **spec, max_cost=2000)
    assert (result.status, len(server.calls)) == (0, 40)
    assert totals(result, "replies", "estimated_replies", "cost") == (40, 40, 80)
    for shown in (result.out, (result.folder / "summary/report.html").read_text()):
        assert "~80.00" in shown
        assert "missing or absurd for 40 of 40 replies" in shown
    assert totals(project.run(**spec), "estimated_cached_replies", "saved") == (40, 80)


@pytest.mark.parametrize("count", [0, 10**9])
def test_absurd_usage_neither_gives_nor_withholds_room_to_reason(project, scripted, count):
    def respond(call):
        return Response(thinker(thoughts=thoughts)(call).body | {"usage": {"completion_tokens": count}})

    for thoughts, most_requests in ((0, 20), (700, 40)):
        server = scripted(respond)
        assert project.run(models=[server.model()], datasets=[project.sums(20)]).row()["score"] == 100
        assert len(server.calls) <= most_requests
        assert any(call.body["max_tokens"] > 512 for call in server.calls) == bool(thoughts)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:20],
        lambda content: "",
        lambda content: content.replace('"claimed": 1', '"claimed": 0'),
        lambda content: json.dumps({"format": 1, "claimed": -5}),
        lambda content: json.dumps({"format": 1}),
    ],
)
def test_a_damaged_spending_file_is_named_and_nothing_more_is_bought(project, billing, damage):
    server = billing()
    model = server.model(prices={"input": 0, "output": 1e5}, generation={"max_tokens": 5})
    spec = {"models": [model], "datasets": [project.sums()], "max_cost": 1.2}
    [file] = (project.run(**spec).folder / "spending").iterdir()
    file.write_text(damage(file.read_text()))
    result = project.run("-r", **spec)
    assert (result.status, len(server.calls)) == (1, 2)
    assert f"{file} is damaged" in result.err


def test_replies_in_flight_are_kept_when_the_ledger_cannot_be_written(project, billing, monkeypatch):
    server = billing()
    model = server.model(prices={"input": 0, "output": 1e6}, generation={"max_tokens": 5})
    spec = {"models": [model], "datasets": [project.sums(100)], "max_cost": 1000}
    write, claims = Location.write, itertools.count()

    def fail_after_six_claims(file, content, **options):
        if file.parent.name == "spending" and next(claims) >= 6:
            raise StoreError("The store is down.")
        write(file, content, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Location, "write", fail_after_six_claims)
        stopped = project.run(**spec)
    assert (stopped.status, "The store is down." in stopped.err) == (1, True)
    assert 16 < len(server.calls) < 100
    result = project.run("-r", **spec)
    assert (result.status, len(server.calls), totals(result, "replies")) == (0, 100, (100,))


def test_what_many_shards_claim_ahead_leaves_money_for_the_last(tmp_path):
    run = RunFolder(Location.of(tmp_path))
    assert all(Ledger(run, limit=1000).reserve(0.1) for _ in range(80))
