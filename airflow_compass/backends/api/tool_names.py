"""Putting the names of tools and the ids of calls into a form that an API accepts, and reading the names back."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from airflow_compass.digest import digest
from airflow_compass.records import Message, Reply, Request, ToolCall

_REFUSED_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")
_LONGEST_NAME = 64
_DIGEST_LENGTH = 6
_NAME_OF_AN_UNREADABLE_CALL = "unreadable_call"
TOOL_CHOICE_MODES = ("auto", "none", "required")


class NameRules(NamedTuple):
    """What an API accepts as a tool's name and as a call's id. Each pattern has to match the whole."""

    # OpenAI's rule. Gemini, which may stand behind any gateway, also wants a letter or an underscore first.
    tool_name: re.Pattern[str] = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
    call_id: re.Pattern[str] = re.compile(r".+")


ANTHROPIC_RULES = NameRules(call_id=re.compile(r"[a-zA-Z0-9_-]+"))
_MISTRAL_MODEL = re.compile(r"mistral|(?:code|dev|magi|mini)stral|[mp]ixtral", re.I)
_MISTRAL_RULES = NameRules(call_id=re.compile(r"[a-zA-Z0-9]{9}"))


def rules_of_model(model: str) -> NameRules:
    """Return the rules at a server that may run any model. Others' ids stay as they are: Kimi's name the tool."""
    if "claude" in model.lower():
        return ANTHROPIC_RULES
    return _MISTRAL_RULES if _MISTRAL_MODEL.search(model) else NameRules()


def with_accepted_names(request: Request, rules: NameRules) -> Request:
    """Return the request as the API accepts it: with such names and ids, and each call's result in the calls' order."""
    calls = [call for message in request.question for call in message.get("tool_calls", ())]
    if not request.tools and not calls:
        return request
    names = _accepted_names([tool["name"] for tool in request.tools], rules)
    # A model may have called what is no tool. That must not change the tools' names from one step to the next.
    names |= _accepted_names((call["name"] for call in calls if call["name"] not in names), rules, names.values())
    tools = [tool | {"name": names[tool["name"]]} for tool in request.tools]
    choice = request.tool_choice
    if choice not in TOOL_CHOICE_MODES:
        choice = names.get(choice, choice)
    question = _accepted_history(request.question, names, rules)
    if (tools, choice, question) == (request.tools, request.tool_choice, request.question):
        return request
    return replace(request, tools=tools, tool_choice=choice, question=question)


def with_asked_names(reply: Reply, asked: Request, sent: Request) -> Reply:
    """Return the reply to `sent`, with its calls under the names that the tools have in `asked`."""
    if sent is asked or not reply.tool_calls:
        return reply
    names = {sent_tool["name"]: tool["name"] for sent_tool, tool in zip(sent.tools, asked.tools, strict=True)}
    calls = [call | {"name": names.get(call["name"], call["name"])} for call in reply.tool_calls]
    return reply.model_copy(update={"tool_calls": calls})


def _accepted_names(names: Iterable[str], rules: NameRules, taken: Iterable[str] = ()) -> dict[str, str]:
    """Map each name to one that the API accepts. No two get the same, and a good name is kept if it is free."""
    names = list(dict.fromkeys(names))
    used = set(taken)
    accepted = {name: name for name in names if rules.tool_name.fullmatch(name) and name not in used}
    used.update(accepted)
    for name in names:
        if name in accepted:
            continue
        plain = _REFUSED_CHARACTER.sub("_", name) or _NAME_OF_AN_UNREADABLE_CALL
        if not rules.tool_name.fullmatch(plain[0]):
            plain = f"_{plain}"
        candidate = plain
        while candidate in used or len(candidate) > _LONGEST_NAME:
            candidate = f"{plain[: _LONGEST_NAME - _DIGEST_LENGTH - 1]}_{digest(name, candidate)[:_DIGEST_LENGTH]}"
        accepted[name] = candidate
        used.add(candidate)
    return accepted


def _accepted_history(messages: Sequence[Message], names: dict[str, str], rules: NameRules) -> list[Message]:
    history: list[Message] = []
    used_ids: set[str] = set()
    position = 0
    while position < len(messages):
        message = messages[position]
        position += 1
        if "tool_calls" not in message:
            history.append(message)
            continue
        results = []
        while position < len(messages) and messages[position]["role"] == "tool":
            results.append(messages[position])
            position += 1

        calls: list[ToolCall] = []
        ordered_results: list[Message] = []
        for call in message["tool_calls"]:
            call_id, name = call["id"], names[call["name"]]
            if call_id in used_ids or not rules.call_id.fullmatch(call_id):
                # Nine letters and digits suit every API.
                call_id = digest(call_id, len(used_ids))[:9]
            used_ids.add(call_id)
            calls.append(call | {"id": call_id, "name": name})
            if result := next((result for result in results if result.get("tool_call_id") == call["id"]), None):
                results.remove(result)
                ordered_results.append(result | {"tool_call_id": call_id, "name": name})
        # A result that answers no call is left for the server to refuse.
        history += [message | {"tool_calls": calls}, *ordered_results, *results]
    return history
