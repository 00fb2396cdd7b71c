"""What is the model's fault in a call, what is the server's, and that neither becomes a wrong score in silence."""

import json

import pytest

from airflow_compass.backends import open_backend
from airflow_compass.backends.meter import most_tokens
from airflow_compass.backends.tokens import usual_tokens
from airflow_compass.errors import ModelError
from airflow_compass.records import Access, Preamble, Request, SampleName
from airflow_compass.spec import ModelSpec
from tests.support.servers import Response, completion, error
from tests.support.vendors import KEY, ScriptedReply, ask, event_stream

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
TOOLS = [
    {"name": "math.sqrt", "description": "Return the square root of a whole number, as a float.", "parameters": SCHEMA},
    {"name": "clock", "parameters": {"type": "object", "properties": {}}},
]
ROOT = ("math.sqrt", {"a": 4})


def function(arguments, name="math_sqrt", **fields):
    return {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}, **fields}


def calling(*calls, finish="tool_calls", content=None, **message):
    return completion(content, finish, tool_calls=list(calls), **message)


def streaming(*pieces):
    chunks = [{"choices": [{"index": 0, "delta": {"tool_calls": [piece]}}]} for piece in pieces]
    return event_stream([*chunks, {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}])


def made(reply):
    assert reply.error is None
    assert not any("malformed" in call for call in reply.tool_calls)
    return [(call["name"], call["arguments"]) for call in reply.tool_calls]


@pytest.fixture
def reply_to(vendor):
    """A function that gives the reply which a server's one response makes."""

    def reply(response, name="chat", **options):
        server, model = vendor(name, lambda call: response, stream=isinstance(response.body, bytes), **options)
        [reply] = ask(model, tools=TOOLS)
        assert len(server.calls) == 1
        return reply

    return reply


@pytest.mark.parametrize(
    "arguments",
    ['{"a": 4', "{'a': 4}", "[4]", "4", '"{\\"a\\": 4}"', "", "null", '{"a": NaN}', '{"a": 1e999}', '{"a": 4}{"a": 4}'],
)
def test_arguments_that_are_no_object_make_a_malformed_call(reply_to, arguments):
    reply = reply_to(calling(function(arguments)))
    [call] = reply.tool_calls
    assert (reply.error, call["name"], call["arguments"]) == (None, "math.sqrt", {})
    assert call["malformed"] == (arguments if arguments not in ("", "null") else "(nothing)")


def test_arguments_too_deep_for_the_store_are_malformed(reply_to):
    reply = reply_to(calling(function('{"a": ' + "[" * 400 + "]" * 400 + "}")))
    assert "malformed" in json.loads(reply.model_dump_json())["tool_calls"][0]


@pytest.mark.parametrize(
    ("response", "calls"),
    [
        (calling(function({"a": 4})), [ROOT]),
        (calling(function("", "clock"), function("null", "clock"), function(None, "clock")), [("clock", {})] * 3),
        (calling(function('{"a": 4}', id=None), function('{"a": 4}', id=""), finish="stop"), [ROOT, ROOT]),
        (calling(function("{}", "no.such")), [("no.such", {})]),
        (completion(None, "function_call", function_call={"name": "math_sqrt", "arguments": '{"a": 4}'}), [ROOT]),
        (calling(function('{"a": 4}'), content='<tool_call>{"name": "math_sqrt", "arguments": {"a": 4}}'), [ROOT]),
        # One index for all calls, the name in each piece, a name in pieces, and calls whose pieces take turns.
        (streaming(function('{"a": 4}', index=0), function('{"a": 4}', index=0)), [ROOT, ROOT]),
        (streaming(function('{"a": ', index=0), function("4}", index=0)), [ROOT]),
        (streaming(function("", "math_", index=0), function('{"a": 4}', "sqrt", index=0, id=None)), [ROOT]),
        (
            streaming(*(function(piece, index=index) for piece in ('{"a": ', "4}") for index in (0, 1))),
            [ROOT, ROOT],
        ),
    ],
)
def test_each_servers_way_of_giving_calls_is_read(reply_to, response, calls):
    reply = reply_to(response)
    assert (made(reply), reply.text) == (calls, "")
    assert len({call["id"] for call in reply.tool_calls} - {""}) == len(calls)


