"""The weights that are scored are the checkpoint's own, and all of them."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import fsspec
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from airflow_compass.backends.local.options import LocalOptions
from airflow_compass.backends.local.parts import find_model_parts
from airflow_compass.backends.local.unused_weights import BIAS_KEYS
from airflow_compass.backends.local.weight_checks import check_weights
from airflow_compass.digest import file_sha256
from airflow_compass.errors import InputError, ModelError
from airflow_compass.spec import ModelSpec
from tests.support import tiny
from tests.support.checkpoints import edit_json, logprobs, plan, serve_as_hub

MISTRAL_NAMES = {
    "model.embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "model.": "",
    "self_attn.v_proj": "attention.wv",
    "self_attn.q_proj": "attention.wq",
    "mlp.down_proj": "feed_forward.w2",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPASS_MODEL_DIR", str(tmp_path / "fetched"))
    return Path(tiny.save_model(tmp_path / "model"))


def weights_of(folder):
    return {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}


def trained(weights):
    """Return the weights as a merged LoRA leaves them: all but one matrix are the same."""
    name = "model.layers.1.self_attn.v_proj.weight"
    return weights | {name: weights[name] + 0.01}


def add_weights(folder, **tensors):
    save_file(weights_of(folder) | tensors, folder / "model.safetensors", {"format": "pt"})


def save_shards(weights, folder, suffix="safetensors"):
    stem, save = ("model", save_file) if suffix == "safetensors" else ("pytorch_model", torch.save)
    file_of = {name: f"{stem}-0000{1 + position % 2}-of-00002.{suffix}" for position, name in enumerate(weights)}
    for file in set(file_of.values()):
        save({name: weights[name] for name in weights if file_of[name] == file}, folder / file)
    (folder / f"{stem}.{suffix}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": file_of}))


def save_as_mistral(weights, folder):
    renamed = {}
    for name, tensor in weights.items():
        for old, new in MISTRAL_NAMES.items():
            name = name.replace(old, new)
        if "wq" in name:
            # Mistral's format interleaves the two halves of each head.
            tensor = tensor.view(4, 2, 4, 32).transpose(1, 2).reshape(32, 32)
        renamed[name] = tensor
    save_file(renamed, folder / "consolidated.safetensors")


def cast(weights, dtype):
    return {name: tensor.to(dtype) for name, tensor in weights.items()}


SECOND_SETS = {
    "model.safetensors.index.json": save_shards,
    "pytorch_model.bin.index.json": lambda weights, folder: save_shards(weights, folder, "bin"),
    "pytorch_model.bin": lambda weights, folder: torch.save(weights, folder / "pytorch_model.bin"),
    "pytorch_model.bin of old torch": lambda weights, folder: torch.save(
        weights, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False
    ),
    "pytorch_model.bin in bfloat16": lambda weights, folder: torch.save(
        cast(weights, torch.bfloat16), folder / "pytorch_model.bin"
    ),
    "model.fp16.safetensors": lambda weights, folder: save_file(
        cast(weights, torch.float16), folder / "model.fp16.safetensors"
    ),
    "consolidated.safetensors": save_as_mistral,
}


@pytest.mark.parametrize("second", SECOND_SETS)
def test_two_sets_of_weights_are_refused_unless_they_are_one_model(folder, second):
    weights, expected = weights_of(folder), logprobs(folder)
    SECOND_SETS[second](weights, folder)
    assert logprobs(folder) == expected
    SECOND_SETS[second](trained(weights), folder)
    with pytest.raises(
        InputError, match=rf"model\.safetensors and .*{second.split()[0]}.*layers\.1\.self_attn\.v_proj"
    ):
        plan(folder)


def test_what_save_pretrained_leaves_behind_is_refused_or_loads(folder, tmp_path):
    newer = tiny.save_model(tmp_path / "newer", seed=1)
    model = tiny.Reference(newer).model
    model.save_pretrained(folder, max_shard_size="50KB")
    with pytest.raises(InputError, match="two sets of weights"):
        plan(folder)
    model.save_pretrained(folder)
    assert (folder / "model.safetensors.index.json").exists()
    assert logprobs(folder) == logprobs(newer)
    # vLLM would follow the index, and fail.
    parts = find_model_parts(ModelSpec(name="m", backend="vllm", model=str(folder)), file_sha256, None)
    assert not list(Path(parts.weights.name_or_path()).glob("*.index.json"))


def test_a_missing_shard_is_named(folder):
    save_shards(weights_of(folder), folder)
    (folder / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(InputError, match="lacks model-00002-of-00002"):
        plan(folder)


def test_a_second_set_that_is_half_written_is_refused(folder):
    torch.save(weights_of(folder), folder / "pytorch_model.bin")
    os.truncate(folder / "pytorch_model.bin", 5000)
    with pytest.raises(InputError, match=r"two sets of weights.*pytorch_model\.bin cannot be read"):
        plan(folder)


def test_a_pickle_is_never_run(folder, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"weight": MakesFolder()}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="mkdir"):
        plan(folder)
    assert not (tmp_path / "made").exists()


def test_files_that_are_no_second_model_are_let_be(folder):
    expected = logprobs(folder)
    (folder / "pytorch_model.bin").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    save_file({"v_head.summary.weight": torch.ones(1, 32)}, folder / "value_head.safetensors")
    assert logprobs(folder) == expected


def upload(folder):
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").put(f"{folder}/", url, recursive=True)
    return url


def test_object_storage_is_checked_without_downloading_weights(folder, tmp_path):
    weights, expected = weights_of(folder), logprobs(folder)
    torch.save(trained(weights), folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="two sets of weights"):
        plan(upload(folder))
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"lm_head.weight": "gone.safetensors"}}')
    url = upload(folder)
    plan(url)
    assert not list(tmp_path.glob("fetched/*/*.safetensors"))
    assert logprobs(url) == expected


@pytest.mark.parametrize("is_same_model", [True, False])
def test_the_hub_is_checked_once_without_downloading_weights(project, folder, is_same_model):
    weights = weights_of(folder)
    torch.save(weights if is_same_model else trained(weights), folder / "pytorch_model.bin")
    model = {"name": "m", "backend": "transformers", "model": "team/model"}
    spec = project.spec(models=[model], datasets=[project.sums(1)])
    with serve_as_hub(folder) as hub:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_HOME": str(project.folder / "hf"), "HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_TELEMETRY": "1"}

        def dry_run():
            command = [sys.executable, "-m", "airflow_compass", "run", spec, "--dry-run"]
            return subprocess.run(command, env=environment, capture_output=True, text=True)

        result = dry_run()
        assert result.returncode == (0 if is_same_model else 2), result.stderr
        assert ("model.safetensors and pytorch_model.bin" in result.stderr) is not is_same_model
        assert not list(project.folder.glob("hf/hub/*/snapshots/*/*model*"))
        if is_same_model:
            hub.sent.clear()
            assert dry_run().returncode == 0
            assert hub.sent == {}


@pytest.mark.parametrize(
    ("kind", "name", "size"),
    [
        ("llama", "model.layers.0.mlp.up_proj.bias", 64),
        ("llama", "model.layers.1.self_attn.q_proj.bias", 32),
        ("qwen2", "model.layers.0.self_attn.o_proj.bias", 32),
        ("mistral", "model.layers.0.mlp.down_proj.bias", 32),
        ("glm4_moe", "model.layers.0.self_attn.q_proj.bias", 32),
        ("llama", "model.layers.0.mlp.up_proj.weight_scale", 1),
        ("qwen3", "model.layers.0.mlp.up_proj.weight_scale_inv", 1),
        ("llama", "model.layers.2.input_layernorm.weight", 32),
    ],
)
def test_weights_that_the_config_has_no_place_for_are_refused_in_plan(tmp_path, kind, name, size):
    tiny.save_model(tmp_path, kind, **({"first_k_dense_replace": 2} if kind == "glm4_moe" else {}))
    plan(tmp_path)
    add_weights(tmp_path, **{name: torch.ones(size)})
    with pytest.raises(InputError, match=name):
        plan(tmp_path)


@pytest.mark.parametrize("model_type", BIAS_KEYS)
def test_the_keys_that_add_biases_are_those_of_transformers(model_type):
    def count_biases(**keys):
        config = transformers.AutoConfig.for_model(model_type, num_hidden_layers=4, **keys)
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config)
        return sum(name.endswith("_proj.bias") for name, _ in model.named_parameters())

    by_default = count_biases()
    assert by_default == (12 if model_type.startswith("qwen2") else 0)
    keys = tuple(key for key in ("attention_bias", "mlp_bias") if count_biases(**{key: True}) > by_default)
    assert keys == BIAS_KEYS[model_type]


def test_biases_are_used_once_the_config_or_the_spec_declares_them(tmp_path):
    tiny.save_model(tmp_path, mlp_bias=True)
    add_weights(tmp_path, **{"model.layers.0.mlp.up_proj.bias": torch.ones(64)})
    expected = logprobs(tmp_path)
    edit_json(tmp_path / "config.json", mlp_bias=False)
    assert logprobs(tmp_path, options={"model_kwargs": {"mlp_bias": True}}) == expected


@pytest.mark.parametrize("name", ["model.layers.0.self_attn.q_norm.weight", "lm_head.bias", "score.weight"])
def test_any_other_unused_weight_is_refused_at_loading_unless_the_spec_lists_it(folder, name):
    expected = logprobs(folder)
    add_weights(folder, **{name: torch.ones(8)})
    with pytest.raises(ModelError, match=name):
        logprobs(folder)
    assert logprobs(folder, options={"unused_weights": [f"{name[:-2]}*"]}) == expected


def test_harmless_leftovers_load(folder):
    expected = logprobs(folder)
    leftovers = [
        "model.layers.0.self_attn.rotary_emb.inv_freq",
        "model.layers.0.self_attn.rotary_emb.cos_cached",
        "model.layers.0.self_attn.k_scale",
        "model.layers.2.eh_proj.weight",
        "mtp.layers.0.mlp.up_proj.bias",
        "model.vision_tower.encoder.layers.0.self_attn.q_proj.bias",
        "multi_modal_projector.linear.weight",
        "v_head.summary.weight",
    ]
    add_weights(folder, **{name: torch.ones(4) for name in leftovers})
    add_weights(folder, **{"model.layers.0.mlp.up_proj.bias": torch.zeros(64)})
    edit_json(folder / "config.json", num_nextn_predict_layers=1)
    assert logprobs(folder) == expected


@pytest.mark.parametrize(
    ("backend", "file", "is_refused"),
    [("vllm", "safetensors", False), ("vllm", "bin", True), ("lmdeploy", "safetensors", True)],
)
def test_a_trained_head_is_used_or_refused_although_the_config_ties_it(folder, backend, file, is_refused):
    weights, expected = weights_of(folder), logprobs(folder)
    edit_json(folder / "config.json", tie_word_embeddings=True)
    (folder / "model.safetensors").unlink()

    def check(weights):
        if file == "bin":
            torch.save(weights, folder / "pytorch_model.bin")
        else:
            save_file(weights, folder / "model.safetensors", {"format": "pt"})
        spec = ModelSpec(name="m", backend=backend, model=str(folder))
        check_weights(spec, find_model_parts(spec, file_sha256, None), LocalOptions(), None)

    check(weights | {"lm_head.weight": weights["model.embed_tokens.weight"].clone()})
    if is_refused:
        with pytest.raises(InputError, match="Set tie_word_embeddings to false"):
            check(weights)
    else:
        check(weights)
    assert logprobs(folder) == expected
