"""Names from a user's data stay text in OpenCompass's summary files."""

import csv
import html

from airflow_compass.opencompass.export.safe_names import for_csv, for_markdown

TOPICS = ["Billing\n=2+3", "a,b", "a b", "a\tb", "x;@SUM(1)", "x|y", "<img src=x>", "[a](b)", 'say "hi', "one\u2028two"]


def test_each_subset_has_one_row_of_its_own_and_no_formula_or_markup(project, fake_llm):
    rows = [{"question": f"What is {n} + 1?", "answer": n + 1, "topic": topic} for n, topic in enumerate(TOPICS)]
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "group_by": "topic"}
    folder = project.run(models=[fake_llm().model()], datasets=[quiz]).folder / "summary"
    files = {file.suffix: file.read_text() for file in folder.glob("summary_*")}

    table = [line.split(",") for line in files[".csv"].splitlines()]
    assert table == list(csv.reader(files[".csv"].splitlines()))
    assert {len(row) for row in table} == {5}
    names = {row[0] for row in table[2:]}
    assert len(names) == len(TOPICS)
    assert names >= {"quiz_a b", "quiz_a%2Cb", "quiz_Billing =2+3", "quiz_x;'@SUM(1)"}

    markdown = files[".md"].splitlines()
    assert [line.count("|") for line in markdown] == [6] * (len(TOPICS) + 3)
    assert not any(markup in files[".md"] for markup in ("<", "]("))
    assert "quiz_<img src=x>" in html.unescape(files[".md"])
    assert not any(line.startswith(("=", "two")) for line in files[".txt"].splitlines())


def test_a_name_that_starts_like_a_formula_is_marked_as_text():
    names = ["=1+1", " +1", "-2+3", "@x", '"a', "--1+cmd|' /C calc'!A0"]
    assert [for_csv(name) for name in names] == [f"'{name}" for name in names]


def test_ordinary_names_stay_as_opencompass_writes_them():
    names = [
        "lukaemon_mmlu_anatomy",
        "pass@1",
        "-",
        "--------- 考试 Exam ---------",
        "R&D",
        "accuracy (4 runs average)",
    ]
    assert [for_csv(name) for name in names] == [for_markdown(name) for name in names] == names