def test_a_call_at_the_token_limit_is_cut_off_whatever_the_server_calls_the_ending(reply_to):
    response = calling(function('{"a": 4}'), function("{}"))
    response.body["usage"]["completion_tokens"] = 512
    reply = reply_to(response)
    assert (reply.cut_off, ["malformed" in call for call in reply.tool_calls]) == (True, [False, True])


@pytest.mark.parametrize(("thoughts", "cut_off"), [(20, False), (490, True)])
def test_geminis_malformed_call_near_the_token_limit_is_cut_off(reply_to, thoughts, cut_off):
    usage = {"promptTokenCount": 200, "thoughtsTokenCount": thoughts}
    response = Response({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}], "usageMetadata": usage})
    reply = reply_to(response, "gemini")
    assert (reply.cut_off, len(reply.tool_calls)) == (cut_off, 1)


GENERATION = '<function=math_sqrt {"a": "rate limit, temperature must"'


@pytest.mark.parametrize(
    ("name", "response", "written"),
    [
        ("chat", error(400, "Failed to call.", code="tool_use_failed", failed_generation=GENERATION), GENERATION),
        ("chat", event_stream([{"error": {"code": "tool_use_failed", "failed_generation": GENERATION}}]), GENERATION),
        ("library", error(400, "Failed to call.", code="tool_use_failed", failed_generation=GENERATION), "math_sqrt"),
        ("chat", error(500, "error parsing tool call: raw='{\"a\":', err=unexpected end"), "unexpected end"),
        ("chat", Response({"detail": "json parser could not parse region as JSON.\nContent: '{a'"}, 400), "{a"),
        ("chat", completion(None, "function_call_filter: MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL"),
        ("chat", completion("Let me see.", "tool_calls", tool_calls=[]), "tool_calls"),
        ("chat", completion('<tool_call>{"name": "math_sqrt", "argum', "length"), '"argum'),
    ],
)
def test_a_call_that_the_server_could_not_read_is_the_models_fault(reply_to, name, response, written):
    reply = reply_to(response, name)
    [call] = reply.tool_calls
    assert (reply.error, bool(call["id"])) == (None, True)
    assert written in call["malformed"]


BARE_CALLS = [
    '{"name": "math_sqrt", "parameters": {"a": 4}}',
    '[{"name": "math_sqrt", "arguments": {"a": 4}}]',
    "[math_sqrt(a=4)]",
]


def test_a_call_that_a_server_left_in_the_text_is_read(reply_to):
    text = 'Sure.\n<tool_call>\n{"name": "math_sqrt", "arguments": {"a": 4}}\n</tool_call>'
    reply = reply_to(completion(text, reasoning="Easy."))
    assert (made(reply), reply.text, reply.raw) == ([ROOT], "Sure.", text)
    assert reply.vendor_parts == [{"chat": {"message": {"reasoning": "Easy."}, "calls": []}}]


@pytest.mark.parametrize("text", BARE_CALLS)
def test_a_call_without_markers_fails_until_the_user_says_what_it_is(reply_to, text):
    assert "bare_calls" in reply_to(completion(text)).error
    assert made(reply_to(completion(text), bare_calls=True)) == [ROOT]
    as_text = reply_to(completion(text), bare_calls=False)
    assert (made(as_text), as_text.text) == ([], text)


@pytest.mark.parametrize("text", ['math_sqrt{"a": 4}', "call:math_sqrt{a:4}", 'functions.math_sqrt:0{"a": 4}'])
def test_a_call_that_has_lost_its_special_tokens_fails(reply_to, text):
    assert "parser" in reply_to(completion(text)).error


def test_an_answer_may_name_a_tool(reply_to):
    assert made(reply_to(completion("I would use math_sqrt(a) or [clock], but not for this."))) == []


def test_only_reading_bare_calls_changes_the_fingerprint():
    def fingerprint(**options):
        spec = ModelSpec(name="m", backend="openai", model="m", base_url="http://127.0.0.1:1", options=options)
        return open_backend(spec, Access()).resolve().ingredients

    assert fingerprint() == fingerprint(bare_calls=False, check_tools=False) != fingerprint(bare_calls=True)


def test_reasoning_in_the_content_goes_back_there(vendor):
    content = "<think>A root.</think>Wait."
    server, model = vendor("chat", lambda call: calling(function('{"a": 4}'), content=content))
    [reply] = ask(model, tools=TOOLS)
    backend = open_backend(ModelSpec(**model), Access())
    request = Request(SampleName("quiz", None, 0, 0), Preamble(), [reply.as_message()], tools=TOOLS)
    [(_, again)] = backend.answer(backend.resolve(), [request])
    assert (reply.reasoning, reply.text, server.calls[1].body["messages"][0]["content"]) == (
        "A root.",
        "Wait.",
        content,
    )
    # The server has used that id before.
    assert again.tool_calls[0]["id"] != reply.tool_calls[0]["id"]


def test_a_key_that_is_echoed_in_a_call_is_masked(reply_to):
    reply = reply_to(calling(function(json.dumps({"a": [KEY]})), reasoning_content=KEY))
    assert reply.tool_calls
    assert KEY not in reply.model_dump_json()


@pytest.mark.parametrize(
    ("status", "message", "advice"),
    [
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set', "Start vLLM"),
        (400, "registry.ollama.ai/library/gemma3:1b does not support tools", "takes no tools"),
        (404, "No endpoints found that support tool use.", "takes no tools"),
        (500, "tools param requires --jinja flag", "takes no tools"),
    ],
)
def test_a_server_that_takes_no_tools_ends_the_shard(reply_to, status, message, advice):
    with pytest.raises(ModelError, match=advice):
        reply_to(error(status, message))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("chat", "Invalid schema for function 'f': In context=('properties', 'temperature'), it is not permitted."),
        ("responses", "Invalid schema for function 'f': array schema missing items."),
        ("anthropic", "tools.0.custom.input_schema.properties: Property keys should match pattern"),
        ("gemini", "Invalid JSON payload. Unknown name \"x\" at 'tools[0].function_declarations[0].parameters'"),
        ("library", "Tool 0 function has invalid 'parameters' schema: 'dict' is not valid"),
    ],
)
def test_a_schema_that_the_server_refuses_fails_its_sample_alone(reply_to, name, message):
    reply = reply_to(error(400, message, code=400), name)
    assert "change its schema" in reply.error
    assert (reply.retryable, reply.too_long) == (False, False)


