"""A user's file with tools, earlier calls and expected calls. All rows are model-written."""

import csv
import io
import json
import socket

import pytest

from airflow_compass.datasets.trial import try_scorer
from airflow_compass.errors import InputError
from tests.support.call_files import CLOCK, EMAIL, WEATHER, offered, row, user, weather

QUESTION = "Weather in Oslo?"
OSLO = weather("Oslo")
OPENAI_CALL = {"id": "call_1", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
ROW = row(QUESTION, OSLO)


@pytest.fixture
def load_rows(load):
    return lambda *rows, **keys: load("".join(json.dumps(row) + "\n" for row in rows), "own.jsonl", **keys)


def without(row, column):
    return {key: value for key, value in row.items() if key != column}


def calling(*calls, **fields):
    return {"role": "assistant", "content": None, "tool_calls": list(calls), **fields}


def result(content, **fields):
    return {"role": "tool", "content": content, **fields}


def with_schema(schema):
    return row(QUESTION, tools=[{"name": "f", "parameters": schema}])


def with_history(*messages):
    return ROW | {"messages": [user("Hello"), *messages, user(QUESTION)]}


@pytest.mark.parametrize(
    "columns",
    [
        {"tools": offered(WEATHER)},
        {"tools": [{"type": "function", **WEATHER, "strict": False}]},
        {"functions": [WEATHER]},
        {"tools": [without(WEATHER, "parameters") | {"input_schema": WEATHER["parameters"]}]},
        {"tools": json.dumps(offered(WEATHER))},
        {"tools": offered(WEATHER)[0], "tool_choice": "auto"},
    ],
)
def test_tools_are_read_in_each_vendors_shape(load_rows, columns):
    dataset = load_rows(without(ROW, "tools") | columns)
    assert json.dumps(dataset.samples[0].tools) == json.dumps([WEATHER])
    assert (dataset.scorer.name, dataset.notices, try_scorer(dataset)) == ("tool_call", [], [])


@pytest.mark.parametrize("column", ["answer", "reference", "expected", "expected_calls", "tool_calls", "ground_truth"])
@pytest.mark.parametrize(
    "cell",
    [
        [OSLO],
        OSLO,
        [OPENAI_CALL],
        json.dumps([OSLO]),
        calling(OPENAI_CALL),
        [{"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Oslo"}}],
    ],
)
def test_expected_calls_are_found_in_each_column_and_shape(load_rows, column, cell):
    asked = without(ROW, "expected_calls")
    dataset = load_rows(asked | {column: cell}, asked | {"messages": [user("Hi")], column: []})
    assert [sample.reference for sample in dataset.samples] == [[OSLO], []]
    assert dataset.scorer.name == "tool_call"


def test_a_closing_message_is_the_reference_and_is_not_sent(load_rows):
    rows = [
        {"messages": [user(QUESTION), calling(OPENAI_CALL)], "tools": offered(WEATHER)},
        {"messages": [user("Hi"), {"role": "assistant", "content": "Hello!"}], "tools": offered(WEATHER)},
    ]
    samples = load_rows(*rows).samples
    assert [(sample.question, sample.reference) for sample in samples] == [
        ([user(QUESTION)], [OSLO]),
        ([user("Hi")], []),
    ]
    assert [sample.reference for sample in load_rows(*rows, scorer="judge").samples] == [[OSLO], "Hello!"]
    [sample] = load_rows(rows[0] | {"expected": [weather("Rome")]}).samples
    assert (sample.question, sample.reference) == ([user(QUESTION)], [weather("Rome")])
    [sample] = load_rows(rows[0] | {"answer": "Sunny"}, answer="answer").samples
    assert (sample.question, sample.reference) == ([user(QUESTION)], "Sunny")
    assert "each expects no call" in load_rows(rows[1], scorer="tool_call").notices[0]


def test_a_list_of_calls_is_never_one_for_each_turn(load_rows):
    messages = [user("Oslo?"), {"role": "assistant", "content": "And?"}, user("Rome too.")]
    for sent in (messages, messages[::2]):
        [sample] = load_rows(row("", OSLO, weather("Rome")) | {"messages": sent}).samples
        assert (sample.question, sample.later_turns, sample.reference) == (sent, [], [OSLO, weather("Rome")])


def test_a_question_with_tools_is_sent_as_it_is(load_rows):
    asked = without(ROW, "messages") | {"prompt": QUESTION, "system": "Be brief."}
    [sample] = load_rows(asked).samples
    assert (sample.question, sample.preamble.instruction) == ([user(QUESTION)], "")
    assert sample.preamble.system == [{"role": "system", "content": "Be brief."}]
    [sample] = load_rows(asked, prompt="Task: {prompt}").samples
    assert (sample.question, len(sample.tools)) == ([user(f"Task: {QUESTION}")], 2)


