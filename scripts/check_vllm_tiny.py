"""The checks of check_vllm.py that use tiny models, each made to show one trait on the real engine."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import airflow_compass
from airflow_compass.errors import CompassError
from airflow_compass.records import Reply, Request
from airflow_compass.results.reader import RunReader
from airflow_compass.results.samples import sample_lines
from airflow_compass.store import find_run
from tests.support import tiny
from tests.support.engines import greedy_across_longrope, text_of
from tests.support.scripted_models import FAMILIES, THOUGHT

# vLLM's attention has no heads as small as those of the tests.
SIZES = tiny.SIZES | {"hidden_size": 128, "head_dim": 32, "initializer_range": 0.1}
FLOAT32 = {"dtype": "float32"}
TOLERANCE = 1e-3
LETTERS = [tiny.request(f"{word} is the", continuations="ABCD") for word in tiny.WORDS]


def report(title: str, passed: bool, detail: object) -> bool:
    print(f"{'ok' if passed else 'FAILED'}: {title}: {detail}", flush=True)
    return passed


def ask_vllm(model: str, requests: Sequence[Request], options: dict[str, Any], **model_keys: Any) -> list[Reply]:
    replies: list[Reply] = tiny.answer(model, requests, {"enforce_eager": True, **options}, "vllm", **model_keys)
    return replies


def largest_gap(replies: Sequence[Reply], expected_replies: Sequence[Reply]) -> float:
    return max(
        abs(option.logprob - expected_option.logprob)
        for reply, expected in zip(replies, expected_replies, strict=True)
        for option, expected_option in zip(reply.options, expected.options, strict=True)
    )


def report_agreement(title: str, replies: Sequence[Reply], expected_replies: Sequence[Reply]) -> bool:
    """Report whether the texts, the greedy flags and the log-probabilities are the same."""
    if errors := [reply.error for reply in (*replies, *expected_replies) if reply.error]:
        return report(title, False, errors[0])

    def outcome(reply: Reply) -> object:
        return reply.text, reply.cut_off, [option.greedy for option in reply.options]

    same = sum(outcome(reply) == outcome(expected) for reply, expected in zip(replies, expected_replies, strict=True))
    gap = largest_gap(replies, expected_replies)
    detail = f"{same} of {len(replies)} replies are the same, with log-probabilities within {gap:.1e}"
    return report(title, same == len(replies) and gap < TOLERANCE, detail)


def report_refusal(title: str, words: str, model: str, **model_keys: Any) -> bool:
    try:
        ask_vllm(model, LETTERS, {}, **model_keys)
    except CompassError as error:
        return report(title, words in str(error), error)
    return report(title, False, "it was scored")


def check_formats(folder: Path) -> bool:
    """Return whether models that reason in several formats get full marks, with the same replies on both backends."""
    think = FAMILIES["think"]
    long_thought = [f"Step {number}. " for number in range(600)]
    models = {
        "gpt-oss": FAMILIES["gpt-oss"].save(folder / "gpt-oss"),
        "gemma-4": FAMILIES["gemma-4"].save(folder / "gemma-4"),
        "end of turn that is not the EOS": think.save(
            folder / "turn", reply=["<think>", *THOUGHT, "</think>", "Lima", "<|im_end|>", "Cusco"], eos="<|endoftext|>"
        ),
        "reasoning past the answer's limit": think.save(
            folder / "long", reply=["<think>", *long_thought, "</think>", "Lima"]
        ),
    }
    (folder / "capitals.json").write_text(json.dumps([{"question": "Peru's capital?", "answer": "Lima"}]))
    datasets = [{"name": "capitals", "path": str(folder / "capitals.json"), "scorer": "exact"}]

    def run(model: str, backend: str, options: dict[str, Any]) -> dict[str, Any]:
        models = [{"name": backend, "backend": backend, "model": model, "options": FLOAT32 | options}]
        summary = airflow_compass.run({"models": models, "datasets": datasets}, work_dir=folder / "work")
        [line] = sample_lines(RunReader(find_run(summary["location"])))
        keys = ("status", "response", "reasoning", "raw", "finish_reason", "reply_tokens", "error")
        return {key: line.get(key) for key in keys}

    results = []
    for title, model in models.items():
        line, expected = run(model, "vllm", {"enforce_eager": True}), run(model, "transformers", {})
        passed = line == expected and line["status"] == "correct" and bool(line["reasoning"])
        detail = f"{line['response']!r} after {line['reply_tokens']} tokens" if passed else (line, expected)
        results.append(report(title, passed, detail))
    return all(results)


def save_adapter(folder: Path, base: str, **settings: Any) -> str:
    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=4, init_lora_weights=False, target_modules="all-linear", **settings)
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(folder)
    return str(folder)


def check_adapters(folder: Path) -> bool:
    """Return whether an adapter's settings are applied, and adapters that vLLM would leave out are refused."""
    base = tiny.save_model(folder / "base", sizes=SIZES)
    settings: dict[str, Any] = {"use_rslora": True, "rank_pattern": {"v_proj": 16}, "alpha_pattern": {"down_proj": 12}}
    adapter = save_adapter(folder / "adapter", base, **settings)
    # vLLM's kernels for adapters have no float32, and float16 rounds less than bfloat16.
    replies = ask_vllm(base, LETTERS, {"dtype": "float16"}, adapter=adapter)
    gap = largest_gap(replies, tiny.answer(base, LETTERS, FLOAT32, adapter=adapter))
    gaps_without = []
    for left_out in settings:
        other_settings = {key: value for key, value in settings.items() if key != left_out}
        other = save_adapter(folder / left_out, base, **other_settings)
        gaps_without.append(largest_gap(replies, tiny.answer(base, LETTERS, FLOAT32, adapter=other)))
    detail = f"within {gap:.1e}, and at least {min(gaps_without):.1e} from an adapter that lacks one of them"
    results = [report("rsLoRA, rank_pattern and alpha_pattern", gap < min(gaps_without) / 10, detail)]

    # As after training through torch.compile.
    renamed = Path(shutil.copytree(adapter, folder / "renamed")) / "adapter_model.safetensors"
    save_file(
        {name.replace(".layers.1.", "._orig_mod.layers.1."): t for name, t in load_file(renamed).items()}, renamed
    )
    results.append(report_refusal("names that match no layer", "_orig_mod", base, adapter=str(renamed.parent)))

    smaller_base = tiny.save_model(folder / "smaller", sizes=SIZES | {"intermediate_size": 32})
    foreign = save_adapter(folder / "foreign", smaller_base, exclude_modules=["gate_proj", "up_proj"])
    results.append(report_refusal("the adapter of a smaller model", "down_proj", base, adapter=foreign))
    return all(results)


