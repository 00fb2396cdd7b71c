"""Loading a checkpoint's tokenizer and its processor for images."""

from typing import Any

from airflow_compass.backends.local.checkpoint import Checkpoint
from airflow_compass.backends.local.options import LocalOptions
from airflow_compass.backends.local.parts import ModelParts
from airflow_compass.records import PlannedModel


def load_tokenizer(planned: PlannedModel, parts: ModelParts, options: LocalOptions, hub_token: str | None) -> Any:
    """Return the model's tokenizer, with the chat template that it is to use."""
    from transformers import AutoTokenizer

    tokenizer = _from_pretrained(AutoTokenizer, parts.tokenizer, options, hub_token, **options.tokenizer_kwargs)
    if planned.sees_images:
        # Where a checkpoint has two templates, only the processor's knows of images.
        processor_template = parts.tokenizer.read_json("chat_template.json").get("chat_template")
        tokenizer.chat_template = processor_template or tokenizer.chat_template
    return tokenizer


def load_processor(parts: ModelParts, options: LocalOptions, hub_token: str | None) -> Any:
    """Return the processor that turns images into the model's inputs."""
    from transformers import AutoProcessor

    return _from_pretrained(AutoProcessor, parts.processor, options, hub_token)


def _from_pretrained(
    auto_class: Any, checkpoint: Checkpoint, options: LocalOptions, hub_token: str | None, **arguments: Any
) -> Any:
    return auto_class.from_pretrained(
        checkpoint.name_or_path(),
        revision=checkpoint.commit,
        token=hub_token,
        trust_remote_code=options.trust_remote_code,
        **arguments,
    )
