"""vLLM's engine, in this process."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from pydantic import Field, JsonValue

from airflow_compass.backends.local.base import Engine, LocalBackend, ServingOptions
from airflow_compass.backends.local.images import decoded
from airflow_compass.backends.local.parts import Parts
from airflow_compass.backends.local.serving import Event, ServingEngine
from airflow_compass.backends.local.tokens import Codec, Prompt, Tokens
from airflow_compass.errors import UnavailableError
from airflow_compass.records import PlannedModel
from airflow_compass.spec.backends import traits_of

_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)


class VLLMOptions(ServingOptions):
    CAPACITY: ClassVar[set[str]] = {"gpu_memory_utilization", "batch_size", "batch_tokens", "enforce_eager"}

    batch_tokens: int | None = Field(None, ge=1)
    enforce_eager: bool = False
    engine: dict[str, JsonValue] = Field(default_factory=dict)
    """Further arguments of vllm.LLM, such as quantization."""


class VLLMBackend(LocalBackend):
    traits = traits_of("vllm")
    OPTIONS = VLLMOptions
    PACKAGES = ("vllm", "transformers")
    OLDEST = "0.32"
    options: VLLMOptions

    def load(self, planned: PlannedModel, parts: Parts, codec: Codec) -> Engine:
        # Left alone, vLLM reports the model and the hardware to its makers.
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        from vllm import LLM
        from vllm.lora.request import LoRARequest

        options = self.options
        settings: dict[str, Any] = {
            "model": parts.weights.local_name(),
            "revision": parts.weights.commit,
            "hf_token": self.token,
            "dtype": planned.ingredients["options"]["dtype"],
            "max_model_len": planned.window,
            "tensor_parallel_size": max(self.spec.resources.gpus, 1),
            "trust_remote_code": options.trust_remote_code,
            "enable_prefix_caching": True,
            # Its own processor for images needs one.
            "skip_tokenizer_init": not parts.reads_images,
            # Otherwise the checkpoint's sampling settings would stand in for those that a spec leaves out.
            "generation_config": "vllm",
            "gpu_memory_utilization": options.gpu_memory_utilization,
            "max_num_seqs": options.batch_size,
            "max_num_batched_tokens": options.batch_tokens,
            "enforce_eager": options.enforce_eager,
        }
        lora = None
        if parts.adapter:
            rank = parts.adapter.settings("adapter_config.json").get("r", 0)
            settings |= {"enable_lora": True, "max_lora_rank": next((top for top in _LORA_RANKS if top >= rank), rank)}
            lora = LoRARequest("adapter", 1, parts.adapter.whole_folder(self.token))
        engine = LLM(**{key: value for key, value in settings.items() if value is not None} | options.engine).llm_engine
        if lora:
            # Now, and not at the first request, so that it is loaded before the fingerprint is confirmed.
            engine.add_lora(lora)
        return _Engine(engine, lora, codec, parts)


class _Engine(ServingEngine):
    def __init__(self, engine: Any, lora: Any, codec: Codec, parts: Parts) -> None:
        super().__init__(codec, parts)
        self._engine, self._lora = engine, lora
        self._wanted: dict[str, Tokens] = {}
        self._refused: list[Event] = []

    def start_generating(self, key: str, prompt: Prompt, ends: list[int]) -> None:
        from vllm.sampling_params import RequestOutputKind

        decoding = prompt.request.decoding
        try:
            images = decoded(prompt.request, prompt.images) if prompt.request.images else []
        except OSError as error:
            self._refused.append(Event(key, finish="error", error=str(error)))
            return
        self._add(
            key,
            prompt.tokens,
            images,
            max_tokens=decoding.max_tokens,
            min_tokens=self._codec.min_tokens(decoding),
            temperature=decoding.temperature,
            top_p=decoding.top_p or 1.0,
            top_k=decoding.top_k or 0,
            seed=prompt.request.seed if decoding.temperature else None,
            repetition_penalty=self.repetition_penalty,
            stop_token_ids=ends,
            output_kind=RequestOutputKind.DELTA,
        )

    def start_scoring(self, key: str, sequence: Tokens, first: int) -> None:
        self._wanted[key] = sequence[first:]
        self._add(key, sequence, max_tokens=1, temperature=0, prompt_logprobs=0)

    def start_choosing(self, key: str, context: Tokens, tokens: Tokens) -> bool:
        """Unlike the prompt's log-probabilities, these can use the prefix cache."""
        self._wanted[key] = tokens
        self._add(key, context, max_tokens=1, temperature=0, logprob_token_ids=sorted(set(tokens)))
        return True

    def poll(self) -> Iterator[Event]:
        while self._refused:
            yield self._refused.pop()
        for output in self._step():
            key, [completion] = output.request_id, output.outputs
            finish = completion.finish_reason
            if finish not in (None, "stop", "length"):
                yield Event(key, finish="error")
            elif key not in self._wanted:
                yield Event(key, completion.token_ids, finish=finish)
            elif finish:
                tokens = self._wanted.pop(key)
                rows = (
                    output.prompt_logprobs[-len(tokens) :]
                    if output.prompt_logprobs
                    else completion.logprobs * len(tokens)
                )
                logprobs = [row[token].logprob for row, token in zip(rows, tokens, strict=True)]
                yield Event(key, logprobs=logprobs, finish=finish)

    def abort(self, keys: list[str]) -> None:
        # Also called on the way out after the engine has died.
        with contextlib.suppress(Exception):
            self._engine.abort_request(keys)

    def _step(self) -> Any:
        try:
            return self._engine.step() if self._engine.has_unfinished_requests() else ()
        except Exception as error:
            raise UnavailableError(f"vLLM's engine stopped; its own log says why. {error}") from None

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._engine.engine_core.shutdown()
        del self._engine

    def _add(self, key: str, tokens: Tokens, images: Sequence[Any] = (), **sampling: Any) -> None:
        from vllm import SamplingParams

        try:
            settings = SamplingParams(detokenize=False, **sampling)
            # Without a type, vLLM runs its processor, which widens each image's place among the tokens.
            more = {"multi_modal_data": {"image": images}} if images else {"type": "token"}
            self._engine.add_request(key, {"prompt_token_ids": tokens, **more}, settings, lora_request=self._lora)
        except Exception as error:
            if "Validation" not in type(error).__name__ and not isinstance(error, ValueError):
                raise
            self._refused.append(Event(key, finish="error", error=f"vLLM refuses the request: {error}"))