def check_windows(folder: Path) -> bool:
    """Return whether a full window, a window larger than the memory and LongRoPE all work."""
    model = tiny.save_model(folder / "small", sizes=SIZES, max_position_embeddings=256)
    greedy_text = tiny.Reference(model).greedy("Answer: foot", 2)
    requests = [
        *tiny.mixed_requests(1),
        tiny.request(text_of(256), continuations=[""], method="ppl"),
        tiny.request(text_of(244), max_tokens=12),
        *(tiny.request(word, continuations=[" sky blue"]) for word in tiny.WORDS),
        tiny.request("Answer: foot", continuations=[greedy_text]),
    ]
    results = [report_agreement("a full window", ask_vllm(model, requests, FLOAT32), tiny.answer(model, requests))]

    model = tiny.save_model(folder / "large", sizes=SIZES, max_position_embeddings=131072)
    little_memory = FLOAT32 | {"engine": {"num_gpu_blocks_override": 16, "block_size": 128}}
    with_room = tiny.request("sky", max_tokens=32780, answer_tokens=12, stop=list("abcdefghij"))
    requests = [*LETTERS, with_room]
    *replies, too_long = ask_vllm(model, [*requests, tiny.request(text_of(4096))], little_memory)
    results.append(report_agreement("a window larger than the memory", replies, tiny.answer(model, requests)))
    results.append(
        report("a prompt larger than the memory", "has memory for" in (too_long.error or ""), too_long.error)
    )

    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 16, "long_factor": [8.0] * 16}
    model = tiny.save_model(
        folder / "phi",
        "phi3",
        sizes=SIZES,
        max_position_embeddings=131072,
        original_max_position_embeddings=128,
        rope_parameters=rope,
    )
    # Each continuation has three tokens. A text of 129 is known to differ, since vLLM switches one token earlier.
    requests = [tiny.request(text_of(length), continuations=["#$", "%&"]) for length in (20, 125, 127, 300)]
    requests += [tiny.request(text_of(length)) for length in (20, 116, 300)]
    *replies, crossing = ask_vllm(model, [*requests, tiny.request(text_of(122))], little_memory)
    results.append(report_agreement("LongRoPE", replies, tiny.answer(model, requests)))
    expected_text = greedy_across_longrope(model, text_of(122), 12)
    results.append(report("a reply across LongRoPE's switch", crossing.text == expected_text, ascii(crossing.text)))
    return all(results)


def check_weights(folder: Path) -> bool:
    """Return whether vLLM uses exactly a checkpoint's own weights, in a precision that it chooses if none is stated."""
    model = tiny.save_model(folder / "merged", sizes=SIZES)
    expected = tiny.answer(model, LETTERS)
    base = tiny.save_model(folder / "base", sizes=SIZES, seed=1)
    for file in Path(save_adapter(folder / "adapter", base)).glob("adapter_*"):
        shutil.copy(file, model)
    stale_index = {"metadata": {}, "weight_map": {"lm_head.weight": "model-00001-of-00002.safetensors"}}
    Path(model, "model.safetensors.index.json").write_text(json.dumps(stale_index))
    results = [report_agreement("leftover adapter files and shard index", ask_vllm(model, LETTERS, FLOAT32), expected)]

    model = tiny.save_model(folder / "no-dtype", sizes=SIZES)
    config_file = Path(model, "config.json")
    config_file.write_text(json.dumps(json.loads(config_file.read_text()) | {"dtype": None}))
    [reply] = ask_vllm(model, LETTERS[:1], {"dtype": "auto"})
    results.append(report("no dtype", reply.system_fingerprint == "vllm-bfloat16", reply.system_fingerprint))

    model = tiny.save_model(folder / "biases", sizes=SIZES)
    weights_file = Path(model, "model.safetensors")
    bias = {"model.layers.0.self_attn.q_proj.bias": torch.ones(128)}
    save_file(load_file(weights_file) | bias, weights_file, metadata={"format": "pt"})
    results.append(report_refusal("a bias that the config lacks", "q_proj.bias", model))
    return all(results)
