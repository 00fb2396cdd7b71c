"""The vllm backend's entry point. It imports vLLM only when the model is loaded."""

import contextlib
import logging
import os
import re
from functools import partial
from typing import Any, ClassVar

from pydantic import Field, JsonValue

from airflow_compass.backends.local.base import Engine, LocalBackend
from airflow_compass.backends.local.codec import TokenCodec
from airflow_compass.backends.local.lora import MERGE_ADVICE, read_plain_lora
from airflow_compass.backends.local.options import ServingOptions
from airflow_compass.backends.local.parts import ModelParts
from airflow_compass.backends.local.serving import short_rope_window
from airflow_compass.backends.vllm.engine import VLLMEngine, shut_down
from airflow_compass.backends.vllm.longrope import LongRopeEngine
from airflow_compass.errors import ModelError, abridged
from airflow_compass.records import PlannedModel
from airflow_compass.redaction import redact
from airflow_compass.spec.backends import traits_of

log = logging.getLogger(__name__)

# The only values that vLLM accepts as `max_lora_rank`.
_MAX_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_LORA_FEATURES = {
    "use_rslora",
    "rank_pattern",
    "alpha_pattern",
    "layers_to_transform",
    "exclude_modules",
    "target_parameters",
}
_USUAL_LORA_LAYER = re.compile(r"model\.layers\.(\d+)\.(self_attn\.(qkv|[qkvo])|mlp\.(gate_up|gate|up|down))_proj")
# As `max_model_len`: the model's whole window, or as much of it as the GPU's memory can cache.
_LARGEST_THAT_FITS = -1


class VLLMOptions(ServingOptions):
    """The options of a model on the vllm backend."""

    CAPACITY: ClassVar[set[str]] = {"gpu_memory_utilization", "batch_size", "batch_tokens", "enforce_eager"}

    batch_tokens: int | None = Field(None, ge=1)
    """The most tokens in one step of the engine. Default: vLLM's."""
    enforce_eager: bool = False
    """Skip compilation and CUDA graphs, for a quicker start and slower steps."""
    engine: dict[str, JsonValue] = Field(default_factory=dict)
    """Further arguments of `vllm.LLM`, such as `quantization`."""


