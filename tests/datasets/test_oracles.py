"""Real models' outputs, scored through `compass run`, against the figures that were published for them."""

import json

import pytest

from airflow_compass.backends.prompts import as_text
from airflow_compass.datasets import load_dataset
from airflow_compass.records import Request
from airflow_compass.spec import DatasetSpec

BBH = "suzgunmirac/BIG-Bench-Hard/code-davinci-002-outputs/code-davinci-002-cot"
# GPT-4's points in each paper, and the most that it could earn.
GAOKAO = {
    "2010-2022_Physics_MCQs": (213, 384),
    "2010-2022_Math_I_MCQs": (575, 1070),
    "2010-2022_Biology_MCQs": (726, 900),
    "2010-2022_Geography_MCQs": (304, 380),
    "2012-2022_English_Cloze_Test": (208, 260),
}
AUTHORS_READING = ("whole_reply_exact_match", "whole_reply_f1")


def read_json(path):
    return json.loads(path.read_text())


def read_lines(path):
    return path.read_text().removesuffix("\n").split("\n")


def read_json_lines(path):
    return [json.loads(line) for line in read_lines(path)]


def verdicts(project):
    return [sample["status"] == "correct" for sample in project.samples()]


@pytest.fixture
def replay(project, data_dir):
    """Return a function that scores recorded replies, and gives the scores by subset and metric."""

    def run(dataset, replies, sharding=None, **keys):
        """`replies` holds a list for each subset, whose items are a reply or a list of its repeats."""
        recorded = []
        for subset, subset_replies in replies.items():
            for index, reply in enumerate(subset_replies):
                repeats = [reply] if isinstance(reply, str) else reply
                sample = {"dataset": dataset, "subset": subset, "index": index}
                recorded += [sample | {"repeat": repeat, "response": text} for repeat, text in enumerate(repeats)]
        model = {"name": "m", "backend": "recorded", "model": project.jsonl("replies.jsonl", recorded).name}
        subsets = {} if None in replies else {"subsets": list(replies)}
        result = project.run(models=[model], datasets=[{"name": dataset, **subsets, **keys}], sharding=sharding or {})
        assert result.status == 0, result.err
        return {(row["subset"], row["metric"]): row["score"] for row in result.summary["rows"]}

    return run


def test_bbh_tasks_score_as_published(replay, data_dir):
    files = {file.name.partition("_few_shot")[0]: file for file in (data_dir / BBH).glob("*0.json")}
    outputs = {task: read_json(file)["outputs"] for task, file in files.items()}
    scores = replay("bbh", {task: [output["prediction"] for output in outputs[task]] for task in files})
    published = {
        task: read_json(file.with_name(f"{file.stem}_eval_metrics.jsonl"))["accuracy"] for task, file in files.items()
    }
    assert len(published) == 10
    assert {task: scores[task, "accuracy"] for task in files} == pytest.approx(published)
    assert scores[None, "accuracy"] == pytest.approx(sum(published.values()) / 10)


def test_a_base_model_gets_the_very_prompt_that_bbhs_authors_sent(data_dir):
    for task in ("boolean_expressions", "date_understanding", "word_sorting"):
        [sample] = load_dataset(DatasetSpec(name="bbh", subsets=[task], first=1), 0).samples
        sent = read_json(data_dir / BBH / f"{task}_few_shot_template_0-255000.json")["outputs"][0]["input"]
        assert as_text(Request(None, sample.preamble, sample.question)) == sent


def test_humaneval_verdicts_equal_the_published_ones(replay, project, data_dir):
    folder = data_dir / "QwenLM/Qwen3-Coder/qwencoder-eval/base/outptus/qwen2.5-coder/7b-base/evalplus/humaneval"
    results = read_json(folder / "generated_eval_results.json")["eval"]
    runs = [results[f"HumanEval/{number}"][0] for number in range(164)]
    scores = replay("humaneval", {None: [run["solution"] for run in runs]})
    assert verdicts(project) == [run["base_status"] == "pass" for run in runs]
    assert scores[None, "pass@1"] == pytest.approx(100 * 101 / 164)


def test_ifeval_counts_are_close_to_the_published_ones(replay, data_dir):
    file = (
        data_dir
        / "mlfoundations/evalchemy/eval/chat_benchmarks/IFEval/data/input_response_data_gpt4_20231107_145030.jsonl"
    )
    scores = replay("ifeval", {None: [output["response"] for output in read_json_lines(file)]})
    totals = {"prompt_strict": 541, "instruction_strict": 834, "prompt_loose": 541, "instruction_loose": 834}
    counts = {metric: round(score / 100 * totals[metric]) for (_, metric), score in scores.items()}
    published = {"prompt_strict": 416, "instruction_strict": 697, "prompt_loose": 429, "instruction_loose": 712}
    assert counts == pytest.approx(published, abs=3)


def test_wmt22_is_exact_across_shards(replay, data_dir):
    folder = data_dir / "wmt-conference/wmt22-news-systems/txt/system-outputs"
    systems = {"de-en": "Online-A.en", "en-zh": "Online-B.zh"}
    replies = {pair: read_lines(folder / f"generaltest2022.{pair}.hyp.{system}") for pair, system in systems.items()}
    scores = replay("wmt22", replies, sharding={"max_samples": 700})
    figures = [scores[pair, metric] for pair in systems for metric in ("bleu", "bleu_all_references", "chrf")]
    assert figures == pytest.approx([33.2854, 50.1527, 58.4279, 49.1039, 79.9942, 44.3515], abs=1e-4)


