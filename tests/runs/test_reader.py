"""`RunReader`, which joins a run's stored files."""

from collections import Counter

import pytest

from airflow_compass.results.reader import RunReader
from airflow_compass.store import Location, find_run
from tests.support.quizzes import run_quiz

RESULTS = {"one": {"first": "++-?", "second": "-+"}, "two": {"first": "---+", "second": "++"}}
MARKS = {"correct": "+", "wrong": "-", "unanswered": "?"}


@pytest.fixture(params=[1, 3], ids=["one shard", "three shards"])
def run(project, request):
    return find_run(str(run_quiz(project, RESULTS, sharding={"per_model": request.param}).folder))


def test_each_sample_comes_with_its_own_reply_and_verdict(run):
    reader = RunReader(run)
    for model, datasets in RESULTS.items():
        for dataset, marks in datasets.items():
            results = list(reader.samples(model, dataset))
            assert "".join(MARKS[result.verdict.status] for result in results) == marks
            for index, result in enumerate(results):
                assert f"{dataset} question {index}" in result.sample.question[-1]["content"]
                assert result.request.name == result.verdict.name == (dataset, None, index, 0)
                assert (result.reply.text == "1") == (marks[index] == "+")


def test_each_file_is_read_once_however_often_it_is_needed(run, monkeypatch):
    reads = Counter()

    def counting(read):
        def counted_read(location, *arguments):
            reads[location.url] += 1
            return read(location, *arguments)

        return counted_read

    monkeypatch.setattr(Location, "read", counting(Location.read))
    monkeypatch.setattr(Location, "chunks", counting(Location.chunks))
    reader = RunReader(run)
    for _ in range(2):
        assert len(list(reader.samples())) == 12
        assert len(list(reader.scored_replies("one", "first"))) == 4
        assert len(list(reader.verdicts("two", "second"))) == 2
        assert all(map(reader.is_scored, reader.shards))
        assert reader.summary.rows
    assert len([url for url in reads if url.endswith("replies.jsonl.gz")]) == len(reader.shards)
    assert set(reads.values()) == {1}


def test_a_damaged_file_of_verdicts_counts_as_not_scored(run):
    shard = run.plan().shards[0]
    file = run.shard_file(shard, "verdicts")
    file.write(file.read()[:-4])
    reader = RunReader(run)
    assert (reader.is_inferred(shard), reader.is_scored(shard)) == (True, False)
    assert {result.verdict for result in reader.shard_samples(shard)} == {None}