class VLLMBackend(LocalBackend):
    """Runs a checkpoint on vLLM, with tensor parallelism over the model's GPUs."""

    traits = traits_of("vllm")
    OPTIONS = VLLMOptions
    PACKAGES = ("vllm", "transformers")
    MIN_VERSION = "0.32"
    options: VLLMOptions

    def resolve(self) -> PlannedModel:
        planned = super().resolve()
        if self.options.dtype not in (None, "auto") or planned.spec.options["dtype"] == "float32":
            return planned
        # Only the machine that loads the model knows whether its GPU has the checkpoint's 16-bit type.
        spec = planned.spec.model_copy(update={"options": planned.spec.options | {"dtype": "auto"}})
        return planned.model_copy(update={"spec": spec})

    def choose_dtype(self, parts: ModelParts) -> str:
        """Return the precision, or `auto` where it is left to vLLM."""
        dtype = super().choose_dtype(parts)
        if dtype != "float32" or self.options.dtype == "float32":
            return dtype
        config = parts.config
        stated_dtype = config.get("dtype") or config.get("torch_dtype")
        # vLLM's kernels for adapters, and nearly all of those for quantized weights, have no float32.
        needs_16_bits = parts.adapter or config.get("quantization_config") or self.options.engine.get("quantization")
        if needs_16_bits:
            return stated_dtype if stated_dtype in ("bfloat16", "float16") else "auto"
        is_cpu_default = self.options.dtype is None and not self.runs_on_gpu()
        return "float32" if is_cpu_default or stated_dtype == "float32" else "auto"

    def engine_ingredients(self, parts: ModelParts) -> dict[str, Any]:
        ingredients: dict[str, Any] = {}
        if parts.adapter:
            lora = read_plain_lora(self.label, parts.adapter, self.hub_token, features=_LORA_FEATURES)
            if not _are_usual_layers(lora.layers, parts):
                # Replies that were cached without `_check_adapter` may be those of the base model.
                ingredients["adapter_checked"] = True
        if short_window := short_rope_window(parts, self._window(parts)):
            ingredients["short_rope_window"] = short_window
        return ingredients

    def load(self, planned: PlannedModel, parts: ModelParts, codec: TokenCodec) -> Engine:
        # By default, vLLM reports the model and the hardware to its makers.
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        from vllm.lora.request import LoRARequest

        lora = None
        if parts.adapter:
            lora = LoRARequest("adapter", 1, parts.adapter.complete_folder(self.hub_token))
        start = partial(self._start_engine, planned, parts, lora)
        short_window = planned.ingredients.get("short_rope_window")
        if not short_window:
            return VLLMEngine(start(self._users_window() or _LARGEST_THAT_FITS), lora, planned, codec, parts)
        return LongRopeEngine(
            start(short_window),
            lora,
            planned,
            codec,
            parts,
            window=self._window(parts) or short_window,
            restart=partial(self._restart_engine, planned, parts, lora),
        )

    def _users_window(self) -> int | None:
        max_model_len = self.options.engine.get("max_model_len")
        return max_model_len if isinstance(max_model_len, int) and max_model_len > 0 else self.options.max_length

    def _window(self, parts: ModelParts) -> int | None:
        return self._users_window() or parts.context_window

    def _start_engine(self, planned: PlannedModel, parts: ModelParts, lora: Any, max_model_len: int) -> Any:
        """Start vLLM with the model and its adapter, and return its `LLMEngine`."""
        from vllm import LLM

        engine = LLM(**self._engine_arguments(planned, parts) | {"max_model_len": max_model_len}).llm_engine
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(shut_down, engine)
            if lora:
                # vLLM would load it at the first request, which is after the fingerprint has been confirmed.
                engine.add_lora(lora)
                self._check_adapter(engine, lora, parts)
            on_failure.pop_all()
        held_tokens = engine.model_config.max_model_len
        if max_model_len == _LARGEST_THAT_FITS and held_tokens < (planned.window or 0):
            log.warning(
                "%s: vLLM has memory for %d of the window's %d tokens.", self.label, held_tokens, planned.window
            )
        return engine

    def _restart_engine(self, planned: PlannedModel, parts: ModelParts, lora: Any, max_model_len: int) -> Any:
        log.info("%s: starting vLLM anew, with a window of %d tokens.", self.label, max_model_len)
        try:
            engine = self._start_engine(planned, parts, lora, max_model_len)
        except Exception as error:
            message = f"{self.label}: cannot load {planned.source} with a window of {max_model_len} tokens: {error}"
            raise ModelError(redact(message, [self.hub_token or ""])) from error
        try:
            self.confirm(planned)
        except BaseException:
            shut_down(engine)
            raise
        return engine

    def _check_adapter(self, engine: Any, lora: Any, parts: ModelParts) -> None:
        """Raise if vLLM has left out a part of the adapter, which it does without a word."""
        by_worker = engine.collective_rpc("unapplied_lora_layers", args=(lora.lora_int_id,))
        # Under pipeline parallelism, each worker has only some of the layers.
        if unapplied := sorted(set.intersection(*map(set, by_worker))):
            raise ModelError(
                f"{self.label}: vLLM would leave out a part of {parts.adapter}, since it can adapt no layer of "
                f"{parts.weights} with the name and size of {abridged(unapplied)}. "
                f"Check that this is the adapter's base model. {MERGE_ADVICE}"
            )

    def _engine_arguments(self, planned: PlannedModel, parts: ModelParts) -> dict[str, Any]:
        options = self.options
        arguments: dict[str, Any] = {
            "model": parts.weights.name_or_path(),
            "revision": parts.weights.commit,
            "hf_token": self.hub_token,
            "dtype": planned.spec.options["dtype"],
            "tensor_parallel_size": max(self.spec.resources.gpus, 1),
            "trust_remote_code": options.trust_remote_code,
            "enable_prefix_caching": True,
            # It is given tokens, so only its processor for images needs a tokenizer.
            "skip_tokenizer_init": not parts.reads_images,
            # Otherwise the checkpoint's sampling settings would stand in for those that a spec leaves out.
            "generation_config": "vllm",
            "gpu_memory_utilization": options.gpu_memory_utilization,
            "max_num_seqs": options.batch_size,
            "max_num_batched_tokens": options.batch_tokens,
            "enforce_eager": options.enforce_eager,
        }
        if parts.adapter:
            config = parts.adapter.read_json("adapter_config.json")
            rank = max([config.get("r", 0), *(config.get("rank_pattern") or {}).values()])
            arguments["enable_lora"] = True
            arguments["max_lora_rank"] = next((limit for limit in _MAX_LORA_RANKS if limit >= rank), rank)
            arguments["worker_extension_cls"] = "airflow_compass.backends.vllm.worker.LoadingChecks"
        return {name: value for name, value in arguments.items() if value is not None} | options.engine


def _are_usual_layers(layers: list[str], parts: ModelParts) -> bool:
    """Return whether an adapter has only the projections of a text model's blocks, under names that vLLM shares."""
    config = parts.config
    if "vision_config" in config:
        return False
    matches = map(_USUAL_LORA_LAYER.fullmatch, layers)
    return all(match and int(match[1]) < config.get("num_hidden_layers", 0) for match in matches)
