"""Only an ending that is known to be good makes a reply, and nothing in a reply is dropped in silence."""

import json

import pytest

from airflow_compass.errors import InputError
from tests.support.servers import Response, completion, error
from tests.support.vendors import VENDORS, ScriptedReply, ask, event_stream, in_words_of

pytestmark = pytest.mark.usefixtures("short_waits")

STREAMS = pytest.mark.parametrize("stream", [False, True])
FUNCTION = {"type": "function", "function": {"name": "add"}}


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


@STREAMS
@pytest.mark.parametrize("name", ["chat", "library"])
@pytest.mark.parametrize("reason", ["insufficient_system_resource", "aborted", "network_error", "pause_turn", None])
def test_a_reply_with_another_ending_is_asked_again_and_then_fails_by_name(vendor, name, stream, reason):
    server, model = vendor(name, in_words_of(name, "stop", reason), stream=stream)
    [reply] = ask(model)
    assert (reply.text, len(server.calls)) == ("", 2)
    assert (reason or "finish") in reply.error


@STREAMS
@pytest.mark.parametrize(
    ("name", "word", "reason"),
    [
        ("anthropic", "end_turn", "schema_enforcement_failed"),
        ("gemini", "STOP", "MALFORMED_RESPONSE"),
        ("responses", "completed", "cancelled"),
    ],
)
def test_a_vendors_other_endings_fail_too(vendor, name, stream, word, reason):
    server, model = vendor(name, in_words_of(name, word, reason), stream=stream)
    [reply] = ask(model)
    assert reason in reply.error
    assert len(server.calls) == 2


@STREAMS
def test_litellms_library_cannot_hide_the_ending_of_a_provider_with_its_own_format(vendor, stream):
    server, model = vendor("anthropic", in_words_of("anthropic", "end_turn", "dropped"), stream=stream, library=True)
    [reply] = ask(model | {"backend": "litellm", "model": "anthropic/fake", "base_url": server.root})
    assert "'dropped'" in reply.error


@pytest.mark.parametrize("name", ["chat", "library"])
@pytest.mark.parametrize(
    ("reason", "cut_off", "refused"),
    [("eos", False, False), ("eos_token", False, False), ("model_length", True, False), ("sensitive", False, True)],
)
def test_compatible_servers_have_words_of_their_own(vendor, name, reason, cut_off, refused):
    [reply] = ask(vendor(name, in_words_of(name, "stop", reason))[1])
    assert (reply.text, reply.finish_reason, reply.cut_off, reply.refused) == ("4", reason, cut_off, refused)


def test_a_gateways_stop_does_not_cover_the_vendors_failure(scripted):
    response = completion("Take 20, then")
    response.body["choices"][0]["provider_specific_fields"] = {"native_finish_reason": "network_error"}
    [reply] = ask(scripted(lambda call: response).model(retries=0))
    assert "'network_error'" in reply.error

    stream = event_stream([delta(content="Take 20, then"), delta("abort"), delta("stop")])
    [reply] = ask(scripted(lambda call: stream).model(retries=0, options={"stream": True}))
    assert "'abort'" in reply.error


@pytest.mark.parametrize("reason", ["done", None])
def test_the_user_can_vouch_for_an_ending(scripted, reason):
    [reply] = ask(scripted(lambda call: completion("4", reason)).model(options={"finish_reasons": [reason]}))
    assert (reply.text, reply.error) == ("4", None)


def test_a_reply_that_was_broken_off_is_not_cached(project, scripted):
    responses = iter([completion("Take 0, then", "aborted"), completion("4")])
    spec = {"models": [scripted(lambda call: next(responses)).model(retries=0)], "datasets": [project.sums(1)]}
    assert project.run(**spec).row()["score"] is None
    assert project.run(**spec).row()["score"] == 100


@STREAMS
@pytest.mark.parametrize("name", VENDORS)
def test_a_reply_keeps_what_the_server_says_of_it(vendor, name, stream):
    [reply] = ask(vendor(name, lambda call: ScriptedReply("4"), stream=stream)[1])
    finish_reason = {"responses": "completed", "anthropic": "end_turn", "gemini": "STOP"}.get(name, "stop")
    assert (reply.finish_reason, reply.served_model, reply.reasoning_tokens) == (finish_reason, "fake-0613", 3)
    assert reply.system_fingerprint == ("fp_1" if finish_reason == "stop" else None)


@pytest.mark.parametrize(
    ("name", "response"),
    [
        *((name, ScriptedReply(ending="length")) for name in VENDORS),
        ("gemini", Response({"candidates": [{"content": {"role": "model"}, "finishReason": "MAX_TOKENS"}]})),
        ("chat", error(400, "Could not finish the message because max_tokens or model output limit was reached.")),
    ],
)
def test_a_limit_that_went_on_hidden_reasoning_is_a_cut_off_reply(vendor, name, response):
    [reply] = ask(vendor(name, lambda call: response)[1])
    assert (reply.error, reply.text, reply.cut_off) == (None, "", True)


def anthropic_message(*blocks, stop_reason="end_turn"):
    return Response({"content": blocks, "stop_reason": stop_reason, "usage": {"input_tokens": 9, "output_tokens": 9}})


def gemini_response(*parts):
    return Response({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})


