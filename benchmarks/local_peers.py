"""The peers on a local model, given the very prompts that we sent."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measuring import Usage, measure, peer_program
from benchmarks.ours import write_jsonl


@dataclass(frozen=True)
class Job:
    model: str
    samples: list[dict[str, Any]]
    """Lines of `compass samples`."""
    max_tokens: int | None
    """None for likelihoods."""
    stop: list[str]


def lm_eval(job: Job, batch_size: int, folder: Path) -> tuple[Usage, list[Any]]:
    """Returns each sample's text, or its options' log-probabilities."""
    rows = [
        {"prompt": sample["prompt"], "options": [option["text"] for option in sample.get("options", ())]}
        for sample in job.samples
    ]
    task: dict[str, Any] = {
        "task": "work",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(write_jsonl(folder / "rows.jsonl", rows))}},
        "test_split": "test",
        "doc_to_text": "prompt",
        "target_delimiter": "",
    }
    if job.max_tokens:
        settings = {"until": job.stop, "max_gen_toks": job.max_tokens, "do_sample": False}
        task |= {"output_type": "generate_until", "doc_to_target": "-", "generation_kwargs": settings}
    else:
        task |= {"output_type": "multiple_choice", "doc_to_choice": "options", "doc_to_target": 0}
    (folder / "work.yaml").write_text(json.dumps(task))
    command = [peer_program("lm-eval", "lm_eval"), "--model", "hf", "--device", "cpu", "--batch_size", batch_size]
    command += ["--model_args", f"pretrained={job.model},dtype=float32", "--tasks", folder / "work.yaml"]
    usage = measure([*command, "--log_samples", "--output_path", "out"], folder)
    lines = map(json.loads, next(folder.glob("out/*/samples_*.jsonl")).read_text().split("\n")[:-1])
    replies = [line["filtered_resps"] for line in sorted(lines, key=lambda line: line["doc_id"])]
    return usage, [reply[0] if job.max_tokens else [float(pair[0]) for pair in reply] for reply in replies]


def opencompass(job: Job, batch_size: int, folder: Path) -> tuple[Usage, list[Any]]:
    """Returns each sample's text, or the position of the option that it chose."""
    rows = write_jsonl(folder / "rows.jsonl", [{"prompt": sample["prompt"], "answer": "0"} for sample in job.samples])
    if job.max_tokens:
        template: Any = "{prompt}"
        inferencer = {"type": "GenInferencer", "max_out_len": job.max_tokens, "stopping_criteria": job.stop}
    else:
        template = {str(at): "{prompt}" + option["text"] for at, option in enumerate(job.samples[0]["options"])}
        inferencer = {"type": "PPLInferencer"}
    model = {"type": "opencompass.models.HuggingFaceBaseModel", "abbr": "model", "path": job.model}
    model |= {"batch_size": batch_size, "max_out_len": job.max_tokens or 1, "run_cfg": {"num_gpus": 0}}
    model |= {"model_kwargs": {"torch_dtype": "torch.float", "device_map": "cpu"}}
    usage = run_opencompass(folder, model, rows, template, inferencer)
    predictions = json.loads(next(folder.glob("out/*/predictions/model/work.json")).read_text())
    answers = [predictions[str(number)]["prediction"] for number in range(len(job.samples))]
    return usage, answers if job.max_tokens else [int(answer) for answer in answers]


def run_opencompass(
    folder: Path,
    model: dict[str, Any],
    rows: Path,
    template: Any,
    inferencer: dict[str, Any],
    scoring: dict[str, Any] | None = None,
    **config: Any,
) -> Usage:
    """Without `scoring`, it ends after inference."""
    dataset = {
        "type": "opencompass.datasets.CustomDataset",
        "abbr": "work",
        "path": str(rows),
        "local_mode": True,
        "reader_cfg": {"input_columns": ["prompt"], "output_column": "answer"},
        "infer_cfg": {
            "prompt_template": {"type": "PromptTemplate", "template": template},
            "retriever": {"type": "ZeroRetriever"},
            "inferencer": inferencer,
        },
        **({"eval_cfg": scoring} if scoring else {}),
    }
    config |= {"models": [model], "datasets": [dataset]}
    (folder / "config.py").write_text("".join(f"{name} = {value!r}\n" for name, value in config.items()))
    # --debug keeps it in one process, which is its quickest way.
    flags = ["--debug", "-m", "all" if scoring else "infer", "-w", "out"]
    return measure([peer_program("opencompass", "opencompass"), "config.py", *flags], folder)
