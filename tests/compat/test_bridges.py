"""The bridges: on the real lm-evaluation-harness, and on a program that answers in OpenCompass's place.

scripts/compare_bridges.py runs the real OpenCompass.
"""

import json
import sys

import pytest
import yaml

from tests.support import tiny
from tests.support.servers import completion

# The contexts end in a space, in the middle of a token, and in neither.
ROWS = [
    {"text": "What is the colour of the sky? ", "options": ["blue", "football"], "gold": 0},
    {"text": "Answer: foot", "options": ["ball and", " and", "s"], "gold": 1},
    {"text": "Question:", "options": [" A", " B", " C D"], "gold": 2},
    {"text": "1 2", "options": [" 3", "3"], "gold": 1},
]
TAKE_FIRST = {"function": "take_first"}
STAND_IN = """#!{python}
import json, pathlib, sys
request = json.loads(pathlib.Path(sys.argv[2]).read_text())
replies = json.loads(pathlib.Path(sys.argv[0]).with_suffix(".json").read_text())
pathlib.Path(sys.argv[3]).write_text(json.dumps(replies[request["action"]]))
"""


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    for name in ("COMPASS_LM_EVAL_PYTHON", "COMPASS_OPENCOMPASS_PYTHON"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "hub"))


def harness_task(project, rows, **keys):
    """Write a task of the harness over the rows, and return the dataset that names it."""
    files = {"data_files": {"test": str(project.jsonl("rows.jsonl", rows))}}
    config = {"task": "quiz", "dataset_path": "json", "dataset_kwargs": files, "test_split": "test", **keys}
    project.write("quiz.yaml", yaml.safe_dump(config))
    return {"name": "quiz", "from": "lm_eval:quiz.yaml"}


@pytest.mark.slow
def test_likelihoods_and_verdicts_equal_those_of_the_harness(project, monkeypatch):
    import datasets
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    prompting = {"doc_to_text": "{{text}}", "doc_to_choice": "options", "doc_to_target": "gold", "target_delimiter": ""}
    metrics = [{"metric": name} for name in ("acc", "acc_norm", "mcc")]
    dataset = harness_task(
        project, ROWS, output_type="multiple_choice", metric_list=metrics, num_fewshot=1, **prompting
    )
    folder = tiny.save_model(project.folder / "model")
    result = project.run(models=[{"name": "m", "backend": "transformers", "model": folder}], datasets=[dataset])
    assert result.status == 0, result.err

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", project.folder / "hub")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    harness = lm_eval.simple_evaluate(
        HFLM(folder, device="cpu", dtype="float32"),
        tasks=[str(project.folder / "quiz.yaml")],
        task_manager=TaskManager(include_defaults=False),
        bootstrap_iters=0,
    )
    for ours, theirs in zip(project.samples(), harness["samples"]["quiz"], strict=True):
        assert [(ours["prompt"], option["text"]) for option in ours["options"]] == theirs["arguments"]
        logprobs = [logprob for logprob, _ in theirs["filtered_resps"]]
        assert [option["logprob"] for option in ours["options"]] == pytest.approx(logprobs, abs=1e-3)
        assert ours["scores"] == {name: theirs[name] for name in ("acc", "acc_norm")}
    assert result.row()["score"] == pytest.approx(100 * harness["results"]["quiz"]["acc,none"])
    assert "these metrics are left out: mcc" in result.err


@pytest.mark.slow
def test_a_task_is_asked_as_a_chat_and_each_repeat_is_scored_by_its_filter(project, scripted):
    replies = iter(["It is 2. STOP It is 9.", "It is 3.", "It is 5.", "It is 5."])
    server = scripted(lambda call: completion(next(replies)))
    dataset = harness_task(
        project,
        [{"q": "1 + 1?", "a": "2"}, {"q": "2 + 3?", "a": "5"}],
        description="Add.",
        doc_to_text="{{q}}",
        doc_to_target="{{a}}",
        generation_kwargs={"until": ["STOP"], "max_gen_toks": 11},
        filter_list=[{"name": "last", "filter": [{"function": "regex", "regex_pattern": r"(\d)\. ?$"}, TAKE_FIRST]}],
        metric_list=[{"metric": "exact_match"}],
    )
    model = server.model(concurrency=1, generation={"max_tokens": 99, "temperature": 1})
    result = project.run(models=[model], datasets=[dataset | {"repeats": 2}])
    assert result.status == 0, result.err
    first = server.calls[0].body
    assert first["messages"] == [{"role": "system", "content": "Add."}, {"role": "user", "content": "1 + 1?"}]
    assert first["max_tokens"] == 11
    verdicts = [(line["extracted"], line["status"]) for line in project.samples()]
    assert verdicts == [("2", "correct"), ("3", "wrong"), ("5", "correct"), ("5", "correct")]
    assert (result.row()["metric"], result.row()["score"]) == ("exact_match", 75)


@pytest.mark.slow
def test_data_that_changes_after_plan_fails_the_samples(project, scripted):
    def change_the_data(call):
        project.jsonl("rows.jsonl", [{"q": "1 + 1?", "a": "three"}])
        return completion("2")

    dataset = harness_task(project, [{"q": "1 + 1?", "a": "2"}], doc_to_text="{{q}}", doc_to_target="{{a}}")
    result = project.run(models=[scripted(change_the_data).model()], datasets=[dataset])
    assert result.status == 1
    assert result.row()["score"] is None
    assert result.row()["failed"] == 1
    assert "has changed since plan" in project.samples()[0]["error"]


@pytest.mark.slow
def test_a_task_that_runs_code_is_refused(project):
    dataset = harness_task(project, [{"q": "a"}], doc_to_text="{{q}}", doc_to_target="{{q}}", unsafe_code=True)
    result = project.run(models=[project.recorded(["a"], "quiz")], datasets=[dataset])
    assert result.status == 2
    assert "runs the model's code without a sandbox" in result.err