def responses_output(*items):
    return Response({"status": "completed", "output": items})


def output_message(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


@pytest.mark.parametrize("block", [{"type": "redacted_thinking", "data": "x"}, {"type": "thinking", "thinking": ""}])
def test_anthropics_hidden_thinking_shows_as_reasoning(vendor, block):
    [reply] = ask(vendor("anthropic", lambda call: anthropic_message(block, {"type": "text", "text": "4"}))[1])
    assert (reply.text, reply.shows_reasoning) == ("4", True)


CALL = {"id": "c", "index": 0, "type": "function", "function": {"name": "add", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("name", "response", "named"),
    [
        ("chat", completion(None, "tool_calls", tool_calls=[CALL]), "a tool call ('add')"),
        ("chat", completion("4", "stop", tool_calls=[CALL]), "a tool call ('add')"),
        ("chat", completion(None, "function_call", function_call=CALL["function"]), "a tool call ('add')"),
        ("chat", event_stream([delta(tool_calls=[CALL]), delta("stop")]), "a tool call ('add')"),
        ("library", completion(None, "tool_calls", tool_calls=[CALL]), "a tool call ('add')"),
        ("responses", responses_output({"type": "function_call", "name": "add"}), "a tool call ('add')"),
        ("anthropic", anthropic_message({"type": "tool_use", "name": "add"}, stop_reason="tool_use"), "call ('add')"),
        ("gemini", gemini_response({"functionCall": {"name": "add"}}), "a tool call ('add')"),
        ("chat", completion([{"type": "text", "text": "4"}, {"type": "chart"}]), "'chart'"),
        ("chat", event_stream([delta(content=[{"type": "chart"}]), delta("stop")]), "'chart'"),
        ("chat", completion(None, audio={"id": "a"}), "'audio'"),
        ("responses", responses_output(output_message("4"), {"type": "chart"}), "'chart'"),
        ("anthropic", anthropic_message({"type": "chart"}), "'chart'"),
        ("gemini", gemini_response({"inlineData": {"mimeType": "image/png", "data": "AAAA"}}), "'inline_data'"),
    ],
)
def test_a_tool_call_or_an_unknown_part_fails_by_name_at_once(vendor, name, response, named):
    server, model = vendor(name, lambda call: response, stream=isinstance(response.body, bytes))
    [reply] = ask(model)
    assert named in reply.error
    assert (reply.retryable, len(server.calls)) == (False, 1)


@pytest.mark.parametrize(
    ("name", "response"),
    [
        ("chat", completion("4", tool_calls=[])),
        ("responses", responses_output({"type": "web_search_call"}, output_message("4"))),
        ("responses", responses_output(output_message("Not 9.", phase="commentary"), output_message("4"))),
        ("anthropic", anthropic_message({"type": "web_search_tool_result"}, {"type": "text", "text": "4"})),
        ("gemini", gemini_response({"executableCode": {"code": "0 + 4"}}, {"text": "4"})),
    ],
)
def test_steps_on_the_way_to_an_answer_are_no_part_of_it(vendor, name, response):
    [reply] = ask(vendor(name, lambda call: response)[1])
    assert (reply.error, reply.text) == (None, "4")


@pytest.mark.parametrize(
    ("name", "extra_body"),
    [
        ("chat", {"tools": [FUNCTION], "tool_choice": "required"}),
        ("chat", {"tools": [FUNCTION], "tool_choice": FUNCTION}),
        ("anthropic", {"tools": [{"name": "add"}], "tool_choice": {"type": "any"}}),
        ("gemini", {"tools": [{"functionDeclarations": []}], "toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}),
    ],
)
def test_a_forced_tool_call_is_refused_before_any_request(vendor, name, extra_body):
    server, model = vendor(name, lambda call: ScriptedReply("4"), extra_body=extra_body)
    with pytest.raises(InputError, match="tools that no dataset offers"):
        ask(model)
    assert not server.calls


@pytest.mark.parametrize(
    "extra_body", [{"tools": [FUNCTION]}, {"tools": [{"type": "web_search"}], "tool_choice": "required"}]
)
def test_tools_that_may_end_in_text_are_sent(vendor, extra_body):
    [reply] = ask(vendor("responses", lambda call: ScriptedReply("4"), extra_body=extra_body)[1])
    assert reply.text == "4"


@STREAMS
def test_content_in_typed_parts_is_read(scripted, stream):
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Not "}]},
        {"type": "thinking", "thinking": "9."},
        {"type": "text", "text": "It is "},
        {"type": "reference", "reference_ids": [1]},
    ]
    streamed = event_stream([*(delta(content=[part]) for part in parts), delta("stop", content="4")])
    whole = completion([*parts, {"type": "text", "text": "4"}])
    [reply] = ask(scripted(lambda call: streamed if stream else whole).model(options={"stream": stream}))
    assert (reply.reasoning, reply.text) == ("Not 9.", "It is 4")


@pytest.mark.parametrize("name", ["chat", "responses", "gateway", "library"])
def test_chat_template_kwargs_are_sent(vendor, name):
    server, model = vendor(name, lambda call: ScriptedReply("4"), chat_template_kwargs={"enable_thinking": False})
    ask(model)
    assert '"chat_template_kwargs": {"enable_thinking": false}' in json.dumps(server.calls[0].body)
