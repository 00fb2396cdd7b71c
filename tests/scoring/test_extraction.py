"""All replies here, and those in data/answers.jsonl, are model-written and model-labelled."""

import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_compass.records import Reply, Sample
from airflow_compass.scoring import Attempt, open_scorer, plan_scorer
from airflow_compass.scoring.answers.kinds.numbers import Numbers
from airflow_compass.scoring.answers.kinds.options import Options
from airflow_compass.scoring.answers.numerals import parse_number
from airflow_compass.scoring.answers.reader import read_answer

ANSWERS_FILE = Path(__file__).parents[1] / "data/answers.jsonl"
LABELLED_REPLIES = [json.loads(line) for line in ANSWERS_FILE.read_text().splitlines()]
CITIES = ["Sydney", "Canberra", "Perth", "New Melbourne"]
CHOICE = open_scorer(plan_scorer("choice", "test"))


def extract_choice(reply, choices):
    return CHOICE.score(Attempt(Sample(index=0, question=[], choices=choices), Reply(text=reply))).extracted


def extract_number(reply, cut_off=False):
    return read_answer(reply, Numbers(), cut_off=cut_off).text


@pytest.mark.parametrize("scorer", ["choice", "number", "math"])
def test_each_labelled_reply_gets_its_verdict(project, scorer):
    lines = [line for line in LABELLED_REPLIES if line["scorer"] == scorer]
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", lines).name, "scorer": scorer, "id": "id"}
    project.run(models=[project.recorded([line["response"] for line in lines])], datasets=[quiz])
    verdicts = {sample["id"]: sample["status"] == "correct" for sample in project.samples()}
    assert verdicts == {line["id"]: line["correct"] for line in lines}


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        (" B", "B"),
        ("b", "B"),
        ("(C)", "C"),
        ("A", "A"),
        ("*B*", "B"),
        ("B\n\nCanberra was a compromise.", "B"),
        ("It was a compromise.\n\nB", "B"),
        ("B\nA. Sydney is larger.\nB. Canberra is the seat.\nC. Perth is far.", "B"),
        ("A. Sydney is larger.\nB. Canberra is the seat.\nC. Perth is far.\n\nB", "B"),
        ("Answer: A because it is the largest.", "A"),
        ("Answer: A city inland was chosen. So the answer is B", "B"),
        ("The correct answer is:\n\nB. Canberra", "B"),
        ("The answer is option b.", "B"),
        ("The answer is B, and C is wrong.", "B"),
        ("The answer is B. A tempting answer is A.", "B"),
        ("The answer is not A. I would go with B.", "B"),
        ("Option A is incorrect. Option B is correct.", "B"),
        ('{"answer": "B"}', "B"),
        ("<answer>B</answer>", "B"),
        ("Canberra", "B"),
        ("The capital is Canberra.", "B"),
        ("The capital is (B) Canberra, since 1913.", "B"),
        ("The answer is New Melbourne.", "D"),
        ("The answer is A. Wait, no. It's B.", "B"),
        ("B\n\nQuestion: Which is the largest?\nAnswer: A", "B"),
        ("正确答案是 B。", "B"),
        ("不选A，应该选B", "B"),
        ("A city inland.", None),
        ("I think so.", None),
        ("The answer is E.", None),
        ("The answer is not A.", None),
        ("It is not Sydney.", None),
        ("Is it Perth?", None),
        ("A or B", None),
        ("A, B", None),
        ("Answer: A/B", None),
        ("Answer: (A) and (B)", None),
        ("The answer is either A or B.", None),
        ("The answer is A (or maybe B).", None),
        ("The answer is A. Sydney or B. Canberra", None),
        ("The answer is Sydney or Canberra.", None),
        ("Either A or B is correct.", None),
        ("答案是A或B", None),
        ("The answer is A. Wait, that is wrong.", None),
        ("A. Sydney\nB. Canberra\nC. Perth\nD. New Melbourne", None),
        ("Answer:\nA. Sydney\nB. Canberra\nC. Perth\nD. New Melbourne", None),
        ("Answer: ABC", None),
    ],
)
def test_the_option_that_a_reply_commits_to_is_read(reply, letter):
    assert extract_choice(reply, CITIES) == letter


