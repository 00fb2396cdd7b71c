"""A judge that compares a reply with a baseline's."""

import json
import re

import pytest

from tests.support.servers import error


def compared_replies(messages):
    return [re.search(rf"<reply_{side}-\w+>\n(.*?)\n</reply_{side}", messages[0]["content"], re.S)[1] for side in "AB"]


def prefers_length(messages):
    first, second = map(len, compared_replies(messages))
    if first == second:
        return "Verdict: tie"
    return "Verdict: A" if first > second else "Verdict: B"


def contest(project, new, old, **settings):
    dataset = project.sums(len(new), "quiz", scorer={"pairwise": {"baseline": "old", **settings}})
    return {"models": [project.recorded(new, name="new"), project.recorded(old, name="old")], "datasets": [dataset]}


def scores(result, model="new"):
    return {row["metric"]: row["score"] for row in result.summary["rows"] if row["model"] == model}


def test_a_judge_that_leans_to_the_first_answer_gives_a_score_and_a_warning(project, chat):
    def prefers_length_or_the_first(messages):
        return prefers_length(messages).replace("tie", "A")

    judge = chat(prefers_length_or_the_first).model(name="judge")
    result = project.run(**contest(project, ["new", "longer"] * 10, ["old"] * 20), judge=judge)
    assert scores(result) == {"win_rate": 75, "won": 50, "first_answer_wins": 75, "orders_agree": 50}
    assert scores(result, "old") == {"win_rate": 50, "won": 0}
    assert all("position bias" in text for text in (result.out, (result.folder / "summary/report.html").read_text()))


@pytest.mark.parametrize("sharding", [{"max_samples": 2}, {"per_model": 1}])
def test_replies_meet_their_own_rivals_however_they_are_sharded(project, chat, sharding):
    server = chat(prefers_length)
    spec = contest(project, ["long", "long", "a", "ab", "same"], ["a", "a", "long", "cd", "same"])
    spec["models"][0]["sharding"] = sharding
    result = project.run(**spec, judge=server.model(name="judge"), sharding={"max_samples": 3})
    assert [sample["score"] for sample in project.samples("--model", "new")] == [1, 1, 0, 0.5, 0.5]
    assert (scores(result)["first_answer_wins"], len(server.calls)) == (50, 8)
    assert "bias" not in result.out
    assert result.row()["low"] < 60 == result.row()["score"] < result.row()["high"]


def test_another_baseline_is_another_protocol_and_a_failed_one_fails_the_pair(project, chat):
    judge = chat(prefers_length).model(name="judge")
    first = project.run(**contest(project, ["ab", "cd"], ["a", "b"]), judge=judge)
    second = project.run(**contest(project, ["ab", "cd"], ["a", None]), judge=judge)
    assert first.row()["protocol"] != second.row()["protocol"]
    assert (second.status, second.row()["score"], second.row()["failed"]) == (1, None, 1)


def test_one_order_alone_is_no_verdict(project, chat):
    server = chat(lambda messages: "A" if compared_replies(messages)[0] == "new" else error(500, "oops"))
    judge = server.model(name="judge", retries=0)
    assert project.run(**contest(project, ["new"], ["old"]), judge=judge).row()["failed"] == 1


def test_a_strong_verdict_counts_as_several_games(project, chat):
    verdicts = {("best", "old"): "A>>B", ("old", "best"): "B>>A", ("poor", "old"): "B", ("old", "poor"): "A"}
    judge = chat(lambda messages: f"[[{verdicts[tuple(compared_replies(messages))]}]]").model(name="judge")
    result = project.run(**contest(project, ["best", "poor"], ["old"] * 2, strong_weight=3), judge=judge)
    assert result.row()["score"] == 75


def test_each_side_of_a_conversation_is_shown_with_its_own_history(project, chat):
    models = [chat(lambda messages, name=name: f"{name}{len(messages)}").model(name=name) for name in ("new", "old")]
    server = chat(lambda messages: "Verdict: A")
    project.jsonl("talk.jsonl", [{"turns": ["Hello", "And?"]}])
    dataset = {"name": "talk", "path": "talk.jsonl", "messages": "turns", "scorer": {"pairwise": {"baseline": "old"}}}
    assert project.run(models=models, datasets=[dataset], judge=server.model(name="judge")).status == 0
    pairs = {
        tuple(re.sub(r"\[.*]|\s", "", side) for side in compared_replies(call.body["messages"]))
        for call in server.calls
    }
    assert pairs == {("new1", "old1"), ("old1", "new1"), ("new1new3", "old1old3"), ("old1old3", "new1new3")}


