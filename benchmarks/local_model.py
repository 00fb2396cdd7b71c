"""A local model: whole processes with a cold cache, beside lm-evaluation-harness and OpenCompass."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from airflow_compass.datasets.files.sources import data_dir
from benchmarks.local_peers import Job, lm_eval, opencompass
from benchmarks.measuring import THREADS, Usage, model_folder
from benchmarks.ours import run_compass, samples_in

Peer = Callable[[Job, int, Path], tuple[Usage, list[Any]]]


@dataclass(frozen=True)
class Work:
    dataset: dict[str, Any]
    batch_sizes: dict[Peer, tuple[int, ...]]
    trial_samples: int
    """Each peer tries its batch sizes on this many. The quickest of all then runs the whole."""
    generation: dict[str, Any] = field(default_factory=dict)


SUBJECTS = ["conceptual_physics", "medical_genetics", "world_religions"]
WORK = {
    "mmlu": Work(
        {"name": "mmlu", "subsets": SUBJECTS, "method": "loglikelihood"}, {lm_eval: (1, 4), opencompass: (1, 4)}, 4
    ),
    "gsm8k": Work(
        {"name": "gsm8k", "first": 64},
        {lm_eval: (4, 16), opencompass: (4, 16)},
        16,
        {"max_tokens": 256, "stop": ["<|im_end|>"]},
    ),
    "hellaswag": Work(
        {
            "name": "hellaswag",
            "path": str(data_dir() / "github/RubriksCube/rubriks_cube/data/hellaswag.jsonl"),
            "prompt": "{activity_label}: {ctx}",
            "choices": "endings",
            "answer": "label",
            "method": "loglikelihood",
            "first": 200,
        },
        {lm_eval: (4, 16)},
        24,
    ),
}
_TRIAL_TOKENS = 48
_clock = time.process_time if THREADS == 1 else time.perf_counter


def compare(name: str, folder: Path) -> None:
    work, source = WORK[name], model_folder()
    # Without its chat template, this model ends most replies at their first token.
    chat = bool(work.generation)
    model = {"name": "model", "backend": "transformers", "model": source, "chat": chat, "generation": work.generation}
    ours = run_compass(folder / "ours", models=[model | {"options": {"device": "cpu"}}], datasets=[work.dataset])
    samples = samples_in(folder / "ours")
    print(f"{name}, {len(samples)} samples. compass: {ours}")
    job = Job(source, samples, work.generation.get("max_tokens"), work.generation.get("stop", []))
    part = replace(job, samples=samples[:: len(samples) // work.trial_samples][: work.trial_samples])
    part = replace(part, max_tokens=job.max_tokens and _TRIAL_TOKENS)

    trials = {}
    for peer, sizes in work.batch_sizes.items():
        for size in sizes:
            trials[peer, size], _ = peer(part, size, folder / f"{peer.__name__}-trial-{size}")
            print(f"  {peer.__name__}, batch {size}, on a part: {trials[peer, size]}")
    peer, size = min(trials, key=lambda trial: trials[trial].computing)
    theirs, answers = peer(job, size, folder / peer.__name__)
    print(f"  {peer.__name__}, batch {size}: {theirs}. {_agreement(samples, answers)}")
    print(
        f"  => {theirs.computing / ours.computing:.1f}x as fast, in {ours.megabytes / theirs.megabytes:.2f}x the memory"
    )
    if name == "mmlu":
        size = min(work.batch_sizes[opencompass], key=lambda size: trials[opencompass, size].computing)
        _extrapolate_opencompass(job, part, size, trials[opencompass, size], ours, folder)
        _arithmetic_rate(folder / "ours", source)


def _agreement(samples: list[dict[str, Any]], answers: list[Any]) -> str:
    pairs = list(zip(samples, answers, strict=True))
    if isinstance(answers[0], str):
        same = sum(sample["response"].strip() == answer.strip() for sample, answer in pairs)
        verdict, agrees = f"{same} of {len(pairs)} texts are ours.", same == len(pairs)
    else:
        gap = max(
            abs(option["logprob"] - logprob)
            for sample, answer in pairs
            for option, logprob in zip(sample["options"], answer, strict=True)
        )
        verdict, agrees = f"Log-probabilities are within {gap:.1e} of ours.", gap < 1e-3
    return verdict if agrees else f"THE ANSWERS DIFFER. {verdict}"


def _extrapolate_opencompass(job: Job, part: Job, size: int, on_part: Usage, ours: Usage, folder: Path) -> None:
    """Its start-up counts once, and the rest grows with the prompts' length."""
    larger = replace(job, samples=job.samples[:: len(job.samples) // (3 * len(part.samples))])
    usage, answers = opencompass(larger, size, folder / "opencompass")
    few, more, whole = (sum(len(sample["prompt"]) for sample in each.samples) for each in (part, larger, job))
    seconds = usage.computing + (usage.computing - on_part.computing) * (whole - more) / (more - few)
    same = sum("ABCD"[answer] == sample["extracted"] for sample, answer in zip(larger.samples, answers, strict=True))
    print(f"  opencompass, batch {size}, on {len(answers)}: {usage}; {same} choices are ours. For all: {seconds:.0f} s")
    print(f"  => {seconds / ours.computing:.1f}x as fast, in {ours.megabytes / usage.megabytes:.2f}x the memory")


def _arithmetic_rate(folder: Path, source: str) -> None:
    """With the model loaded, counting each distinct token's linear layers and attention once."""
    import torch
    from transformers import AutoTokenizer

    from airflow_compass.backends import open_backend
    from airflow_compass.backends.transformers.trie import Trie
    from airflow_compass.records import Access
    from airflow_compass.results.reader import RunReader
    from airflow_compass.store import find_run

    run = find_run(str(folder / "work"))
    plan = run.plan()
    planned, requests = plan.models["model"], [request for _, request in RunReader(run, plan).requests(plan.shards[0])]
    backend = open_backend(planned.spec, Access())
    list(backend.answer(planned, requests[:1]))
    started = _clock()
    prompts = [reply.prompt for _, reply in backend.answer(planned, requests)]
    seconds = _clock() - started

    trie = Trie(AutoTokenizer.from_pretrained(source)(prompts).input_ids, [0] * len(prompts))
    config = json.loads((Path(source) / "config.json").read_text())
    width, layers = config["hidden_size"], config["num_hidden_layers"]
    shared_width = width * config["num_key_value_heads"] // config["num_attention_heads"]
    weights = layers * width * (2 * width + 2 * shared_width + 3 * config["intermediate_size"])
    operations = 2 * weights * len(trie) + 4 * layers * width * int((trie.depth + 1).sum())
    rate = (operations + 2 * width * config["vocab_size"] * len(prompts)) / seconds
    print(f"  inference alone: {len(trie)} distinct tokens in {seconds:.1f} s, {rate / 1e9:.0f} GFLOP/s")
    square = torch.randn(2048, 2048)
    kernels = {
        "torch.matmul": lambda: square @ square,
        "oneDNN": lambda: torch.ops.mkldnn._linear_pointwise(square, square, None, "none", [], ""),
    }
    for name, kernel in kernels.items():
        peak = 2 * len(square) ** 3 / min(_seconds(kernel) for _ in range(10))
        print(f"  => {100 * rate / peak:.0f}% of the {peak / 1e9:.0f} GFLOP/s of {name}")


def _seconds(call: Callable[[], object]) -> float:
    started = _clock()
    call()
    return _clock() - started
