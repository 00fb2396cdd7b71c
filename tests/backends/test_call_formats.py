"""Reading calls from text, in each family's format. The samples are model-written, after the families' templates."""

import json
import random

import pytest

from airflow_compass.backends.call_formats import FORMATS, MARKED_FORMATS, split_calls
from airflow_compass.records import Decoding, Preamble, Reply, Request, SampleName
from airflow_compass.spec.models import ReasoningMarkers

PROPERTIES = {"zip": {"type": "string"}, "days": {"type": "integer"}, "units": {"type": "array"}}
TOOLS = [
    {"name": "geo.weather", "parameters": {"type": "object", "properties": PROPERTIES}},
    {"name": "now", "parameters": {"type": "object", "properties": {}}},
]
ARGUMENTS = {"zip": "15001", "days": 3, "units": ["C", True]}
JSON = json.dumps(ARGUMENTS)
OBJECT = f'{{"name": "geo.weather", "arguments": {JSON}}}'
NOW = '{"name": "now", "arguments": {}}'
PYTHON = """geo.weather(zip='15001', days=3, units=["C", True])"""
TAGGED = f"<tool_call>{OBJECT}</tool_call>"
BOTH_CALLS = [("geo.weather", ARGUMENTS), ("now", {})]


def minimax(xml):
    return xml.replace("<", "]<]minimax[>[<")


MARKED = [
    ("hermes", f"<tool_call>\n{OBJECT}\n</tool_call>\n<tool_call>\n{NOW}\n</tool_call>"),
    ("hermes", f'<tool_call>{{"name": "geo.weather", "arguments": {json.dumps(JSON)}}}<tool_call>{{"name": "now"}}'),
    (
        "function_tags",
        "<tool_call>\n<function=geo.weather>\n<parameter=zip>\n15001\n</parameter>\n<parameter=days>\n3\n</parameter>\n"
        "<parameter=units>\n['C', True]\n</parameter>\n</function>\n</tool_call>\n<function=now>\n</function>",
    ),
    (
        "glm",
        "<tool_call>geo.weather\n<arg_key>zip</arg_key>\n<arg_value>15001</arg_value><arg_key>days</arg_key>"
        '<arg_value>3</arg_value><arg_key>units</arg_key><arg_value>["C", true]</arg_value>\n</tool_call>'
        "<tool_call>now</tool_call>",
    ),
    ("mistral", f"[TOOL_CALLS] [{OBJECT}, {NOW}]"),
    ("mistral", f"[TOOL_CALLS]geo.weather[CALL_ID]a1b2c3d4e[ARGS]{JSON}[TOOL_CALLS]now[ARGS]{{}}"),
    ("mistral", f"[TOOL_CALLS]geo.weather{JSON}[TOOL_CALLS]now{{}}"),
    (
        "invoke_tags",
        '<｜DSML｜function_calls>\n<｜DSML｜invoke name="geo.weather">\n'
        '<｜DSML｜parameter name="zip" string="true">15001</｜DSML｜parameter>\n'
        '<｜DSML｜parameter name="days" string="false">3</｜DSML｜parameter>\n'
        '<｜DSML｜parameter name="units" string="false">["C", true]</｜DSML｜parameter>\n</｜DSML｜invoke>\n'
        '<｜DSML｜invoke name="now">\n</｜DSML｜invoke>\n</｜DSML｜function_calls>',
    ),
    (
        "invoke_tags",
        '<minimax:tool_call>\n<invoke name="geo.weather">\n<parameter name="zip">15001</parameter>\n'
        '<parameter name="days">3</parameter>\n<parameter name="units">["C", true]</parameter>\n</invoke>\n'
        '<invoke name="now">\n</invoke>\n</minimax:tool_call>',
    ),
    (
        "deepseek",
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>geo.weather\n```json\n{JSON}\n```"
        "<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>now<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    (
        "kimi",
        f"<|tool_calls_section_begin|><|tool_call_begin|>functions.geo.weather:0<|tool_call_argument_begin|>{JSON}"
        "<|tool_call_end|><|tool_call_begin|>functions.now:1<|tool_call_argument_begin|>{}<|tool_call_end|>"
        "<|tool_calls_section_end|>",
    ),
    (
        "kimi_k3",
        '<|open|>tools<|sep|><|open|>call tool="geo.weather" index="1"<|sep|>'
        '<|open|>argument key="zip" type="string"<|sep|>15001<|close|>argument<|sep|>'
        '<|open|>argument key="days" type="number"<|sep|>3<|close|>argument<|sep|>'
        '<|open|>argument key="units" type="array"<|sep|>["C", true]<|close|>argument<|sep|><|close|>call<|sep|>'
        '<|open|>call tool="now" index="2"<|sep|><|close|>call<|sep|><|close|>tools<|sep|>',
    ),
    (
        "minimax_m3",
        minimax(
            '<tool_call>\n<invoke name="geo.weather"><zip>15001</zip><days>3</days><units><item>C</item>'
            '<item>true</item></units></invoke>\n<invoke name="now"></invoke>\n</tool_call>'
        ),
    ),
    (
        "gemma",
        '<|tool_call>call:geo.weather{zip:<|"|>15001<|"|>,days:3,units:[<|"|>C<|"|>,true]}<tool_call|>'
        "<|tool_call>call:now{}<tool_call|>",
    ),
    ("python_tags", f"<|tool_call_start|>[{PYTHON}, now()]<|tool_call_end|>"),
    ("python_tags", f"<function_calls>{PYTHON}\nnow()</function_calls>"),
    (
        "json_tags",
        f'<|START_ACTION|>[{{"tool_call_id": "0", "tool_name": "geo.weather", "parameters": {JSON}}}, '
        '{"tool_call_id": "1", "tool_name": "now", "parameters": {}}]<|END_ACTION|>',
    ),
    ("json_tags", f"<|tool_call|>[{OBJECT}, {NOW}]<|/tool_call|>"),
    ("json_tags", f"<tool_calls>\n{OBJECT}\n{NOW}\n</tool_calls>"),
    ("apertus", f'<|tools_prefix|>[{{"geo.weather": {JSON}}}, {{"now": {{}}}}]<|tools_suffix|>'),
    ("functionary", f"<function=geo.weather>{JSON}</function><function=now>{{}}</function>"),
    ("llama", f'<|python_tag|>{{"name": "geo.weather", "parameters": {JSON}}}; {NOW}'),
    ("llama", f"<|python_start|>[{PYTHON}, now()]<|python_end|>"),
]
BARE = [
    ("llama", f'{{"type": "function", "name": "geo.weather", "parameters": {JSON}}}; {NOW}'),
    ("llama", f"[{PYTHON}, now()]"),
    ("llama", f"functools[{OBJECT}, {NOW}]"),
]


