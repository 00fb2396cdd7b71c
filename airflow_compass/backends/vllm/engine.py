"""Sending requests to a running vLLM engine, and reading its outputs."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_compass.backends.base import Answers
from airflow_compass.backends.local.codec import TokenCodec
from airflow_compass.backends.local.images import load_images
from airflow_compass.backends.local.parts import ModelParts
from airflow_compass.backends.local.serving import MEMORY_ADVICE, EngineOutput, ServingEngine, bad_ending
from airflow_compass.backends.local.tokens import TokenizedPrompt, Tokens
from airflow_compass.errors import UnavailableError
from airflow_compass.records import PlannedModel, Request

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineRequest:
    """What vLLM is asked under one key."""

    key: str
    tokens: Tokens
    sampling: dict[str, Any]
    """The arguments of `SamplingParams`."""
    least_new_tokens: int = 1
    """The part of `max_tokens` for which the engine's window must have space."""
    images: Sequence[Any] = ()


@dataclass(frozen=True)
class _ScoredTokens:
    """The tokens whose log-probabilities an engine request is to give."""

    in_prompt: Tokens
    """The end of its prompt."""
    candidates: Tokens
    """Tokens that could follow its prompt."""


class VLLMEngine(ServingEngine):
    """Adds requests to vLLM's `LLMEngine` and steps it."""

    SCORES_NEXT_TOKENS = True

    def __init__(self, engine: Any, lora: Any, planned: PlannedModel, codec: TokenCodec, parts: ModelParts) -> None:
        super().__init__(codec, parts)
        self._engine = engine
        self._lora = lora
        self._scored_tokens: dict[str, _ScoredTokens] = {}
        self._refusals: list[EngineOutput] = []
        """The errors of requests that never reached the engine. The next poll reports them."""

        dtype = str(engine.model_config.dtype).removeprefix("torch.")
        self._unplanned_dtype = None if dtype == planned.ingredients["options"]["dtype"] else dtype
        if self._unplanned_dtype:
            log.warning(
                "Model %r: vLLM chose to run it in %s. To choose yourself, set dtype.", planned.spec.name, dtype
            )

    def answer(self, requests: Sequence[Request]) -> Answers:
        with contextlib.closing(super().answer(requests)) as answers:
            for request, reply in answers:
                if self._unplanned_dtype:
                    yield request, reply.model_copy(update={"system_fingerprint": f"vllm-{self._unplanned_dtype}"})
                else:
                    yield request, reply

    def start_generating(self, key: str, prompt: TokenizedPrompt, end_token_ids: list[int]) -> None:
        from vllm.sampling_params import RequestOutputKind

        decoding = prompt.request.decoding
        try:
            images = load_images(prompt.request, prompt.image_names) if prompt.request.images else []
        except OSError as error:
            self._refusals.append(EngineOutput(key, finish_reason="error", error=str(error)))
            return
        sampling = {
            "max_tokens": prompt.max_tokens,
            "min_tokens": self._codec.min_reply_tokens(decoding),
            "temperature": decoding.temperature,
            "top_p": decoding.top_p or 1.0,
            "top_k": decoding.top_k or 0,
            "seed": prompt.request.seed if decoding.temperature else None,
            "repetition_penalty": self._repetition_penalty,
            "stop_token_ids": end_token_ids,
            "output_kind": RequestOutputKind.DELTA,
        }
        self._add_request(EngineRequest(key, prompt.tokens, sampling, decoding.least_max_tokens, images))

    def start_scoring(self, key: str, sequence: Tokens, score_from: int) -> None:
        # vLLM generates at least one token. Scoring the last token in its place lets a text fill the whole window.
        self._start_scoring(key, sequence[:-1], _ScoredTokens(sequence[score_from:-1], sequence[-1:]))

    def start_scoring_next_tokens(self, key: str, context: Tokens, candidates: Tokens) -> None:
        self._start_scoring(key, context, _ScoredTokens([], candidates))

    def poll(self) -> Iterator[EngineOutput]:
        while self._refusals:
            yield self._refusals.pop()
        for output in self._step():
            key = output.request_id
            [completion] = output.outputs
            finish_reason = completion.finish_reason
            if finish_reason not in (None, "stop", "length"):
                yield bad_ending(key, finish_reason)
            elif key not in self._scored_tokens:
                yield EngineOutput(key, tokens=completion.token_ids, finish_reason=finish_reason)
            elif finish_reason:
                yield _read_scores(output, self._scored_tokens.pop(key))

    def abort(self, keys: list[str]) -> None:
        # This also runs during the clean-up after the engine has died.
        with contextlib.suppress(Exception):
            self._engine.abort_request(keys)

    def close(self) -> None:
        shut_down(self._engine)
        self._engine = None

    def _step(self) -> Any:
        try:
            return self._engine.step() if self._engine.has_unfinished_requests() else ()
        except Exception as error:
            raise UnavailableError(f"vLLM's engine stopped; its own log says why. {error}") from None

    def _start_scoring(self, key: str, prompt: Tokens, scored: _ScoredTokens) -> None:
        self._scored_tokens[key] = scored
        sampling = {"max_tokens": 1, "temperature": 0, "logprob_token_ids": sorted(set(scored.candidates))}
        # A request for these cannot use the prefix cache.
        if scored.in_prompt:
            # With 0, no token of a tie for the top would have rank 1. In 16 bits such ties are common.
            sampling["prompt_logprobs"] = 1
        self._add_request(EngineRequest(key, prompt, sampling))

    def _add_request(self, request: EngineRequest) -> None:
        needed_tokens = len(request.tokens) + request.least_new_tokens
        held_tokens = self._engine.model_config.max_model_len
        if needed_tokens > held_tokens:
            shortage = f"The prompt and its reply need {needed_tokens} tokens, and vLLM has memory for {held_tokens}."
            self._refuse(request.key, f"{shortage} {MEMORY_ADVICE}")
        elif reason := self._send(request):
            self._refuse(request.key, reason)

    def _refuse(self, key: str, error: str) -> None:
        self._refusals.append(EngineOutput(key, finish_reason="error", error=error, retryable=False))

    def _send(self, request: EngineRequest) -> str | None:
        """Hand a request to the engine. Return the reason if it is refused."""
        from vllm import SamplingParams

        engine_prompt: dict[str, Any] = {"prompt_token_ids": request.tokens}
        if request.images:
            # A prompt without a type goes through vLLM's processor, which expands each image's placeholder token.
            engine_prompt["multi_modal_data"] = {"image": request.images}
        else:
            engine_prompt["type"] = "token"
        try:
            sampling_params = SamplingParams(detokenize=False, **request.sampling)
            self._engine.add_request(request.key, engine_prompt, sampling_params, lora_request=self._lora)
        except Exception as error:
            is_invalid_request = isinstance(error, ValueError) or "Validation" in type(error).__name__
            if not is_invalid_request:
                raise
            return f"vLLM refuses the request: {error}"
        return None


def shut_down(engine: Any) -> None:
    """End an `LLMEngine`'s processes, which frees the GPU. They may have died already."""
    with contextlib.suppress(Exception):
        engine.engine_core.shutdown()


def _read_scores(output: Any, scored: _ScoredTokens) -> EngineOutput:
    [completion] = output.outputs
    positions = output.prompt_logprobs[-len(scored.in_prompt) :] if scored.in_prompt else []
    in_prompt = [position[token] for position, token in zip(positions, scored.in_prompt, strict=True)]
    [next_position] = completion.logprobs
    entries = [*in_prompt, *(next_position[token] for token in scored.candidates)]
    # A candidate's `rank` is only its place in our list, so the token that vLLM chose is compared instead.
    is_greedy = all(entry.rank == 1 for entry in in_prompt) and list(completion.token_ids) == scored.candidates
    return EngineOutput(
        output.request_id,
        logprobs=[entry.logprob for entry in entries],
        is_greedy=is_greedy,
        finish_reason=completion.finish_reason,
    )
