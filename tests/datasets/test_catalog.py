"""The best-known entries are whole and score as published, and their files are fetched safely."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_compass import CompassError
from airflow_compass.datasets import load_dataset
from airflow_compass.datasets.files.sources import fetch
from airflow_compass.spec import DatasetSpec
from tests.support.servers import Response

GSM8K_RIGHT_ANSWERS = {"6b_finetuning": 286, "6b_verification": 515, "175b_finetuning": 458, "175b_verification": 742}


def test_the_recorded_gsm8k_runs_score_as_their_authors_flagged_them(project, data_dir):
    file = data_dir / "openai/grade-school-math/grade_school_math/data/example_model_solutions.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    models = [project.recorded([row[name]["solution"] for row in rows], "gsm8k", name) for name in GSM8K_RIGHT_ANSWERS]
    result = project.run(models=models, datasets=["gsm8k"])
    differing = [
        (sample["model"], sample["index"], sample["response"][-80:], sample["reference"])
        for sample in project.samples()
        if (sample["status"] == "correct") != rows[sample["index"]][sample["model"]]["is_correct"]
    ]
    assert differing == []
    assert {
        row["model"]: round(row["score"] / 100 * len(rows)) for row in result.summary["rows"]
    } == GSM8K_RIGHT_ANSWERS


def test_mmlu_is_whole_and_each_subject_shares_one_prefix(data_dir):
    samples = load_dataset(DatasetSpec(name="mmlu"), 0).samples
    assert len(samples) == 14_042
    assert len({sample.subset for sample in samples}) == 57
    assert {len(sample.choices) for sample in samples} == {4}
    assert len({sample.preamble.digest for sample in samples if sample.subset == "anatomy"}) == 1


def test_alpacaeval_is_whole_although_two_of_its_baseline_answers_are_empty(data_dir):
    samples = load_dataset(DatasetSpec(name="alpaca_eval"), 0).samples
    assert len(samples) == 805
    assert [sample.index for sample in samples if sample.reference == "(no reply)"] == [247, 504]


def test_first_takes_the_head_of_each_subset(data_dir):
    samples = load_dataset(DatasetSpec(name="m", from_="mmlu", subsets=["virology", "anatomy"], first=2), 0).samples
    assert [(sample.subset, sample.index) for sample in samples] == [
        (subset, index) for subset in ("anatomy", "virology") for index in range(2)
    ]


def test_a_models_max_tokens_below_the_catalogs_is_noticed(project, fake_llm, data_dir):
    model = fake_llm().model(generation={"max_tokens": 8})
    assert "below the catalog's 512" in project.run(models=[model], datasets=[{"name": "gsm8k", "limit": 1}]).err


def test_downloads_are_verified_and_atomic(tmp_path, scripted, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    url = scripted(None, listing=Response(b"rows")).url
    target = tmp_path / "deep/file.csv"
    with pytest.raises(CompassError, match="another SHA-256"):
        fetch(url, target, "0" * 64)
    assert list(target.parent.iterdir()) == []
    sha256 = hashlib.sha256(b"rows").hexdigest()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: fetch(url, target, sha256).read_bytes(), range(4))) == {b"rows"}
    target.write_text("edited")
    with pytest.raises(CompassError, match="not the file that the catalog pins"):
        fetch(url, target, sha256)
