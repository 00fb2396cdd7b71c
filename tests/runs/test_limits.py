"""The limits of a spec, names that are too long for a file, and forecasts of large runs."""

import json
import re
from fractions import Fraction
from math import comb
from pathlib import Path

import pytest

from airflow_compass import CompassError, limits
from airflow_compass.file_names import file_name
from airflow_compass.quality.suites import read_suite
from airflow_compass.spec import load_spec
from airflow_compass.stats.repeats import estimators
from tests.support.servers import completion
from tests.support.thinkers import thinker

PRICES = {"input": 1000, "output": 2000}
SAMPLED = {"temperature": 0.7}
BILLION = 10**9


@pytest.fixture
def server(scripted):
    return scripted(lambda call: completion("4"))


def forecast(result):
    """Return the requests, the cached ones and the cost in the total of a dry run."""
    assert result.status == 0, result.err
    _, requests, cached, _, _, cost = next(line for line in result.out.splitlines() if line.startswith("total")).split()
    return int(requests), int(cached), None if cost == "-" else float(cost.replace(",", ""))


def test_the_docs_state_each_limit_with_its_value():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    rows = re.findall(r"^\|[^|]+\| ([^|]+?) <!-- (MAX_\w+) --> \|", page, re.M)
    stated = {name: text for text, name in rows}
    assert stated == {
        name: limits.size_text(value) if name.endswith("_BYTES") else f"{value:,}"
        for name, value in vars(limits).items()
        if name.startswith("MAX_")
    }


@pytest.mark.parametrize(
    ("top", "model", "dataset", "message"),
    [
        ({"sharding": {"per_model": BILLION}}, {}, {}, "sharding.per_model is 1000000000, and the limit is 100,000"),
        ({"outputs": {"parts": BILLION}}, {}, {}, "outputs.parts is"),
        ({}, {"sharding": {"per_dataset": BILLION}}, {}, "models[0].sharding.per_dataset is"),
        ({}, {"generation": {"max_tokens": 10**400}}, {}, "models[0].generation.max_tokens is"),
        ({}, {"options": {"timeout": 1e300}}, {}, "models[0].options.timeout is"),
        ({}, {"concurrency": BILLION}, {}, "models[0].concurrency"),
        ({}, {"name": "a" * 501}, {}, "a name has at most 500 characters"),
        ({}, {}, {"shots": BILLION}, "datasets[0].shots is"),
        ({}, {}, {"repeats": 2000, "k": list(range(1, 1002))}, "datasets[0].k"),
        ({}, {}, {"scorer": {"cascade": [{"math": {"timeout": BILLION}}]}}, "datasets[0].scorer: its timeout is"),
        ({}, {}, {"repeats": 10_000}, "1,001 samples times 10,000 repeats"),
        ({}, {}, {"name": "needle", "path": None, "subsets": ["1000000k"]}, "the limit is 10,000,000"),
        ({}, {}, {"name": "needle", "path": None, "subsets": ["5m", "6m"]}, "add up to 11,000,000 words"),
        ({}, {}, {"name": "kv_retrieval", "path": None, "subsets": ["1m"]}, "the limit is 200,000"),
    ],
)
def test_a_number_past_its_limit_is_refused_by_its_key(project, server, top, model, dataset, message):
    result = project.run(models=[server.model() | model], datasets=[project.sums(1001) | dataset], **top)
    assert (result.status, server.calls) == (2, [])
    assert message in result.err


@pytest.mark.parametrize(
    ("limit", "at_limit", "keys", "message"),
    [
        ("MAX_SHARDS", 20, {}, "this would make 20 shards"),
        ("MAX_RUN_REQUESTS", 20, {}, "multiply to 20"),
        ("MAX_SHOTS_AMONG_QUESTIONS", 4, {"shots": 4}, "shots is 4, and the limit is 3"),
        ("MAX_SHOTS", 11, {"examples": "examples.jsonl"}, "holds 11 examples"),
    ],
)
def test_what_the_numbers_multiply_to_is_limited(project, server, monkeypatch, limit, at_limit, keys, message):
    project.sums(11, name="examples")
    models = [server.model("one"), server.model("two")]
    spec = {"models": models, "datasets": [project.sums(10, **keys)], "sharding": {"max_samples": 1}}
    monkeypatch.setattr(limits, limit, at_limit)
    assert forecast(project.run("--dry-run", **spec))[0] == 20
    monkeypatch.setattr(limits, limit, at_limit - 1)
    assert message in project.run("--dry-run", **spec).err


def test_a_flag_past_its_limit_is_refused(project, capsys):
    with pytest.raises(SystemExit):
        project.compass("run", "spec.yaml", "--max-num-workers", BILLION)
    assert "--max-num-workers: the limit is 10,000" in capsys.readouterr().err


def doubling(first, template):
    return f"a0: &a0 {first}\n" + "".join(f"a{n}: &a{n} {template.replace('@', f'*a{n - 1}')}\n" for n in range(1, 20))


@pytest.mark.parametrize("read", [load_spec, read_suite])
@pytest.mark.parametrize(
    "text",
    [
        doubling("x", "[@, @]"),
        doubling("{x: 1}", "{<<: [@, @]}"),
        "a: &a [*a]",
        f"a: &a {'x' * 999}\nb: [{'*a,' * 99}]",
    ],
    ids=["lists", "merge keys", "a loop", "a long text"],
)
def test_aliases_count_as_written_out(project, monkeypatch, read, text):
    monkeypatch.setattr(limits, "MAX_SPEC_VALUES", 2000)
    monkeypatch.setattr(limits, "MAX_SPEC_CHARACTERS", 50_000)
    with pytest.raises(CompassError, match=r"big\.yaml: a spec holds at most"):
        read(str(project.write("big.yaml", text)))


