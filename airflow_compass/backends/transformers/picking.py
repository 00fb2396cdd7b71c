"""Choosing a reply's next token. Both paths use this, and each reply has its own random numbers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from airflow_compass.backends.local.tokens import Codec, Prompt, Tokens
from airflow_compass.records import Reply


class Draft:
    """A reply while it is generated."""

    def __init__(self, prompt: Prompt, codec: Codec, generation_config: Any) -> None:
        self.prompt = prompt
        self.tokens: Tokens = []
        self.decoding = prompt.request.decoding
        self.done = self._ended = self._broken = False
        self._codec, self._stopped = codec, codec.stop_check(prompt)
        ends = generation_config.eos_token_id
        self.ends = codec.end_tokens(prompt, [ends] if isinstance(ends, int) else ends or ())
        self._random: torch.Generator | None = None

    @property
    def is_too_short(self) -> bool:
        return len(self.tokens) < self._codec.min_tokens(self.decoding)

    def reply(self) -> Reply:
        if self._broken:
            return self.prompt.not_a_number()
        return self._codec.generated(self.prompt, self.tokens, ended=self._ended)

    def add(self, token: int, *, broken: bool) -> None:
        self.tokens.append(token)
        self._ended, self._broken = token in self.ends, broken
        full = len(self.tokens) >= self.decoding.max_tokens
        self.done = self._ended or broken or full or self._stopped(self.tokens)

    def perturbed(self, logits: Tensor) -> Tensor:
        """Scores whose largest is a sample. Unlike a draw along the summed probabilities, rounding rarely moves it."""
        scores = logits / self.decoding.temperature
        if self.decoding.top_k:
            lowest = scores.topk(min(self.decoding.top_k, len(scores))).values[-1]
            scores = scores.masked_fill(scores < lowest, -torch.inf)
        if self.decoding.top_p and self.decoding.top_p < 1:
            ranked, order = scores.softmax(-1).sort(descending=True)
            scores = scores.index_fill(0, order[ranked.cumsum(-1) - ranked >= self.decoding.top_p], -torch.inf)
        if self._random is None:
            self._random = torch.Generator(logits.device).manual_seed(self.prompt.request.seed)
        noise = torch.empty_like(scores).exponential_(generator=self._random).clamp_min_(1e-30)
        return scores - noise.log()


def pick(drafts: Sequence[Draft], logits: Tensor, repetition_penalty: float = 1.0) -> None:
    """Add a token to each draft, from its row of `logits`."""
    adjusted = repetition_penalty != 1 or any(draft.decoding.temperature or draft.is_too_short for draft in drafts)
    scores = logits.to(torch.float32, copy=adjusted)
    for draft, row in zip(drafts, scores, strict=True) if adjusted else ():
        if repetition_penalty != 1:
            seen = torch.tensor(draft.prompt.tokens + draft.tokens, device=row.device)
            row[seen] = torch.where(row[seen] < 0, row[seen] * repetition_penalty, row[seen] / repetition_penalty)
        if draft.is_too_short:
            row[[token for token in draft.ends if token < len(row)]] = -torch.inf
        if draft.decoding.temperature:
            row.copy_(draft.perturbed(row))
    best, tokens = scores.max(-1)
    for draft, token, finite in zip(drafts, tokens.tolist(), best.isfinite().tolist(), strict=True):
        draft.add(token, broken=not finite)
