"""Sliding-window, mixture-of-experts and hybrid models give transformers' own answers on the fast path.

With `COMPASS_ALL_FAMILIES=1`, every family in `tests.support.families` is tested, and not only one for each mechanism.
"""

import functools
import os

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model

from airflow_compass.backends.transformers import (
    attention,
    eligibility,
    generation,
    recurrent,
    recurrent_prefill,
    trial,
)
from airflow_compass.backends.transformers.attention_math import AttentionLayer, Window
from airflow_compass.backends.transformers.batch_limits import BatchLimits
from airflow_compass.backends.transformers.decode_batch import DecodeBatch
from airflow_compass.backends.transformers.prefill import TriePrefill
from airflow_compass.backends.transformers.trie import Trie
from tests.support import families, tiny

FAMILIES = families.FAMILIES if os.environ.get("COMPASS_ALL_FAMILIES") else families.MAIN_FAMILIES
SMALL_BATCHES = {"batch_tokens": 50, "batch_size": 3}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Return a function that gives the path of a family's model."""
    return functools.cache(lambda family: families.save(tmp_path_factory.mktemp(family), family))


def load(path, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(path, dtype=dtype).eval()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_fast_path_equals_transformers(family, saved, caplog):
    requests = tiny.mixed_requests(2)
    replies = tiny.answer(saved(family), requests, SMALL_BATCHES)
    assert "plain path" not in caplog.text
    assert max(reply.reply_tokens or 0 for reply in replies) > families.WINDOW
    tiny.assert_equal_to_transformers(tiny.Reference(saved(family)), requests, replies)


@pytest.mark.parametrize("family", FAMILIES)
def test_rounding_in_16_bits_does_not_fail_the_trial(family, saved):
    assert eligibility.reason_for_plain_path(load(saved(family), torch.bfloat16).to(tiny.DEVICE)) is None


def test_noise_from_routing_does_not_fail_the_trial_in_16_bits(monkeypatch):
    sizes = {"hidden_size": 64, "head_dim": 16, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 500}
    experts = {"num_local_experts": 16, "num_experts_per_tok": 2, "intermediate_size": 16}
    config = transformers.GptOssConfig(num_hidden_layers=16, initializer_range=0.12, **sizes, **experts)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.lm_head.weight.data *= 3
    # Rounding varies with the CPU, so no fixed tolerance is left to pass the model.
    monkeypatch.setattr(trial, "_TOLERANCE_IN_16_BITS", 0)
    assert eligibility.reason_for_plain_path(model) is None
    drop_the_sinks(monkeypatch)
    assert "a trial of the fast path was off" in eligibility.reason_for_plain_path(model)


def widen_the_window(patch):
    patch.setattr(Window, "first_visible", lambda window, positions: positions - window.size)


def slide_the_chunks(patch):
    patch.setattr(Window, "first_visible", lambda window, positions: positions - window.size + 1)


def drop_the_sinks(patch):
    patch.setattr(AttentionLayer, "with_sinks", lambda layer, outputs, logsumexp: outputs)


def drop_the_soft_cap(patch):
    patch.setattr(AttentionLayer, "scores", lambda layer, queries, keys: (queries @ keys.mT).float())


def forget_the_recurrent_state(patch):
    patch.setattr(recurrent.State, "concatenate", lambda states, real=recurrent.State.concatenate: zeroed(real(states)))


def zeroed(state):
    state.tensors[-1].zero_()
    return state


def trust_the_first_mambas_scan(patch):
    patch.setattr(recurrent, "_CLASSES_WHOSE_SCAN_IGNORES_THE_STATE", ())


@pytest.mark.parametrize(
    ("family", "make_mistake"),
    [
        ("gemma4_text", widen_the_window),
        ("llama4_text", slide_the_chunks),
        ("gpt_oss", drop_the_sinks),
        ("gemma2", drop_the_soft_cap),
        ("qwen3_5_text", forget_the_recurrent_state),
        ("granitemoehybrid", forget_the_recurrent_state),
        ("lfm2", forget_the_recurrent_state),
        ("mamba", trust_the_first_mambas_scan),
    ],
)
def test_a_mistake_would_change_the_scores_and_fail_the_trial(family, make_mistake, saved, monkeypatch):
    requests = [request for request in tiny.mixed_requests(2) if request.method == "loglikelihood"]
    right = tiny.answer(saved(family), requests)
    make_mistake(monkeypatch)
    assert "a trial of the fast path was off" in eligibility.reason_for_plain_path(load(saved(family)))

    monkeypatch.setattr(eligibility, "compare_paths", lambda model: None)
    wrong = tiny.answer(saved(family), requests)
    assert logprobs(wrong) != pytest.approx(logprobs(right), abs=0.01)


def logprobs(replies):
    return [option.logprob for reply in replies for option in reply.options]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_trial_sees_a_window_that_is_longer_than_its_texts(tmp_path, monkeypatch, dtype):
    model = load(families.save(tmp_path, "mistral", sliding_window=512), dtype)
    assert eligibility.reason_for_plain_path(model) is None
    assert model.config.sliding_window == 512
    monkeypatch.setattr(Window, "first_visible", lambda window, positions: positions * 0)
    assert "a trial of the fast path was off" in eligibility.reason_for_plain_path(model)


def test_a_model_that_looks_ahead_is_refused(tmp_path):
    model = load(families.save(tmp_path, "gemma3_text", use_bidirectional_attention=True))
    assert "mask has rules of its own" in eligibility.reason_for_plain_path(model)


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_5_text"])
def test_any_trie_in_any_passes_gives_the_logits_of_each_text_alone(family, saved, monkeypatch):
    model = load(saved(family))
    monkeypatch.setattr(recurrent_prefill, "_MIN_TOKENS_SAVED", 6)
    # Texts are made of few distinct pieces, so that they branch at many depths.
    pieces = st.sampled_from([[2], [3], [4, 5, 6], list(range(7, 18))])
    texts = st.lists(pieces, min_size=1, max_size=4).map(lambda text: [token for piece in text for token in piece])

    @settings(max_examples=25, deadline=None, derandomize=True)
    @given(st.lists(texts, min_size=1, max_size=7), st.sampled_from([3, 13, 200]), st.booleans())
    @torch.inference_mode()
    def check(sequences, batch_tokens, keeps_states):
        trie = Trie(sequences)
        nodes = np.arange(len(trie))
        state_nodes = np.array([path[-1] for path in trie.paths]) if keeps_states else None
        with attention.replaced_attention(model):
            passes = TriePrefill(model, trie, batch_tokens).run(nodes, nodes, state_nodes)
            logits = torch.cat([forward_pass.logits for forward_pass in passes])
        for sequence, path in zip(sequences, trie.paths, strict=True):
            torch.testing.assert_close(logits[path], model(torch.tensor([sequence])).logits[0], atol=1e-3, rtol=0)

    check()


def test_a_hybrid_computes_its_examples_once(saved, monkeypatch):
    fed_tokens = []
    real_run = recurrent.RecurrentLayer.run

    def counting_run(layer, inputs, state):
        fed_tokens.append(inputs.shape[:2].numel())
        return real_run(layer, inputs, state)

    monkeypatch.setattr(recurrent.RecurrentLayer, "run", counting_run)
    monkeypatch.setattr(eligibility, "compare_paths", lambda model: None)
    examples = [("what is the colour of the sky " * 40, "A")]
    requests = [tiny.request(f"{word} sky", examples=examples, continuations="AB") for word in tiny.WORDS]
    replies = tiny.answer(saved("lfm2"), requests)
    assert sum(fed_tokens) < 1.5 * replies[0].prompt_tokens
    assert len(fed_tokens) <= 3


@pytest.mark.parametrize("family", ["gemma4_text", "qwen3_5_text"])
def test_replies_that_outgrow_memory_are_set_aside_and_come_out_the_same(family, saved, monkeypatch):
    requests = [
        tiny.request(word * count, examples=[("sky blue " * 20, "A")], max_tokens=40, temperature=temperature)
        for count, word in enumerate(tiny.WORDS[:4], start=1)
        for temperature in (0, 0.7)
    ]
    expected = tiny.answer(saved(family), requests)
    resizes = []
    real_resize = DecodeBatch.resize

    def recording_resize(batch, size, row_capacity):
        removed = real_resize(batch, size, row_capacity)
        resizes.append((size, size * batch.bytes_per_row(row_capacity), len(removed)))
        return removed

    budget = {"gemma4_text": 90_000, "qwen3_5_text": 45_000}[family]
    monkeypatch.setattr(eligibility, "compare_paths", lambda model: None)
    monkeypatch.setattr(DecodeBatch, "resize", recording_resize)
    monkeypatch.setattr(BatchLimits, "cache_budget", lambda limits: budget)
    monkeypatch.setattr(generation, "_ROOM_TOKENS", 4)
    tiny.assert_same_replies(tiny.answer(saved(family), requests), expected)
    sizes, cache_bytes, removed_counts = zip(*resizes, strict=True)
    assert max(cache_bytes) <= budget
    assert sizes[0] > min(sizes)
    assert any(removed_counts)


def test_a_hybrid_with_an_unmerged_lora_takes_the_fast_path(saved, tmp_path, caplog):
    base = saved("qwen3_5_text")
    reference = tiny.Reference(base)
    torch.manual_seed(0)
    lora = LoraConfig(r=2, target_modules=["q_proj", "in_proj_qkv", "out_proj"], init_lora_weights=False)
    # This puts the adapter into the reference's model.
    get_peft_model(reference.model, lora).save_pretrained(tmp_path)
    requests = tiny.mixed_requests(1)
    replies = tiny.answer(base, requests, adapter=str(tmp_path))
    assert "plain path" not in caplog.text
    tiny.assert_equal_to_transformers(reference, requests, replies)


VISION_SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
# Each model type, with the family of its language model and the settings of its vision encoder.
VISION_MODELS = {
    "gemma3": ("gemma3_text", {**VISION_SIZES, "image_size": 16, "patch_size": 8}),
    "gemma4": ("gemma4_text", {**VISION_SIZES, "num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16}),
    "qwen3_5": ("qwen3_5_text", {"hidden_size": 16, "intermediate_size": 32, "depth": 1, "num_heads": 2}),
}


@pytest.mark.parametrize("model_type", VISION_MODELS)
def test_a_vision_checkpoint_takes_the_fast_path_for_text(model_type, tmp_path, caplog):
    family, vision_config = VISION_MODELS[model_type]
    tokenizer = tiny.tokenizer()
    vocabulary = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    text_config = {**tiny.SIZES, **families.FAMILIES[family], **vocabulary, "model_type": family}
    config = transformers.AutoConfig.for_model(model_type, text_config=text_config, vision_config=vision_config)
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    requests = tiny.mixed_requests(1)
    replies = tiny.answer(str(tmp_path), requests, SMALL_BATCHES)
    assert "plain path" not in caplog.text
    tiny.assert_equal_to_transformers(tiny.Reference(tmp_path), requests, replies)
