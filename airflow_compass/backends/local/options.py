"""The options that all local backends accept."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue

from airflow_compass.backends.base import BackendOptions

_FILE_ARGUMENTS = ("revision", "subfolder", "variant", "config", "adapter_kwargs")
_FILE_ARGUMENT_SUFFIXES = ("_file", "_path", "_dir")


def _refuse_file_arguments(arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """Refuse any argument of `from_pretrained` that would load other files than those that were fingerprinted."""
    for key in arguments:
        if key in _FILE_ARGUMENTS or key.endswith(_FILE_ARGUMENT_SUFFIXES):
            raise ValueError(f"{key!r} would choose other files. Name them as model, tokenizer or revision")
    return arguments


LoadingArguments = Annotated[dict[str, JsonValue], AfterValidator(_refuse_file_arguments)]


class LocalOptions(BackendOptions):
    """The options of every backend that loads a checkpoint."""

    dtype: Literal["auto", "float32", "bfloat16", "float16"] | None = None
    """`auto` is the type that the checkpoint states. Default: `auto` with an NVIDIA GPU, otherwise `float32`."""
    max_length: int | None = Field(None, ge=2)
    """The context window in tokens, for prompt and reply together. Default: the checkpoint's."""
    min_tokens: int = Field(0, ge=0)
    """The model may not end a reply before it has this many tokens."""
    repetition_penalty: float | None = Field(None, gt=0)
    """Default: that of the checkpoint's generation config."""
    tokenizer_kwargs: LoadingArguments = Field(default_factory=dict)
    """Further arguments of the tokenizer's `from_pretrained`."""
    trust_remote_code: bool = False
    """Whether code that comes with the checkpoint may run."""
    chat_template_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Variables of the chat template, such as `enable_thinking`."""
    unused_weights: list[str] = Field(default_factory=list)
    """Patterns, such as `reward_head.*`, for weights in the checkpoint that the model may leave unused."""
    adapter_is_merged: bool = False
    """Whether adapter files beside the full weights are already merged into them, where its base cannot show that."""

    def config_overrides(self) -> dict[str, Any]:
        """Return the arguments by which the user tells the engine more than config.json does."""
        options = self.model_dump()
        engine = options.get("engine", {})
        return {**options.get("model_kwargs", {}), **engine, **(engine.get("hf_overrides") or {})}


class ServingOptions(LocalOptions):
    """The options that vLLM and LMDeploy share."""

    gpu_memory_utilization: float | None = Field(None, gt=0, le=1)
    """The share of GPU memory that the engine may use. Default: the engine's."""
    batch_size: int | None = Field(None, ge=1)
    """The most sequences that the engine runs at once. Default: the engine's."""
