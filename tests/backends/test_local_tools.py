"""Tools on the local engines: what the chat template is given, and what is read from the reply."""

import json
from dataclasses import replace
from pathlib import Path

import fsspec
import pytest
import transformers

from airflow_compass.backends import open_backend
from airflow_compass.client.reasoning_room import ReasoningRoom
from airflow_compass.records import Access, PlannedModel, Reply
from airflow_compass.spec import ModelSpec
from tests.support import tiny
from tests.support.engines import install_engines
from tests.support.scripted_models import CHATML_TOKENS, FAMILIES, chatml, save_scripted_model
from tests.support.tool_templates import GLM_CALL, HERMES_CALL, JSON_CALL, TOOLS, tool_template

GRANITE = "ibm-granite/granite-4.0-350m"
ARGUMENTS = {"zip": "15001", "days": 2}
CALL = json.dumps({"name": "weather", "arguments": ARGUMENTS})
HISTORY = [
    {"role": "user", "content": "Rain?"},
    {
        "role": "assistant",
        "content": "Wait.",
        "reasoning": "Hm.",
        "tool_calls": [
            {"id": "call_1", "name": "weather", "arguments": {"zip": "é"}},
            {"id": "call_2", "name": "", "arguments": {}, "malformed": "{oops"},
        ],
    },
    {"role": "tool", "tool_call_id": "call_2", "content": "Bad call.", "is_error": True},
    {"role": "tool", "tool_call_id": "call_1", "content": "Dry."},
]
GOOD = '<tool_call>{"name": "weather", "arguments": {"zip": "é"} }</tool_call>'
BAD = '<tool_call>{"name": "unreadable_call", "arguments": {} }</tool_call>'
GOOD_RESULT = "<|im_start|>tool: weather/call_1: Dry.<|im_end|>"
BAD_RESULT = "<|im_start|>tool: unreadable_call/call_2: Bad call.<|im_end|>"
TURN = "<|im_start|>assistant: "
TOGETHER = f"{TURN}<think>Hm.</think>Wait.{GOOD}{BAD}<|im_end|>{GOOD_RESULT}{BAD_RESULT}{TURN}"
IN_TURN = f"{TURN}<think>Hm.</think>Wait.{GOOD}<|im_end|>{GOOD_RESULT}{TURN}{BAD}<|im_end|>{BAD_RESULT}{TURN}"


def save(folder, template=None, reply=("Dry.",), tokens=(), **settings):
    special_tokens = [*CHATML_TOKENS, *tokens]
    template = template or tool_template()
    return save_scripted_model(
        folder, reply=list(reply), special_tokens=special_tokens, template=template, eos="<|im_end|>", **settings
    )


def request(question=HISTORY[:1], tools=TOOLS, tool_choice="auto", **decoding):
    plain = tiny.request("", **{"max_tokens": 40, **decoding})
    return replace(plain, question=question, tools=tools, tool_choice=tool_choice)


def plan(model, **keys):
    return open_backend(ModelSpec(name="m", backend="transformers", model=model, **keys), Access()).resolve()


def calls_of(reply):
    assert reply.error is None
    return [(call["name"], call.get("malformed", call["arguments"])) for call in reply.tool_calls]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (tool_template(), TOGETHER),
        (tool_template(HERMES_CALL.replace(" | tojson", "")), TOGETHER),
        (tool_template(check="message.tool_calls | length > 1"), IN_TURN),
        (tool_template(calls="message.tool_calls[:1]"), IN_TURN),
        (
            tool_template(check="message.content and message.thinking"),
            TOGETHER.replace("Hm.</think>Wait.", "Hm.\nWait.</think>"),
        ),
        (tool_template(check="message.reasoning_content"), TOGETHER.replace("<think>Hm.</think>", "")),
    ],
    ids=["objects", "JSON text", "refuses two calls", "drops a second call", "text or reasoning", "no reasoning"],
)
def test_a_history_reaches_the_template_whole_and_in_its_shape(tmp_path, template, expected):
    [reply] = tiny.answer(save(tmp_path, template), [request(HISTORY)])

    tools, _, conversation = reply.prompt.partition("<|im_start|>user: Rain?<|im_end|>")
    assert json.loads(tools.removeprefix("Tools: ")) == [{"type": "function", "function": TOOLS[0]}]
    assert conversation == expected
    assert (reply.text, reply.tool_calls) == ("Dry.", [])