@pytest.mark.parametrize(
    ("message", "too_long"),
    [
        ("This model's maximum context length is 4096 tokens. However, your request has 5000 input tokens.", True),
        ("The decoder prompt (length 5000) is longer than the maximum model length of 4096.", True),
        ("prompt is too long: 200251 tokens > 200000 maximum", True),
        ("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", True),
        ("Your input exceeds the context window of this model.", True),
        ("max_tokens is too large: 512. This model supports at most 256 completion tokens.", False),
        ("Request too large for this model on tokens per min (TPM)", False),
    ],
)
def test_only_a_request_that_outgrows_the_window_is_too_long(reply_to, message, too_long):
    reply = reply_to(error(400, message))
    assert (bool(reply.error), reply.too_long) == (True, too_long)


def test_responses_does_without_encrypted_reasoning_for_a_model_that_has_none(vendor):
    refusal = error(400, "Encrypted content is not supported with this model.", param="include")
    server, model = vendor(
        "responses", lambda call: refusal if "include" in call.body else ScriptedReply("2"), check_tools=False
    )
    replies = ask(model | {"concurrency": 1}, ["One", "Two"], tools=TOOLS)
    assert ([reply.text for reply in replies], len(server.calls)) == (["2", "2"], 3)


def counting(count_tokens):
    """Return a `respond` that never calls, and counts a prompt's tokens in this way."""

    def respond(call):
        response = completion("No.")
        text = " ".join(message["content"] for message in call.body["messages"])
        response.body["usage"]["prompt_tokens"] = count_tokens(text, json.dumps(call.body["tools"]))
        return response

    return respond


