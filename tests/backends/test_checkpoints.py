"""The checkpoint that is scored is the one that was fingerprinted, and cached replies serve no other."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.errors import ModelError
from airflow_compass.hooks import access_for
from airflow_compass.spec import load_spec
from airflow_compass.stages.infer import infer_shard
from airflow_compass.stages.plan import plan_run
from airflow_compass.store import WorkDir
from tests.support import tiny


@pytest.fixture
def local_model(project):
    """Save a tiny model in the folder `latest`, and return its entry for a spec."""
    tiny.save_model(project.folder / "latest")
    return {"name": "local", "backend": "transformers", "model": "latest", "generation": {"max_tokens": 6}}


def save_adapter(base, folder):
    config = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False, task_type="CAUSAL_LM")
    get_peft_model(tiny.Reference(base).model, config).save_pretrained(folder)
    return str(folder)


def test_a_second_run_does_not_even_import_torch(project, local_model):
    first = project.run(models=[local_model], datasets=[project.sums()])
    script = "import sys, airflow_compass; done = airflow_compass.run(sys.argv[1])['complete']\n"
    script += "print(done, {'torch', 'airflow'} & set(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", script, project.folder / "spec.yaml"], text=True)
    assert output == "True set()\n"
    assert project.samples() == project.samples(run=first.folder)


def test_new_weights_at_the_same_path_are_never_answered_from_the_cache(project, local_model):
    spec = {"models": [local_model], "datasets": [project.sums()]}
    first = project.run(**spec)
    weights = project.folder / "latest/model.safetensors"
    old_stat = weights.stat()
    tiny.save_model(weights.parent, seed=1)
    os.utime(weights, ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))
    second = project.run(**spec)
    assert "0 of 10 replies are cached" in second.err
    assert second.row()["fingerprint"] != first.row()["fingerprint"]
    assert project.samples() != project.samples(run=first.folder)


def test_training_state_name_path_and_batch_size_do_not_affect_the_cache(project, local_model):
    project.run(models=[local_model], datasets=[project.sums()])
    project.write("latest/optimizer.pt", "state")
    (project.folder / "latest").rename(project.folder / "step-100")
    moved = local_model | {"name": "other", "model": "step-100", "options": {"batch_size": 2}}
    assert "10 of 10 replies are cached" in project.run(models=[moved], datasets=[project.sums()]).err


@pytest.mark.parametrize(
    "change", [{"options": {"dtype": "bfloat16"}}, {"generation": {"max_tokens": 7}}, {"tokenizer": "without-bos"}]
)
def test_a_changed_setting_misses_the_cache(project, local_model, change):
    tiny.tokenizer("$A").save_pretrained(project.folder / "without-bos")
    project.run(models=[local_model], datasets=[project.sums()])
    second = project.run(models=[local_model | change], datasets=[project.sums()])
    assert second.status == 0
    assert "0 of 10 replies are cached" in second.err


@pytest.mark.parametrize("moment", ["before infer", "while loading"])
def test_weights_that_change_after_plan_fail_the_shard(project, local_model, moment, monkeypatch):
    from airflow_compass.backends.transformers import loading

    run = WorkDir(project.work_dir).new_run()
    real_load_model = loading.load_model

    def overwrite_weights():
        tiny.save_model(project.folder / "latest", seed=1)

    def overwrite_then_load(*arguments, **keywords):
        overwrite_weights()
        return real_load_model(*arguments, **keywords)

    with BackendPool(access_for) as backends:
        plan = plan_run(load_spec(project.spec(models=[local_model], datasets=[project.sums()])), run, backends)
        if moment == "before infer":
            overwrite_weights()
        else:
            monkeypatch.setattr(loading, "load_model", overwrite_then_load)
        with pytest.raises(ModelError, match=r"changed since plan fingerprinted it \(weights\)"):
            infer_shard(run, plan, plan.shards[0], backends)
    assert list(project.work_dir.glob(".cache/replies/*/*")) == []


def test_loaded_weights_survive_a_write_to_their_file(project, local_model):
    with BackendPool(access_for) as backends:
        spec = load_spec(project.spec(models=[local_model], datasets=[project.sums()]))
        backend = backends.open(spec.models[0], WorkDir(project.work_dir).location)
        planned = backend.resolve()
        requests = [tiny.request("sky", continuations="AB")]
        before = list(backend.answer(planned, requests))
        with (project.folder / "latest/model.safetensors").open("r+b") as file:
            file.seek(5000)
            file.write(bytes(100_000))
        assert list(backend.answer(planned, requests)) == before


@pytest.mark.parametrize("named_as", ["adapter", "model"])
def test_an_adapter_gives_the_same_likelihood_as_in_peft(tmp_path, named_as):
    base = tiny.save_model(tmp_path / "base")
    adapter = save_adapter(base, tmp_path / "adapter")
    requests = [tiny.request("sky", continuations="AB")]
    if named_as == "adapter":
        [reply] = tiny.answer(base, requests, adapter=adapter)
    else:
        [reply] = tiny.answer(adapter, requests)
    reference = tiny.Reference(base)
    without_adapter = reference.loglikelihood("sky", " A")
    reference.model = PeftModel.from_pretrained(reference.model, adapter).eval()
    assert reply.options[0].logprob == pytest.approx(reference.loglikelihood("sky", " A"), abs=1e-3)
    assert abs(reply.options[0].logprob - without_adapter) > 0.01


@pytest.mark.filterwarnings("ignore:.*adapter keys")
def test_an_adapter_that_matches_nothing_is_refused(tmp_path):
    base = tiny.save_model(tmp_path / "base")
    file = Path(save_adapter(base, tmp_path / "adapter")) / "adapter_model.safetensors"
    save_file({f"_orig_mod.{name}": tensor.clone() for name, tensor in load_file(file).items()}, file)
    with pytest.raises(ModelError, match="does not fit"):
        tiny.answer(base, [tiny.request("sky")], adapter=str(file.parent))


def test_missing_weights_are_not_filled_with_random_ones(tmp_path):
    config = Path(tiny.save_model(tmp_path)) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 3}))
    with pytest.raises(ModelError, match=r"lacks the weights model\.layers\.2"):
        tiny.answer(str(tmp_path), [tiny.request("sky")])


@pytest.mark.parametrize("fast", [True, False])
def test_a_diverged_checkpoint_fails_instead_of_choosing_the_first_option(tmp_path, fast):
    file = Path(tiny.save_model(tmp_path)) / "model.safetensors"
    save_file({name: tensor * torch.nan for name, tensor in load_file(file).items()}, file)
    replies = tiny.answer(str(tmp_path), [tiny.request("sky"), tiny.request("sky", continuations="AB")], {"fast": fast})
    assert all("not a number" in reply.error for reply in replies)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "./lastest"}, "Did you mean {folder}/latest?"),
        ({"model": "lastest"}, "Did you mean {folder}/latest?"),
        ({"model": "."}, "holds no weights. Did you mean {folder}/latest?"),
        ({"adapter": "latest"}, "no PEFT adapter"),
        ({"chat": True}, "has no chat template"),
        ({"options": {"dtyp": "float32"}}, "Did you mean 'dtype'?"),
        ({"generation": {"max_tokens": 1024}}, "window of 1024 tokens"),
        ({"revision": "v2"}, "has no revisions"),
    ],
)
def test_mistakes_are_found_in_plan(project, local_model, change, message):
    result = project.run(models=[local_model | change], datasets=[project.sums()])
    assert result.status == 2
    assert message.format(folder=project.folder) in result.err


@pytest.mark.slow
def test_a_misspelt_hub_id_is_found_in_plan(project, smollm2):
    result = project.run(
        models=[{"name": "m", "backend": "transformers", "model": smollm2[:-1]}], datasets=[project.sums()]
    )
    assert result.status == 2
    assert f"Did you mean {smollm2!r}?" in result.err


def test_a_missing_extra_gives_the_install_command(project, local_model, monkeypatch):
    monkeypatch.setattr("airflow_compass.errors.find_spec", lambda name: None)
    result = project.run(models=[local_model], datasets=[project.sums()])
    assert result.status == 2
    assert "pip install 'airflow-compass[transformers]'" in result.err


def test_asking_for_a_missing_gpu_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ModelError, match="asks for cuda"):
        tiny.answer(tiny.save_model(tmp_path), [tiny.request("sky")], {"device": "cuda"})
