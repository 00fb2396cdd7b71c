"""All replies here are model-written and model-labelled."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import sacrebleu

from airflow_compass.records import Reply, Sample
from airflow_compass.scoring import Attempt, open_scorer, plan_scorer


def score_cases(scorer, cases, question="", **row):
    """Score cases that each begin with a reply and its reference."""
    messages = [{"role": "user", "content": question}]
    attempts = [
        Attempt(Sample(index=0, question=messages, reference=reference, row=row), Reply(text=reply))
        for reply, reference, *_ in cases
    ]
    return list(open_scorer(plan_scorer(scorer, "test")).score_all(attempts))


def misjudged(scorer, cases, **row):
    """Return the cases of (reply, reference, expected value) that get another value, each with its score."""
    scores = score_cases(scorer, cases, **row)
    assert [score.error for score in scores if score.error] == []
    return [(case, score) for case, score in zip(cases, scores, strict=True) if score.primary != case[2]]


def test_math_compares_the_final_expression_by_its_meaning():
    cases = [
        (r"\boxed{\frac{2}{4}}", r"\frac12", 1),
        (r"\boxed{0.333333}", r"\frac{1}{3}", 1),
        (r"\boxed{0.33}", r"\frac{1}{3}", 0),
        (r"\boxed{10^{-20}}", "10^{-21}", 0),
        (r"\boxed{0.0000002}", "0.0000001", 0),
        (r"\boxed{(1, 2^{-70})}", "(1, 2^{-71})", 0),
        (r"\boxed{(2, 1)}", "(1, 2)", 0),
        (r"\boxed{(1, 4]}", "(1, 4)", 0),
        (r"\boxed{(-\infty, 0.5]}", r"\left(-\infty, \frac12\right]", 1),
        (r"\boxed{2, 1}", "1, 2", 1),
        (r"The roots are $\boxed{1}$ and $\boxed{2}$.", "1, 2", 1),
        (r"It is $\boxed{1}$ or $\boxed{2}$.", "2", 0),
        (r"The answer is $\frac12$ or $\frac13$.", r"\frac13", 0),
        (r"\boxed{3}. Wait, that's wrong. The answer is 4.", "4", 1),
        (r"\boxed{3}. On checking, the final answer is $4$.", "3", 0),
        (r"\boxed{3}. I hope the answer is clear.", "3", 1),
        (r"The answer is \boxed{7}, not \boxed{8}.", "7", 1),
        (r"Final Answer: The final answer is $2\sqrt{3}$. I hope it is correct.", r"\sqrt{12}", 1),
        ("**Answer:** 3/4", "0.75", 1),
        ("The answer is 12 apples.", "12", 1),
        ("The answer is 2√3", r"2\sqrt{3}", 1),
        ("最终答案：**25**。", "025", 1),
        (r"So we get \(x = 5\).", "5", 1),
        (r"\boxed{5 \text{ cm}}", "5", 1),
        (r"\boxed{\$1,200}", "1200", 1),
        (r"\boxed{\text{Evelyn}}", r"\text{Evelyn}", 1),
        (r"\boxed{4.5 \times 10^{33}}", "4.5e33", 1),
        (r"\boxed{-5}", "5", 0),
        (r"\boxed{2x}", "2", 0),
        (r"I cannot solve $x^2 = 4$.", "4", 0),
        (r"So far \boxed{\frac{1}{2", "2", 0),
        ("\\boxed{6}\n\nProblem: What is 3 + 4?\nSolution: \\boxed{7}", "6", 1),
    ]
    assert misjudged("math", cases) == []


def test_a_comparison_that_times_out_in_a_thread_is_wrong_and_the_next_sample_is_scored():
    cases = [(r"\boxed{9^{9^{9^{9}}}}", "1"), (r"\boxed{\sqrt{4}}", "2")]
    with ThreadPoolExecutor(1) as pool:
        tower, following = pool.submit(score_cases, {"math": {"timeout": 2}}, cases).result()
    assert (tower.values, following.values) == ({"accuracy": 0}, {"accuracy": 1})
    assert "timed out" in tower.note


def test_a_math_process_that_cannot_start_is_a_failure(monkeypatch):
    monkeypatch.setattr("airflow_compass.scoring.maths.comparer._WORKER", "no_such_module")
    [score] = score_cases("math", [(r"\boxed{x}", "y")])
    assert score.values == {}
    assert "ended" in score.error


def test_exact_can_read_the_stated_answer():
    cases = [
        ("So the answer is **(B)**.", "(B)", 1),
        ("**Answer:** B", "(B)", 1),
        ("So the answer is (B) pear.", "(B)", 1),
        ("The answer is pear.", "(B)", 1),
        ("The answer is (A) or (B).", "(B)", 0),
        ("It is not (A).\nThere is also (B), hm", "(B)", 0),
        ("So the answer is **Yes**.", "yes", 1),
        ("**So the answer is no.**", "no", 1),
        ("So the answer is no. Nothing else fits.", "no", 1),
        ("So the answer is not valid.", "valid", 0),
        ("So the answer is ] ) >.", "] ) >", 1),
        ("The result is $\\boxed{-12}$.", "-12", 1),
        ("So the answer is 12.\n\nQ: Next?\nA: So the answer is 3.", "3", 0),
    ]
    assert misjudged({"exact": {"read": "stated", "ignore_case": True}}, cases, question="(A) fig\n(B) pear") == []


def test_exact_can_look_for_whole_words_anywhere():
    cases = [
        ("It was Ada Lovelace, I think.", "ada lovelace", 1),
        ("In 19845.", "1984", 0),
        ("It is 3.14", "14", 0),
        ("是足阳明胃经。", "足阳明胃经", 1),
    ]
    assert misjudged({"exact": {"read": "anywhere", "ignore_case": True}}, cases) == []


def test_f1_measures_the_overlap_with_the_best_reference():
    cases = [
        ("The Red Sea.", ["Nile", "red sea"], 1),
        ("Answer: red", "red sea", 2 / 3),
        ("北京", "北京市", 0.8),
        ("the", "a", 0),
    ]
    assert misjudged("f1", cases) == []


def test_f1_can_compare_numbers_by_value():
    cases = [("1,200.0", "1200", 1), ("4 yards", "5 yards", 0), ("74.3", "743", 0)]
    assert misjudged({"f1": {"numbers": True}}, cases) == []


def test_letters_gives_half_for_some_of_the_right_options():
    cases = [
        ("【答案】BD <eoa>", ["BD"], 1),
        ("答案：B", ["BD"], 0.5),
        ("答案：A、B", ["BD"], 0),
        ("答案是B或D", ["BD"], 0),
        ("Answer: 1. A 2. C", ["A", "B"], 0.5),
    ]
    assert misjudged({"letters": {"half_for_some": True}}, cases) == []


def test_letters_takes_one_letter_where_one_is_right():
    cases = [("Answer: B. A pear is sweet.", "B", 1), ("Answer: A, B", "A", 0), ("B", "B", 1)]
    assert misjudged("letters", cases) == []


def test_rouge_reads_chinese():
    assert misjudged("rouge", [("今天下雨", "今天晴朗", 0.5)]) == []


def test_an_empty_translation_stays_in_the_corpus(project):
    references, replies = ["the cat sat on the mat", "a dog ran in the big park"], ["the cat sat on a mat", ""]
    rows = [{"question": "?", "answer": reference} for reference in references]
    result = project.run(
        models=[project.recorded(replies)],
        datasets=[{"name": "quiz", "path": project.jsonl("q.jsonl", rows).name, "scorer": "bleu"}],
    )
    assert result.row()["score"] == pytest.approx(sacrebleu.corpus_bleu(replies, [references]).score)
    assert result.row()["low"] < result.row()["score"] < result.row()["high"]


def test_python_is_read_from_completions_and_from_chat():
    whole = "def root(x):\n    return math.sqrt(x)\n"
    right = [
        "    return math.sqrt(x)\n",
        "return math.sqrt(x)",
        "y = math.sqrt(x)\n    return y",
        "    return helper(x)\n\ndef helper(x):\n    return x ** 0.5\n\nprint(root(-1) + None)\ndef cut(",
        "    return math.sqrt(x)\n```\nThat is all.",
        whole,
        f"[BEGIN]\n{whole}[DONE]",
        f"Here it is:\n{whole}\nIt takes the root.",
        f"Sure:\n```python\n{whole}assert root(4) == 3\n```\nUse:\n```python\nroot(oops)\n```",
        f"```python\ndef root(x):\n    return x\n```\nBetter:\n```python\n{whole}```",
        "```python\n    return math.sqrt(x)\n```",
    ]
    wrong = [
        "    return x",
        "I cannot help.",
        "    import sys; sys.exit(0)",
        "```python\ndef other(x):\n    return 2\n```",
    ]
    row = {
        "prompt": 'import math\n\ndef root(x):\n    """The root."""\n',
        "entry_point": "root",
        "test": "def check(f):\n    assert f(4) == 2\n",
    }
    assert misjudged("code", [(reply, None, reply in right) for reply in right + wrong], **row) == []


@pytest.mark.parametrize(
    ("language", "prompt", "test", "body"),
    [
        ("javascript", "function two() {\n", "console.assert(two() === 2)", "  return {};"),
        ("bash", "two() {\n", "}\nset -e\n[[ $(two) = 2 ]]", "  echo {}"),
    ],
)
def test_javascript_and_bash_are_read_from_completions_and_from_chat(language, prompt, test, body):
    if not shutil.which("node"):
        pytest.skip("needs node")
    forms = [body, body + "\n}}\n", "```\n" + prompt.replace("{", "{{") + body + "\n}}\n```"]
    cases = [(form.format(number), None, number == 2) for form in forms for number in (2, 3)]
    assert misjudged("code", cases, language=language, prompt=prompt, test=test, entry_point="two") == []