HISTORIES = {
    "chat": [calling(OPENAI_CALL, refusal=None), result("Sunny", tool_call_id="call_1")],
    "no ids": [calling(OSLO), result([{"type": "text", "text": "Sunny"}])],
    "function_call": [
        {"role": "assistant", "content": None, "function_call": OPENAI_CALL["function"]},
        {"role": "function", "name": "get_weather", "content": "Sunny"},
    ],
    "responses": [
        {"type": "message", "role": "assistant", "status": "completed", "content": []},
        {"type": "function_call", "id": "fc_1", "call_id": "call_1", **OPENAI_CALL["function"]},
        {"type": "function_call_output", "call_id": "call_1", "output": "Sunny"},
    ],
    "anthropic": [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Oslo"}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Sunny"}]},
    ],
    "langchain": [
        {"type": "ai", "content": "", "tool_calls": [{"name": "get_weather", "args": {"city": "Oslo"}, "id": "a"}]},
        {"type": "tool", "content": "Sunny", "tool_call_id": "a", "status": "success"},
    ],
    "sharegpt": [{"from": "function_call", "value": json.dumps(OSLO)}, {"from": "observation", "value": "Sunny"}],
}


@pytest.mark.parametrize("shape", HISTORIES)
def test_earlier_calls_and_results_are_read_in_each_shape(load_rows, shape):
    [sample] = load_rows(ROW | {"messages": [user("Hello"), *HISTORIES[shape]]}).samples
    call_id = sample.question[1]["tool_calls"][0]["id"]
    assert call_id
    assert sample.question == [
        user("Hello"),
        {"role": "assistant", "content": "", "tool_calls": [{"id": call_id, **OSLO}]},
        {"role": "tool", "content": "Sunny", "tool_call_id": call_id, "name": "get_weather"},
    ]


def test_results_follow_the_order_of_their_calls_and_no_id_comes_twice(load_rows):
    history = with_history(
        calling(OSLO | {"id": "a"}, weather("Rome") | {"id": "b"}),
        result({"degrees": 30}, tool_call_id="b"),
        result("Cold", tool_call_id="a"),
        calling(weather("Bern") | {"id": "a"}),
        result(None, tool_call_id="a"),
    )
    messages = load_rows(history).samples[0].question
    ids = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    results = [(message["tool_call_id"], message["content"]) for message in messages if message["role"] == "tool"]
    assert results == list(zip(ids, ["Cold", '{"degrees": 30}', ""], strict=True))
    assert len(set(ids)) == 3


ROWS = [
    row("Oslo and Rome?", OSLO, weather("Rome", unit="F", days=2), tools=[WEATHER]),
    row("Mail Ann", {"name": "send_email", "arguments": {"to": ["ann@example.com"], "body": "Hi"}}, tools=[EMAIL]),
    row("Time?", {"name": "get_time", "arguments": {}}, tools=[CLOCK, WEATHER]),
    row("", tools=[WEATHER]) | {"messages": [user("Thanks"), calling(OSLO), result("Sunny")]},
]


def in_format(ending):
    file = io.BytesIO()
    table = [list(ROWS[0]), *([json.dumps(cell) for cell in row.values()] for row in ROWS)]
    if ending == "csv":
        text = io.StringIO()
        csv.writer(text).writerows(table)
        return text.getvalue()
    if ending == "xlsx":
        import openpyxl

        workbook = openpyxl.Workbook()
        for line in table:
            workbook.active.append(line)
        workbook.save(file)
        return file.getvalue()
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), file)
    return file.getvalue()


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet"])
def test_each_format_gives_the_samples_of_json_lines(load, load_rows, ending):
    content = in_format(ending)
    assert list(load(content, f"own.{ending}").samples) == list(load_rows(*ROWS).samples)
    for seed in range(3):
        drawn = load(content, f"own.{ending}", seed, limit=2).samples
        assert list(drawn) == list(load_rows(*ROWS, seed=seed, limit=2).samples)


def test_json_that_was_exported_from_parquet_loses_its_padding(load_rows):
    import pyarrow

    assert list(load_rows(*pyarrow.Table.from_pylist(ROWS).to_pylist()).samples) == list(load_rows(*ROWS).samples)


def test_broken_messages_in_the_first_row_are_named(load_rows):
    with pytest.raises(InputError, match="line 1: messages must list messages"):
        load_rows(ROW | {"messages": '[{"role": '}, ROW)


def test_a_misspelt_argument_in_the_settings_is_pointed_out(load_rows):
    [notice] = load_rows(ROW, scorer={"tool_call": {"free_text": ["send_email.body", "bdy"]}}).notices
    assert "no tool has the argument 'bdy'" in notice


