"""Plan's trial of a scorer on a dataset's own references."""

from dataclasses import replace

import pytest

from airflow_compass.datasets import load_dataset, registry
from airflow_compass.datasets.trial import try_scorer
from airflow_compass.datasets.trial_rows import choose_trial_samples
from airflow_compass.errors import InputError
from airflow_compass.records import Sample
from airflow_compass.scoring.base import Score
from airflow_compass.scoring.number import NumberScorer
from airflow_compass.spec import DatasetSpec

LOOSE = {"exact": {"ignore_punctuation": True}}


@pytest.fixture
def load(project):
    def load(references, scorer=None, **keys):
        rows = [row if isinstance(row, dict) else {"question": "Which?", "answer": row} for row in references]
        path = str(project.jsonl("quiz.jsonl", rows))
        return load_dataset(DatasetSpec(name="quiz", path=path, scorer=scorer, **keys), seed=0)

    return load


def conversation(*answers):
    return {"messages": [{"role": "user", "content": "Which?"} for _ in answers], "answer": list(answers)}


@pytest.mark.parametrize(
    ("scorer", "references"),
    [
        (None, ["Paris", "U.S.A.", "C++", "A or B", "No", "I don't know", "**", "a\nb", "巴黎", ["Lima", "Peru"]]),
        (None, [12, -3, 0.5, 1e21, 1e-7, "1,234"]),
        ("number", ["3/4", "007", "1.500", 1999, 10**30]),
        (None, [True, False]),
        ("exact", ["?", ".", " padded ", ["", "Paris"]]),
        ({"exact": {"read": "anywhere"}}, ["New York", "3.14", ["?", "Paris"]]),
        ({"exact": {"read": "stated"}}, ["valid", "] ) >", "Mr. Smith", "(B)"]),
        ("f1", ["The", "A+", "the Beatles", "yes", "第二次世界大战", "Dr. No. He lost."]),
        ("math", [r"\frac{1}{2}", 7, "x = 2", r"\{1, 2\}"]),
        ("letters", ["A", "BD", ["C", "A"]]),
        ("bleu", ["Yes", "Good day.", "It is a long way to the sea."]),
        ({"bleu": {"tokenize": "zh"}}, ["好", "今天天气很好。"]),
        ("rouge", ["Yes", "好", "Привет, мир", "It is a long way."]),
        ({"cascade": ["rouge", "exact"]}, ["Paris", "+"]),
        ({"cascade": ["rouge", "judge"]}, ["+"]),
        ("number", [conversation(1, 2), conversation(None, 3)]),
    ],
)
def test_references_that_can_be_scored_are_not_refused(load, scorer, references):
    assert try_scorer(load(references, scorer)) == []


@pytest.mark.parametrize("method", ["gen", "loglikelihood", "ppl"])
def test_options_pass_under_each_method(load, method):
    rows = [{"question": "Which?", "choices": ["B", "A", "A and B", "none"], "answer": index} for index in range(4)]
    assert try_scorer(load(rows, method=method)) == []


@pytest.mark.parametrize(
    ("scorer", "reference", "problem"),
    [
        ("rouge", "+", r"given as the reply to the rouge scorer, its reference '\+' scores 0% \(read as '\+'\)"),
        ("next_words", "!", "no answer is read in it"),
        (LOOSE, "?!", "an empty reply, or one such as '.', scores 100%"),
        (LOOSE, ["Paris", "..."], r"an empty reply, or one such as '\?', scores 100%"),
        ({"cascade": [LOOSE, "judge"]}, "?", "an empty reply"),
        (LOOSE, conversation("?", "Paris"), "an empty reply"),
    ],
)
def test_a_row_that_cannot_be_scored_is_named(load, scorer, reference, problem):
    first = conversation("Lima", "Rome") if isinstance(reference, dict) else "Lima"
    with pytest.raises(InputError, match=rf"quiz.jsonl, line 2: .*{problem}.* Mend the reference or remove the row"):
        try_scorer(load([first, reference], scorer))


def test_it_stops_the_plan_and_calls_no_users_function(project):
    project.write("mine.py", "def check(response, reference, row):\n    raise SystemExit\n")
    project.jsonl("quiz.jsonl", [{"question": "Which?", "answer": "?"}])
    dataset = {"name": "quiz", "path": "quiz.jsonl", "scorer": {"cascade": ["mine.py:check", LOOSE]}}
    result = project.run(models=[project.recorded(["!"])], datasets=[dataset])
    assert (result.status, "quiz.jsonl, line 1" in result.err, list(project.work_dir.glob("2*"))) == (2, True, [])


def test_references_too_short_for_corpus_bleu_give_a_notice(load):
    [notice] = try_scorer(load(["Yes", "Good day."], "bleu"))
    assert "even they get a BLEU of 0" in notice


def test_one_odd_reference_among_many_is_tried():
    references = [*range(1000, 4000), "1/3", *range(4000, 30_000), "-5"]
    samples = [Sample(index=index, question=[], reference=reference) for index, reference in enumerate(references)]
    chosen = [sample.reference for sample in choose_trial_samples(samples)]
    assert (len(chosen), chosen[-2:]) == (1000, ["1/3", "-5"])


def test_a_benchmarks_odd_rows_give_a_notice_unless_the_spec_chose_an_unfit_scorer(load, monkeypatch):
    dataset = load([1, 2, 3], "number")
    monkeypatch.setattr(NumberScorer, "score", lambda self, attempt: Score())
    entry = replace(registry.find("gsm8k", "here"), faulty={"#0": "it is known"})
    benchmark = replace(dataset, entry=entry, spec=DatasetSpec(name="bench"))
    [notice] = try_scorer(benchmark)
    assert "2 of the 3 rows that were tried cannot be scored rightly (#1, #2)" in notice
    with pytest.raises(InputError, match="Remove its scorer"):
        try_scorer(replace(benchmark, spec=DatasetSpec(name="bench", scorer="number")))
