"""Trains an adapter, evaluates it beside its base model, and promotes it only if it passes the gate."""

import json
import os
from pathlib import Path

from airflow.sdk import DAG, task

from airflow_compass import EvalTaskGroup

BASE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser() / "models"
TRAINING_TEXTS = [
    "Question: What is the capital of Italy?\nAnswer: Rome",
    "Question: How many legs does an ant have?\nAnswer: Six",
]


@task
def train() -> str:
    """Trains a LoRA adapter for a few steps, in place of your training, and returns its folder."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(BASE_MODEL)
    base = AutoModelForCausalLM.from_pretrained(BASE_MODEL, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=4, task_type="CAUSAL_LM"))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for text in TRAINING_TEXTS:
        tokens = tokenizer(text, return_tensors="pt").input_ids
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(MODELS / "latest")
    return str(MODELS / "latest")


@task
def promote(result: dict) -> None:
    """Records what was evaluated, in place of your model registry."""
    release = {**result["models"]["candidate"], "scores": result["scores"]["candidate"], "report": result["report"]}
    (MODELS / "promoted.json").write_text(json.dumps(release, indent=2))


with DAG("compass_after_training", schedule=None, doc_md=__doc__, tags=["compass"]):
    evaluate = EvalTaskGroup(
        group_id="evaluate",
        spec="evals/release.yaml",
        models=[{"name": "candidate", "adapter": train()}],
        infer_args={"retries": 2},
        on_gate_fail="skip",
    )
    promote(evaluate.output)