def test_dialogsum_scores_as_in_the_rouge_score_package(replay, data_dir):
    scores = replay("dialogsum", {None: read_lines(data_dir / "cylnlp/dialogsum/Baseline/test_output.txt")})
    # The authors used another ROUGE package. These are rouge-score's figures for the same file.
    assert list(scores.values()) == pytest.approx([45.91, 21.32, 38.71], abs=0.005)


def test_gaokao_points_equal_the_published_ones(replay, data_dir):
    folder = data_dir / "OpenLMLab/GAOKAO-Bench/Results/gpt_4_0314_obj"
    outputs = {paper: read_json(folder / f"gpt-4-0314_{paper}.json")["example"] for paper in GAOKAO}
    scores = replay("gaokao_bench", {paper: [output["model_output"] for output in outputs[paper]] for paper in GAOKAO})
    points = {paper: (round(scores[paper, "score"] * total / 100), total) for paper, (_, total) in GAOKAO.items()}
    assert points == GAOKAO
    assert round(scores["2010-2022_Biology_MCQs", "committed_score"] / 100 * 900) == 708


@pytest.mark.parametrize(
    ("name", "figures"), [("NQ_FiD", [46.45, 53.69]), ("NQ301_text-davinci-003_zeroshot", [12.62, 27.54])]
)
def test_nq_open_with_the_references_that_came_with_the_outputs(replay, data_dir, name, figures):
    # FiD's 46.48 has one more: an empty reply, which equals the reference "*" once that is normalised.
    file = data_dir / f"ehsk/OpenQA-eval/data/model_outputs/{name}.jsonl"
    replies = {None: [output["prediction"] for output in read_json_lines(file)]}
    scores = replay("nq", replies, path=str(file), scorer={"f1": {"exact_first": True}})
    assert [scores[None, metric] for metric in AUTHORS_READING] == pytest.approx(figures, abs=0.005)


def test_nq_open_with_the_authors_references(replay, data_dir):
    outputs = read_json_lines(data_dir / "ehsk/OpenQA-eval/data/model_outputs/NQ_FiD.jsonl")
    scores = replay("nq_open", {None: [output["prediction"] for output in outputs]})
    assert [scores[None, metric] for metric in AUTHORS_READING] == pytest.approx([46.79, 53.97], abs=0.005)
    # FiD replies with a few words, so that what it commits to is nearly always the whole reply.
    assert [scores[None, "exact_match"], scores[None, "f1"]] == pytest.approx([46.79, 53.97], abs=0.5)


def test_cruxeval_verdicts_equal_the_published_ones(replay, project, data_dir):
    scored = read_json(
        data_dir / "facebookresearch/cruxeval/samples/evaluation_results/sample_scored_codellama-7b_temp0.2_output.json"
    )
    names = [f"sample_{index}" for index in range(800)]
    scores = replay("cruxeval", {None: [scored["raw_generations"][name] for name in names]}, repeats=10)
    assert verdicts(project) == [flag for name in names for flag in scored["raw_scored_generations"][name]]
    assert [scores[None, "pass@1"], scores[None, "pass@5"]] == pytest.approx([34.2125, 40.2867], abs=1e-4)


def test_math_level_5_differs_only_by_two_replies_that_give_two_numbers(replay, project, data_dir):
    outputs = read_json(data_dir / "WildEval/ZeroEval/result_dirs/math-l5/gpt-4o-mini-2024-07-18.json")
    rows = [{"question": output["problem"], "answer": output["answer"]} for output in outputs]
    file = project.jsonl("level5.jsonl", rows)
    scores = replay("level5", {None: [output["output"][0] for output in outputs]}, path=file.name, scorer="math")
    # The published 376 reads an answer's first number, and so credits two replies that give a second one too.
    two_numbers = [sample for sample in project.samples() if sample["index"] in (184, 698)]
    assert [(sample["extracted"], sample["reference"]) for sample in two_numbers] == [("-4, 1", "-4"), ("2,-1", "2")]
    assert round(scores[None, "accuracy"] / 100 * 721) == 374


def test_math_accepts_the_equivalent_forms_that_qwens_grader_does(replay, project, data_dir):
    outputs = read_json_lines(data_dir / "QwenLM/Qwen2.5-Math/evaluation/data/eval_rm_maj_example/math_cot_100.jsonl")
    rows = [{"question": output["question"], "answer": output["answer"]} for output in outputs]
    file = project.jsonl("qwen.jsonl", rows)
    replay("qwen", {None: [output["response"] for output in outputs]}, path=file.name, scorer="math", repeats=8)
    flags = [flag for output in outputs for flag in output["score"]]
    differing = {
        (sample["extracted"], sample["reference"], flag)
        for sample, flag in zip(project.samples(), flags, strict=True)
        if (sample["status"] == "correct") != flag
    }
    # The file's own flags are wrong here.
    assert differing == {("10000", "10{,}000", False), (r"4:30 \text{ p.m.}", r"\text{4:30 p.m.}", False)}


def test_lawbench_scores_as_published(replay, data_dir):
    outputs = read_json(data_dir / "open-compass/LawBench/predictions/zero_shot/GPT4/1-2.json")
    scores = replay("lawbench_knowledge", {None: [outputs[str(index)]["prediction"] for index in range(500)]})
    assert scores[None, "score"] == pytest.approx(55.2)


def test_game_of_24_scores_as_published(replay, data_dir):
    [file] = (data_dir / "princeton-nlp/tree-of-thought-llm/logs/game24").iterdir()
    scores = replay("game_of_24", {None: [puzzle["ys"] for puzzle in read_json(file)]}, repeats=100)
    assert scores[None, "avg@100"] == pytest.approx(7.34)