def test_calls_get_the_ids_that_the_template_needs(tmp_path):
    arguments = "{{ call.function.arguments | tojson }}"
    kimi = f"<|tool_call_begin|>{{{{ call.id }}}}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
    [reply] = tiny.answer(save(tmp_path / "kimi", tool_template(kimi)), [request(HISTORY)])
    assert reply.prompt.count("functions.weather:0") == 2

    mistral = f"[TOOL_CALLS]{{{{ call.function.name }}}}[ARGS]{arguments}"
    template = tool_template(mistral, check="message.tool_calls[0].id | length != 9")
    assert tiny.answer(save(tmp_path / "mistral", template), [request(HISTORY)])[0].error is None


def test_a_tool_needs_no_description_where_the_template_does(tmp_path):
    template = tool_template(tools="{{ tools | tojson }}{{ '// ' + tools[0].function.description }}")
    [reply] = tiny.answer(save(tmp_path, template), [request(tools=[{"name": "now", "parameters": {}}])])
    assert '"now"' in reply.prompt


@pytest.mark.parametrize("save_jinja_files", [True, False])
def test_the_template_named_tool_use_is_for_tools_alone(tmp_path, save_jinja_files):
    model = save(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    Path(model, "chat_template.jinja").unlink()
    tokenizer.chat_template = {"default": chatml(), "tool_use": tool_template()}
    tokenizer.save_pretrained(model, save_jinja_files=save_jinja_files)

    with_tools, without = tiny.answer(model, [request(HISTORY), request(tools=[])])

    assert plan(model).calls_tools
    assert with_tools.prompt.endswith(TOGETHER)
    assert without.prompt == "<|im_start|>user\nRain?<|im_end|>\n<|im_start|>assistant\n"


def test_the_file_of_the_tool_template_is_fingerprinted_and_fetched(tmp_path):
    model = save(tmp_path)
    Path(model, "chat_template.jinja").write_text(chatml())
    file = Path(model, "additional_chat_templates/tool_use.jinja")
    file.parent.mkdir()
    file.write_text(tool_template())
    before = plan(model).fingerprint
    file.write_text("Be brief. " + tool_template())
    fsspec.filesystem("memory").put(str(model), "/tool_model", recursive=True)

    assert plan(model).fingerprint != before
    assert plan("memory://tool_model").calls_tools


@pytest.mark.parametrize(
    ("template", "keys", "reason"),
    [
        (chatml(), {}, "leaves tools out of the prompt"),
        (tool_template(), {"chat": False}, "base model"),
        (tool_template(""), {}, "leaves calls or their results out"),
        (tool_template(result=""), {}, "leaves calls or their results out"),
        (tool_template(check="true"), {}, "refuses a conversation with tools (Not so.)"),
        (tool_template("DO {{ call.function.name }} {{ call.function }}"), {}, "we cannot read ('DO find_river"),
        (tool_template(f"<|im_end|>call: {JSON_CALL}"), {}, "a format that we cannot read"),
    ],
)
def test_plan_says_why_a_model_cannot_be_offered_tools(tmp_path, template, keys, reason):
    planned = plan(save(tmp_path, template), **keys)
    assert not planned.calls_tools
    assert reason in planned.why_no_tools


@pytest.mark.parametrize("backend", ["transformers", "vllm", "lmdeploy"])
def test_calls_are_read_and_the_turn_ends_after_them(tmp_path, monkeypatch, backend):
    install_engines(monkeypatch)
    arguments = "<arg_key>zip</arg_key><arg_value>15001</arg_value><arg_key>days</arg_key><arg_value>2</arg_value>"
    script = [
        *["<think>", "Not <tool_call>weather</tool_call>.", "</think>", "Wait.", "\n\n"],
        *["<tool_call>", "weather\n\n", arguments, "</tool_call>", "\n", "<tool_call>", "weather(1)", "</tool_call>"],
        *["<|results|>", "It rains."],
    ]
    template = tool_template(GLM_CALL, after_calls="<|results|>")
    model = save(tmp_path, template, script, ["<tool_call>", "</tool_call>", "<|results|>"])
    requests = [request(stop=["\n\n"]), request(max_tokens=7), request(max_tokens=2), request(tools=[])]

    whole, cut_in_call, cut_in_reasoning, unasked = tiny.answer(model, requests, backend=backend)

    assert calls_of(whole) == [("weather", ARGUMENTS), ("weather", "weather(1)")]
    assert (whole.text, whole.reasoning, whole.cut_off) == ("Wait.", script[1], False)
    assert (whole.raw, whole.reply_tokens) == ("".join(script[:-2]), len(script) - 1)
    assert [call["id"] for call in whole.tool_calls] == [requests[0].call_id(0), requests[0].call_id(1)]
    assert (calls_of(cut_in_call), cut_in_call.cut_off) == ([("weather", "weather")], True)
    assert (calls_of(cut_in_reasoning), cut_in_reasoning.cut_off) == ([], True)
    assert "offers no tools" in unasked.error


def test_gpt_oss_ends_its_turn_at_its_call(tmp_path):
    call = (
        "<|start|>assistant to=functions.{{ call.function.name }}<|channel|>commentary json<|message|>"
        "{{ call.function.arguments | tojson }}<|call|>"
    )
    template = (
        "{{ tools | tojson }}{% for message in messages %}"
        f"{{% if message.tool_calls %}}{{% set call = message.tool_calls[0] %}}{call}"
        "{% else %}<|start|>{{ message.role }}<|message|>{{ message.content }}<|end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
    )
    script = [
        *["<|channel|>", "analysis", "<|message|>", "Hm.", "<|end|>", "<|start|>", "assistant", "<|channel|>"],
        *["commentary to=functions.weather ", "<|constrain|>", "json", "<|message|>", json.dumps(ARGUMENTS)],
        *["<|call|>", "More."],
    ]
    [reply] = tiny.answer(FAMILIES["gpt-oss"].save(tmp_path, template=template, reply=script), [request()])

    assert (calls_of(reply), reply.reasoning, reply.text) == ([("weather", ARGUMENTS)], "Hm.", "")
    assert reply.reply_tokens == len(script) - 1


def test_results_that_the_model_makes_up_end_its_turn(tmp_path):
    template = tool_template(result="[RESULT]{{ message.content }}")
    script = [f"<tool_call>{CALL}</tool_call>", "[RESULT]", "Dry.", f"<tool_call>{CALL}</tool_call>"]
    [reply] = tiny.answer(save(tmp_path, template, script, ["[RESULT]"]), [request()])
    assert (calls_of(reply), reply.text, reply.reply_tokens) == ([("weather", ARGUMENTS)], "", 2)


def test_only_the_models_own_format_makes_a_call(tmp_path):
    [bare] = tiny.answer(save(tmp_path / "bare", reply=[CALL]), [request()])
    [foreign] = tiny.answer(save(tmp_path / "foreign", reply=[f"[TOOL_CALLS][{CALL}]"]), [request()])
    [own] = tiny.answer(save(tmp_path / "own", tool_template(JSON_CALL), [CALL]), [request()])

    assert (calls_of(bare), bare.text) == ([], CALL)
    assert calls_of(foreign) == [("", f"[TOOL_CALLS][{CALL}]")]
    assert calls_of(own) == [("weather", ARGUMENTS)]


def test_a_response_template_reads_a_format_that_we_do_not_know(tmp_path):
    response_template = {
        "start_anchor": TURN,
        "fields": {
            "thinking": {"open_pattern": r"<\|muse\|>\d*", "close": "<|say|>"},
            "tool_calls": {
                "open_pattern": r"<\|do\|>(?P<name>\w+)",
                "close": "<|done|>",
                "content": "json",
                "repeats": True,
                "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
            },
            "content": {"close": "<|im_end|>"},
        },
    }
    template = tool_template("<|do|>{{ call.function.name }}{{ call.function.arguments | tojson }}<|done|>")
    script = ["<|muse|>", "Hm.", "<|say|>", "Wait.", "<|do|>", "weather{oops", "<|done|>", ""]
    script += ["<|do|>", f"weather{json.dumps(ARGUMENTS)}", "<|done|>"]
    tokens = ["<|muse|>", "<|say|>", "<|do|>", "<|done|>"]
    model = save(tmp_path, template, script, tokens, response_template=response_template)

    [reply] = tiny.answer(model, [request()])

    assert plan(model).calls_tools
    assert (reply.reasoning, reply.text) == ("Hm.", "Wait.")
    assert calls_of(reply) == [("", "<|do|>weather{oops"), ("weather", ARGUMENTS)]


def test_a_call_cannot_be_forced_but_can_be_ruled_out(tmp_path):
    choices = ["none", "required", "weather"]
    none, *forced = tiny.answer(save(tmp_path), [request(tool_choice=choice) for choice in choices])

    assert (none.text, "weather" in none.prompt) == ("Dry.", False)
    assert all("cannot be made to call a tool" in reply.error and not reply.retryable for reply in forced)


def test_only_the_window_makes_a_history_too_long(tmp_path, monkeypatch):
    machine = install_engines(monkeypatch)
    model = save(tmp_path)
    for backend, options in [("transformers", {"max_length": 300}), ("vllm", {"engine": {"max_model_len": 300}})]:
        first, later = tiny.answer(model, [request(), request(HISTORY)], options, backend)
        assert (first.error, later.too_long) == (None, True)

    machine.cache_tokens = 300
    [short_of_memory] = tiny.answer(model, [request(HISTORY)], backend="vllm")
    assert ("memory" in short_of_memory.error, short_of_memory.too_long) == (True, False)


def test_a_cached_reply_is_read_by_todays_parser(tmp_path):
    model = save(tmp_path, reply=[f"<think>Hm.</think>Wait.<tool_call>{CALL}</tool_call>"])
    asked = request()
    [reply] = tiny.answer(model, [asked])
    misread = reply.model_copy(update={"text": reply.raw.partition("</think>")[2], "tool_calls": []})

    assert calls_of(reply) == [("weather", ARGUMENTS)]
    assert ReasoningRoom(plan(model)).read(asked, misread) == reply


def test_a_call_that_was_cached_as_a_servers_text_is_read_under_its_own_name():
    planned = PlannedModel(spec=ModelSpec(name="m", backend="openai", model="m"), ingredients={"chat": True}, source="")
    cached = Reply(text='Wait.<tool_call>{"name": "geo_now"}</tool_call>')

    reply = ReasoningRoom(planned).read(request(tools=[{"name": "geo.now", "parameters": {}}]), cached)

    assert (reply.text, calls_of(reply), reply.raw) == ("Wait.", [("geo.now", {})], cached.text)


@pytest.mark.slow
def test_smollm2_cannot_be_offered_tools(smollm2):
    assert plan(smollm2).why_no_tools == "its chat template leaves tools out of the prompt"


@pytest.mark.slow
def test_a_real_model_calls_a_tool_and_uses_its_result():
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"name": "get_weather", "description": "Gives a city's temperature.", "parameters": city}]
    question = {"role": "user", "content": "How warm is it in Lima?"}
    backend = open_backend(ModelSpec(name="m", backend="transformers", model=GRANITE), Access())
    planned = backend.resolve()

    [(_, first)] = backend.answer(planned, [request([question], tools)])
    assert calls_of(first) == [("get_weather", {"city": "Lima"})]
    result = {"role": "tool", "tool_call_id": first.tool_calls[0]["id"], "content": "19 degrees"}
    [(_, second)] = backend.answer(planned, [request([question, first.as_message(), result], tools, max_tokens=24)])
    backend.close()

    assert ("19" in second.text, second.tool_calls) == (True, [])
    call = {"type": "function", "function": {"name": "get_weather", "arguments": {"city": "Lima"}}}
    assert second.prompt == transformers.AutoTokenizer.from_pretrained(GRANITE).apply_chat_template(
        [question, {"role": "assistant", "tool_calls": [call]}, result],
        tools=[{"type": "function", "function": tools[0]}],
        add_generation_prompt=True,
        tokenize=False,
    )
