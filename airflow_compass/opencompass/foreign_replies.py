"""OpenCompass's prediction records, as our replies."""

import ast
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from airflow_compass.backends.prompts import as_messages, as_text
from airflow_compass.backends.reasoning import split_reply
from airflow_compass.opencompass.configs.models import base_url_of
from airflow_compass.opencompass.export.predictions import ROLES, options_of
from airflow_compass.records import Message, Option, PlannedModel, Reply, Request
from airflow_compass.spec import ModelSpec

ORIGIN = "opencompass"
_OUR_ROLES = {theirs: ours for ours, theirs in ROLES.items()}


def foreign_model(spec: ModelSpec, content: str) -> PlannedModel:
    """OpenCompass does not say which weights answered, so the replies themselves are the model's identity."""
    return PlannedModel(
        # A revision in the spec says nothing of the weights that answered OpenCompass.
        spec=spec.model_copy(update={"revision": None}),
        ingredients={ORIGIN: content},
        source=f"{spec.model}, as run by OpenCompass",
        reuse="never",
        methods=["gen", "loglikelihood", "ppl"],
        sees_images=True,
    )


def stated_model(given: ModelSpec, stated: Mapping[str, Any]) -> PlannedModel:
    """The spec's model, with whatever OpenCompass noted of the one that answered it in place of the spec's own keys."""
    loading = stated.get("model_kwargs")
    revision = stated.get("revision") or (loading.get("revision") if isinstance(loading, Mapping) else None)
    keys = {"revision": str(revision) if revision else None}
    path, server = stated.get("path"), stated.get("openai_api_base")
    # A config's relative folder has been made absolute since.
    if isinstance(path, str) and not (given.model.startswith("/") and Path(given.model).match(path)):
        keys["model"] = path
    if isinstance(server, str) and given.base_url:
        keys["base_url"] = base_url_of(server)
    spec = given.model_copy(update=keys)
    return PlannedModel(spec=spec, ingredients={}, source=f"{spec.model}, as run by OpenCompass")


def snapshot_models(source: bytes) -> Iterator[dict[str, Any]]:
    """The literal keys of each model in the copy of its config that OpenCompass leaves in a run. Nothing is run."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "models":
            for call in (node for node in getattr(statement.value, "elts", ()) if isinstance(node, ast.Call)):
                yield {
                    word.arg: word.value.value
                    for word in call.keywords
                    if word.arg and isinstance(word.value, ast.Constant)
                }


def prompt_of(given: Any) -> str | list[Message]:
    if not isinstance(given, list):
        return str(given or "")
    turns = [own if isinstance(own, Mapping) else {"prompt": own} for own in given]
    return [
        Message(role=_OUR_ROLES.get(role, role), content=str(own.get("prompt", own.get("content", ""))))
        for own in turns
        for role in [str(own.get("role", "user"))]
    ]


def reply_of(record: Any) -> Reply | None:
    """None for a record that holds no single reply: a failure, several samples, or several turns."""
    if not isinstance(record, Mapping) or "error" in record:
        return None
    if not (labels := list(options_of(record).values())):
        if not isinstance(record.get("prediction"), str):
            return None
        reasoning, text, _ = split_reply(record["prediction"])
        lengths = {"prompt_tokens": record.get("all_input_length"), "reply_tokens": record.get("res_length")}
        known = {key: value for key, value in lengths.items() if isinstance(value, int)}
        return Reply(prompt=prompt_of(record.get("origin_prompt")), text=text, reasoning=reasoning, run=ORIGIN, **known)
    try:
        texts = [_joined(prompt_of(own["prompt"])) for own in labels]
        logprobs = [-float(own["PPL"]) if "PPL" in own else float(own["Loglikelihood"]) for own in labels]
        tokens = [_tokens(own) for own in labels]
    except (KeyError, TypeError, ValueError):
        return None
    shared = next(
        (at for at, letters in enumerate(zip(*texts, strict=False)) if len(set(letters)) > 1), min(map(len, texts))
    )
    options = [
        Option(text=text[shared:], logprob=logprob, tokens=count)
        for text, logprob, count in zip(texts, logprobs, tokens, strict=True)
    ]
    return None if any(map(math.isnan, logprobs)) else Reply(prompt=texts[0][:shared], options=options, run=ORIGIN)


class ByPrompt:
    """Hands out each reply once, and only to a request with the same prompt but for white space."""

    def __init__(self, records: Iterable[Any], method: str) -> None:
        self._waiting: dict[tuple[str, ...], deque[Reply]] = defaultdict(deque)
        for record in records:
            if (reply := reply_of(record)) and method_of(record) == method:
                whole = [_joined(reply.prompt) + option.text for option in reply.options] or [_joined(reply.prompt)]
                self._waiting[_key(whole)].append(reply)

    def take(self, request: Request) -> Reply | None:
        for render in (as_text, lambda own: _joined(as_messages(own))):
            texts = [render(own) for own in (request.apart() if request.contexts else [request])]
            if request.method != "gen":
                texts = [texts[at % len(texts)] + text for at, text in enumerate(request.continuations)]
            if waiting := self._waiting.get(_key(texts)):
                return waiting.popleft()
        return None


def method_of(record: Mapping[str, Any]) -> str:
    first = next(iter(options_of(record).values()), None)
    return "gen" if first is None else "ppl" if "PPL" in first else "loglikelihood"


def _tokens(label: Mapping[str, Any]) -> int:
    """The number that its BPB was computed with."""
    count = label.get("BPB", 0) * len(str(label.get("testing input", "")).encode()) / (label.get("PPL") or 1)
    return max(round(count), 1)


def _joined(prompt: str | list[Message]) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(str(message["content"]) for message in prompt)


def _key(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple("".join(text.split()) for text in texts)
