"""Compares the vllm backend with the transformers one on SmolLM2, with and without an adapter.

With the argument `images`, it compares them on SmolVLM instead.

It needs vllm, peft and this package, and is no part of CI. docs/models.md says how to run it without a GPU.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import airflow_compass
from airflow_compass.results.reader import RunReader
from airflow_compass.results.samples import sample_lines
from airflow_compass.store import find_run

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


def random_adapter(folder: Path) -> str:
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    # Strong enough to stand out from the rounding of bfloat16.
    config = LoraConfig(r=8, lora_alpha=8, init_lora_weights=False, task_type="CAUSAL_LM")
    get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), config).save_pretrained(folder)
    return str(folder)


def samples(
    work_dir: Path, backend: str, options: dict[str, Any], datasets: Any = DATASETS, **keys: Any
) -> list[dict[str, Any]]:
    model = {"name": backend, "backend": backend, "model": MODEL, "options": {"max_length": 1024, **options}, **keys}
    summary = airflow_compass.run({"models": [model], "datasets": datasets}, work_dir=work_dir)
    if not summary["complete"]:
        raise SystemExit(summary["incomplete_shards"][0]["problem"])
    return list(sample_lines(RunReader(find_run(summary["location"]))))


def compare(title: str, ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> tuple[float, bool]:
    pairs = list(zip(ours, theirs, strict=True))
    gaps = (
        abs(one["logprob"] - other["logprob"])
        for first, second in pairs
        for one, other in zip(first.get("options", ()), second.get("options", ()), strict=True)
    )
    gap = max(gaps, default=0.0)
    same = [first["response"] == second["response"] for first, second in pairs if "options" not in first]
    print(f"{title}: log-probabilities within {gap:.1e}; {sum(same)} of {len(same)} texts are the same.", flush=True)
    return gap, all(same)


def images_agree(folder: Path) -> bool:
    """In conversations of two turns. An image is one tile, since a CPU takes long over more."""
    from PIL import Image
    from transformers import AutoProcessor

    colours, untiled = ("red", "blue"), {"do_image_splitting": False}
    for colour in colours:
        Image.new("RGB", (64, 64), colour).save(folder / f"{colour}.png")
    rows = [{"image": f"{own}.png", "turns": ["Which colour?", "Say it again."], "answer": own} for own in colours]
    (folder / "colours.json").write_text(json.dumps(rows))
    datasets = [{"name": "colours", "path": str(folder / "colours.json"), "messages": "turns"}]
    AutoProcessor.from_pretrained(VISION_MODEL, **untiled).save_pretrained(folder / "processor")
    keys, exact = {"model": VISION_MODEL, "generation": {"max_tokens": 12}}, {"dtype": "float32"}
    engine = {"mm_processor_kwargs": untiled, "limit_mm_per_prompt": {"image": 1}, "skip_mm_profiling": True}
    served = samples(folder, "vllm", exact | {"enforce_eager": True, "engine": engine}, datasets, **keys)
    plain = samples(folder, "transformers", exact, datasets, tokenizer=str(folder / "processor"), **keys)
    print([[turn["response"] for turn in line["turns"]] for line in served])
    return compare("images", served, plain)[1]


def main(parts: list[str]) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder, exact, eager = Path(name), {"dtype": "float32"}, {"enforce_eager": True}
        if parts == ["images"]:
            return 0 if images_agree(folder) else 1
        plain = samples(folder, "transformers", exact)
        gap, same = compare("float32", samples(folder, "vllm", exact | eager), plain)
        # vLLM's LoRA kernels have no float32, so this can only show that the adapter is applied.
        adapter = random_adapter(folder / "adapter")
        # With an adapter, vLLM's CPU build crashes on a prompt's log-probabilities. Letters need none.
        served = samples(folder, "vllm", {"dtype": "bfloat16"} | eager, DATASETS[:1], adapter=adapter)
        near, _ = compare(
            "adapter in bfloat16", served, samples(folder, "transformers", exact, DATASETS[:1], adapter=adapter)
        )
        far, _ = compare("the same, against no adapter", served, plain[: len(served)])
    return 0 if gap < TOLERANCE and same and near < far / 3 else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