def test_a_data_file_that_is_given_as_the_spec_is_not_read(project):
    with project.write("data.json", "").open("wb") as file:
        file.truncate(2**33)
    assert "data.json: a spec holds at most 4 MiB" in project.compass("run", file.name).err


def test_a_name_that_fits_keeps_its_file():
    assert file_name("模" * 83, "_.json") == "模" * 83 + "_.json"
    assert file_name("模" * 85) == "模" * 85
    assert len(file_name("模" * 84, ".json").encode()) <= 255


@pytest.mark.parametrize("start", ["模" * 90, "a" * 300, "模" * 82], ids=["chinese", "latin", "all but its suffix"])
def test_long_names_get_files_of_their_own(project, server, start):
    models = [server.model(f"{start}{number}") for number in (1, 2)]
    datasets = [project.sums(40) | {"name": f"{start}{number}"} for number in (3, 4)]
    outputs = {"station": "station", "repeat_analysis": True, "parts": 2}
    result = project.run(name=start, models=models, datasets=datasets, outputs=outputs)
    assert result.status == 0, result.err
    assert {row["model"] for row in result.summary["rows"]} == {f"{start}1", f"{start}2"}
    for pattern, count in (("predictions/*/*.json", 8), ("results/*/*.json", 4), ("logs/infer/*/*.out", 8)):
        assert len(list(result.folder.glob(pattern))) == count

    asked = len(server.calls)
    spec = project.spec(name=start, models=models, datasets=datasets, outputs={"station": "station"})
    assert project.compass("run", spec, "--read-from-station", "-w", project.folder / "other").status == 0
    assert len(server.calls) == asked
    assert project.compass("run", spec, "--dump-only-message-path", project.folder / "prompts").status == 0
    assert len(list(project.folder.glob("prompts/*/*.jsonl"))) == 4


def test_ten_million_requests_are_forecast_with_those_that_are_cached(project, server):
    model = server.model(prices=PRICES, generation=SAMPLED | {"max_tokens": 5})
    once = forecast(project.run("--dry-run", models=[model], datasets=[project.sums(1000)]))
    assert forecast(project.run("--dry-run", models=[model], datasets=[project.sums(1000, repeats=10_000)])) == (
        10_000_000,
        0,
        pytest.approx(10_000 * once[2], rel=1e-4),
    )
    project.run(models=[model], datasets=[project.sums(2, repeats=40)])
    result = project.run("--dry-run", models=[model], datasets=[project.sums(20, repeats=10_000)])
    assert forecast(result)[:2] == (200_000, 80)


def test_models_share_a_forecast_only_if_their_settings_are_equal(project, server):
    model = server.model(prices=PRICES, generation={"max_tokens": 5})
    dearer = model | {"name": "dearer", "prices": {"input": 3000, "output": 6000}}
    one = forecast(project.run("--dry-run", models=[model], datasets=[project.sums()]))
    models = [model, model | {"name": "next", "revision": "2"}, dearer]
    assert forecast(project.run("--dry-run", models=models, datasets=[project.sums()]))[2] == pytest.approx(5 * one[2])


@pytest.mark.parametrize("style", ["field", "closing tag"])
def test_the_cost_at_most_holds_for_a_model_that_turns_out_to_reason(project, scripted, style):
    spec = {"models": [scripted(thinker(style, thoughts=32_000)).model(prices=PRICES)], "datasets": [project.sums(3)]}
    dry_run = project.run("--dry-run", **spec)
    [usage] = project.run(**spec).summary["usage"]
    assert 0.9 * forecast(dry_run)[2] < usage["cost"] <= forecast(dry_run)[2]

    spec["models"][0] |= {"reasoning": False, "revision": "2"}
    plain = project.run("--dry-run", **spec)
    assert "room to reason" not in plain.out
    assert f"Without that room it is at most {forecast(plain)[2]:.2f}" in dry_run.out


def test_ten_thousand_repeats_are_scored_and_exported(project):
    replies = [{"dataset": "sums", "index": 0, "repeat": n, "response": str(4 + n % 2)} for n in range(10_000)]
    model = {"name": "old", "backend": "recorded", "model": project.jsonl("replies.jsonl", replies).name}
    result = project.run(models=[model], datasets=[project.sums(1, repeats=10_000, k=[2, 5000])])
    assert result.row(metric="pass@2")["score"] == pytest.approx(100 * (1 - 5000 * 4999 / (10_000 * 9999)))
    assert 0 < result.row(metric="mG-Pass@5000")["score"] < 1
    records = json.loads((result.folder / "predictions/old/sums.json").read_text())
    assert [record["prediction"] for record in records.values()] == [reply["response"] for reply in replies]


def test_the_chances_of_repeats_are_exact():
    for right in range(13):
        for k in range(2, 13):
            for share in (0.25, 0.5, 1.0):
                draws = sum(
                    comb(right, hits) * comb(12 - right, k - hits) for hits in range(k + 1) if hits >= k * share
                )
                assert estimators(12, [k])[f"G-Pass@{k}_{share}"](12, right) == float(Fraction(draws, comb(12, k)))
