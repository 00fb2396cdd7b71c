"""The one reader of replies. All replies here and in the data files are model-written and model-labelled."""

import json
import random
from collections import defaultdict
from pathlib import Path

import pytest

from airflow_compass.errors import InputError
from airflow_compass.records import Reply, Sample
from airflow_compass.scoring import Attempt, open_scorer, plan_scorer
from airflow_compass.scoring.answers import claims, reader

DATA = Path(__file__).parents[1] / "data"
METALS = ["Iron", "Mercury", "Copper", "Zinc"]
EXACT_FIRST = {"f1": {"exact_first": True}}


def read_lines(name):
    return [json.loads(line) for line in (DATA / name).read_text().removesuffix("\n").split("\n")]


def score(scorer, reply, reference, question="", choices=(), cut_off=False, subset=None):
    messages = [{"role": "user", "content": question}]
    sample = Sample(index=0, subset=subset, question=messages, choices=choices, reference=reference)
    finish_reason = "length" if cut_off else "stop"
    attempt = Attempt(sample, Reply(text=reply, cut_off=cut_off, finish_reason=finish_reason))
    return open_scorer(plan_scorer(scorer, "test")).score(attempt)


def credited(lines):
    """Return the ids of the labelled replies that earn full marks."""
    by_scorer = defaultdict(list)
    for line in lines:
        by_scorer[json.dumps(line["scorer"])].append(line)
    ids = set()
    for scorer, group in by_scorer.items():
        attempts = []
        for line in group:
            question = [{"role": "user", "content": line["question"]}]
            sample = Sample(index=0, question=question, choices=line.get("choices", []), reference=line["answer"])
            attempts.append(Attempt(sample, Reply(text=line["response"])))
        scores = open_scorer(plan_scorer(json.loads(scorer), "test")).score_all(attempts)
        ids.update(line["id"] for line, result in zip(group, scores, strict=True) if result.primary == 1)
    return ids


def test_each_labelled_reply_gets_its_verdict_in_a_run(project):
    by_shape = defaultdict(list)
    for line in read_lines("replies.jsonl"):
        by_shape[json.dumps([line["scorer"], "choices" in line, sorted(line.get("row", {}))])].append(line)
    datasets, replies, expected = [], [], {}
    for number, lines in enumerate(by_shape.values()):
        name, first = f"shape{number}", lines[0]
        columns = [column for column in ("id", "question", "choices", "answer") if column in first]
        rows = [{column: line[column] for column in columns} | line.get("row", {}) for line in lines]
        layout = {"answer_is": "letter"} if "choices" in first else {"choices": [], "prompt": "{question}"}
        file = project.jsonl(f"{name}.jsonl", rows).name
        datasets.append(
            {"name": name, "path": file, "scorer": first["scorer"], "answer": "answer", "id": "id", **layout}
        )
        replies += [{"dataset": name, "index": index, "response": line["response"]} for index, line in enumerate(lines)]
        expected |= {line["id"]: line["correct"] for line in lines}
    model = {"name": "m", "backend": "recorded", "model": project.jsonl("replies.jsonl", replies).name}
    project.run(models=[model], datasets=datasets)
    assert {sample["id"]: sample["score"] == 1 for sample in project.samples()} == expected


def test_no_variant_is_credited_wrongly_and_nearly_all_are_read():
    lines = read_lines("reply_variants.jsonl")
    right = {line["id"] for line in lines if line["correct"]}
    earned = credited(lines)
    assert earned - right == set()
    assert len(right - earned) <= 0.02 * len(lines)


def each_line(change):
    def apply(reply):
        return "\n".join(change(line) if line[:1].isalpha() and "*" not in line else line for line in reply.split("\n"))

    return apply


PREFACES = [
    "Sure! Here is my answer.\n\n",
    "Certainly, I can help with that.\n",
    "Great question! Let's work through it together.\n",
    "Of course. Here's what I found:\n\n",
    "Thanks for asking.\n\n",
    "## Solution\n\n",
]
CLOSINGS = [
    "\n\nI hope this helps!",
    "\n\nLet me know if you have 1 or 2 more questions.",
    "\n\nWould you like me to explain any step?",
    "\nGood luck with your studies, and have a nice day.",
    "\n\nPlease tell me if I made a mistake or if anything is unclear.",
]
MARKDOWN = [
    each_line(lambda line: f"**{line}**"),
    each_line(lambda line: f"*{line}*" if "_" not in line else line),
    each_line(lambda line: f"- {line}"),
    each_line(lambda line: f"> {line}"),
    each_line(lambda line: f"### {line}"),
    lambda reply: reply if "```" in reply else f"```\n{reply}\n```",
]