def read(text, family=None, *, stop=(), tools=TOOLS, **settings):
    question = [{"role": "user", "content": "Weather?"}]
    request = Request(SampleName("calls", None, 0, 0), Preamble(), question, decoding=Decoding(stop=stop), tools=tools)
    return split_calls(text, request, [FORMATS[family]] if family else MARKED_FORMATS, **settings)


def good_calls(split):
    return [(call["name"], call["arguments"]) for call in split.calls if "malformed" not in call]


@pytest.mark.parametrize(("family", "text"), MARKED + BARE)
def test_each_format_gives_its_calls_after_reasoning_and_text(family, text):
    split = read(f"<think>Hm.</think>Let me look.\n\n{text}", family)

    assert (split.reasoning, split.answer, good_calls(split)) == ("Hm.", "Let me look.", BOTH_CALLS)
    assert len({call["id"] for call in split.calls}) == 2


@pytest.mark.parametrize(("family", "text"), MARKED)
def test_marked_calls_are_read_without_knowing_the_family(family, text):
    split = read(text)
    assert (split.answer, split.tool_call, good_calls(split)) == ("", None, BOTH_CALLS)


@pytest.mark.parametrize(("family", "text"), BARE)
def test_bare_calls_are_text_from_a_model_of_another_family(family, text):
    for split in (read(text), read(text, "hermes")):
        assert (split.answer, split.calls) == (text, ())


@pytest.mark.parametrize(("family", "text"), MARKED + BARE)
def test_a_call_that_is_cut_anywhere_is_never_another_good_call(family, text):
    for length in range(len(text)):
        for split in (read(text[:length], family, cut_off=True), read(text[:length], cut_off=True)):
            assert good_calls(split) in (BOTH_CALLS[:0], BOTH_CALLS[:1], BOTH_CALLS), text[:length]

    [call] = read(text[: text.index("15001") + 3], family, cut_off=True).calls
    assert call["arguments"] == {}
    assert call["malformed"].endswith("150")


