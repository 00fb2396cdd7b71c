"""On vLLM and LMDeploy, an adapter is applied whole or refused."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from peft import IA3Config, LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from airflow_compass.backends import open_backend
from airflow_compass.errors import InputError, ModelError
from airflow_compass.records import Access
from airflow_compass.spec import ModelSpec
from tests.support import tiny
from tests.support.engines import install_engines

ENGINES = ["vllm", "lmdeploy"]
REQUESTS = [tiny.request("sky", continuations="AB")]


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    return install_engines(monkeypatch)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("base"), attention_bias=True)


def save_adapter(folder, base, *, config=None, saving=None, **settings):
    settings = {"r": 4, "target_modules": ["q_proj", "down_proj"], "init_lora_weights": False} | settings
    model = get_peft_model(tiny.Reference(base).model, config or LoraConfig(**settings))
    model.save_pretrained(folder, **saving or {})
    return str(folder)


def edit_tensors(adapter, edit):
    file = Path(adapter, "adapter_model.safetensors")
    save_file(edit(load_file(file)), file)
    return adapter


def resolve(base, adapter, backend="vllm"):
    return open_backend(ModelSpec(name="m", backend=backend, model=base, adapter=adapter), Access()).resolve()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("backend", ENGINES)
@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"use_dora": True}, "use_dora: true"),
        ({"bias": "all"}, 'bias: "all"'),
        ({"lora_bias": True}, "lora_bias: true"),
        ({"modules_to_save": ["lm_head"]}, 'modules_to_save: ["lm_head"]'),
        ({"trainable_token_indices": [5]}, "trainable_token_indices: [5]"),
        ({"init_lora_weights": "pissa"}, 'init_lora_weights: "pissa"'),
        ({"config": IA3Config()}, 'peft_type: "IA3"'),
        ({"target_modules": ["q_proj", "embed_tokens"]}, "embed_tokens.lora_embedding_A"),
        ({"target_modules": ["lm_head"], "saving": {"save_embedding_layers": False}}, "lm_head.lora_A.weight"),
        # As PEFT saves an adapter after tokens were added.
        ({"saving": {"save_embedding_layers": True}}, "embed_tokens.weight"),
        ({"saving": {"save_embedding_layers": True, "safe_serialization": False}}, "embed_tokens.weight"),
    ],
)
def test_an_adapter_that_is_more_than_a_plain_lora_is_refused_at_plan(tmp_path, base, backend, settings, named):
    with pytest.raises(InputError, match="merge_and_unload") as refusal:
        resolve(base, save_adapter(tmp_path, base, **settings), backend)
    assert named in str(refusal.value)


def test_a_setting_that_nobody_knows_is_refused_if_it_is_on(tmp_path, base):
    adapter = save_adapter(tmp_path, base)
    file = tmp_path / "adapter_config.json"
    config = json.loads(file.read_text())
    file.write_text(json.dumps(config | {"use_new_trick": False}))
    assert resolve(base, adapter).spec.adapter == adapter
    file.write_text(json.dumps(config | {"use_new_trick": True}))
    with pytest.raises(InputError, match="use_new_trick: true"):
        resolve(base, adapter)


@pytest.mark.parametrize(
    ("settings", "named", "max_rank"),
    [
        ({"use_rslora": True}, "use_rslora", 8),
        ({"rank_pattern": {"q_proj": 12}}, "rank_pattern", 16),
        ({"alpha_pattern": {"q_proj": 2}}, "alpha_pattern", 8),
        ({"layers_to_transform": 0}, "layers_to_transform: 0", 8),
        ({"target_modules": ".*q_proj"}, "target_modules", 8),
        ({"target_modules": ["q_proj", "1.mlp.down_proj"]}, "target_modules", 8),
    ],
)
def test_what_only_vllm_applies_is_refused_on_lmdeploy(tmp_path, base, machine, settings, named, max_rank):
    adapter = save_adapter(tmp_path, base, **settings)
    with pytest.raises(InputError, match=named):
        resolve(base, adapter, "lmdeploy")
    tiny.answer(base, REQUESTS, backend="vllm", adapter=adapter)
    assert machine.engines[0].settings["max_lora_rank"] == max_rank
    # vLLM's kernels for adapters have no float32, which is the checkpoint's type.
    assert machine.engines[0].settings["dtype"] == "auto"


@pytest.mark.parametrize("backend", ENGINES)
@pytest.mark.parametrize("saving", [{}, {"safe_serialization": False}])
def test_a_plain_lora_adds_only_its_files_to_the_fingerprint(tmp_path, base, backend, saving):
    ingredients = resolve(base, save_adapter(tmp_path, base, saving=saving), backend).ingredients
    assert ingredients.keys() == resolve(base, None, backend).ingredients.keys()


@pytest.mark.parametrize(
    ("old", "new"),
    [(".model.layers.", ".model._orig_mod.layers."), (".model.layers.", ".layers."), (".layers.1.", ".layers.7.")],
)
def test_layers_that_vllm_does_not_find_stop_the_model(tmp_path, base, machine, old, new):
    adapter = save_adapter(tmp_path, base)
    edit_tensors(adapter, lambda tensors: {name.replace(old, new): tensor for name, tensor in tensors.items()})
    with pytest.raises(ModelError, match=r"would leave out .*mlp\.down_proj.*merge_and_unload"):
        tiny.answer(base, REQUESTS, backend="vllm", adapter=adapter)
    assert machine.engines[0].is_shut_down
    # Replies that were cached before this check must not stand in for it.
    assert resolve(base, adapter).ingredients["adapter_checked"]


def test_the_adapter_of_a_smaller_model_stops_the_model(tmp_path, base):
    adapter = save_adapter(tmp_path / "adapter", tiny.save_model(tmp_path / "smaller", intermediate_size=16))
    with pytest.raises(ModelError, match=r"name and size of model\.layers\.0\.mlp\.down_proj"):
        tiny.answer(base, REQUESTS, backend="vllm", adapter=adapter)


def test_a_layer_that_was_never_trained_may_be_left_out(tmp_path, base):
    untrained = {
        "base_model.model.vision_tower.q_proj.lora_A.weight": torch.ones(4, 8),
        "base_model.model.vision_tower.q_proj.lora_B.weight": torch.zeros(8, 4),
    }
    adapter = edit_tensors(save_adapter(tmp_path, base), lambda tensors: tensors | untrained)
    [reply] = tiny.answer(base, REQUESTS, backend="vllm", adapter=adapter)
    assert len(reply.options) == 2


@pytest.mark.parametrize("backend", ENGINES)
def test_adapter_files_beside_merged_weights_never_reach_the_engine(tmp_path, base, machine, backend):
    merged = tiny.save_model(tmp_path / "merged", seed=1, attention_bias=True)
    expected = tiny.answer(merged, REQUESTS)
    for file in Path(save_adapter(tmp_path / "adapter", base)).glob("adapter_*"):
        shutil.copy(file, merged)
    tiny.assert_same_replies(tiny.answer(merged, REQUESTS, backend=backend), expected)
    [engine] = machine.engines
    assert not engine.settings.keys() & {"enable_lora", "adapters"}
    assert "adapter_model.safetensors" not in engine.files


def test_an_adapter_that_is_cut_short_is_named(tmp_path, base):
    adapter = save_adapter(tmp_path, base)
    file = tmp_path / "adapter_model.safetensors"
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(InputError, match=r"adapter_model\.safetensors.*completely written"):
        resolve(base, adapter)


@pytest.mark.parametrize("saving", [{}, {"safe_serialization": False}])
def test_reading_an_adapter_imports_no_torch(tmp_path, base, saving):
    program = (
        "import sys\n"
        "from airflow_compass.backends.local.checkpoint import pin_folder\n"
        "from airflow_compass.backends.vllm.backend import read_plain_lora\n"
        "lora = read_plain_lora('m', pin_folder('m', sys.argv[1], str, with_weights=True), None, features=())\n"
        "print(len(lora.layers), 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", program, save_adapter(tmp_path, base, saving=saving)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "4 False\n"