def test_examples_keep_their_calls_under_ids_of_their_own(load_rows):
    rows = [
        {"messages": [user("Warm?"), calling(weather(city) | {"id": "a"}), result("Yes")], "answer": city}
        | {"tools": offered(WEATHER)}
        for city in ("Oslo", "Rome", "Bern")
    ]
    sample = load_rows(*rows, shots=2, scorer="exact").samples[0]
    messages = [*sample.preamble.examples[0], *sample.preamble.examples[1], *sample.question]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    assert sorted(call["arguments"]["city"] for call in calls) == ["Bern", "Oslo", "Rome"]
    assert [message["tool_call_id"] for message in messages if message["role"] == "tool"] == [c["id"] for c in calls]
    assert len({call["id"] for call in calls}) == 3


BAD_ROWS = {
    "Schema of the tool 'f': at type, 'dict' is not object, array": with_schema({"type": "dict"}),
    'must have "type": "object"': with_schema({"city": {"type": "string"}}),
    "at properties.a.pattern": with_schema({"properties": {"a": {"pattern": "("}}}),
    "'#/\\$defs/a' names no schema inside it": with_schema({"properties": {"a": {"$ref": "#/$defs/a"}}}),
    "two tools are named 'get_weather'": row(QUESTION, tools=[WEATHER, WEATHER]),
    "type 'web_search' cannot be offered": ROW | {"tools": [{"type": "web_search"}]},
    "is no tool, since it has no name": ROW | {"tools": ["get_weather"]},
    "must list tools as JSON": ROW | {"tools": '[{"name": '},
    "'get_wether', which is not among its tools. Did you mean": row(QUESTION, OSLO | {"name": "get_wether"}),
    "breaks the tool's schema: at city, 5 is not": row(QUESTION, weather(5)),
    "breaks the tool's schema: at unit, 'K' is not": row(QUESTION, weather("Oslo", unit={"$any_of": ["C", "K"]})),
    "has 'units', which is no parameter of it. Did you mean 'unit'": row(QUESTION, weather("Oslo", units="C")),
    "has a faulty \\$any_of": row(QUESTION, weather({"$any_of": "Oslo"})),
    "are no JSON object": row(QUESTION, OSLO | {"arguments": "{city"}),
    "has the unknown key 'city'": row(QUESTION, {"name": "get_weather", "city": "Oslo"}),
    "expected_calls is empty.*or \\[\\]": ROW | {"expected_calls": None},
    "holds 'none', which is no list of calls": ROW | {"expected_calls": "none"},
    "the tool result 'Sunny' answers no call": with_history(result("Sunny")),
    "the tool result 'b' answers no call": with_history(calling(OPENAI_CALL), result("Sunny", tool_call_id="b")),
    "call of 'get_weather' has no result": with_history(calling(OSLO, OSLO), result("Sunny")),
    "holds calls, but it offers no tools": with_history(*HISTORIES["chat"]) | {"tools": [], "expected_calls": []},
    "several turns": with_history({"role": "assistant", "content": ""}),
    "tool_choice cannot be sent": ROW | {"tool_choice": "required"},
}


@pytest.mark.parametrize("problem", BAD_ROWS)
def test_a_bad_row_is_named(load_rows, problem):
    with pytest.raises(InputError, match=f"own.jsonl, line 2: .*{problem}"):
        load_rows(ROW, BAD_ROWS[problem])


@pytest.mark.parametrize(
    ("bad_row", "keys", "problem"),
    [
        (ROW, {"method": "loglikelihood"}, "cannot offer tools"),
        (ROW, {"shots": 1}, "cannot be few-shot examples"),
        (ROW, {"answer_is": "any_of"}, "answer_is does not apply"),
        (ROW, {"scorer": "exact"}, "the exact scorer cannot compare"),
        (ROW, {"scorer": {"cascade": ["tool_call", "f1"]}}, "the f1 scorer cannot compare"),
        (ROW, {"scorer": "tool_call", "ignore_columns": ["tools"]}, "offers the model no tools"),
        (without(ROW, "expected_calls"), {"scorer": "tool_call"}, "has no column 'expected_calls'"),
        (ROW | {"tool_calls": []}, {}, "could each hold the expected calls.*answer: expected_calls"),
        (ROW | {"answer": "Sunny"}, {}, "scorer: tool_call, or answer: answer"),
    ],
)
def test_settings_that_do_not_fit_the_file_are_refused(load_rows, bad_row, keys, problem):
    with pytest.raises(InputError, match=problem):
        load_rows(bad_row, **keys)


@pytest.mark.parametrize("place", ["properties", "unknown"])
def test_a_schemas_reference_fetches_nothing(load_rows, place):
    with socket.create_server(("127.0.0.1", 0)) as server:
        remote = {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/city.json"}
        schema = {"type": "object", "properties": {"a": {"$ref": f"#/{place}/b"}}}
        schema[place] = schema.get(place, {}) | {"b": remote}
        with pytest.raises(InputError, match=r"city\.json' names no schema inside it, and none is fetched"):
            load_rows(with_schema(schema))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