@pytest.fixture
def opencompass(project, monkeypatch):
    """Put a program in the place of OpenCompass's interpreter, and return a function that sets what it responds."""
    program = project.write("tool.py", STAND_IN.format(python=sys.executable))
    program.chmod(0o755)
    monkeypatch.setenv("COMPASS_OPENCOMPASS_PYTHON", str(program))

    def set_responses(parts, values=({"accuracy": 1},), version="0.5.4"):
        """`values` holds the metrics of each subset's one sample, and `version` is the one that scores them."""
        names = [part["name"] for part in parts]
        ask = {"version": "0.5.4", "parts": parts, "subsets": names, "average": "subsets", "max_tokens": 256}
        batches = [[{"extracted": "x", "values": metrics}] for metrics in values]
        project.write("tool.json", json.dumps({"ask": ask, "score": {"version": version, "batches": batches}}))

    return set_responses


def subset(name="a", **keys):
    """Return a subset of one sample, as the tool describes it."""
    sample = {"reference": "x", "row": {}}
    for kind in ("base", "chat", "api"):
        sample[kind] = {"question": [{"role": "user", "content": f"{name} for {kind}"}]}
    defaults = {"method": "gen", "generation": {}, "metrics": ["accuracy"], "left_out": [], "samples": [sample]}
    return {"name": name, **defaults, **keys}


def test_limit_draws_among_a_tools_samples(project, opencompass, scripted):
    samples = [{"base": {"question": [{"role": "user", "content": f"q{n}"}]}, "row": {"key": n}} for n in range(50)]
    opencompass([subset(samples=[sample | {"reference": "x"} for sample in samples])])
    server = scripted(lambda call: completion("x"))
    project.run("-m", "infer", models=[server.model()], datasets=[{"name": "opencompass:one_gen", "limit": 5}])
    asked = [int(call.body["messages"][0]["content"][1:]) for call in server.calls]
    assert len(asked) == 5
    assert max(asked) > 5


@pytest.mark.parametrize(("min_tokens", "tokens"), [(None, 1), (4, 5)])
def test_a_local_model_is_held_to_the_tools_minimum_of_tokens(project, opencompass, min_tokens, tokens):
    opencompass([subset(min_tokens=min_tokens)])
    # All tokens but one end a reply, so the model ends it at the first chance.
    folder = tiny.save_model(
        project.folder / "model", eos_token_id=[n for n in range(len(tiny.tokenizer())) if n != 70]
    )
    project.run(models=[{"name": "m", "backend": "transformers", "model": folder}], datasets=["opencompass:one_gen"])
    assert project.samples()[0]["reply_tokens"] in (tokens - 1, tokens)


def test_each_kind_of_model_gets_its_wording_and_subsets_are_averaged(project, opencompass, scripted):
    opencompass([subset("a"), subset("b")], [{"accuracy": 1}, {"accuracy": 0.5}])
    server = scripted(lambda call: completion("x"))
    models = [server.model("turns"), server.model("text", options={"one_message": True})]
    gate = {"model": "turns", "dataset": "opencompass:two_gen", "min_score": 75}
    result = project.run(models=models, datasets=["opencompass:two_gen"], gates=[gate])
    assert result.status == 0, result.err
    assert result.row()["score"] == 75
    assert result.row(subset="b")["score"] == 50
    asked = [(line["model"], line["prompt"][0]["content"]) for line in project.samples()]
    assert asked == [("turns", "a for api"), ("turns", "b for api"), ("text", "a for base"), ("text", "b for base")]


@pytest.mark.parametrize(
    ("response", "problem"),
    [({"values": [{"accuracy": 7}]}, "no share from 0 to 1"), ({"version": "0.5.9"}, "plan found version 0.5.4")],
)
def test_a_verdict_that_cannot_be_trusted_is_a_failure(project, opencompass, response, problem):
    opencompass([subset()], **response)
    result = project.run(models=[project.recorded(["x"], "opencompass:a_gen")], datasets=["opencompass:a_gen"])
    assert result.status == 1
    assert result.row()["score"] is None
    assert problem in project.samples()[0]["error"]


@pytest.mark.parametrize(
    ("parts", "keys", "problem"),
    [
        (None, {}, "set COMPASS_OPENCOMPASS_PYTHON"),
        ([subset()], {"prompt": "{q}"}, "prompt has no effect"),
        ([subset()], {"method": "ppl"}, "asks it by the method gen"),
        ([subset()], {"scorer": "exact"}, "its tool scores it"),
        ([subset(), subset("b")], {"subsets": ["c"]}, "has no subset 'c'"),
        ([subset(), subset("b", generation={"max_tokens": 5})], {}, "differ in their generation"),
        ([subset(metrics=[], left_out=["bleu"])], {}, "cannot report bleu"),
        ([subset(optional=["f1"])], {"scorer": {"bridge": {"metrics": ["mcc"]}}}, "Choose among accuracy, f1"),
        ([subset()], {"name": "opencompass:folder/file.py"}, "write this as its 'from'"),
        ([subset()], {"from": "opencompass:missing.py"}, "cannot be found"),
    ],
)
def test_what_a_bridge_cannot_do_stops_the_plan(project, opencompass, monkeypatch, parts, keys, problem):
    if parts:
        opencompass(parts)
    else:
        monkeypatch.delenv("COMPASS_OPENCOMPASS_PYTHON")
    result = project.run(models=[project.recorded(["x"])], datasets=[{"name": "opencompass:a_gen", **keys}])
    assert result.status == 2
    assert problem in result.err
