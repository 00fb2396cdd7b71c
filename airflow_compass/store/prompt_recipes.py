"""Storing a reply's prompt as references to texts that are stored already, and putting it together again.

A recipe refers to a text by its number in `request_texts` or `sample_texts`, so the order of both is part of the
stored format. Nothing here knows how prompts are worded.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from isal.isal_zlib import crc32

from airflow_compass.records import Message, Preamble, Reply, Request, Sample, characters
from airflow_compass.records.requests import PromptRecipe
from airflow_compass.spec.models import AddedText
from airflow_compass.store.text_pieces import cut_into_pieces, join_pieces

_MIN_PROMPT_CHARACTERS = 256
"""A shorter prompt is stored as it is, since its recipe would save next to nothing."""


# In the cache, whose key covers all of a request's texts


def compact_for_request(reply: Reply, request: Request) -> Reply:
    """Return the reply with a recipe in place of its prompt, if that is long and is made of the request's texts."""
    if _is_short(reply.prompt):
        return reply
    return _compact(reply, request_texts(request))


def restore_for_request(reply: Reply, request: Request) -> Reply | None:
    """Return the reply with its prompt, or None if its recipe was not made for this request."""
    if reply.prompt_recipe is None:
        return reply
    return _restore(reply, request_texts(request))


def request_texts(request: Request) -> list[str]:
    # The key of a request to generate does not cover contexts.
    contexts = request.contexts if request.method != "gen" else []
    return [*_preamble_texts(request.preamble), *_contents(request.question), *contexts]


# In a run, which holds the samples and the plan


def compact_for_sample(reply: Reply, sample: Sample, added: AddedText | None) -> Reply:
    """Like `compact_for_request`, for each turn of a sample's reply. `added` is the model's key `add`."""
    if not reply.earlier:
        return reply if _is_short(reply.prompt) else _compact(reply, sample_texts(sample, added, ()))
    turns = reply.turns
    return _joined([_compact(turn, sample_texts(sample, added, turns[:count])) for count, turn in enumerate(turns)])


def restore_for_sample(reply: Reply, sample: Sample, added: AddedText | None) -> Reply | None:
    """Return the reply with the prompt of each turn, or None if a recipe was not made for this sample."""
    if not reply.earlier:
        return reply if reply.prompt_recipe is None else _restore(reply, sample_texts(sample, added, ()))
    turns: list[Reply] = []
    for turn in reply.turns:
        restored = _restore(turn, sample_texts(sample, added, turns))
        if restored is None:
            return None
        turns.append(restored)
    return _joined(turns)


def sample_texts(sample: Sample, added: AddedText | None, earlier: Sequence[Reply]) -> list[str]:
    texts = [*_preamble_texts(sample.preamble), *_contents(sample.question), *sample.contexts]
    for reply, messages in zip(earlier, sample.later_turns, strict=False):
        texts += [reply.text, *_contents(messages)]
    if added:
        texts += [added.system or "", added.before or "", added.after or ""]
    return texts


def _preamble_texts(preamble: Preamble) -> list[str]:
    examples = [message["content"] for example in preamble.examples for message in example]
    return [*_contents(preamble.system), preamble.instruction, preamble.chat_instruction, *examples]


def _contents(messages: Iterable[Message]) -> list[str]:
    return [message["content"] for message in messages]


def _joined(turns: list[Reply]) -> Reply:
    return turns[-1].model_copy(update={"earlier": turns[:-1]})


# Recipes


def _is_short(prompt: str | list[Message]) -> bool:
    return (len(prompt) if isinstance(prompt, str) else characters(prompt)) < _MIN_PROMPT_CHARACTERS


def _compact(reply: Reply, texts: Sequence[str]) -> Reply:
    prompt = reply.prompt
    if _is_short(prompt):
        return reply
    whole = prompt if isinstance(prompt, str) else "".join(_contents(prompt))
    try:
        checksum = crc32(whole.encode())
    except UnicodeEncodeError:
        # Such a text is mended when it is stored, after which no checksum would fit.
        return reply
    pieces = cut_into_pieces(whole, texts)
    if all(isinstance(piece, str) for piece in pieces):
        return reply
    messages = None
    if not isinstance(prompt, str):
        messages = [(len(message["content"]), _all_but_content(message)) for message in prompt]
    recipe = PromptRecipe(pieces=pieces, checksum=checksum, messages=messages)
    return reply.model_copy(update={"prompt": "", "prompt_recipe": recipe})


def _restore(reply: Reply, texts: Sequence[str]) -> Reply | None:
    recipe = reply.prompt_recipe
    if recipe is None:
        return reply
    try:
        whole = join_pieces(recipe.pieces, texts)
    except IndexError:
        return None
    if crc32(whole.encode(errors="surrogatepass")) != recipe.checksum:
        return None
    if recipe.messages is None:
        return reply.model_copy(update={"prompt": whole, "prompt_recipe": None})
    messages = []
    start = 0
    for length, fields in recipe.messages:
        messages.append({"role": fields.get("role"), "content": whole[start : start + length], **fields})
        start += length
    return reply.model_copy(update={"prompt": messages, "prompt_recipe": None})


def _all_but_content(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = dict(message)
    del fields["content"]
    return fields
