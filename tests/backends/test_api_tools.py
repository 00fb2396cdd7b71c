"""Tool loops through each vendor's real SDK, against servers that refuse a history which that vendor would."""

import copy
import json
import random
import re

import pytest

from airflow_compass.backends import open_backend
from airflow_compass.backends.api.tool_names import NameRules, rules_of_model, with_accepted_names, with_asked_names
from airflow_compass.records import Access, Decoding, Preamble, Reply, Request, SampleName
from airflow_compass.records.mending import json_of
from airflow_compass.spec import ModelSpec
from tests.support.tool_server import ScriptedCall, call
from tests.support.tool_vendors import TOOL_VENDORS, Step
from tests.support.vendors import SERVED_MODEL

SCHEMA = {
    "type": "object",
    "properties": {
        "zip_code": {"type": ["string", "null"], "default": None, "optional": True},
        "model": {"$ref": "#/$defs/Model"},
    },
    "required": ["model"],
    "additionalProperties": False,
    "$defs": {"Model": {"type": "string", "enum": ["Leaf", "Zoë"]}},
}
TOOLS = [
    {"name": "cars.find", "description": "Find a car.", "parameters": SCHEMA},
    {"name": "clock", "parameters": {"type": "object", "properties": {}}},
]
# Some have the names of a response's own fields.
ARGUMENTS = {"model": "Zoë", "usage": "private", "max_tokens": 1.5, "finish_reason": "length", "zip_code": None}
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Find me a car."}]
RETURN_NOTHING = ("chat", "azure", "groq")
EACH_VENDOR = pytest.mark.parametrize("name", TOOL_VENDORS)
STREAMS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def request_for(messages, tools=TOOLS, **fields):
    return Request(SampleName("cars", None, 0, 0), Preamble(), list(messages), tools=tools, **fields)


def asker(model):
    """Return a function that gives the reply to some messages, as it comes back from the store."""
    backend = open_backend(ModelSpec(**model), Access())

    def ask(messages, **fields):
        [(_, reply)] = backend.answer(backend.resolve(), [request_for(messages, **fields)])
        assert reply.error is None
        return Reply.model_validate_json(json_of(reply, exclude_defaults=True))

    return ask


def result(call, content, **fields):
    return {"role": "tool", "tool_call_id": call["id"], "content": content, **fields}


def names_and_arguments(reply):
    return [(call["name"], call["arguments"]) for call in reply.tool_calls]


def shopper(seen):
    find, clock = seen.schemas
    if not seen.results:
        return Step("Looking.", [ScriptedCall(find, ARGUMENTS), call(clock)])
    return Step(calls=[call(clock)]) if len(seen.results) == 2 else Step("A Zoë.")


@EACH_VENDOR
@STREAMS
def test_a_loop_returns_calls_results_and_signed_reasoning(tool_vendor, name, stream):
    server, model = tool_vendor(name, shopper, stream=stream)
    ask, tools = asker(model), copy.deepcopy(TOOLS)

    first = ask(QUESTION, tools=tools, decoding=Decoding(stop=[",", "."]))
    assert names_and_arguments(first) == [("cars.find", ARGUMENTS), ("clock", {})]
    assert (first.text, first.cut_off, first.served_model, first.estimated) == ("Looking", False, SERVED_MODEL, None)
    find, clock = first.tool_calls
    messages = [*QUESTION, first.as_message(), result(clock, "Stopped", is_error=True), result(find, "Zoë")]
    second = ask(messages, tools=tools)
    last = ask([*messages, second.as_message(), result(second.tool_calls[0], "Noon")], tools=tools)

    assert (last.text, last.tool_calls, last.vendor_parts) == ("A Zoë.", [], [])
    assert len({call["id"] for call in first.tool_calls + second.tool_calls}) == 3
    assert not any("vendor_parts" in message for message in last.prompt)
    assert tools == TOOLS
    seen = server.seen[-1]
    assert seen.results == ["Zoë", "Stopped", "Noon"]
    assert seen.calls[0][1] == ARGUMENTS
    assert seen.returned == (0 if name in RETURN_NOTHING else 2)
    # Groq refuses the field that it has sent, and is not sent it again.
    assert len(server.calls) == (4 if name == "groq" else 3)
    if name in ("anthropic", "gemini"):
        assert seen.errors == ["Stopped"]
    if not name.startswith("library-"):
        assert json.dumps(next(iter(seen.schemas.values()))) == json.dumps(SCHEMA)


