"""Real replies of chat models, read beside counts and verdicts that others have made."""

import json
from collections import Counter

import pytest

from airflow_compass.records import Reply, Sample
from airflow_compass.scoring import Attempt, open_scorer, plan_scorer

# The replies in which the target is among the numbers after FINAL ANSWER, of 250.
MGSM_LENIENT_COUNTS = {"bn": 206, "de": 227, "es": 232, "sw": 225, "zh": 220}


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().removesuffix("\n").split("\n")]


def score_replies(scorer, items):
    """Score items of a question, a reference and a reply."""
    attempts = [
        Attempt(
            Sample(index=0, question=[{"role": "user", "content": question}], reference=reference), Reply(text=reply)
        )
        for question, reference, reply in items
    ]
    return list(open_scorer(plan_scorer(scorer, "test")).score_all(attempts))


def test_mgsm_is_within_two_of_the_lenient_counts(project, data_dir):
    folder = data_dir / "suzgunmirac/meta-prompting/outputs/ZeroShotCoT"
    recorded = [
        {"dataset": "mgsm", "subset": language, "index": index, "response": line["output"]}
        for language in MGSM_LENIENT_COUNTS
        for index, line in enumerate(read_json_lines(folder / f"MGSM_{language.upper()}-zero-shot-cot.jsonl"))
    ]
    model = {"name": "m", "backend": "recorded", "model": project.jsonl("replies.jsonl", recorded).name}
    project.run(models=[model], datasets=[{"name": "mgsm", "subsets": list(MGSM_LENIENT_COUNTS)}])
    right = Counter(sample["subset"] for sample in project.samples() if sample["status"] == "correct")
    assert right == pytest.approx(MGSM_LENIENT_COUNTS, abs=2)


def test_bbh_replies_are_read_though_they_seldom_say_the_answer_is(data_dir):
    items = [
        (line["doc"]["input"], line["target"], line["resps"][0][0])
        for file in sorted((data_dir / "x1nx3r/benchmark-reports/bbh-basemodel").glob("*/*.jsonl"))
        for line in read_json_lines(file)
    ]
    scores = score_replies({"exact": {"read": "stated", "ignore_case": True}}, items)
    assert len(scores) == 3187
    assert sum(score.primary for score in scores) == pytest.approx(1554, abs=15)
    assert sum(score.unclear for score in scores) < 160


def test_short_answers_agree_with_the_people_who_judged_evouna(data_dir):
    rows = [
        row for row in json.loads((data_dir / "wangcunxiang/QA-Eval/EVOUNA/TQ.json").read_text()) if not row["improper"]
    ]
    items, verdicts = [], []
    for system in ("fid", "gpt35", "chatgpt", "gpt4", "newbing"):
        items += [(row["question"], row["golden_answer"].split("/"), str(row[f"answer_{system}"])) for row in rows]
        verdicts += [bool(row[f"judge_{system}"]) for row in rows]
    scores = score_replies({"f1": {"exact_first": True}}, items)
    outcomes = Counter((score.primary == 1, verdict) for score, verdict in zip(scores, verdicts, strict=True))
    assert (outcomes[True, True] + outcomes[False, False]) / len(items) > 0.88
    assert outcomes[True, False] <= 20