def read_json_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def recorded(project, name, dataset, lines):
    lines = [{"dataset": dataset, **line} for line in lines]
    return {"name": name, "backend": "recorded", "model": project.jsonl(f"{name}.jsonl", lines).name}


def test_alpacaeval_gives_its_published_win_rate(project, data_dir):
    results = data_dir / "tatsu-lab/alpaca_eval/results"
    stored = json.loads((results / "text_davinci_003/model_outputs.json").read_text())
    annotations = json.loads((results / "alpaca-7b/alpaca_eval_gpt4/annotations.json").read_text())
    by_instruction = {row["instruction"]: row for row in annotations}
    rows = [by_instruction[row["instruction"]] for row in stored]
    # The authors keep one preference for a pair. It is given here in both orders; the model is first in turn 1.
    orders = {0: ("tie", "tie"), 1: "BA", 2: "AB"}
    verdicts = [
        {"index": index, "turn": turn, "response": f"Verdict: {verdict}"}
        for index, row in enumerate(rows)
        for turn, verdict in enumerate(orders[row["preference"]], 1)
    ]
    project.jsonl("pairs.jsonl", [{"prompt": row["instruction"], "answer": row["output_1"]} for row in rows])
    datasets = [{"name": "alpaca_eval", "path": "pairs.jsonl", "scorer": "pairwise"}]
    model = project.recorded([row["output_2"] for row in rows], "alpaca_eval")
    row = project.run(
        models=[model], datasets=datasets, judge=recorded(project, "judge", "alpaca_eval", verdicts)
    ).row()
    assert (row["score"], row["standard_error"]) == pytest.approx((26.4596, 1.5357), abs=5e-5)


def test_judgebench_gives_230_of_350(project, data_dir):
    [file] = (data_dir / "ScalerLab/JudgeBench/outputs").iterdir()
    pairs, replies, verdicts = [], [], []
    for index, row in enumerate(read_json_lines(file)):
        # The right response plays the model, so a pair is won where the judge is right.
        right, wrong = ("A", "B") if row["label"] == "A>B" else ("B", "A")
        pairs.append({"question": row["question"], "answer": row[f"response_{wrong}"]})
        replies.append(row[f"response_{right}"])
        games = row["judgments"] if right == "A" else reversed(row["judgments"])
        for turn, game in enumerate(games, 1):
            verdicts.append({"index": index, "turn": turn, "response": game["judgment"]["response"]})
    result = project.run(
        models=[project.recorded(replies, "pairs")],
        datasets=[{"name": "pairs", "path": project.jsonl("pairs.jsonl", pairs).name, "scorer": "pairwise"}],
        judge=recorded(project, "judge", "pairs", verdicts),
    )
    assert result.row(metric="won")["score"] == pytest.approx(100 * 230 / 350)


MT_BENCH = "fastchat/llm_judge/data/mt_bench"


@pytest.fixture
def mt_bench_games(data_dir):
    return read_json_lines(data_dir / f"dreaming-panda/MTBench/{MT_BENCH}/model_judgment/gpt-4_single-origin.jsonl")


def test_mt_bench_ratings_are_read_as_recorded_and_errors_fail(project, mt_bench_games):
    verdicts = [{"index": index, "response": game["judgment"]} for index, game in enumerate(mt_bench_games)]
    project.run(
        models=[project.recorded(["A reply."] * len(verdicts), "games")],
        datasets=[project.sums(len(verdicts), "games", scorer={"judge": {"scale": [1, 10]}})],
        judge=recorded(project, "judge", "games", verdicts),
    )
    # The recording has -1 where its judge gave no rating.
    ratings = [-1 if sample["status"] == "failed" else 10 * sample["score"] for sample in project.samples()]
    assert ratings == pytest.approx([game["score"] for game in mt_bench_games])
    assert (len(ratings), ratings.count(-1)) == (330, 4)


def test_mt_bench_gives_a_recorded_models_score(project, data_dir, mt_bench_games):
    questions = read_json_lines(data_dir / f"lm-sys/FastChat/{MT_BENCH}/question.jsonl")
    # Each category has ten questions.
    places = {
        question["question_id"]: {"subset": question["category"], "index": position % 10}
        for position, question in enumerate(questions)
    }
    replies, verdicts = [], []
    for game in mt_bench_games:
        if "Griffin" in game["model"]:
            place = places[game["question_id"]] | {"turn": game["turn"]}
            replies.append(place | {"response": "A reply."})
            verdicts.append(place | {"response": game["judgment"]})
    result = project.run(
        models=[recorded(project, "model", "mt_bench", replies)],
        datasets=["mt_bench"],
        judge=recorded(project, "judge", "mt_bench", verdicts),
    )
    assert result.row()["score"] == pytest.approx(27.0, abs=0.05)