@pytest.mark.parametrize(("family", "text"), MARKED + BARE)
def test_a_call_that_reasoning_quotes_is_no_call(family, text):
    thought = f"I could write\n\n{text} but will not."
    for opening, starts_in_reasoning in (("<think>", False), ("", True), ("", False)):
        split = read(f"{opening}{thought}</think>Sunny.", family, starts_in_reasoning=starts_in_reasoning)
        assert (split.reasoning, split.answer, split.calls) == (thought, "Sunny.", ())


def test_reasoning_that_names_the_marker_hides_no_call():
    assert good_calls(read(f"<think>Use <tool_call> tags.</think>{TAGGED}")) == BOTH_CALLS[:1]
    split = read("<t>Use <tool_call>.</t>Sunny.", markers=ReasoningMarkers(start="<t>", end="</t>"))
    assert (split.answer, split.calls) == ("Sunny.", ())


def test_a_call_that_reasoning_leaves_unfinished_does_not_swallow_the_real_one():
    split = read(f"<think><tool_call><function=now><parameter=x>no</think>{dict(MARKED)['function_tags']}")
    assert good_calls(split) == BOTH_CALLS


def test_calls_between_two_stretches_of_reasoning_count():
    split = read(f"{TAGGED}<think>One {TAGGED}.</think>{TAGGED}<think>Two.</think>{TAGGED}")
    assert (split.reasoning, len(good_calls(split))) == (f"One {TAGGED}.\nTwo.", 3)


def test_calls_close_reasoning_only_if_the_turn_ends_with_them():
    split = read(f"<think>Look it up.\n{TAGGED}\n{TAGGED}\n")
    assert (split.reasoning, len(good_calls(split)), split.ends_in_reasoning) == ("Look it up.", 2, False)
    assert read(f"<think>Perhaps {TAGGED}", cut_off=True).calls == ()
    assert read(f"<think>Perhaps {TAGGED}, or not").calls == ()


@pytest.mark.parametrize("value", ["</tool_call>", "<tool_call>", "<think>a", "a</think>b", "a\n\nEND"])
def test_markers_and_stops_inside_an_argument_are_its_text(value):
    call = json.dumps({"name": "geo.weather", "arguments": {"zip": value}}, indent=0)
    split = read(f"One moment. END Oh.<tool_call>\n\n{call}</tool_call>", stop=["\n\n", " END"])
    assert (split.answer, split.reasoning, split.stopped) == ("One moment.", None, False)
    assert good_calls(split) == [("geo.weather", {"zip": value})]


@pytest.mark.parametrize(
    "arguments",
    ["{'zip': 1}", "[1]", "null", '"zip"', '{"zip": 1}}', '{"a": NaN}', '{"a": 1e999}', '{"a": "\\ud800"}']
    + ['{"a": ' + "[" * depth + "]" * depth + "}" for depth in (300, 5000)],
    ids=lambda arguments: arguments[:16],
)
def test_a_malformed_call_is_kept_beside_the_good_ones(arguments):
    written = f'{{"name": "now", "arguments": {arguments}}}'
    split = read(f"<tool_call>{written}</tool_call>{TAGGED}")

    assert (split.calls[0]["name"], split.calls[0]["arguments"], split.calls[0]["malformed"]) == ("now", {}, written)
    assert (split.answer, good_calls(split)) == ("", BOTH_CALLS[:1])


@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>commentary to=functions.geo.weather <|constrain|>json<|message|>",
        " to=functions.geo.weather<|channel|>commentary json<|message|>",
        "<|channel|>analysis to=functions.geo.weather<|message|>",
    ],
)
@pytest.mark.parametrize("family", ["harmony", None])
def test_a_message_to_a_function_is_a_call(header, family):
    next_message = "<|end|><|start|>assistant"
    opening = f"<|channel|>analysis<|message|>Hm.{next_message}<|channel|>commentary<|message|>Wait.{next_message}"
    split = read(opening + header + JSON, family)

    assert (split.reasoning, split.answer, good_calls(split)) == ("Hm.", "Wait.", BOTH_CALLS[:1])
    assert good_calls(read(header + JSON, family)) == BOTH_CALLS[:1]
    assert read(opening + header + JSON[:9], family, cut_off=True).calls[0]["name"] == "geo.weather"


