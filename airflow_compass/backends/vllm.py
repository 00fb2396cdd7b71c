"""The vllm backend, which runs vLLM's engine in this process."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from pydantic import Field, JsonValue

from airflow_compass.backends.local.base import Engine, LocalBackend
from airflow_compass.backends.local.codec import TokenCodec
from airflow_compass.backends.local.images import load_images
from airflow_compass.backends.local.options import ServingOptions
from airflow_compass.backends.local.parts import ModelParts
from airflow_compass.backends.local.serving import EngineOutput, ServingEngine
from airflow_compass.backends.local.tokens import TokenizedPrompt, Tokens
from airflow_compass.errors import UnavailableError
from airflow_compass.records import PlannedModel
from airflow_compass.spec.backends import traits_of

# The only values that vLLM accepts as `max_lora_rank`.
_MAX_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)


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

    def load(self, planned: PlannedModel, parts: ModelParts, codec: TokenCodec) -> Engine:
        # By default, vLLM reports the model and the hardware to its makers.
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        from vllm import LLM
        from vllm.lora.request import LoRARequest

        arguments = self._engine_arguments(planned, parts)
        lora = None
        if parts.adapter:
            lora = LoRARequest("adapter", 1, parts.adapter.complete_folder(self.hub_token))
        engine = LLM(**arguments).llm_engine
        if lora:
            # vLLM would load it at the first request, which is after the fingerprint has been confirmed.
            engine.add_lora(lora)
        return VLLMEngine(engine, lora, codec, parts)

    def _engine_arguments(self, planned: PlannedModel, parts: ModelParts) -> dict[str, Any]:
        options = self.options
        arguments: dict[str, Any] = {
            "model": parts.weights.name_or_path(),
            "revision": parts.weights.commit,
            "hf_token": self.hub_token,
            "dtype": planned.ingredients["options"]["dtype"],
            "max_model_len": planned.window,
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
            rank = parts.adapter.read_json("adapter_config.json").get("r", 0)
            arguments["enable_lora"] = True
            arguments["max_lora_rank"] = next((limit for limit in _MAX_LORA_RANKS if limit >= rank), rank)
        return {name: value for name, value in arguments.items() if value is not None} | options.engine


class VLLMEngine(ServingEngine):
    """Adds requests to vLLM's `LLMEngine` and steps it."""

    SCORES_NEXT_TOKENS = True

    def __init__(self, engine: Any, lora: Any, codec: TokenCodec, parts: ModelParts) -> None:
        super().__init__(codec, parts)
        self._engine = engine
        self._lora = lora
        self._tokens_to_score: dict[str, Tokens] = {}
        self._refusals: list[EngineOutput] = []
        """The errors of requests that never reached the engine. The next poll reports them."""

    def start_generating(self, key: str, prompt: TokenizedPrompt, end_token_ids: list[int]) -> None:
        from vllm.sampling_params import RequestOutputKind

        decoding = prompt.request.decoding
        try:
            images = load_images(prompt.request, prompt.image_names) if prompt.request.images else []
        except OSError as error:
            self._refusals.append(EngineOutput(key, finish_reason="error", error=str(error)))
            return
        self._add_request(
            key,
            prompt.tokens,
            images,
            max_tokens=prompt.max_tokens,
            min_tokens=self._codec.min_reply_tokens(decoding),
            temperature=decoding.temperature,
            top_p=decoding.top_p or 1.0,
            top_k=decoding.top_k or 0,
            seed=prompt.request.seed if decoding.temperature else None,
            repetition_penalty=self._repetition_penalty,
            stop_token_ids=end_token_ids,
            output_kind=RequestOutputKind.DELTA,
        )

    def start_scoring(self, key: str, sequence: Tokens, score_from: int) -> None:
        self._tokens_to_score[key] = sequence[score_from:]
        self._add_request(key, sequence, max_tokens=1, temperature=0, prompt_logprobs=0)

    def start_scoring_next_tokens(self, key: str, context: Tokens, candidates: Tokens) -> None:
        # Unlike a request for `prompt_logprobs`, this one can use the prefix cache.
        self._tokens_to_score[key] = candidates
        self._add_request(key, context, max_tokens=1, temperature=0, logprob_token_ids=sorted(set(candidates)))

    def poll(self) -> Iterator[EngineOutput]:
        while self._refusals:
            yield self._refusals.pop()
        for output in self._step():
            key = output.request_id
            [completion] = output.outputs
            finish_reason = completion.finish_reason
            if finish_reason not in (None, "stop", "length"):
                yield EngineOutput(key, finish_reason="error")
            elif key not in self._tokens_to_score:
                yield EngineOutput(key, tokens=completion.token_ids, finish_reason=finish_reason)
            elif finish_reason:
                logprobs = _read_logprobs(output, self._tokens_to_score.pop(key))
                yield EngineOutput(key, logprobs=logprobs, finish_reason=finish_reason)

    def abort(self, keys: list[str]) -> None:
        # This also runs during the clean-up after the engine has died.
        with contextlib.suppress(Exception):
            self._engine.abort_request(keys)

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._engine.engine_core.shutdown()
        del self._engine

    def _step(self) -> Any:
        try:
            return self._engine.step() if self._engine.has_unfinished_requests() else ()
        except Exception as error:
            raise UnavailableError(f"vLLM's engine stopped; its own log says why. {error}") from None

    def _add_request(self, key: str, tokens: Tokens, images: Sequence[Any] = (), **sampling: Any) -> None:
        from vllm import SamplingParams

        engine_prompt: dict[str, Any] = {"prompt_token_ids": tokens}
        if images:
            # A prompt without a type goes through vLLM's processor, which expands each image's placeholder token.
            engine_prompt["multi_modal_data"] = {"image": images}
        else:
            engine_prompt["type"] = "token"
        try:
            sampling_params = SamplingParams(detokenize=False, **sampling)
            self._engine.add_request(key, engine_prompt, sampling_params, lora_request=self._lora)
        except Exception as error:
            is_invalid_request = isinstance(error, ValueError) or "Validation" in type(error).__name__
            if not is_invalid_request:
                raise
            self._refusals.append(EngineOutput(key, finish_reason="error", error=f"vLLM refuses the request: {error}"))


def _read_logprobs(output: Any, tokens: Tokens) -> list[float]:
    """Return the log-probabilities of these tokens: either the end of the prompt, or candidates for the next token."""
    if output.prompt_logprobs:
        positions = output.prompt_logprobs[-len(tokens) :]
        return [position[token].logprob for position, token in zip(positions, tokens, strict=True)]
    [next_position] = output.outputs[0].logprobs
    return [next_position[token].logprob for token in tokens]
