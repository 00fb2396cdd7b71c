"""Requests to tokens and tokens to replies. Only this module adds special tokens or applies a chat template."""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Any

from airflow_compass.backends.local.checkpoint import Checkpoint
from airflow_compass.backends.local.images import as_parts
from airflow_compass.backends.local.parts import Parts
from airflow_compass.backends.prompts import as_messages, as_text, spaced
from airflow_compass.backends.reasoning import CLOSERS, OPENERS, opens_reasoning, split_reply
from airflow_compass.errors import ModelError
from airflow_compass.records import Decoding, Message, Option, PlannedModel, Reply, Request

if TYPE_CHECKING:
    from airflow_compass.backends.local.base import LocalOptions

Tokens = list[int]

# Some templates print today's date, which would make a reply depend on the day it was asked for.
_TEMPLATE_DATE = date(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_TAIL_CHARACTERS = 96
_PROBE = "Is this shown?"
_NOT_A_NUMBER = "The model's output is not a number. Try dtype bfloat16 or float32, or check the weights."


@dataclass(eq=False)
class Prompt:
    request: Request
    text: str
    tokens: Tokens
    dropped: int
    continuations: list[str] = field(default_factory=list)
    sequences: list[Tokens] = field(default_factory=list)
    """For each continuation, its tokens with the context's. An encoder-decoder's are the continuation's alone."""
    starts: list[int] = field(default_factory=list)
    """Where the scored tokens start in each sequence."""

    @property
    def images(self) -> list[str]:
        return [name for message in as_messages(self.request, self.dropped) for name in message.get("images", ())]

    @property
    def wants_greedy(self) -> bool:
        """A lone continuation has no rival, so it is measured against the model's likeliest tokens."""
        return len(self.sequences) == 1

    def failure(self, error: str, *, retryable: bool = False) -> Reply:
        return Reply(prompt=self.text, error=error, retryable=retryable)

    def not_a_number(self) -> Reply:
        return self.failure(_NOT_A_NUMBER)

    def scored(self, sums: Sequence[float], greedy: bool | None = None) -> Reply:
        """The reply for the summed log-probabilities of each sequence's scored tokens.

        `greedy` says whether each of those tokens was the likeliest, and is needed only if `wants_greedy`.
        """
        if any(math.isnan(total) for total in sums):
            return self.not_a_number()
        options = []
        for text, sequence, start, total in zip(self.continuations, self.sequences, self.starts, sums, strict=True):
            count = len(sequence) - start
            logprob = total / count if self.request.method == "ppl" else total
            options.append(Option(text=text, logprob=logprob, tokens=count, greedy=greedy))
        return Reply(prompt=self.text, options=options, dropped_examples=self.dropped, prompt_tokens=len(self.tokens))


class Codec:
    def __init__(
        self, tokenizer: Any, planned: PlannedModel, template_variables: dict[str, Any], processor: Any = None
    ) -> None:
        """`processor` is that of a model that is shown images."""
        self.tokenizer, self.processor = tokenizer, processor
        self._in_parts = False
        self._name, self._chat, self._window = planned.spec.name, bool(planned.spec.chat), planned.window
        options = planned.ingredients.get("options", {})
        self._min_tokens: int = options.get("min_tokens", 0)
        self.repetition_penalty: float | None = options.get("repetition_penalty")
        self._encoder_decoder = not planned.reply_shares_window
        self._variables = dict(template_variables)
        if self._chat:
            self._variables["chat_template"] = _TODAY.sub(
                lambda call: json.dumps(_TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template()
            )
            self._in_parts = planned.sees_images and self._shows(as_parts([Message(role="user", content=_PROBE)]))
        added = {number: token for number, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special = {str(token): number for number, token in added.items()}
        self._hidden = {number for text, number in self._special.items() if text not in (*OPENERS, *CLOSERS)}
        self._opening, self._closing = self._added_tokens()

    @classmethod
    def load(
        cls,
        planned: PlannedModel,
        parts: Parts,
        options: "LocalOptions",
        token: str | None,
        *,
        with_images: bool = False,
    ) -> "Codec":
        import transformers

        def load(kind: Any, source: Checkpoint, **more: Any) -> Any:
            trusted = options.trust_remote_code
            return kind.from_pretrained(
                source.local_name(), revision=source.commit, token=token, trust_remote_code=trusted, **more
            )

        tokenizer = load(transformers.AutoTokenizer, parts.tokenizer, **options.tokenizer_kwargs)
        processor = load(transformers.AutoProcessor, parts.processor) if with_images else None
        if planned.sees_images:
            # Where a checkpoint has two templates, only this one knows of images.
            template = parts.tokenizer.settings("chat_template.json").get("chat_template")
            tokenizer.chat_template = template or tokenizer.chat_template
        return cls(tokenizer, planned, options.chat_template_kwargs, processor)

    def encode(self, requests: Sequence[Request]) -> list[Prompt]:
        """Each with as many of its examples as fit. See `refusal` for those that fit with none."""
        prompts = self._encode(requests, 0)
        for position, prompt in enumerate(prompts):
            while self._excess(prompt) > 0 and prompt.dropped < len(prompt.request.preamble.examples):
                prompt = prompts[position] = self._encode([prompt.request], prompt.dropped + 1)[0]
        return prompts

    def refusal(self, prompt: Prompt) -> Reply | None:
        """A failed reply, if the prompt cannot be asked."""
        if (excess := self._excess(prompt)) > 0:
            advice = "Lower max_tokens, or shorten" if prompt.request.method == "gen" else "Shorten"
            return prompt.failure(
                f"The prompt ({len(prompt.tokens)} tokens without examples) and its reply exceed the model's window "
                f"of {self._window} tokens by {excess}. {advice} the prompt."
            )
        if self._encoder_decoder and prompt.request.contexts:
            return prompt.failure(
                "An encoder-decoder cannot compare options that differ in their context. Use method: gen."
            )
        if not prompt.tokens or any(len(own) <= at for own, at in zip(prompt.sequences, prompt.starts, strict=True)):
            return prompt.failure("The prompt or one of its options has no tokens.")
        return None

    def end_tokens(self, prompt: Prompt, models_own: Iterable[int]) -> frozenset[int]:
        stops = (self._special.get(stop) for stop in prompt.request.decoding.stop)
        return frozenset(token for token in (*models_own, self.tokenizer.eos_token_id, *stops) if token is not None)

    def min_tokens(self, decoding: Decoding) -> int:
        return min(max(self._min_tokens, decoding.min_tokens), decoding.max_tokens)

    def stop_check(self, prompt: Prompt) -> Callable[[Tokens], bool]:
        """Tells whether a growing reply has reached a stop, mostly from its last few tokens."""
        stops, opened = prompt.request.decoding.stop, opens_reasoning(prompt.text)
        reach = max((len(stop.encode()) for stop in stops), default=0) + 1

        def stopped(tokens: Tokens) -> bool:
            tail = self._decode(tokens[-reach:]) if stops else ""
            if not any(stop in tail for stop in stops):
                return False
            return split_reply(self._decode(tokens), stops, opened=opened).stopped

        return stopped

    def generated(self, prompt: Prompt, tokens: Tokens, *, ended: bool) -> Reply:
        """`ended` says that the last token is one that ends a reply."""
        text = self._decode(tokens[:-1] if ended else tokens)
        parts = split_reply(text, prompt.request.decoding.stop, opened=opens_reasoning(prompt.text))
        return Reply(
            prompt=prompt.text,
            text=parts.answer,
            reasoning=parts.reasoning,
            cut_off=not (ended or parts.stopped),
            dropped_examples=prompt.dropped,
            prompt_tokens=len(prompt.tokens),
            reply_tokens=len(tokens),
        )

    def _encode(self, requests: Sequence[Request], dropped: int) -> list[Prompt]:
        texts = [self._render(request, dropped) for request in requests]
        contexts = self._tokenize(texts)
        prompts = [
            Prompt(request, text, self._framed(tokens, request), dropped)
            for request, text, tokens in zip(requests, texts, contexts, strict=True)
        ]
        for prompt, tokens in zip(prompts, contexts, strict=True):
            if prompt.request.contexts:
                self._add_own_contexts(prompt)
            elif prompt.request.method != "gen":
                self._add_sequences(prompt, tokens)
        return prompts

    def _add_own_contexts(self, prompt: Prompt) -> None:
        parts = self._encode(prompt.request.apart(), prompt.dropped)
        prompt.text, prompt.tokens = parts[0].text, parts[0].tokens
        prompt.continuations = [part.continuations[0] for part in parts]
        prompt.sequences, prompt.starts = [part.sequences[0] for part in parts], [part.starts[0] for part in parts]

    def _add_sequences(self, prompt: Prompt, context: Tokens) -> None:
        request = prompt.request
        if self._encoder_decoder:
            prompt.continuations = list(request.continuations)
            prompt.sequences = self._tokenize(prompt.continuations)
            prompt.starts = [0] * len(prompt.sequences)
            return
        if request.preamble.verbatim:
            self._add_verbatim(prompt)
            return
        new_turn = self._chat and request.question[-1]["role"] != "assistant"
        prompt.continuations = [text if new_turn else spaced(prompt.text, text) for text in request.continuations]
        prompt.sequences = [self._framed(tokens, request) for tokens in self._joined(prompt, context)]
        # Tokens can merge across the join. Scoring from the earliest merge keeps the options comparable.
        shared = min(common_length(prompt.tokens, sequence) for sequence in prompt.sequences)
        prompt.starts = [1 if request.method == "ppl" else max(shared, 1)] * len(prompt.sequences)

    def _add_verbatim(self, prompt: Prompt) -> None:
        """As lm-evaluation-harness: a context's closing space is scored, and its own tokens stand before the rest."""
        request = prompt.request
        prompt.continuations = list(request.continuations)
        texts = [prompt.text.rstrip(), *(prompt.text + text for text in prompt.continuations)]
        context, *wholes = (self._framed(tokens, request) for tokens in self._tokenize(texts))
        start = 1 if request.method == "ppl" else len(context)
        prompt.sequences = wholes if request.method == "ppl" else [context + whole[start:] for whole in wholes]
        prompt.starts = [start] * len(wholes)

    def _joined(self, prompt: Prompt, context: Tokens) -> list[Tokens]:
        """The tokens of context + continuation, for each continuation.

        Only the context's tail is tokenized again. That is trusted where the tail alone ends in the same
        tokens as the context does, well before the join; otherwise the whole text is.
        """
        tail_text = prompt.text[-_TAIL_CHARACTERS:]
        tail, *joins = self._tokenize([tail_text, *(tail_text + text for text in prompt.continuations)])
        agreed = common_length(context[: -len(tail) - 1 : -1], tail[::-1])
        start = len(tail) - agreed
        if all(common_length(tail, join) >= start + 8 for join in joins):
            return [context[:-agreed] + join[start:] for join in joins]
        return self._tokenize([prompt.text + text for text in prompt.continuations])

    def _render(self, request: Request, dropped: int) -> str:
        if not self._chat or request.is_whole_text:
            return as_text(request, dropped)
        messages = as_messages(request, dropped)
        prefilled = messages[-1]["role"] == "assistant"
        if request.images and not self._in_parts:
            raise ModelError(f"Model {self._name!r}: its chat template has no place for images.")
        try:
            text: str = self.tokenizer.apply_chat_template(
                as_parts(messages) if self._in_parts else messages,
                tokenize=False,
                add_generation_prompt=not prefilled,
                continue_final_message=prefilled,
                **self._variables,
            )
        except Exception as error:
            raise ModelError(f"Model {self._name!r}: its chat template refuses {request.name}: {error}") from None
        return text

    def _shows(self, messages: list[Any]) -> bool:
        """Whether the template reads content in this form, and neither skips it nor prints its structure."""
        try:
            text = self.tokenizer.apply_chat_template(messages, tokenize=False, **self._variables)
        except Exception:
            return False
        return _PROBE in text and "'type'" not in text

    def _tokenize(self, texts: list[str]) -> list[Tokens]:
        encoded = self.tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)
        return list(encoded["input_ids"])

    def _added_tokens(self) -> tuple[Tokens, Tokens]:
        """What the tokenizer puts around a text. A decoder gets no closing: a prompt does not end the text."""
        bare, framed = self._tokenize(["a"])[0], self.tokenizer("a")["input_ids"]
        start = next((start for start in range(len(framed)) if framed[start : start + len(bare)] == bare), 0)
        return framed[:start], framed[start + len(bare) :] if self._encoder_decoder else []

    def _framed(self, tokens: Tokens, request: Request) -> Tokens:
        if self._chat and not request.is_whole_text:
            return tokens
        opening = [] if tokens[: len(self._opening)] == self._opening else self._opening
        return [*opening, *tokens, *self._closing]

    def _excess(self, prompt: Prompt) -> int:
        if self._window is None:
            return 0
        if self._encoder_decoder:
            return len(prompt.tokens) - self._window
        if prompt.request.method == "gen":
            return len(prompt.tokens) + prompt.request.decoding.max_tokens - self._window
        return max(map(len, prompt.sequences)) - self._window

    def _decode(self, tokens: Tokens) -> str:
        return str(self.tokenizer.decode([token for token in tokens if token not in self._hidden]))


def common_length(first: Tokens, second: Tokens) -> int:
    """The length of the common prefix. Halving compares slices, which is much faster than a loop over tokens."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
