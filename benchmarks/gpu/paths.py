"""Checking the fast path and the padded batches against the plain pass, which takes one prompt at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from airflow_compass.backends.local.codec import TokenCodec
from airflow_compass.backends.transformers import eligibility
from airflow_compass.backends.transformers.batch_limits import BatchLimits, release_memory
from airflow_compass.backends.transformers.engine import TransformersEngine
from airflow_compass.backends.transformers.options import TransformersOptions
from airflow_compass.backends.transformers.padded_path import PaddedPath
from airflow_compass.backends.transformers.sampling import PartialReply
from airflow_compass.records import Decoding, Reply, Request
from benchmarks.gpu.models import Questions, codec_for, describe, model_settings
from benchmarks.random_models import build_model

LOGPROB_TOLERANCE = 1e-3
_MAX_ROUNDING_OVER_PLAIN = 2
_PLAIN = "plain pass"


def check(kind: str, device: str, folder: Path) -> None:
    """Fail unless all paths agree in float32, and none rounds much worse than the plain pass in bfloat16."""
    settings = model_settings(kind, device)
    codec, questions = codec_for(settings), Questions(settings, device)
    max_tokens = 16 if device == "cuda" else 6
    requests = [
        *questions.choices(8),
        *questions.choices(4, option_tokens=5),
        *questions.problems(4, Decoding(max_tokens=max_tokens)),
        *questions.problems(2, Decoding(max_tokens=max_tokens, temperature=0.8, top_k=50, top_p=0.9, min_tokens=2)),
    ]
    model = build_model(settings, "bfloat16", device)
    in_16_bits = _replies_by_path(model, codec, requests)
    release_memory()
    in_float32 = _replies_by_path(model.float(), codec, requests)
    expected = in_float32.pop(_PLAIN)

    print(f"  {describe(model)}, against the plain pass")
    verdicts = [agree(path, replies, expected) for path, replies in in_float32.items()]
    if not all(verdicts):
        raise SystemExit("  THE ANSWERS DIFFER in float32.")
    print("  The same weights in bfloat16, against the plain pass in float32")
    errors = {path: _gaps(replies, expected).mean() for path, replies in in_16_bits.items()}
    for path, error in errors.items():
        print(f"    {path}: log-probabilities off by {error:.3f} on average")
    if not all(error <= _MAX_ROUNDING_OVER_PLAIN * errors[_PLAIN] for error in errors.values()):
        raise SystemExit("  A PATH ROUNDS TOO MUCH in bfloat16.")


def agree(label: str, replies: Sequence[Reply], expected: Sequence[Reply]) -> bool:
    """Print how far the replies are from the expected ones, and return whether they count as the same in float32."""
    gap = _gaps(replies, expected).max()
    is_same_text = [
        reply.text == other.text for reply, other in zip(replies, expected, strict=True) if not other.options
    ]
    print(f"    {label}: log-probabilities within {gap:.1e}, {sum(is_same_text)} of {len(is_same_text)} texts equal")
    return gap < LOGPROB_TOLERANCE and all(is_same_text)


def answer(engine: TransformersEngine, requests: Sequence[Request]) -> list[Reply]:
    """Return the replies in the order of the requests."""
    replies = dict(engine.answer(requests))
    if errors := {reply.error for reply in replies.values() if reply.error}:
        raise SystemExit(f"  Samples failed: {errors}")
    return [replies[request] for request in requests]


class PaddedBatches:
    """The plain path in padded batches, even for a model that could take the fast path."""

    def __init__(self, model: Any, codec: TokenCodec) -> None:
        options = TransformersOptions()
        self._path = PaddedPath("model", model, BatchLimits(model, options), options)
        self._codec = codec
        self._generation_config = model.generation_config

    @torch.inference_mode()
    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        prompts = list(self._codec.encode(requests))
        to_generate = [prompt for prompt in prompts if prompt.request.method == "gen"]
        replies = dict(self._path.score([prompt for prompt in prompts if prompt not in to_generate]))
        partials = [PartialReply(prompt, self._codec, self._generation_config) for prompt in to_generate]
        replies |= {partial.prompt: partial.to_reply() for partial in self._path.generate(partials)}
        return [replies[prompt] for prompt in prompts]


def _replies_by_path(model: Any, codec: TokenCodec, requests: Sequence[Request]) -> dict[str, list[Reply]]:
    if reason := eligibility.reason_for_plain_path(model):
        raise SystemExit(f"  The fast path refuses {describe(model)}, since {reason}.")
    # In small batches, the prompts take several passes, and a reply takes over another's place.
    small_batches = TransformersOptions(batch_tokens=256, batch_size=3)
    return {
        _PLAIN: answer(TransformersEngine("The reference", model, codec, TransformersOptions(fast=False)), requests),
        "padded batches": PaddedBatches(model, codec).answer(requests),
        "fast path": answer(TransformersEngine("model", model, codec, TransformersOptions()), requests),
        "fast path in small batches": answer(TransformersEngine("model", model, codec, small_batches), requests),
    }


def _gaps(replies: Sequence[Reply], expected: Sequence[Reply]) -> np.ndarray:
    """Return how far each option's log-probability is from the expected one."""
    logprobs, expected_logprobs = (
        np.array([option.logprob for reply in side for option in reply.options]) for side in (replies, expected)
    )
    return np.abs(logprobs - expected_logprobs)