def test_calls_that_are_messages_follow_reasoning_and_each_other():
    inkling = '<|message_model|>now<|content_invoke_tool_json|>{"name": "now", "args": {}}<|end_message|>'
    muse = (
        '<|start|>assistant to=now<|message|><atem:function_calls>\n<atem:invoke name="now">\n</atem:invoke>\n'
        "</atem:function_calls><|eom|>"
    )
    for text in ("<|content_thinking|>Hm.<|end_message|>" + 2 * inkling, " to=self<|message|>Hm.<|eom|>" + 2 * muse):
        split = read(text)
        assert (split.reasoning, split.answer, good_calls(split)) == ("Hm.", "", [("now", {})] * 2)


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string"}, "\n  true\n\n", "  true\n"),
        ({"type": "string"}, "null", "null"),
        ({"type": ["string", "null"]}, "null", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "12", "12"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/Code"}, "12", "12"),
        ({"$ref": "#/properties/x"}, "12", 12),
        ({"type": "boolean"}, "True", True),
        ({"type": "number"}, "-1.5e3", -1500.0),
        ({"type": "integer"}, "three", "three"),
        ({"type": "object"}, "{'a': (1, None)}", {"a": [1, None]}),
        ({}, "Lima", "Lima"),
    ],
)
def test_a_value_between_tags_has_the_type_of_its_schema(schema, written, value):
    tools = [{"name": "f", "parameters": {"properties": {"x": schema}, "$defs": {"Code": {"type": "string"}}}}]
    split = read(f"<tool_call><function=f><parameter=x>{written}</parameter></function></tool_call>", tools=tools)
    assert json.dumps(good_calls(split)) == json.dumps([("f", {"x": value})])


def test_nested_elements_have_the_types_of_their_schema():
    line = {"type": "object", "properties": {"sku": {"type": "string"}, "item": {"type": "integer"}}}
    properties = {
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
        "tags": {"type": "array"},
        "extra": {"type": "object"},
        "note": {"type": "string"},
    }
    tools = [{"name": "f", "parameters": {"type": "object", "properties": properties, "$defs": {"Line": line}}}]
    elements = "<lines><item><item>1</item><sku>7</sku></item></lines><tags></tags><extra></extra><note></note>"

    split = read(minimax(f'<tool_call><invoke name="f">{elements}</invoke></tool_call>'), tools=tools)

    assert good_calls(split) == [("f", {"lines": [{"item": 1, "sku": "7"}], "tags": [], "extra": {}, "note": ""})]


def test_kimi_k3s_calls_follow_its_answer():
    text = f"Hm.<|close|>think<|sep|><|open|>response<|sep|>Wait.<|close|>response<|sep|>{dict(MARKED)['kimi_k3']}"
    split = read(f"{text}<|close|>message<|sep|>")
    assert (split.reasoning, split.answer, good_calls(split)) == ("Hm.", "Wait.", BOTH_CALLS)


def test_python_calls_take_any_name_and_any_string():
    generator = random.Random(0)
    for _ in range(200):
        value = "".join(generator.choices("a'\"\\\n\t\x00()],=é😀", k=generator.randrange(8)))
        for write in (repr, ascii, json.dumps):
            split = read(f"[get-mail(from={write(value)}, to={{'k': [-1, .5]}})]", "llama")
            assert good_calls(split) == [("get-mail", {"from": value, "to": {"k": [-1, 0.5]}})]


def test_a_marker_that_no_format_reads_is_reported():
    assert read("<|plamo:begin_tool_requests:plamo|>now").tool_call


def test_any_damage_to_a_reply_gives_calls_that_can_be_stored():
    generator = random.Random(0)
    texts = [text for _, text in MARKED + BARE] + ["<think>", "</think>", " to=now<|message|>", "<|end|>"]
    for _ in range(1500):
        pieces = [text[generator.choice([0, generator.randrange(len(text))]) :] for text in generator.sample(texts, 3)]
        text = "".join(piece[: generator.randrange(2 * len(piece))] for piece in pieces)
        split = read(text, generator.choice([None, *FORMATS]))
        reply = Reply(text=split.answer, reasoning=split.reasoning, tool_calls=list(split.calls))
        assert Reply.model_validate_json(reply.model_dump_json()) == reply
        assert "\U000f0000" not in reply.model_dump_json()
