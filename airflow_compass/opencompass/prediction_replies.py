"""Turning OpenCompass's prediction records into our replies."""

import math
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from airflow_compass.backends.prompts import as_messages, as_text
from airflow_compass.backends.reasoning import split_reply
from airflow_compass.opencompass.dialogues import FROM_OPENCOMPASS_ROLE
from airflow_compass.opencompass.prediction_files import options_by_label
from airflow_compass.records import Message, Option, Reply, Request
from airflow_compass.spec import Method
from airflow_compass.spec.models import ReasoningMarkers

ORIGIN = "opencompass"
"""Marks what came from OpenCompass: a reply's run, a model's ingredient, a scorer, and the folder of its originals."""


def parse_reply(record: Any, markers: ReasoningMarkers | None = None) -> Reply | None:
    """Return a record's reply, or None if it holds no single one: a failure, several samples, or several turns."""
    if not isinstance(record, Mapping) or "error" in record:
        return None
    if options := options_by_label(record):
        return _parse_likelihoods(list(options.values()))
    return _parse_generation(record, markers)


def record_method(record: Mapping[str, Any]) -> Method:
    """Return the method by which a record's reply was asked for."""
    options = list(options_by_label(record).values())
    if not options:
        return "gen"
    return "ppl" if "PPL" in options[0] else "loglikelihood"


class RepliesByPrompt:
    """Hands out each record's reply once, and only to a request with the same prompt but for white space."""

    def __init__(self, records: Iterable[Any], method: Method, markers: ReasoningMarkers | None = None) -> None:
        self._replies: dict[tuple[str, ...], deque[Reply]] = defaultdict(deque)
        for record in records:
            reply = parse_reply(record, markers)
            if reply is None or record_method(record) != method:
                continue
            prompt = _flatten(reply.prompt)
            texts = [prompt + option.text for option in reply.options] if reply.options else [prompt]
            self._replies[_without_white_space(texts)].append(reply)

    def has_reply(self, request: Request) -> bool:
        return self._matching(request) is not None

    def take(self, request: Request) -> Reply | None:
        """Remove and return the next reply to this prompt, if one is left."""
        replies = self._matching(request)
        return replies.popleft() if replies else None

    def _matching(self, request: Request) -> deque[Reply] | None:
        """Try the prompt as a base model gets it, and then as a chat model does."""
        requests = request.apart() if request.contexts else [request]
        for render in (as_text, _as_joined_messages):
            texts = [render(single) for single in requests]
            if request.method != "gen":
                prompts = texts if request.contexts else texts * len(request.continuations)
                texts = [prompt + ending for prompt, ending in zip(prompts, request.continuations, strict=True)]
            if replies := self._replies.get(_without_white_space(texts)):
                return replies
        return None


def _parse_generation(record: Mapping[str, Any], markers: ReasoningMarkers | None) -> Reply | None:
    if not isinstance(record.get("prediction"), str):
        return None
    raw = record["prediction"]
    split = split_reply(raw, markers=markers)
    # OpenCompass scored a call as the text that it is.
    text = split.answer + (split.tool_call or "")
    prompt_tokens, reply_tokens = record.get("all_input_length"), record.get("res_length")
    return Reply(
        prompt=_parse_prompt(record.get("origin_prompt")),
        text=text,
        reasoning=split.reasoning,
        raw=None if raw == text else raw,
        prompt_tokens=prompt_tokens if isinstance(prompt_tokens, int) else None,
        reply_tokens=reply_tokens if isinstance(reply_tokens, int) else None,
        run=ORIGIN,
    )


def _parse_likelihoods(entries: Sequence[Mapping[str, Any]]) -> Reply | None:
    """OpenCompass stores each option's whole text. Their common start is taken as the prompt."""
    try:
        texts = [_flatten(_parse_prompt(entry["prompt"])) for entry in entries]
        logprobs = [-float(entry["PPL"]) if "PPL" in entry else float(entry["Loglikelihood"]) for entry in entries]
        token_counts = [_token_count(entry) for entry in entries]
    except (KeyError, TypeError, ValueError):
        return None
    if any(math.isnan(logprob) for logprob in logprobs):
        return None
    prompt = os.path.commonprefix(texts)  # noqa: RUF071 (the texts are no paths)
    options = [
        Option(text=text.removeprefix(prompt), logprob=logprob, tokens=tokens)
        for text, logprob, tokens in zip(texts, logprobs, token_counts, strict=True)
    ]
    return Reply(prompt=prompt, options=options, run=ORIGIN)


def _parse_prompt(prompt: Any) -> str | list[Message]:
    if not isinstance(prompt, list):
        return str(prompt or "")
    messages = []
    for turn in prompt:
        fields = turn if isinstance(turn, Mapping) else {"prompt": turn}
        role = str(fields.get("role", "user"))
        content = str(fields.get("prompt", fields.get("content", "")))
        messages.append(Message(role=FROM_OPENCOMPASS_ROLE.get(role, role), content=content))
    return messages


def _token_count(entry: Mapping[str, Any]) -> int:
    """Recover the number of tokens with which an option's bits per byte were computed."""
    byte_count = len(str(entry.get("testing input", "")).encode())
    tokens: float = entry.get("BPB", 0) * byte_count / (entry.get("PPL") or 1)
    return max(round(tokens), 1)


def _as_joined_messages(request: Request) -> str:
    return _flatten(as_messages(request))


def _flatten(prompt: str | list[Message]) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(message["content"] for message in prompt)


def _without_white_space(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple("".join(text.split()) for text in texts)