def tokenize(text):
    """Digits are tokens of their own, and end the token before them."""
    return 2 * sum(map(str.isdigit, text)) + len(text.split())


@pytest.fixture
def no_wait_for_a_call(monkeypatch):
    monkeypatch.setattr("airflow_compass.backends.api.dropped_tools._SECONDS_TO_WAIT_FOR_A_CALL", 0.01)


@pytest.mark.usefixtures("no_wait_for_a_call")
def test_a_server_that_drops_the_tools_gives_no_reply(vendor):
    _, model = vendor("chat", counting(lambda text, tools: tokenize(text) + 20))
    backend = open_backend(ModelSpec(**model), Access())
    question = [{"role": "user", "content": "The root of four?"}]
    requests = [Request(SampleName("quiz", None, n, 0), Preamble(), question, tools=TOOLS) for n in range(5)]
    answers = []
    with pytest.raises(ModelError, match="drops the tools"):
        answers.extend(backend.answer(backend.resolve(), requests))
    assert [bool(reply.error) for _, reply in answers] == [True] * 5
    assert ask(model | {"options": {"check_tools": False}}, tools=TOOLS)[0].text == "No."


@pytest.mark.usefixtures("no_wait_for_a_call")
@pytest.mark.parametrize(
    ("count_tokens", "tests"),
    [
        pytest.param(lambda text, tools: tokenize(text) + len(tools) // 3, 0, id="in full"),
        pytest.param(lambda text, tools: tokenize(text) + tokenize(tools) // 2, 1, id="tersely"),
        pytest.param(lambda text, tools: len(text.split()), 0, id="words"),
        pytest.param(lambda text, tools: len(text) // 4 + 8, 1, id="characters"),
        pytest.param(lambda text, tools: 20, 1, id="constant"),
    ],
)
def test_other_ways_of_counting_are_not_taken_for_dropped_tools(vendor, count_tokens, tests):
    server, model = vendor("chat", counting(count_tokens))
    assert [reply.text for reply in ask(model, ["What is 0 + 4?"] * 3, tools=TOOLS)] == ["No."] * 3
    assert len(server.calls) == 3 + tests


def test_litellm_may_not_drop_the_tools(vendor):
    server, model = vendor("library", lambda call: completion("2"), extra_body={"drop_params": True})
    assert ask(model, tools=TOOLS)[0].text == "2"
    with pytest.raises(ModelError, match="LiteLLM would drop the tools"):
        ask(model | {"model": "perplexity/sonar"}, tools=TOOLS)
    assert len(server.calls) == 1


def test_a_server_that_cuts_a_prompt_of_many_tools_is_noticed(vendor):
    tools = [TOOLS[0] | {"name": f"root_{number}"} for number in range(200)]
    [reply] = ask(
        vendor("chat", lambda call: ScriptedReply("2", prompt_tokens=1024), check_tools=False)[1], tools=tools
    )
    assert "cut the prompt" in reply.error


def test_bounds_and_estimates_count_tools_and_calls(reply_to):
    arguments = {"a": "many words " * 50}
    response = calling(function(json.dumps(arguments)), reasoning_details=[{"data": "x" * 3000}])
    reply = reply_to(Response(response.body | {"usage": None}))
    assert reply.prompt_tokens > usual_tokens(json.dumps(TOOLS))
    assert reply.reply_tokens > usual_tokens(arguments["a"])

    def bound(messages, tools):
        return most_tokens(Request(SampleName("quiz", None, 0, 0), Preamble(), messages, tools=tools))[0]

    assert bound(reply.prompt, TOOLS) > bound(reply.prompt, []) + len(json.dumps(TOOLS))
    assert bound([*reply.prompt, reply.as_message()], TOOLS) > bound(reply.prompt, TOOLS) + 3000 + len(arguments["a"])
