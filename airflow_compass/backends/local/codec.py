"""Turning requests into tokens, and generated tokens into replies. No other module adds special tokens."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from airflow_compass.backends.local.call_reader import CallReader
from airflow_compass.backends.local.chat_template import ChatTemplate, own_tool_template
from airflow_compass.backends.local.options import LocalOptions
from airflow_compass.backends.local.parts import ModelParts
from airflow_compass.backends.local.reply_reader import ReplyReader
from airflow_compass.backends.local.tokenizer import load_processor, load_tokenizer
from airflow_compass.backends.local.tokens import TokenizedPrompt, Tokens, common_prefix_length
from airflow_compass.backends.local.turn_format import TurnFormat
from airflow_compass.backends.prompts import as_text, with_leading_space
from airflow_compass.errors import ModelError
from airflow_compass.records import Decoding, PlannedModel, Reply, Request

_REQUESTS_PER_TOKENIZER_CALL = 64
# See `_tokenize_with_continuations`.
_TAIL_CHARACTERS = 96
_MIN_STABLE_TAIL_TOKENS = 8


class TokenCodec:
    """The tokenizer of one model, with the rules for its prompts, its context window and the end of its replies.

    Args:
        tokenizer: A tokenizer of transformers.
        planned: The model as it was planned.
        template_variables: Variables for the chat template.
        processor: The model's processor, if it is shown images.
        tool_template: The chat template for conversations with tools, if that is not the tokenizer's.
    """

    def __init__(
        self,
        tokenizer: Any,
        planned: PlannedModel,
        template_variables: Mapping[str, Any],
        processor: Any = None,
        tool_template: str | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.processor = processor
        options = planned.ingredients.get("options", {})
        self.repetition_penalty: float | None = options.get("repetition_penalty")
        self._min_tokens: int = options.get("min_tokens", 0)
        self._window = planned.window
        self._is_encoder_decoder = not planned.reply_shares_window
        self._planned = planned
        self._chat_template: ChatTemplate | None = None
        if planned.spec.chat:
            self._chat_template = ChatTemplate(tokenizer, planned, template_variables, tool_template)
            self._reader = ReplyReader(tokenizer, planned, self._chat_template.turn, self._chat_template.source)
        else:
            self._reader = ReplyReader(tokenizer, planned, TurnFormat(planned.spec.reasoning_markers), "")
        self._special_prefix, self._special_suffix = self._find_surrounding_tokens()

    @classmethod
    def load(
        cls,
        planned: PlannedModel,
        parts: ModelParts,
        options: LocalOptions,
        hub_token: str | None,
        *,
        with_images: bool = False,
    ) -> "TokenCodec":
        """Load the model's tokenizer, and its processor too if it will be shown images."""
        tokenizer = load_tokenizer(planned, parts, options, hub_token)
        processor = load_processor(parts, options, hub_token) if with_images else None
        return cls(tokenizer, planned, options.chat_template_kwargs, processor, own_tool_template(parts, options))

    def encode(self, requests: Sequence[Request]) -> Iterator[TokenizedPrompt]:
        """Yield each request's prompt, with as many of its few-shot examples as fit the context window.

        A prompt may be too long even without examples, so pass each to `refusal` before it is run.
        """
        for start in range(0, len(requests), _REQUESTS_PER_TOKENIZER_CALL):
            batch = requests[start : start + _REQUESTS_PER_TOKENIZER_CALL]
            try:
                prompts = list(map(self._drop_examples_to_fit, self._encode_batch(batch, dropped_examples=0)))
            except ModelError:
                # The chat template refuses some of them, which must not stop the others.
                prompts = list(map(self._encode_or_refuse, batch))
            yield from prompts

    def refusal(self, prompt: TokenizedPrompt) -> Reply | None:
        """Return a failed reply if the model cannot take this prompt, or None if it can."""
        if prompt.template_error:
            return prompt.error_reply(prompt.template_error)
        excess = self._tokens_over_window(prompt)
        if excess > 0:
            advice = "Lower max_tokens, or shorten" if prompt.request.method == "gen" else "Shorten"
            return prompt.error_reply(
                f"The prompt ({len(prompt.tokens)} tokens without examples) and its reply exceed the model's window "
                f"of {self._window} tokens by {excess}. {advice} the prompt.",
                too_long=True,
            )
        if self._is_encoder_decoder and prompt.request.contexts:
            return prompt.error_reply(
                "An encoder-decoder cannot compare options that differ in their context. Use method: gen."
            )
        if not prompt.tokens or any(length <= 0 for length in prompt.scored_lengths):
            return prompt.error_reply("The prompt or one of its options has no tokens.")
        return None

    def end_token_ids(self, prompt: TokenizedPrompt, eos_token_id: int | Sequence[int] | None) -> frozenset[int]:
        """Return the tokens that end a reply: each EOS, the template's end of turn, and stops that are special tokens.

        Args:
            prompt: The prompt whose reply is generated.
            eos_token_id: The value of that key in the model's generation config.
        """
        model_ids = [eos_token_id] if isinstance(eos_token_id, int) else list(eos_token_id or ())
        candidates = (
            *model_ids,
            self.tokenizer.eos_token_id,
            *self._reader_for(prompt).end_token_ids(prompt.request.decoding.stop),
        )
        return frozenset(token_id for token_id in candidates if token_id is not None)

    def min_reply_tokens(self, decoding: Decoding) -> int:
        """Return how many tokens a reply must have before an end token is allowed."""
        return min(max(self._min_tokens, decoding.min_tokens), decoding.least_max_tokens)

    def make_stop_check(self, prompt: TokenizedPrompt) -> Callable[[Tokens], bool]:
        """Return a function that tells whether the answer has ended, as at a stop. Call it after each new token."""
        return self._reader_for(prompt).make_stop_check(prompt)

    def generated_reply(self, prompt: TokenizedPrompt, tokens: Tokens, *, has_end_token: bool) -> Reply:
        """Decode generated tokens into a reply. If the last is an end token, it is counted but left out of the text.

        A reply fails for good if it calls a tool where none is offered, or if its answer cannot be told from the rest.
        """
        written = tokens[:-1] if has_end_token else tokens
        raw = self._reader.decode(written)
        read = self._reader_for(prompt).read(prompt, written, cut_off=not has_end_token)
        text = "" if read.problem else read.split.answer
        has_ended = has_end_token or read.is_complete
        return Reply(
            prompt=prompt.text,
            text=text,
            reasoning=read.split.reasoning,
            tool_calls=[] if read.problem else list(read.split.calls),
            raw=None if raw == text else raw,
            finish_reason="stop" if has_ended else "length",
            cut_off=not has_ended,
            dropped_examples=prompt.dropped_examples,
            prompt_tokens=len(prompt.tokens),
            reply_tokens=len(tokens),
            error=read.problem,
            retryable=read.problem is None,
        )

    def _reader_for(self, prompt: TokenizedPrompt) -> ReplyReader:
        return self._call_reader if prompt.request.tools else self._reader

    @cached_property
    def _call_reader(self) -> CallReader:
        assert self._chat_template
        template = self._chat_template
        return CallReader(self.tokenizer, self._planned, template.turn, template.source, template.tool_format)

    def _encode_or_refuse(self, request: Request) -> TokenizedPrompt:
        try:
            return self._drop_examples_to_fit(self._encode_batch([request], dropped_examples=0)[0])
        except ModelError as error:
            return TokenizedPrompt(request, "", [], dropped_examples=0, template_error=str(error))

    def _encode_batch(self, requests: Sequence[Request], dropped_examples: int) -> list[TokenizedPrompt]:
        texts = [self._render(request, dropped_examples) for request in requests]
        prompts = []
        for request, text, text_tokens in zip(requests, texts, self._tokenize(texts), strict=True):
            prompt = TokenizedPrompt(request, text, self._with_special_tokens(text_tokens, request), dropped_examples)
            prompt.window = None if self._is_encoder_decoder else self._window
            if request.contexts:
                self._add_sequences_with_separate_contexts(prompt)
            elif request.method != "gen":
                self._add_sequences(prompt, text_tokens)
            prompts.append(prompt)
        return prompts

    def _drop_examples_to_fit(self, prompt: TokenizedPrompt) -> TokenizedPrompt:
        request = prompt.request
        while self._tokens_over_window(prompt) > 0 and prompt.dropped_examples < len(request.preamble.examples):
            [prompt] = self._encode_batch([request], prompt.dropped_examples + 1)
        return prompt

    def _add_sequences(self, prompt: TokenizedPrompt, text_tokens: Tokens) -> None:
        """Fill in what a request for likelihoods scores. `text_tokens` is the prompt without added special tokens."""
        request = prompt.request
        if self._is_encoder_decoder:
            prompt.continuations = list(request.continuations)
            prompt.sequences = self._tokenize(prompt.continuations)
            prompt.score_from = [0] * len(prompt.sequences)
            return
        if request.preamble.verbatim:
            self._add_verbatim_sequences(prompt)
            return

        starts_new_turn = self._chat_template is not None and request.question[-1]["role"] != "assistant"
        if starts_new_turn:
            prompt.continuations = list(request.continuations)
        else:
            prompt.continuations = [with_leading_space(prompt.text, text) for text in request.continuations]
        joined = self._tokenize_with_continuations(prompt, text_tokens)
        prompt.sequences = [self._with_special_tokens(tokens, request) for tokens in joined]

        # Nothing predicts a text's first token, so scoring starts at position 1 at the earliest.
        start = 1
        if request.method != "ppl":
            # The prompt's last tokens can merge with a continuation's first. Scoring every option from the earliest
            # merge keeps them comparable.
            unmerged = min(common_prefix_length(prompt.tokens, sequence) for sequence in prompt.sequences)
            start = max(unmerged, 1)
        prompt.score_from = [start] * len(prompt.sequences)

    def _add_verbatim_sequences(self, prompt: TokenizedPrompt) -> None:
        """Split the tokens between context and continuation as lm-evaluation-harness does.

        White space at the end of the prompt is scored with the continuation. The context keeps the tokens that it has
        alone, and the continuation is whatever follows that many tokens in the whole text.
        """
        request = prompt.request
        prompt.continuations = list(request.continuations)
        texts = [prompt.text.rstrip(), *(prompt.text + text for text in prompt.continuations)]
        context, *whole_texts = (self._with_special_tokens(tokens, request) for tokens in self._tokenize(texts))
        if request.method == "ppl":
            start = 1
            prompt.sequences = whole_texts
        else:
            start = len(context)
            prompt.sequences = [context + whole_text[start:] for whole_text in whole_texts]
        prompt.score_from = [start] * len(whole_texts)

    def _add_sequences_with_separate_contexts(self, prompt: TokenizedPrompt) -> None:
        """Encode each continuation after its own context, as in WinoGrande. The first context stands as the prompt."""
        option_prompts = self._encode_batch(prompt.request.apart(), prompt.dropped_examples)
        prompt.text = option_prompts[0].text
        prompt.tokens = option_prompts[0].tokens
        for option_prompt in option_prompts:
            prompt.continuations.append(option_prompt.continuations[0])
            prompt.sequences.append(option_prompt.sequences[0])
            prompt.score_from.append(option_prompt.score_from[0])

    def _tokenize_with_continuations(self, prompt: TokenizedPrompt, text_tokens: Tokens) -> list[Tokens]:
        """Return the tokens of the prompt's text followed by each continuation.

        Tokenizing a long few-shot prompt again for each option is slow, so only its tail is tokenized with each, and
        spliced onto `text_tokens`. The tail starts at an arbitrary character, so its first tokens may be wrong, and its
        last may merge with the continuation. The splice is used only if enough tokens in between are stable: the same
        in the whole prompt, in the tail alone, and in the tail with each continuation.
        """
        tail_text = prompt.text[-_TAIL_CHARACTERS:]
        tail, *continued_tails = self._tokenize([tail_text, *(tail_text + text for text in prompt.continuations)])
        common_suffix_length = common_prefix_length(text_tokens[: -len(tail) - 1 : -1], tail[::-1])
        splice_at = len(tail) - common_suffix_length
        stable_until = splice_at + _MIN_STABLE_TAIL_TOKENS
        if all(common_prefix_length(tail, continued) >= stable_until for continued in continued_tails):
            return [text_tokens[:-common_suffix_length] + continued[splice_at:] for continued in continued_tails]
        return self._tokenize([prompt.text + text for text in prompt.continuations])

    def _render(self, request: Request, dropped_examples: int) -> str:
        if self._chat_template and not request.is_whole_text:
            return self._chat_template.render(request, dropped_examples)
        if request.tools:
            raise ModelError(f"Model {self._planned.spec.name!r} cannot be offered tools without a chat template.")
        return as_text(request, dropped_examples)

    def _with_special_tokens(self, tokens: Tokens, request: Request) -> Tokens:
        """Add tokens such as BOS, unless a chat template or the text itself has already put them there."""
        if self._chat_template and not request.is_whole_text:
            return tokens
        has_prefix = tokens[: len(self._special_prefix)] == self._special_prefix
        prefix = [] if has_prefix else self._special_prefix
        return [*prefix, *tokens, *self._special_suffix]

    def _find_surrounding_tokens(self) -> tuple[Tokens, Tokens]:
        """Return the special tokens that the tokenizer puts before and after a text.

        A decoder-only model gets none after it, since its prompt is not the end of the text.
        """
        [bare] = self._tokenize(["a"])
        surrounded = self.tokenizer("a")["input_ids"]
        start = next((start for start in range(len(surrounded)) if surrounded[start : start + len(bare)] == bare), 0)
        suffix = surrounded[start + len(bare) :] if self._is_encoder_decoder else []
        return surrounded[:start], suffix

    def _tokens_over_window(self, prompt: TokenizedPrompt) -> int:
        """Return by how many tokens the prompt and its reply exceed the context window: 0 or less if they fit."""
        if self._window is None:
            return 0
        if self._is_encoder_decoder:
            return len(prompt.tokens) - self._window
        if prompt.request.method == "gen":
            return len(prompt.tokens) + prompt.request.decoding.least_max_tokens - self._window
        return max(map(len, prompt.sequences)) - self._window

    def _tokenize(self, texts: list[str]) -> list[Tokens]:
        encoded = self.tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)
        return list(encoded["input_ids"])
