"""What a checkpoint's files show of its replies, read at plan without loading the tokenizer."""

from dataclasses import dataclass, field
from typing import Any

from airflow_compass.backends.local.options import LocalOptions
from airflow_compass.backends.local.parts import ModelParts
from airflow_compass.spec import ModelSpec


@dataclass(frozen=True)
class TemplateTraits:
    """What `plan` needs to know of a model's reply format."""

    reasons: bool = False
    """Whether the template shows that the model reasons."""
    ingredients: dict[str, Any] = field(default_factory=dict)
    """What the format adds to the fingerprint. Empty for a plain model."""


def find_template_traits(spec: ModelSpec, parts: ModelParts, options: LocalOptions, *, chat: bool) -> TemplateTraits:
    """Read the chat template and the special tokens of a checkpoint."""
    markers = spec.reasoning_markers
    return TemplateTraits(ingredients={"reasoning": markers.model_dump()} if markers else {})
