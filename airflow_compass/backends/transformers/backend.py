"""The transformers backend's settings. Nothing here imports torch."""

from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from airflow_compass.backends.local.base import Engine, LoadingArguments, LocalBackend, LocalOptions
from airflow_compass.backends.local.parts import Parts
from airflow_compass.records import PlannedModel
from airflow_compass.spec.backends import traits_of

if TYPE_CHECKING:
    from airflow_compass.backends.local.tokens import Codec


class TransformersOptions(LocalOptions):
    CAPACITY: ClassVar[set[str]] = {"device", "batch_tokens", "batch_size", "fast"}

    device: str | None = Field(None, pattern=r"^(cpu|mps|cuda(:\d+)?)$")
    """cpu, mps, cuda (all visible GPUs) or cuda:N. Default: the best that is there."""
    batch_tokens: int | None = Field(None, ge=1)
    """The most prompt tokens in one forward pass."""
    batch_size: int | None = Field(None, ge=1)
    """The most replies generated at once. Free memory may allow fewer."""
    fast: bool = True
    """False takes the plain path: one prompt at a time, sharing nothing."""
    model_kwargs: LoadingArguments = Field(default_factory=dict)
    """Further arguments of the model's from_pretrained."""


class TransformersBackend(LocalBackend):
    traits = traits_of("transformers")
    OPTIONS = TransformersOptions
    PACKAGES = ("torch", "transformers")
    options: TransformersOptions

    def adapter_packages(self) -> tuple[str, ...]:
        return ("peft",)

    def on_gpu(self) -> bool:
        return self.options.device.startswith("cuda") if self.options.device else super().on_gpu()

    def load(self, planned: PlannedModel, parts: Parts, codec: "Codec") -> Engine:
        from airflow_compass.backends.transformers.engine import TransformersEngine
        from airflow_compass.backends.transformers.loading import load_model

        model = load_model(
            self.spec,
            planned.ingredients["options"]["dtype"],
            parts,
            self.options,
            self.token,
            with_images=codec.processor is not None,
        )
        return TransformersEngine(self.label, model, codec, self.options)
