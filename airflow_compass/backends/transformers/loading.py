"""Putting a checkpoint's weights, and exactly those, on a device."""

import itertools
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as _CAUSAL

from airflow_compass.activity import activity
from airflow_compass.backends.local.parts import Parts
from airflow_compass.backends.transformers.backend import TransformersOptions
from airflow_compass.errors import ModelError, abridged
from airflow_compass.spec import ModelSpec


def load_model(
    spec: ModelSpec,
    dtype: str,
    parts: Parts,
    options: TransformersOptions,
    token: str | None,
    *,
    with_images: bool = False,
) -> Any:
    transformers.utils.logging.disable_progress_bar()
    device = _device(spec, options)
    encoder_decoder = parts.config.get("is_encoder_decoder")
    kind: Any = transformers.AutoModelForSeq2SeqLM if encoder_decoder else transformers.AutoModelForCausalLM
    if parts.reads_images and (with_images or parts.weights.settings("config.json")["model_type"] not in _CAUSAL):
        kind = transformers.AutoModelForImageTextToText
    model, report = kind.from_pretrained(
        parts.weights.local_name(),
        revision=parts.weights.commit,
        token=token,
        trust_remote_code=options.trust_remote_code,
        dtype=getattr(torch, dtype),
        device_map={"cpu": None, "cuda": "auto"}.get(device, device),
        output_loading_info=True,
        **options.model_kwargs,
    )
    if options.repetition_penalty:
        model.generation_config.repetition_penalty = options.repetition_penalty
    # transformers fills missing weights with random ones and carries on.
    if missing := sorted(report["missing_keys"]):
        raise ModelError(f"Model {spec.name!r}: {parts.weights} lacks the weights {abridged(missing)}.")
    if parts.adapter:
        model = _with_adapter(spec, model, parts, token)
    if not parts.weights.commit:
        _detach_from_files(model)
    model.register_forward_pre_hook(activity.beat)
    return model.eval().requires_grad_(False)


def _device(spec: ModelSpec, options: TransformersOptions) -> str:
    wanted = options.device or ("cuda" if spec.resources.gpus else None)
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if wanted and not present[wanted.partition(":")[0]]:
        raise ModelError(
            f"Model {spec.name!r} asks for {wanted}, which torch {torch.__version__} cannot see here. "
            "To run it on the CPU, set options: {device: cpu}."
        )
    return wanted or next(device for device, there in present.items() if there)


def _with_adapter(spec: ModelSpec, model: Any, parts: Parts, token: str | None) -> Any:
    import peft

    assert parts.adapter
    source: dict[str, Any] = {"revision": parts.adapter.commit, "token": token}
    config = peft.PeftConfig.from_pretrained(parts.adapter.local_name(), **source)
    if config.is_prompt_learning:
        raise ModelError(f"Model {spec.name!r}: {parts.adapter} learns a prompt; only adapters of weights can load.")
    config.inference_mode = True
    adapted = peft.get_peft_model(model, config)
    report = adapted.load_adapter(parts.adapter.local_name(), "default", **source)
    # An adapter whose names match nothing would leave the base model to be scored in its place.
    if unmatched := sorted([*report.missing_keys, *report.unexpected_keys]):
        raise ModelError(f"Model {spec.name!r}: {parts.adapter} does not fit {parts.weights}: {abridged(unmatched)}.")
    # Not merged: in 16 bits, merging rounds small updates away.
    return adapted.get_base_model()


def _detach_from_files(model: Any) -> None:
    """On a CPU the weights can be a map of their file, and would change if training wrote to it."""
    for tensor in itertools.chain(model.parameters(), model.buffers()):
        if tensor.device.type == "cpu" and not tensor.untyped_storage().resizable():
            tensor.data = tensor.data.clone()
