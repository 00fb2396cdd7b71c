"""The window, precision and endings of vLLM and LMDeploy, and whether a continuation is the greedy one."""

import json
from pathlib import Path

import pytest
import torch
import yaml

from airflow_compass.backends import open_backend
from airflow_compass.errors import InputError, ModelError
from airflow_compass.records import Access
from airflow_compass.spec import ModelSpec
from tests.support import tiny
from tests.support.engines import greedy_across_longrope, install_engines, text_of

ENGINES = ["vllm", "lmdeploy"]


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr("airflow_compass.backends.local.base.shutil.which", lambda name: None)
    return install_engines(monkeypatch)


def resolve(model, backend="vllm", **keys):
    return open_backend(ModelSpec(name="m", backend=backend, model=model, **keys), Access()).resolve()


def edit_config(model, **changes):
    file = Path(model, "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return model


def save_phi(folder):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    return tiny.save_model(folder, "phi3", original_max_position_embeddings=32, rope_parameters=rope)


@pytest.mark.parametrize("backend", ENGINES)
def test_a_text_may_fill_the_whole_window(tmp_path, backend):
    model = tiny.save_model(tmp_path, max_position_embeddings=32)
    requests = [tiny.request(text_of(32), continuations=[""], method="ppl"), tiny.request(text_of(20), max_tokens=12)]
    replies = tiny.answer(model, requests, backend=backend)
    assert [reply.error for reply in replies] == [None, None]
    tiny.assert_same_replies(replies, tiny.answer(model, requests))


def test_a_window_larger_than_the_memory_loads_and_only_the_room_to_reason_shrinks(tmp_path, machine):
    machine.cache_tokens = 40
    model = tiny.save_model(tmp_path, max_position_embeddings=131072)
    fits, with_room, *too_long = tiny.answer(
        model,
        [
            tiny.request(text_of(28), max_tokens=12),
            tiny.request(text_of(20), max_tokens=32780, answer_tokens=12),
            tiny.request(text_of(29), max_tokens=32780, answer_tokens=12),
            tiny.request(text_of(10), examples=[(text_of(30), "A")], continuations="AB"),
        ],
        backend="vllm",
    )
    assert fits.text == tiny.Reference(model).greedy(text_of(28), 12)
    assert (with_room.error, with_room.reply_tokens, with_room.cut_off) == (None, 20, True)
    assert "need 41 tokens, and vLLM has memory for 40" in too_long[0].error
    # An example is never dropped for lack of memory, since the reply would then depend on the GPU.
    assert "has memory for 40" in too_long[1].error
    assert not too_long[1].retryable


def test_a_reply_that_lmdeploy_shortens_for_lack_of_memory_fails(tmp_path, machine):
    machine.cache_tokens = 25
    [reply] = tiny.answer(tiny.save_model(tmp_path), [tiny.request(text_of(20), max_tokens=12)], backend="lmdeploy")
    assert "space for only 5 of the reply's 12 tokens" in reply.error


@pytest.mark.parametrize(
    ("options", "cache_tokens", "long_window"),
    [
        ({}, 100_000, 1024),
        ({}, 200, 180),
        ({"max_length": 100}, 200, 100),
        ({"engine": {"max_model_len": 90}}, 200, 90),
    ],
)
def test_longrope_takes_its_factors_by_the_length_of_each_text(tmp_path, machine, options, cache_tokens, long_window):
    machine.cache_tokens = cache_tokens
    model = save_phi(tmp_path)
    # Each continuation has three tokens. A text of 33 is the one that differs, as the next test shows for a reply.
    requests = [tiny.request(text_of(length), continuations=["#$", "%&"]) for length in (60, 10, 29, 31)]
    requests += [tiny.request(text_of(length), max_tokens=12) for length in (60, 10, 20)]
    tiny.assert_same_replies(tiny.answer(model, requests, options, "vllm"), tiny.answer(model, requests))
    assert [engine.settings["max_model_len"] for engine in machine.engines] == [32, long_window]


def test_a_reply_that_outgrows_the_short_factors_goes_on_with_the_long_ones(tmp_path):
    model = save_phi(tmp_path)
    [reply] = tiny.answer(model, [tiny.request(text_of(26), max_tokens=12)], backend="vllm")
    assert (reply.text, reply.reply_tokens) == (greedy_across_longrope(model, text_of(26), 12), 12)


def test_a_longrope_reply_does_not_depend_on_what_was_asked_before(tmp_path, machine):
    model = save_phi(tmp_path)
    backend = open_backend(ModelSpec(name="m", backend="vllm", model=model), Access())
    planned = backend.resolve()
    short, long = (tiny.request(text_of(length), continuations="AB") for length in (10, 60))
    replies = [reply for request in (short, short, long, short) for _, reply in backend.answer(planned, [request])]
    assert replies[0] == replies[3]
    assert len(machine.engines) == 3

    tiny.save_model(tmp_path, seed=1)
    with pytest.raises(ModelError, match="has changed since plan"):
        list(backend.answer(planned, [long]))
    assert machine.engines[-1].is_shut_down


def test_only_a_window_that_reaches_the_long_factors_changes_the_fingerprint(tmp_path):
    phi = save_phi(tmp_path / "phi")
    plain_keys = resolve(tiny.save_model(tmp_path / "llama")).ingredients.keys()
    assert resolve(phi, options={"max_length": 32}).ingredients.keys() == plain_keys
    assert resolve(phi).ingredients.keys() - plain_keys == {"short_rope_window"}


def test_lmdeploy_runs_longrope_only_within_the_short_window(tmp_path):
    model = save_phi(tmp_path)
    with pytest.raises(InputError, match=r"depend on other samples. Set options: \{max_length: 32\}"):
        resolve(model, "lmdeploy")
    assert resolve(model, "lmdeploy", options={"max_length": 32}).window == 32


MXFP4 = {"quantization_config": {"quant_method": "mxfp4"}}


@pytest.mark.parametrize(
    ("config", "options", "gpus", "fingerprinted", "given_to_vllm"),
    [
        ({"dtype": "bfloat16"}, {}, 1, "bfloat16", "auto"),
        ({"dtype": "float16"}, {"dtype": "auto"}, 0, "float16", "auto"),
        ({"dtype": "float32"}, {}, 1, "float32", "float32"),
        ({"dtype": "bfloat16"}, {}, 0, "float32", "float32"),
        ({"dtype": "bfloat16"}, {"dtype": "bfloat16"}, 1, "bfloat16", "bfloat16"),
        ({"dtype": None}, {}, 1, "auto", "auto"),
        ({"dtype": None}, {"dtype": "float32"}, 1, "float32", "float32"),
        ({"dtype": None, **MXFP4}, {}, 0, "auto", "auto"),
        ({"dtype": "bfloat16", **MXFP4}, {}, 0, "bfloat16", "auto"),
        ({"dtype": "float32"}, {"engine": {"quantization": "fp8"}}, 1, "auto", "auto"),
    ],
)
def test_the_precision_is_left_to_vllm_unless_it_is_known(
    tmp_path, config, options, gpus, fingerprinted, given_to_vllm
):
    model = edit_config(tiny.save_model(tmp_path), **config)
    planned = resolve(model, options=options, resources={"gpus": gpus})
    assert planned.ingredients["options"]["dtype"] == fingerprinted
    assert planned.spec.options["dtype"] == given_to_vllm
    # The machine that infers resolves the pinned spec, and has a GPU.
    on_gpu = planned.spec.model_copy(update={"resources": planned.spec.resources.model_copy(update={"gpus": 1})})
    assert open_backend(on_gpu, Access()).resolve().fingerprint == planned.fingerprint


@pytest.mark.parametrize(
    ("dtype", "has_bfloat16", "recorded"),
    [("bfloat16", True, None), ("bfloat16", False, "vllm-float16"), (None, True, "vllm-bfloat16")],
)
def test_a_precision_that_the_plan_does_not_state_is_recorded(tmp_path, machine, dtype, has_bfloat16, recorded):
    machine.has_bfloat16 = has_bfloat16
    model = edit_config(tiny.save_model(tmp_path), dtype=dtype)
    [reply] = tiny.answer(model, [tiny.request("sky")], backend="vllm", resources={"gpus": 1})
    assert (reply.error, reply.system_fingerprint) == (None, recorded)


@pytest.mark.parametrize("backend", ENGINES)
@pytest.mark.parametrize("ending", ["abort", "error", "repetition", "something_new"])
def test_an_unknown_ending_makes_no_reply(tmp_path, machine, backend, ending):
    machine.ending = ending
    [reply] = tiny.answer(tiny.save_model(tmp_path), [tiny.request("sky", max_tokens=2)], backend=backend)
    assert reply.error == f"The engine ended the request with {ending!r}."


def save_model_that_repeats(folder, words):
    """Save a model whose likeliest tokens are always these, in a tie."""
    reference = tiny.Reference(tiny.save_model(folder, tie_word_embeddings=False))
    with torch.no_grad():
        reference.model.model.embed_tokens.weight[:, 0] = 100
        reference.model.lm_head.weight.zero_()
        for word in words:
            reference.model.lm_head.weight[reference.tokens(word)[0, 1], 0] = 1
    reference.model.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("likeliest", ["#", "#$"])
def test_vllm_tells_whether_a_continuation_is_the_greedy_one(tmp_path, likeliest):
    model = save_model_that_repeats(tmp_path, likeliest)
    requests = [tiny.request("sky\n", continuations=[continuation]) for continuation in ("#", "###", "%", "%#", "#%")]
    replies = tiny.answer(model, [*requests, tiny.request("sky\n", continuations="#%")], backend="vllm")
    assert [reply.options[0].greedy for reply in replies] == [True, True, False, False, False, None]


@pytest.fixture
def last_words(project, monkeypatch):
    """Return a model and a task of lm-evaluation-harness that is scored as LAMBADA is. The model gets 3 of 4 right."""
    monkeypatch.delenv("COMPASS_LM_EVAL_PYTHON", raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(project.folder / "hub"))
    rows = [{"text": word, "last": last} for word, last in zip(tiny.WORDS, ["#", "##", "#%", "###"], strict=False)]
    task = {
        "task": "last_words",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(project.jsonl("rows.jsonl", rows))}},
        "test_split": "test",
        "output_type": "loglikelihood",
        "doc_to_text": "{{text}}",
        "doc_to_target": "{{last}}",
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    project.write("task.yaml", yaml.safe_dump(task))
    model = {"name": "m", "backend": "vllm", "model": save_model_that_repeats(project.folder / "model", "#")}
    return model, {"name": "last_words", "from": "lm_eval:task.yaml"}


@pytest.mark.slow
def test_a_task_of_the_harness_gets_its_greedy_score_on_vllm(project, last_words):
    model, dataset = last_words
    result = project.run(models=[model], datasets=[dataset])
    assert result.status == 0, result.err
    assert result.row()["score"] == 75


@pytest.mark.slow
def test_such_a_task_is_refused_at_plan_where_greedy_is_unknown(project, last_words, machine):
    model, dataset = last_words
    result = project.run(models=[model | {"backend": "lmdeploy"}], datasets=[dataset])
    assert result.status == 2
    assert "does not tell whether a continuation is the greedy one" in result.err
    assert not machine.engines


@pytest.mark.slow
def test_a_reply_that_does_not_say_whether_it_is_greedy_gets_no_score(project, last_words, monkeypatch):
    monkeypatch.setattr("airflow_compass.backends.local.tokens.TokenizedPrompt.needs_greedy_check", False)
    model, dataset = last_words
    result = project.run(models=[model], datasets=[dataset])
    assert result.status == 1
    assert (result.row()["score"], result.row()["failed"]) == (None, 4)
    assert "compass cache prune" in project.samples()[0]["error"]