@EACH_VENDOR
def test_a_history_from_a_file_is_accepted(tool_vendor, name):
    calls = [
        {"id": "functions.cars.find:0", "name": "cars.find", "arguments": {"model": "Leaf"}},
        {"id": "functions.cars.find:0", "name": "old tool", "arguments": {}},
    ]
    long_id = {"id": "x" * 70, "name": "clock", "arguments": {}}
    messages = [
        *QUESTION,
        {"role": "assistant", "content": "Which?"},
        {"role": "user", "content": "Any."},
        {"role": "assistant", "content": "", "tool_calls": calls, "reasoning": "Mine."},
        result(calls[0], "One"),
        result(calls[1], ""),
        {"role": "assistant", "content": " ", "tool_calls": [long_id], "vendor_parts": [{"other": {"type": "x"}}]},
        result(long_id, "Noon"),
    ]
    server, model = tool_vendor(name, lambda seen: Step("Done."))
    assert asker(model)(messages).text == "Done."
    [seen] = server.seen
    assert (seen.results[::2], len(seen.calls), seen.returned) == (["One", "Noon"], 3, 0)


@EACH_VENDOR
@STREAMS
def test_a_malformed_call_is_kept_and_does_not_end_the_loop(tool_vendor, name, stream):
    def model(seen):
        if seen.results:
            return Step("Sorry.")
        return Step(calls=[ScriptedCall(next(iter(seen.schemas)), '{"model": "Le')], cut_off=True)

    ask = asker(tool_vendor(name, model, stream=stream)[1])
    reply = ask(QUESTION)
    [broken] = reply.tool_calls
    assert broken["malformed"]
    assert broken["arguments"] == {}
    if "gemini" not in name:
        assert (broken["name"], reply.cut_off) == ("cars.find", True)
    assert ask([*QUESTION, reply.as_message(), result(broken, "No JSON", is_error=True)]).text == "Sorry."


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("chat", [None, "none", "required", {"type": "function", "function": {"name": "cars_find"}}]),
        ("responses", [None, "none", "required", {"type": "function", "name": "cars_find"}]),
        ("anthropic", [None, {"type": "none"}, {"type": "any"}, {"type": "tool", "name": "cars_find"}]),
        ("gemini", [None, ("NONE", None), ("ANY", None), ("ANY", ["cars.find"])]),
    ],
)
def test_the_choice_of_a_tool_is_sent_in_each_vendors_words(tool_vendor, name, choices):
    server, model = tool_vendor(name, shopper)
    ask = asker(model)
    for choice in ("auto", "none", "required", "cars.find"):
        ask(QUESTION, tool_choice=choice)
    assert [seen.choice for seen in server.seen] == choices


def test_responses_leaves_out_reasoning_that_the_server_would_have_to_look_up(tool_vendor):
    server, model = tool_vendor("responses", shopper, extra_body={"include": None})
    ask = asker(model)
    first = ask(QUESTION)
    ask([*QUESTION, first.as_message(), *(result(call, "Yes") for call in first.tool_calls)])
    assert (server.seen[-1].returned, len(server.seen[-1].calls)) == (0, 2)


def test_responses_adds_to_the_users_include(tool_vendor):
    server, model = tool_vendor("responses", shopper, extra_body={"include": ["message.output_text.logprobs"]})
    asker(model)(QUESTION)
    assert server.calls[0].body["include"] == ["message.output_text.logprobs", "reasoning.encrypted_content"]


def test_names_are_mapped_both_ways_without_collisions():
    generator = random.Random(0)
    pieces = ["a", "b", ".", "_", " ", "é", "1", "-", "x" * 31]
    for _ in range(300):
        names = list({"".join(generator.choices(pieces, k=generator.randint(1, 4))): 0 for _ in range(12)})
        offered, unknown = names[:-2], names[-2:]
        tools = [{"name": name, "parameters": {}} for name in offered]
        history = [{"id": "", "name": name, "arguments": {}} for name in (*unknown, "")]
        first = request_for(QUESTION, tools)
        later = request_for([*QUESTION, {"role": "assistant", "content": "", "tool_calls": history}], tools)
        sent = with_accepted_names(later, NameRules())

        assert sent.tools == with_accepted_names(first, NameRules()).tools
        sent_names = [each["name"] for each in (*sent.tools, *sent.question[-1]["tool_calls"])]
        assert len(set(sent_names)) == len(names) + 1
        assert all(re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name) for name in sent_names)
        reply = Reply(tool_calls=[{"id": "1", "name": tool["name"], "arguments": {}} for tool in sent.tools])
        assert [call["name"] for call in with_asked_names(reply, later, sent).tool_calls] == offered


@pytest.mark.parametrize(("model", "pattern"), [("Devstral-2", r"[a-z0-9]{9}"), ("kimi-k2", r"functions\.clock:0")])
def test_an_id_changes_only_for_a_model_that_needs_it(model, pattern):
    made = {"id": "functions.clock:0", "name": "clock", "arguments": {}}
    messages = [*QUESTION, {"role": "assistant", "content": "", "tool_calls": [made]}, result(made, "Noon")]
    *_, message, answer = with_accepted_names(request_for(messages), rules_of_model(model)).question
    assert re.fullmatch(pattern, message["tool_calls"][0]["id"])
    assert answer["tool_call_id"] == message["tool_calls"][0]["id"]