@pytest.mark.parametrize("seed", range(3))
def test_markdown_a_preface_and_a_closing_remark_change_no_verdict(seed):
    draw = random.Random(seed)
    lines = draw.sample(read_lines("reply_variants.jsonl"), 400)
    dressed = []
    for line in lines:
        reply = draw.choice(PREFACES) + draw.choice(MARKDOWN)(line["response"]) + draw.choice(CLOSINGS)
        dressed.append(line | {"response": reply})
    assert credited(dressed) == credited(lines)


@pytest.mark.parametrize(
    ("scorer", "reply", "reference"),
    [
        ("choice", "It is the one that the Romans named for their messenger.", "B"),
        ("choice", "Iron is a metal. Mercury is a metal.", "B"),
        ("choice", "Answer: B. On balance one ought to mark C.", "B"),
        ("number", "Ann has 5 and Ben has 8.", "8"),
        ("number", "The answer is 112. Wait, 60 + 42 = 102.", "112"),
        ("number", "La réponse est dix-huit.", "18"),
        ("math", "Both $x^2$ in one step and $x^3$ in the next appear.", "x^3"),
        (EXACT_FIRST, "The capital is Sydney. Canberra lies inland.", "Canberra"),
    ],
)
def test_a_reply_whose_answer_cannot_be_singled_out_is_unclear(scorer, reply, reference):
    result = score(scorer, reply, reference, "What is the capital?", METALS if scorer == "choice" else ())
    assert (result.unclear, result.has_answer, result.primary) == (True, False, 0)


@pytest.mark.parametrize(
    ("scorer", "reply", "cut_off"),
    [
        ("choice", "The answer is B or C.", False),
        ("choice", "I don't know.", False),
        ("choice", "Hmm, pass.", False),
        ("number", "No idea, sorry.", False),
        ("number", "N/A", False),
        ("choice", "Mercury is a metal. The answer is none of the above.", False),
        ("choice", "The answer is B. Wait, that is wrong.", False),
        ("choice", "Iron is a metal, and Mercury", True),
        ("number", "It is between 7 and 8.", False),
        ("number", "There are 7 boxes. The rest cannot be determined.", False),
        ("number", "First 3 + 4 = 7, and then we", False),
        ("math", "So far \\boxed{7}. But the count is really \\boxed{1", False),
    ],
)
def test_a_hedge_a_refusal_and_an_unfinished_reply_are_plainly_unanswered(scorer, reply, cut_off):
    result = score(scorer, reply, "7", choices=METALS if scorer == "choice" else (), cut_off=cut_off)
    assert (result.unclear, result.has_answer) == (False, False)


@pytest.mark.parametrize(
    ("language", "reply", "value"),
    [
        ("de", "Es sind 1.250 Euro.", "1250"),
        ("de", "Es sind 1,256 Kilo.", "1.256"),
        ("de", "Es sind 70,000 Euro.", "70000"),
        ("de", "2.5 / 2 = 1.250", "1.25"),
        ("de", "The total of the two is 1,256.", "1256"),
        ("en", "It weighs 1.250 kg.", "1.25"),
        ("pt_BR", "São 1.234,5 reais.", "1234.5"),
        ("de-CH", "Es sind 1'250 Franken.", "1250"),
        ("fr", "Cela fait 1\u202f250 euros.", "1250"),
        ("hi", "उत्तर: १,२५,०००", "125000"),
        ("ru", "Ответ: 57 500", "57500"),
        ("te", "సమాధానం: ౨౦", "20"),
        ("th", "คำตอบคือ ๑๘", "18"),
        ("ja", "答えは3万5000円です。", "35000"),
        ("zh", "答案是三十五。", "35"),
    ],
)
def test_numbers_follow_the_language(language, reply, value):
    assert score({"number": {"language": language}}, reply, value).extracted == value
    assert score({"number": {"language": "subset"}}, reply, value, subset=language).primary == 1