@pytest.mark.parametrize(
    ("reply", "choices", "letter"),
    [
        ("The answer is B cells.", ["B cells", "T cells"], "A"),
        ("The answer is A and B.", ["x", "y", "A and B"], "C"),
        ("The answer is 12.", ["1", "12", "120"], "B"),
        ("The answer is 1.5", ["1", "5", "15"], None),
        ("The answer is -1.", ["1", "2"], None),
        ("The answer is 1,000.", ["1", "2"], None),
        ("Answer: I think it is too hard.", list("123456789"), None),
        ("Answer: I", list("123456789"), "I"),
    ],
)
def test_an_option_is_read_among_options_that_look_like_labels_or_each_other(reply, choices, letter):
    assert extract_choice(reply, choices) == letter


@pytest.mark.parametrize("choices", [CITIES, ["b", "A", "(C)", "", "B.", "I", "a", "$", "x"]])
def test_the_shortcut_for_a_bare_letter_agrees_with_the_full_reading(choices):
    leads, labels = ["", " ", "The answer is ", "Answer: ", "ANSWER: "], ["{}", "({})", "{}.", "({}).\n"]
    for lead, label, letter in itertools.product(leads, labels, "ABCDEIZ"):
        reply = lead + label.format(letter)
        assert extract_choice(reply, choices) == read_answer(reply, Options(choices)).text, reply


def test_an_option_that_is_only_markup_breaks_no_reading():
    choices = ["$", "#", "the at sign"]
    assert extract_choice("The answer is the at sign, since it marks an address.", choices) == "C"
    assert extract_choice("The answer is none of these.", choices) is None


def test_a_reply_that_repeats_an_option_without_end_has_no_answer():
    assert extract_choice("The answer is " + "1" * 1500, ["1", "2"]) is None
    assert extract_choice("The answer is " + "1" * 60 + "7", ["1", "2"]) is None
    assert extract_choice("The answer is iron oxide.", ["Iron", "Zinc"]) is None


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("$4,300.00", "4300"),
        ("**4300**", "4300"),
        ("-$4300", "-4300"),
        ("$-4300", "-4300"),
        ("14300", "14300"),
        ("10-4", None),
        ("The area is 25 m^2.", "25"),
        ("The area is 25 m².", "25"),
        ("She earns **$18** every 2 days.", "18"),
        ("The answer is 3 + 4 = 7.", "7"),
        ("The answer is x = 7, after 2 steps.", "7"),
        ("Answer: 16 - 3 = 13 eggs.\nThey bring 13 * 2 = 26 dollars.", "26"),
        ("Answer: She has 3 and buys 4, so she has 7.", "7"),
        ("The answer is 7, not 8.", "7"),
        ("It is 7, not 8.", "7"),
        ("The answer is seven.", "7"),
        ("The answer is 1.5 million.", "1500000"),
        ("The answer is 2.5 \\times 10^{3}", "2500"),
        ("\\boxed{-\\frac{1}{2}}", "-0.5"),
        ("\\boxed{2\\frac{1}{2}}", "2.5"),
        ("\\boxed{\\$1,\\!000}", "1000"),
        ("#### 1. Count\nThere are 3 + 4 = 7.", "7"),
        ("答案：４５", "45"),
        ("The answer is 7. Wait, that's wrong. It must be 8.", "8"),
        ("The answer is 7 or 8.", None),
        ("The answer is 7 apples, or maybe 8.", None),
        ("The answer is between 7 and 8.", None),
        ("The answer is 7-8.", None),
        ("The answer is not 7.", None),
        ("\\boxed{7, 8}", None),
        ("\\boxed{7\\sqrt{2}}", None),
        ("Is it 7?", None),
        ("There are 7 boxes. The rest cannot be determined.", None),
    ],
)
def test_the_number_that_a_reply_commits_to_is_read(reply, value):
    assert parse_number(extract_number(reply) or "") == parse_number(value or "")


def test_the_last_number_of_a_cut_off_reply_is_no_answer():
    assert extract_number("First 3 + 4 = 7, and then", cut_off=True) is None
    assert extract_number("The answer is 7. To see why, take 3", cut_off=True) == "7"


@given(st.lists(st.sampled_from([*"AB1/0.,-(){}*\n ", "answer is ", "\\boxed{", " or ", "e999", "答案"]), max_size=25))
def test_no_reply_breaks_a_scorer(parts):
    assert extract_choice("".join(parts), ["1", "(", "."]) in (None, "A", "B", "C")
    parse_number(extract_number("".join(parts)) or "")
