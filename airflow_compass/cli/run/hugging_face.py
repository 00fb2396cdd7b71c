"""The model that the Hugging Face flags describe, and moving such models to another engine."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

from airflow_compass.errors import InputError, abridged
from airflow_compass.opencompass.configs.models import translate_model
from airflow_compass.runners.gpus import visible_gpus
from airflow_compass.spec import ModelSpec, Spec

log = logging.getLogger(__name__)

DEFAULT_MAX_TOKENS = 256
_DEFAULT_BATCH = 8
_ONLY_OF_TRANSFORMERS = ("device", "fast", "batch_tokens")


def hugging_face_model(arguments: Namespace) -> dict[str, Any]:
    loading, tokenizing, sampling = (
        dict(getattr(arguments, f"{part}_kwargs") or ()) for part in ("model", "tokenizer", "generation")
    )
    if loading.keys() & {"token", "hf_token", "use_auth_token"}:
        raise InputError("--model-kwargs: others can read a key on a command line. Set HF_TOKEN instead.")
    has_gpus = arguments.slurm or arguments.dlc or (loading.get("device_map") != "cpu" and visible_gpus())
    as_in_a_config = {
        "type": "HuggingFaceBaseModel" if arguments.hf_type == "base" else "HuggingFacewithChatTemplate",
        "abbr": f"{Path(arguments.hf_path).absolute().name}_hf",
        "path": arguments.hf_path,
        "tokenizer_path": arguments.tokenizer_path,
        "peft_path": _adapter(arguments.peft_path, dict(arguments.peft_kwargs or ())),
        "model_kwargs": loading,
        "tokenizer_kwargs": tokenizing,
        "generation_kwargs": sampling,
        "max_seq_len": arguments.max_seq_len,
        "max_out_len": arguments.max_out_len,
        "min_out_len": arguments.min_out_len,
        # The other engines batch far better by themselves.
        "batch_size": arguments.batch_size or (None if arguments.accelerator else _DEFAULT_BATCH),
        "stop_words": arguments.stop_words,
        "run_cfg": {"num_gpus": int(bool(has_gpus)) if arguments.hf_num_gpus is None else arguments.hf_num_gpus},
    }
    notices = ["--pad-token-id: no effect, since no prompt is padded here."] * (arguments.pad_token_id is not None)
    if unused := tokenizing.keys() & {"padding_side", "truncation_side", "use_fast"}:
        notices.append(f"--tokenizer-kwargs {', '.join(sorted(unused))}: no effect, since no prompt is padded or cut.")
    if not sampling.get("do_sample") and (unused := sampling.keys() & {"temperature", "top_p", "top_k"}):
        notices.append(f"--generation-kwargs {', '.join(sorted(unused))}: no effect without do_sample=True.")
    model = translate_model(as_in_a_config, "--hf-path", None, notices)
    for notice in notices:
        log.warning("%s", notice)
    return model


def _adapter(path: str | None, settings: dict[str, Any]) -> str | None:
    if not path:
        if settings:
            raise InputError("--peft-kwargs needs --peft-path.")
        return None
    is_folder = Path(path).expanduser().is_dir()
    key, joint = ("subfolder", "/") if is_folder else ("revision", "@")
    if others := [name for name in settings if name != key and (name, settings[name]) != ("is_trainable", False)]:
        source = "in a folder" if is_folder else "on the Hub"
        raise InputError(f"--peft-kwargs: {abridged(others)} is not supported. An adapter {source} takes only {key}.")
    return f"{path}{joint}{settings[key]}" if key in settings else path


def accelerated(spec: Spec, engine: str) -> Spec:
    models = [_on_engine(model, engine) for model in spec.models]
    names = {before.name: after.name for before, after in zip(spec.models, models, strict=True)}
    gates = []
    for gate in spec.gates:
        baseline = gate.baseline
        if baseline and baseline.in_this_run and baseline.model:
            baseline = baseline.model_copy(update={"model": names[baseline.model]})
        gates.append(gate.model_copy(update={"model": names[gate.model], "baseline": baseline}))
    if len({name.casefold() for name in names.values()}) < len(names):
        raise InputError(f"--accelerator would give two models one name, among {abridged(names.values())}. Rename one.")
    judge = spec.judge and _on_engine(spec.judge, engine).model_copy(update={"name": spec.judge.name})
    return spec.model_copy(update={"models": models, "gates": gates, "judge": judge})


def _on_engine(model: ModelSpec, engine: str) -> ModelSpec:
    if model.backend != "transformers":
        log.warning("--accelerator: the model %r stays on the %s backend.", model.name, model.backend)
        return model
    if settings := model.options.get("model_kwargs"):
        raise InputError(f"--accelerator: {engine} does not take the model_kwargs of {model.name!r}, {settings}.")
    return model.model_copy(
        update={
            "name": model.name.replace("hf", engine) if "-hf" in model.name else f"{model.name}-{engine}",
            "backend": engine,
            "options": {key: value for key, value in model.options.items() if key not in _ONLY_OF_TRANSFORMERS},
        }
    )