def test_without_a_language_the_question_shows_it():
    question = "Ein Verein verkauft 250 Karten zu je 50 Euro. Wie viel nimmt er insgesamt ein?"
    assert score("number", "Er nimmt 12.500 Euro ein.", "12500", question).primary == 1


def test_an_unknown_language_is_refused():
    with pytest.raises(InputError, match="'germna' is no language"):
        plan_scorer({"number": {"language": "germna"}}, "test")


@pytest.mark.parametrize(
    ("reply", "letters"),
    [
        ("(1)【答案】B <eoa>\n(2)【答案】文中没有提到 <eoa>\n(3)【答案】C <eoa>", "B - C"),
        ("Answer: 1. B 3. C", "B - C"),
        ("22.【答案】A\n23.【答案】C", "- A C"),
        ("Answer: B A", "B A -"),
        ("Answer: 1. B 2. A or D 3. C", "B - C"),
    ],
)
def test_a_skipped_part_costs_only_its_own_points(reply, letters):
    result = score("letters", reply, ["B", "A", "C"], "21. Who? 22. When? 23. Why?")
    assert (result.extracted, result.primary) == (letters, pytest.approx(2 / 3))


@pytest.mark.parametrize(
    ("reply", "is_right"),
    [
        ("The capital of Australia is Canberra, which lies inland.", True),
        ("Many people think of Sydney, but it is Canberra.", True),
        ("Sydney. No, wait, it's Canberra.", True),
        ("The capital is Sydney, not Canberra.", False),
        ("It is either Sydney or Canberra.", False),
        ("The capital is North Canberra.", False),
        ("I don't know whether it is Canberra.", False),
    ],
)
def test_a_short_answer_counts_inside_a_sentence_and_the_whole_reply_stays_beside_it(reply, is_right):
    values = score(EXACT_FIRST, reply, "Canberra", "What is the capital of Australia?").values
    assert (values["exact_match"], values["whole_reply_exact_match"]) == (is_right, 0)
    assert values["whole_reply_f1"] > 0


@pytest.mark.parametrize("reference", ["因为下雨，所以取消", "不确定", "thanks", "I don't know", "(a", "A or B"])
@pytest.mark.parametrize("scorer", ["f1", {"exact": {"read": "committed"}}, {"exact": {"read": "stated"}}])
def test_a_reply_that_equals_its_reference_is_right_whatever_its_words(scorer, reference):
    assert score(scorer, reference, reference).primary == 1


def test_a_users_short_answers_are_read_in_sentences_by_default(project):
    rows = [{"question": f"What is the capital of {country}?", "answer": "Lima"} for country in ("Peru", "Perú", "PE")]
    replies = ["The capital of Peru is **Lima**.", "It is Cusco, not Lima.", "The capital is lima."]
    project.run(
        models=[project.recorded(replies)], datasets=[{"name": "quiz", "path": project.jsonl("q.jsonl", rows).name}]
    )
    assert [sample["status"] for sample in project.samples()] == ["correct", "wrong", "wrong"]


def test_the_shortcut_for_a_plain_last_line_agrees_with_the_full_reading(monkeypatch):
    lines = [
        line for line in read_lines("reply_variants.jsonl") if "\n" in line["response"] and line["scorer"] != "math"
    ]
    with_shortcut = credited(lines)
    monkeypatch.setattr(reader, "_stated_in_last_line", lambda *_: None)
    assert credited(lines) == with_shortcut


@pytest.mark.parametrize("unit", ["A is correct. ", "The answer is B or ", "Answer:\n", "if A, but ", "\\boxed{B} "])
def test_each_part_of_a_looping_reply_is_looked_at_once(unit, monkeypatch):
    characters_read = []
    sort_out = claims.group_mentions

    def counting(mentions, clause, kind):
        characters_read.append(len(clause.words))
        return sort_out(mentions, clause, kind)

    monkeypatch.setattr("airflow_compass.scoring.answers.kinds.base.group_mentions", counting)
    score("choice", unit * 500 + "Answer: the end", "B", choices=METALS)
    assert 0 < sum(characters_read) <= 3 * 500 * len(unit)


