"""Timing a local model beside lm-evaluation-harness and OpenCompass, as whole processes with a cold cache."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from airflow_compass.datasets.files.sources import data_dir
from benchmarks.local_peers import PeerInput, lm_eval, opencompass
from benchmarks.measuring import THREADS, Usage, model_folder
from benchmarks.ours import run_compass, samples_in

Peer = Callable[[PeerInput, int, Path], tuple[Usage, list[Any]]]


@dataclass(frozen=True)
class Workload:
    """One dataset to time, and how the peers are tuned for it."""

    dataset: dict[str, Any]
    batch_sizes: dict[Peer, tuple[int, ...]]
    trial_samples: int
    """Each peer tries each of its batch sizes on this many samples. The quickest peer then runs them all."""
    generation: dict[str, Any] = field(default_factory=dict)


MMLU_SUBJECTS = ["conceptual_physics", "medical_genetics", "world_religions"]
WORK = {
    "mmlu": Workload(
        dataset={"name": "mmlu", "subsets": MMLU_SUBJECTS, "method": "loglikelihood"},
        batch_sizes={lm_eval: (1, 4), opencompass: (1, 4)},
        trial_samples=4,
    ),
    "gsm8k": Workload(
        dataset={"name": "gsm8k", "first": 64},
        batch_sizes={lm_eval: (4, 16), opencompass: (4, 16)},
        trial_samples=16,
        generation={"max_tokens": 256, "stop": ["<|im_end|>"]},
    ),
    "hellaswag": Workload(
        dataset={
            "name": "hellaswag",
            "path": str(data_dir() / "github/RubriksCube/rubriks_cube/data/hellaswag.jsonl"),
            "prompt": "{activity_label}: {ctx}",
            "choices": "endings",
            "answer": "label",
            "method": "loglikelihood",
            "first": 200,
        },
        batch_sizes={lm_eval: (4, 16)},
        trial_samples=24,
    ),
}
_TRIAL_MAX_TOKENS = 48
_LOGPROB_TOLERANCE = 1e-3
_clock = time.process_time if THREADS == 1 else time.perf_counter


def compare(name: str, folder: Path) -> None:
    """Run one workload here and on the quickest peer, and print the times and whether the answers agree."""
    workload, model_path = WORK[name], model_folder()
    model = {
        "name": "model",
        "backend": "transformers",
        "model": model_path,
        # Without its chat template, this model ends most replies at their first token.
        "chat": bool(workload.generation),
        "generation": workload.generation,
        "options": {"device": "cpu"},
    }
    ours = run_compass(folder / "ours", models=[model], datasets=[workload.dataset])
    samples = samples_in(folder / "ours")
    print(f"{name}, {len(samples)} samples. compass: {ours}")

    full_input = PeerInput(
        model=model_path,
        samples=samples,
        max_tokens=workload.generation.get("max_tokens"),
        stop=workload.generation.get("stop", []),
    )
    trial_input = replace(
        full_input,
        samples=samples[:: len(samples) // workload.trial_samples][: workload.trial_samples],
        max_tokens=_TRIAL_MAX_TOKENS if full_input.max_tokens else None,
    )
    trials = _try_batch_sizes(workload, trial_input, folder)
    quickest_peer, _ = min(trials, key=lambda trial: trials[trial].computing)
    theirs = _run_at_best_batch_size(quickest_peer, workload.batch_sizes[quickest_peer], full_input, folder)
    _print_ratios(ours, peer_seconds=theirs.computing, peer_megabytes=theirs.megabytes)

    if name == "mmlu":
        batch_size = min(workload.batch_sizes[opencompass], key=lambda size: trials[opencompass, size].computing)
        seconds, megabytes = _extrapolate_opencompass(
            full_input, trial_input, trial_usage=trials[opencompass, batch_size], batch_size=batch_size, folder=folder
        )
        _print_ratios(ours, peer_seconds=seconds, peer_megabytes=megabytes)
        _print_share_of_peak(_measure_flop_rate(folder / "ours", model_path))


def _try_batch_sizes(workload: Workload, trial_input: PeerInput, folder: Path) -> dict[tuple[Peer, int], Usage]:
    trials = {}
    for peer, batch_sizes in workload.batch_sizes.items():
        for batch_size in batch_sizes:
            usage, _ = peer(trial_input, batch_size, folder / f"{peer.__name__}-trial-{batch_size}")
            print(f"  {peer.__name__}, batch {batch_size}, on a part: {usage}")
            trials[peer, batch_size] = usage
    return trials


def _run_at_best_batch_size(peer: Peer, batch_sizes: tuple[int, ...], full_input: PeerInput, folder: Path) -> Usage:
    """Run all samples at each batch size, and return the quickest run.

    A trial is too short to rank the batch sizes: start-up takes much of its time.
    """
    runs = []
    for batch_size in batch_sizes:
        usage, answers = peer(full_input, batch_size, folder / f"{peer.__name__}-{batch_size}")
        print(f"  {peer.__name__}, batch {batch_size}: {usage}. {_describe_agreement(full_input.samples, answers)}")
        runs.append(usage)
    return min(runs, key=lambda usage: usage.computing)


def _print_ratios(ours: Usage, *, peer_seconds: float, peer_megabytes: float) -> None:
    print(f"  => {peer_seconds / ours.computing:.1f}x as fast, in {ours.megabytes / peer_megabytes:.2f}x the memory")


def _describe_agreement(samples: list[dict[str, Any]], peer_answers: list[Any]) -> str:
    pairs = list(zip(samples, peer_answers, strict=True))
    if isinstance(peer_answers[0], str):
        same_texts = sum(sample["response"].strip() == text.strip() for sample, text in pairs)
        description = f"{same_texts} of {len(pairs)} texts are ours."
        agrees = same_texts == len(pairs)
    elif isinstance(peer_answers[0], int):
        same_choices = sum("ABCD"[choice] == sample["extracted"] for sample, choice in pairs)
        description = f"{same_choices} of {len(pairs)} choices are ours."
        agrees = same_choices == len(pairs)
    else:
        largest_gap = max(
            abs(option["logprob"] - logprob)
            for sample, logprobs in pairs
            for option, logprob in zip(sample["options"], logprobs, strict=True)
        )
        description = f"Log-probabilities are within {largest_gap:.1e} of ours."
        agrees = largest_gap < _LOGPROB_TOLERANCE
    return description if agrees else f"THE ANSWERS DIFFER. {description}"


def _extrapolate_opencompass(
    full_input: PeerInput, trial_input: PeerInput, *, trial_usage: Usage, batch_size: int, folder: Path
) -> tuple[float, float]:
    """Estimate OpenCompass's seconds and megabytes for all samples, which would take too long to run.

    It runs about three times as many samples as in its trial. A line through the two times, over the prompts' length,
    then separates its start-up from the time that grows with the work.
    """
    samples = full_input.samples[:: len(full_input.samples) // (3 * len(trial_input.samples))]
    usage, choices = opencompass(replace(full_input, samples=samples), batch_size, folder / "opencompass")
    extra_characters = _characters(samples) - _characters(trial_input.samples)
    seconds_per_character = (usage.computing - trial_usage.computing) / extra_characters
    seconds = usage.computing + seconds_per_character * (_characters(full_input.samples) - _characters(samples))
    print(
        f"  opencompass, batch {batch_size}, on {len(samples)}: {usage}. {_describe_agreement(samples, choices)} "
        f"For all: {seconds:.0f} s"
    )
    return seconds, usage.megabytes


def _characters(samples: list[dict[str, Any]]) -> int:
    return sum(len(sample["prompt"]) for sample in samples)


def _measure_flop_rate(folder: Path, model_path: str) -> float:
    """Repeat a run's inference with the model already loaded, and return its FLOP/s. Shared prefixes count once."""
    from transformers import PreTrainedTokenizerFast

    from airflow_compass.backends import open_backend
    from airflow_compass.backends.transformers.trie import Trie
    from airflow_compass.records import Access
    from airflow_compass.results.reader import RunReader
    from airflow_compass.store import find_run

    run = find_run(str(folder / "work"))
    plan = run.plan()
    planned = plan.models["model"]
    requests = [request for _, request in RunReader(run, plan).requests(plan.shards[0])]
    backend = open_backend(planned.spec, Access())
    # The first request loads the model.
    list(backend.answer(planned, requests[:1]))
    started = _clock()
    prompts = [reply.prompt for _, reply in backend.answer(planned, requests)]
    seconds = _clock() - started

    trie = Trie(PreTrainedTokenizerFast.from_pretrained(model_path)(prompts).input_ids)
    config = json.loads((Path(model_path) / "config.json").read_text())
    hidden_size, layers = config["hidden_size"], config["num_hidden_layers"]
    kv_size = hidden_size * config["num_key_value_heads"] // config["num_attention_heads"]
    # The query and output projections, the key and value projections, and the three matrices of the MLP.
    linear_weights = layers * hidden_size * (2 * hidden_size + 2 * kv_size + 3 * config["intermediate_size"])
    linear_flop = 2 * linear_weights * len(trie)
    attention_flop = 4 * layers * hidden_size * int((trie.depth + 1).sum())
    logit_flop = 2 * hidden_size * config["vocab_size"] * len(prompts)
    rate = (linear_flop + attention_flop + logit_flop) / seconds
    print(f"  inference alone: {len(trie)} distinct tokens in {seconds:.1f} s, {rate / 1e9:.0f} GFLOP/s")
    return rate


def _print_share_of_peak(flop_rate: float) -> None:
    """Compare a rate with the best that this machine reaches on one large matrix product."""
    import torch

    matrix = torch.randn(2048, 2048)
    kernels = {
        "torch.matmul": lambda: matrix @ matrix,
        "oneDNN": lambda: torch.ops.mkldnn._linear_pointwise(matrix, matrix, None, "none", [], ""),
    }
    for name, kernel in kernels.items():
        peak = 2 * len(matrix) ** 3 / min(_seconds(kernel) for _ in range(10))
        print(f"  => {100 * flop_rate / peak:.0f}% of the {peak / 1e9:.0f} GFLOP/s of {name}")


def _seconds(call: Callable[[], object]) -> float:
    started = _clock()
    call()
    return _clock() - started
