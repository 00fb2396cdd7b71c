"""Choosing each reply's next token, on both paths.

Each reply has its own random generator, so that it does not depend on the other replies in its batch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from airflow_compass.backends.local.codec import TokenCodec
from airflow_compass.backends.local.tokens import TokenizedPrompt, Tokens
from airflow_compass.records import Reply


class PartialReply:
    """A reply while it is being generated.

    Attributes:
        tokens: The tokens that have been generated so far.
        is_finished: Whether it has reached an end token, a stop string or `max_tokens`, or the model gave NaN.
    """

    def __init__(self, prompt: TokenizedPrompt, codec: TokenCodec, generation_config: Any) -> None:
        self.prompt = prompt
        self.decoding = prompt.request.decoding
        self.end_token_ids = codec.end_token_ids(prompt, generation_config.eos_token_id)
        self.tokens: Tokens = []
        self.is_finished = False
        self._codec = codec
        self._has_reached_stop = codec.make_stop_check(prompt)
        self._has_end_token = False
        self._got_nan = False
        self._generator: torch.Generator | None = None

    @property
    def is_too_short_to_end(self) -> bool:
        return len(self.tokens) < self._codec.min_reply_tokens(self.decoding)

    def append(self, token: int, *, got_nan: bool) -> None:
        """Add the next token. `got_nan` says that the scores from which it was chosen were not finite."""
        self.tokens.append(token)
        self._has_end_token = token in self.end_token_ids
        self._got_nan = got_nan
        is_at_limit = len(self.tokens) >= self.prompt.max_tokens
        self.is_finished = self._has_end_token or got_nan or is_at_limit or self._has_reached_stop(self.tokens)

    def to_reply(self) -> Reply:
        if self._got_nan:
            return self.prompt.nan_reply()
        return self._codec.generated_reply(self.prompt, self.tokens, has_end_token=self._has_end_token)

    def sampling_scores(self, logits: Tensor) -> Tensor:
        """Apply temperature, top-k and top-p to logits of shape [vocabulary], and add Gumbel noise.

        The token with the highest resulting score is a sample from the distribution (the Gumbel-max trick). Rounding,
        which varies with the batch, rarely changes that token. It would often move a draw along the cumulative sum.
        """
        decoding = self.decoding
        scores = logits / decoding.temperature
        if decoding.top_k:
            kth_score = scores.topk(min(decoding.top_k, len(scores))).values[-1]
            scores = scores.masked_fill(scores < kth_score, -torch.inf)
        if decoding.top_p and decoding.top_p < 1:
            probabilities, token_ids = scores.softmax(-1).sort(descending=True)
            mass_of_likelier_tokens = probabilities.cumsum(-1) - probabilities
            scores = scores.index_fill(0, token_ids[mass_of_likelier_tokens >= decoding.top_p], -torch.inf)
        if self._generator is None:
            self._generator = torch.Generator(logits.device).manual_seed(self.prompt.request.seed)
        # Minus the logarithm of an exponential variable is Gumbel noise.
        exponential = torch.empty_like(scores).exponential_(generator=self._generator).clamp_min_(1e-30)
        return scores - exponential.log()


def add_next_tokens(partials: Sequence[PartialReply], logits: Tensor, repetition_penalty: float = 1.0) -> None:
    """Choose and append the next token of each reply. `logits` is [replies, vocabulary], and is left unchanged."""
    needs_adjusting = repetition_penalty != 1 or any(
        partial.decoding.temperature or partial.is_too_short_to_end for partial in partials
    )
    scores = logits.to(torch.float32, copy=needs_adjusting)
    if needs_adjusting:
        for partial, reply_scores in zip(partials, scores, strict=True):
            _adjust_scores(partial, reply_scores, repetition_penalty)
    best_scores, tokens = scores.max(-1)
    for partial, token, is_finite in zip(partials, tokens.tolist(), best_scores.isfinite().tolist(), strict=True):
        partial.append(token, got_nan=not is_finite)


def _adjust_scores(partial: PartialReply, scores: Tensor, repetition_penalty: float) -> None:
    """Change one reply's scores, [vocabulary], in place, so that the highest is that of its next token."""
    if repetition_penalty != 1:
        seen = torch.tensor(partial.prompt.tokens + partial.tokens, device=scores.device)
        seen_scores = scores[seen]
        scores[seen] = torch.where(seen_scores < 0, seen_scores * repetition_penalty, seen_scores / repetition_penalty)
    if partial.is_too_short_to_end:
        # A tokenizer can have more tokens than the model has logits.
        scores[[token for token in partial.end_token_ids if token < len(scores)]] = -torch.inf
    if partial.decoding.temperature:
        scores.copy_(partial.sampling_scores(scores))