QUEUES = "Ticket: My parcel is late.\nIs this about billing, shipping or tech support? Reply with one word."


@pytest.mark.parametrize(
    ("question", "reference", "reply", "is_right"),
    [
        (QUEUES, "shipping", "This one is about shipping.", True),
        (QUEUES, "shipping", "Shipping", True),
        (QUEUES, "shipping", "It is not a billing matter, so: **Shipping**.", True),
        (QUEUES, "tech support", "I would send it to tech support.", True),
        (QUEUES, "billing", "It is about shipping, and billing has nothing to do with it.", False),
        (QUEUES, "billing", "billing or shipping", False),
        (QUEUES, "billing", QUEUES, False),
        ("Classify as positive/negative/neutral: Fine.", "positive", "Neutral, leaning a bit positive.", False),
        ("Which language?", "C", "It is written in C++.", False),
        ("Which language?", "C++", "It is written in C++.", True),
        ("Add the comma: Hello world", "Hello, world", "Hello world", False),
        ("Add the comma: Hello world", "Hello, world", "It should be: Hello world", False),
        ("Add the accent: cafe", "café", "The word is cafe.", False),
        ("Which desert is the largest?", "the Sahara", "That would be the Sahara, in Africa.", True),
    ],
)
def test_the_committed_words_must_be_the_reference_as_it_is_written(question, reference, reply, is_right):
    assert score({"exact": {"read": "committed"}}, reply, reference, question).primary == is_right


SENTIMENT = "Classify the sentiment of this review as positive, negative or neutral. Review: The battery died in a day."
PASSAGE = "The tower was finished in 1889. It was designed by Gustave Eiffel. It stands in Paris, beside the Seine."


@pytest.mark.parametrize("scorer", ["f1", {"exact": {"read": "committed"}}])
@pytest.mark.parametrize(
    ("question", "reply", "references"),
    [
        (SENTIMENT, SENTIMENT, ["positive", "negative", "neutral"]),
        (SENTIMENT, "positive: 0.8\nnegative: 0.1\nneutral: 0.1", ["negative", "neutral"]),
        (SENTIMENT, "- positive\n- negative\n- neutral", ["positive", "negative", "neutral"]),
        (SENTIMENT, "Positive. The reviewer mentions nothing negative.", ["negative"]),
        (SENTIMENT, "Sentiment: neutral\nThe word died is negative.", ["negative"]),
        (f"{PASSAGE}\nWho designed it?", PASSAGE, ["1889", "Gustave Eiffel", "Paris"]),
        ("Is the sun a planet? True or false?", "True. It's a false belief that it is a star.", ["False"]),
        ("Which hepatitis?", "It is Hepatitis C.", ["Hepatitis A"]),
        ("Which colours?", "They are red, green, blue, yellow.", ["red, green, blue"]),
    ],
)
def test_a_reply_is_not_read_as_whichever_reference_it_holds(scorer, question, reply, references):
    assert [reference for reference in references if score(scorer, reply, reference, question).primary == 1] == []


@pytest.mark.parametrize(
    ("reply", "is_right"),
    [
        ("```sql\nSELECT id FROM t WHERE age > 18\n```", True),
        ("Use `SELECT id FROM t WHERE age > 18`.", True),
        ("```sql\nSELECT id FROM t WHERE age < 18\n```", False),
        ("SELECT id FROM t WHERE age > 18 AND id = 3", False),
    ],
)
def test_code_is_compared_whole(reply, is_right):
    assert score({"exact": {"read": "committed"}}, reply, "SELECT id FROM t WHERE age > 18").primary == is_right


def test_a_files_few_references_are_its_labels(project):
    replies = ["BILLING", "Billing is for invoices, so this goes to Sales.", "Billing, Sales", "This is for sales."]
    queues = ["Billing", "Billing", "Sales", "Sales"]
    rows = [{"question": f"Route ticket {number}.", "answer": queue} for number, queue in enumerate(queues)]
    project.run(
        models=[project.recorded(replies)], datasets=[{"name": "quiz", "path": project.jsonl("q.jsonl", rows).name}]
    )
    assert [sample["status"] for sample in project.samples()] == ["correct", "wrong", "wrong", "correct"]
