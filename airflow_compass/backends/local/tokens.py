"""A request in the form of token ids, which is what every local engine works on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from airflow_compass.backends.prompts import as_messages
from airflow_compass.records import Option, Reply, Request

Tokens = list[int]


@dataclass(eq=False)
class TokenizedPrompt:
    """A request with its prompt rendered and tokenized.

    A request for likelihoods also has one entry for each continuation in `continuations`, `sequences` and
    `score_from`. With words for tokens, "The sky is" with the continuations "blue" and "not green" gives:

        tokens      [The, sky, is]
        sequences   [[The, sky, is, blue], [The, sky, is, not, green]]
        score_from  [3, 3]
    """

    request: Request
    text: str
    """The prompt as the model sees it, after any chat template."""
    tokens: Tokens
    dropped_examples: int
    """How many few-shot examples were left out to fit the context window."""
    window: int | None = None
    """The tokens that prompt and reply may have together, if there is such a limit."""
    continuations: list[str] = field(default_factory=list)
    """The texts to score, with any space that joins them to the prompt."""
    sequences: list[Tokens] = field(default_factory=list)
    """The tokens of prompt and continuation together. For an encoder-decoder, those of the continuation alone."""
    score_from: list[int] = field(default_factory=list)
    """The position of the first scored token in each sequence. All tokens after it are scored too."""
    template_error: str | None = None
    """Why the chat template refuses the request, which then has no text and no tokens."""

    @property
    def max_tokens(self) -> int:
        """The most tokens in the reply. Room to reason ends where the context window does."""
        limit = self.request.decoding.max_tokens
        return limit if self.window is None else min(limit, self.window - len(self.tokens))

    @property
    def image_names(self) -> list[str]:
        """The prompt's images in order, without those of dropped examples."""
        messages = as_messages(self.request, self.dropped_examples)
        return [name for message in messages for name in message.get("images", ())]

    @property
    def scored_lengths(self) -> list[int]:
        """The number of scored tokens in each sequence."""
        return [len(sequence) - start for sequence, start in zip(self.sequences, self.score_from, strict=True)]

    @property
    def needs_greedy_check(self) -> bool:
        """Whether to report if greedy decoding would give the continuation. A single one has no other to beat."""
        return len(self.sequences) == 1

    def error_reply(self, error: str, *, retryable: bool = False, too_long: bool = False) -> Reply:
        return Reply(prompt=self.text, error=error, retryable=retryable, too_long=too_long)

    def nan_reply(self) -> Reply:
        """Return the failed reply for a model whose output is NaN, as after an overflow or diverged training."""
        return self.error_reply(
            "The model's output is not a number. Try dtype bfloat16 or float32, or check the weights."
        )

    def likelihood_reply(self, logprob_sums: Sequence[float], is_greedy: bool | None = None) -> Reply:
        """Return the reply to a request for likelihoods.

        Args:
            logprob_sums: For each sequence, the sum of its scored tokens' log-probabilities.
            is_greedy: Whether each scored token was the model's likeliest. Give it only if `needs_greedy_check`.
        """
        if any(map(math.isnan, logprob_sums)):
            return self.nan_reply()
        options = []
        for text, length, total in zip(self.continuations, self.scored_lengths, logprob_sums, strict=True):
            logprob = total / length if self.request.method == "ppl" else total
            options.append(Option(text=text, logprob=logprob, tokens=length, greedy=is_greedy))
        return Reply(
            prompt=self.text, options=options, dropped_examples=self.dropped_examples, prompt_tokens=len(self.tokens)
        )


def common_prefix_length(first: Tokens, second: Tokens) -> int:
    """Return how many leading tokens two sequences share."""
    # A binary search compares whole slices in C, which is much faster than a Python loop over the tokens.
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
