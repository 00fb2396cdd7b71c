"""The options of the transformers backend."""

from typing import ClassVar

from pydantic import Field

from airflow_compass.backends.local.options import LoadingArguments, LocalOptions


class TransformersOptions(LocalOptions):
    """The options of a model on the transformers backend."""

    CAPACITY: ClassVar[set[str]] = {"device", "batch_tokens", "batch_size", "fast"}

    device: str | None = Field(None, pattern=r"^(cpu|mps|cuda(:\d+)?)$")
    """`cpu`, `mps`, `cuda` (all visible GPUs) or `cuda:N`. Default: the fastest that is available."""
    batch_tokens: int | None = Field(None, ge=1)
    """The most prompt tokens in one forward pass."""
    batch_size: int | None = Field(None, ge=1)
    """The most replies that are generated at once. Free memory may allow fewer."""
    fast: bool = True
    """If false, the model takes the plain path: one prompt at a time, sharing nothing."""
    model_kwargs: LoadingArguments = Field(default_factory=dict)
    """Further arguments of the model's `from_pretrained`."""
