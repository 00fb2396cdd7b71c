"""Compare the vllm backend with the transformers backend. Name the checks to run, or get all but `images` and `tools`.

`text` uses SmolLM2, with and without an adapter, `images` SmolVLM, and `tools` Granite. The others use tiny models.

It needs vllm, peft, pytest, billiard and this package, and is no part of CI. docs/engines.md says how to run it without
a GPU.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import airflow_compass
from airflow_compass.results.reader import RunReader
from airflow_compass.results.samples import sample_lines
from airflow_compass.store import find_run
from scripts import check_vllm_engine, check_vllm_tiny, check_vllm_tools

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
DATA = Path(__file__).resolve().parent.parent / "dags/evals/data"
FACTS = {"path": str(DATA / "facts.csv"), "shots": 3, "first": 8}
DATASETS = [
    {"name": "letters", **FACTS, "method": "loglikelihood"},
    {"name": "texts", **FACTS, "method": "loglikelihood", "prompt": "{question}"},
    {"name": "ppl", **FACTS, "method": "ppl"},
    {"name": "sums", "path": str(DATA / "sums.jsonl"), "prompt": "{question}", "generation": {"max_tokens": 32}},
    {"name": "stopped", "path": str(DATA / "sums.jsonl"), "prompt": "{question}", "generation": {"stop": ["."]}},
]
TOLERANCE = 1e-2
FLOAT32 = {"dtype": "float32"}
EAGER = {"enforce_eager": True}

SampleLines = list[dict[str, Any]]


class Agreement(NamedTuple):
    largest_logprob_gap: float
    same_texts: bool


def save_random_adapter(folder: Path) -> str:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    # Strong enough to stand out from the rounding of bfloat16.
    config = LoraConfig(r=8, lora_alpha=8, init_lora_weights=False, task_type="CAUSAL_LM")
    get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), config).save_pretrained(folder)
    return str(folder)


def run_samples(
    work_dir: Path, backend: str, options: dict[str, Any], datasets: Any = DATASETS, **model_keys: Any
) -> SampleLines:
    """Run the datasets on one backend, and return the lines that `compass samples` would print."""
    model = {"name": backend, "backend": backend, "model": MODEL, "options": {"max_length": 1024, **options}}
    summary = airflow_compass.run({"models": [model | model_keys], "datasets": datasets}, work_dir=work_dir)
    if not summary["complete"]:
        raise SystemExit(summary["incomplete_shards"][0]["problem"])
    return list(sample_lines(RunReader(find_run(summary["location"]))))


def compare(title: str, samples: SampleLines, expected_samples: SampleLines) -> Agreement:
    """Print and return how closely two runs agree."""
    gaps, text_matches = [], []
    for sample, expected in zip(samples, expected_samples, strict=True):
        for option, expected_option in zip(sample.get("options", ()), expected.get("options", ()), strict=True):
            gaps.append(abs(option["logprob"] - expected_option["logprob"]))
        if "options" not in sample:
            text_matches.append(sample["response"] == expected["response"])
    gap = max(gaps, default=0.0)
    texts = f"{sum(text_matches)} of {len(text_matches)} texts are the same"
    print(f"{title}: log-probabilities within {gap:.1e}; {texts}.", flush=True)
    return Agreement(gap, all(text_matches))


def check_text(folder: Path) -> bool:
    """Return whether the backends agree in float32, and whether vLLM applies an adapter."""
    expected = run_samples(folder, "transformers", FLOAT32)
    in_float32 = compare("float32", run_samples(folder, "vllm", FLOAT32 | EAGER), expected)

    # vLLM's LoRA kernels have no float32, so the check is only that it is much closer to the adapted model.
    adapter = save_random_adapter(folder / "adapter")
    # With an adapter, vLLM's CPU build crashes on a prompt's log-probabilities. Single letters need none.
    letters = DATASETS[:1]
    adapted = run_samples(folder, "vllm", {"dtype": "bfloat16"} | EAGER, letters, adapter=adapter)
    expected_adapted = run_samples(folder, "transformers", FLOAT32, letters, adapter=adapter)
    with_adapter = compare("adapter in bfloat16", adapted, expected_adapted)
    without_adapter = compare("the same, against no adapter", adapted, expected[: len(adapted)])

    applies_adapter = with_adapter.largest_logprob_gap < without_adapter.largest_logprob_gap / 3
    return in_float32.largest_logprob_gap < TOLERANCE and in_float32.same_texts and applies_adapter


def check_images(folder: Path) -> bool:
    """Return whether the backends give the same texts in two-turn conversations about an image."""
    from PIL import Image
    from transformers import AutoProcessor

    rows = []
    for colour in ("red", "blue"):
        Image.new("RGB", (64, 64), colour).save(folder / f"{colour}.png")
        rows.append({"image": f"{colour}.png", "turns": ["Which colour?", "Say it again."], "answer": colour})
    (folder / "colours.json").write_text(json.dumps(rows))
    datasets = [{"name": "colours", "path": str(folder / "colours.json"), "messages": "turns"}]
    model_keys = {"model": VISION_MODEL, "generation": {"max_tokens": 12}}

    # Each image stays one tile, since more would take long on a CPU.
    one_tile = {"do_image_splitting": False}
    processor = str(folder / "processor")
    AutoProcessor.from_pretrained(VISION_MODEL, **one_tile).save_pretrained(processor)
    engine = {"mm_processor_kwargs": one_tile, "limit_mm_per_prompt": {"image": 1}, "skip_mm_profiling": True}

    samples = run_samples(folder, "vllm", FLOAT32 | EAGER | {"engine": engine}, datasets, **model_keys)
    expected = run_samples(folder, "transformers", FLOAT32, datasets, tokenizer=processor, **model_keys)
    print([[turn["response"] for turn in sample["turns"]] for sample in samples])
    return compare("images", samples, expected).same_texts


CHECKS = {
    "text": check_text,
    "images": check_images,
    "tools": check_vllm_tools.check_tools,
    "formats": check_vllm_tiny.check_formats,
    "adapters": check_vllm_tiny.check_adapters,
    "windows": check_vllm_tiny.check_windows,
    "weights": check_vllm_tiny.check_weights,
    "prefixes": check_vllm_engine.check_prefixes,
    "shared-base": check_vllm_engine.check_shared_base,
    "replicas": check_vllm_engine.check_replicas,
    "processes": check_vllm_engine.check_processes,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(CHECKS):
        raise SystemExit(f"There is no check {min(unknown)!r}. Choose among {', '.join(CHECKS)}.")
    failed = []
    for name in names or [name for name in CHECKS if name not in ("images", "tools")]:
        with tempfile.TemporaryDirectory() as folder:
            if not CHECKS[name](Path(folder)):
                failed.append(name)
    print(f"Failed: {', '.join(failed)}." if failed else "All checks passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
