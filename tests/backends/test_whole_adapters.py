"""On transformers, an adapter is applied whole and once."""

import shutil
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model

from airflow_compass.errors import InputError, ModelError
from tests.support import tiny
from tests.support.checkpoints import edit_json, logprobs, plan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

QUESTION = "the sky<tool> is"
VOCABULARY = len(tiny.tokenizer())


def train(tmp_path, *, tied=False, added=(), base_size=VOCABULARY, save_embeddings="auto", untie=False, **lora):
    """Save a base model and an adapter. Return their folders, and the likelihoods of the model as it was trained."""
    base = tiny.save_model(tmp_path / "base", tie_word_embeddings=tied, vocab_size=base_size)
    reference = tiny.Reference(base)
    if added:
        reference.tokenizer.add_tokens(list(added))
        reference.model.resize_token_embeddings(len(reference.tokenizer), mean_resizing=False)
    if untie:
        reference.model.lm_head.weight = torch.nn.Parameter(torch.randn_like(reference.model.lm_head.weight))
    config = LoraConfig(**{"r": 2, "target_modules": ["q_proj", "v_proj"], "task_type": "CAUSAL_LM", **lora})
    reference.model = get_peft_model(reference.model, config).eval()
    for parameter in reference.model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    reference.model.save_pretrained(tmp_path / "adapter", save_embedding_layers=save_embeddings)
    reference.tokenizer.save_pretrained(tmp_path / "adapter")
    return Path(base), tmp_path / "adapter", reference


def as_trained(reference):
    return pytest.approx([reference.loglikelihood(QUESTION, text) for text in (" blue", " seven of 1")], abs=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"added": ["<tool>"]},
        {"added": ["<tool>"], "tied": True},
        {"added": ["<tool>"], "tied": True, "untie": True},
        {"added": ["<tool>"], "base_size": VOCABULARY + 40},
        {"added": ["<tool>"], "modules_to_save": ["embed_tokens", "lm_head"]},
        {"added": ["<tool>"], "modules_to_save": ["embed_tokens", "lm_head"], "tied": True},
        {"added": ["<tool>"], "modules_to_save": ["embed_tokens"], "tied": True},
        {"added": ["<tool>"], "modules_to_save": ["embed_tokens"], "tied": True, "ensure_weight_tying": True},
        {"added": ["<tool>"], "target_modules": ["embed_tokens", "lm_head", "q_proj"]},
        {"added": ["<tool>"], "trainable_token_indices": [VOCABULARY]},
        {"added": ["<tool>"], "trainable_token_indices": [VOCABULARY], "tied": True, "save_embeddings": False},
        {"rank_pattern": {"v_proj": 4}, "alpha_pattern": {"q_proj": 32}, "use_rslora": True},
        {"use_dora": True, "modules_to_save": ["norm"]},
        {"layer_replication": [[0, 2], [1, 2]]},
    ],
    ids=str,
)
def test_an_adapter_equals_the_model_as_it_was_trained(tmp_path, settings):
    base, adapter, reference = train(tmp_path, **settings)
    assert logprobs(base, QUESTION, adapter=str(adapter)) == as_trained(reference)


def test_added_tokens_without_their_embeddings_are_refused(tmp_path):
    base, adapter, _ = train(tmp_path, added=["<tool>"], modules_to_save=["embed_tokens"], save_embeddings=False)
    with pytest.raises(ModelError, match="lacks their embeddings"):
        logprobs(base, adapter=str(adapter))


def test_an_adapter_that_only_acts_through_pefts_wrapper_is_refused(tmp_path):
    base, adapter, _ = train(tmp_path, alora_invocation_tokens=[5])
    with pytest.raises(ModelError, match="activated LoRA"):
        logprobs(base, adapter=str(adapter))


def test_merged_weights_do_not_get_the_adapter_beside_them_again(tmp_path):
    base, folder, reference = train(tmp_path)
    expected = as_trained(reference)
    reference.model.merge_and_unload().save_pretrained(folder)
    assert logprobs(folder, QUESTION) == expected
    assert logprobs(base, QUESTION, adapter=str(folder)) == expected
    assert "adapter_beside_weights" in plan(folder).ingredients
    with pytest.raises(InputError, match="applied twice"):
        plan(folder, adapter=str(folder))

    shutil.rmtree(base)
    with pytest.raises(InputError, match="nothing shows that they are merged"):
        plan(folder)
    assert logprobs(folder, QUESTION, {"adapter_is_merged": True}) == expected


@pytest.mark.parametrize("added", [[], ["<tool>"]])
def test_an_adapter_beside_its_base_is_not_taken_for_merged(tmp_path, added):
    _, folder, reference = train(tmp_path, added=added)
    expected = as_trained(reference)
    reference.model.unload().save_pretrained(folder)
    with pytest.raises(InputError, match=f"set adapter: {folder}"):
        plan(folder)
    assert logprobs(folder, QUESTION, adapter=str(folder)) == expected


def test_an_adapter_with_a_copy_of_the_config_is_still_an_adapter(tmp_path):
    base, adapter, reference = train(tmp_path)
    shutil.copy(base / "config.json", adapter)
    assert plan(adapter).spec.model == str(base)
    assert logprobs(adapter, QUESTION) == as_trained(reference)


def test_an_adapter_that_was_saved_twice_is_refused(tmp_path):
    base, adapter, reference = train(tmp_path)
    next(parameter for parameter in reference.model.parameters() if parameter.requires_grad).data += 1
    reference.model.save_pretrained(adapter, safe_serialization=False)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=None)
    with pytest.raises(InputError, match=r"adapter_model\.safetensors and adapter_model\.bin"):
        plan(base, adapter=str(adapter))
