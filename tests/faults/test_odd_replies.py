"""Any reply can be stored, scored and shown, whatever text or numbers it holds."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_compass.records import Reply, SampleName, Verdict
from airflow_compass.store import packs
from airflow_compass.text import mend_text
from tests.support.servers import Response, completion, error
from tests.support.vendors import KEY, KEY_VARIABLE, SERVED_MODEL, VENDORS, ScriptedReply, start_vendor

ODD = "a\ud83d b\x00 c\ude00 \x1b[0m \u2028\ufffe\uffff"
MENDED = "a\ufffd b\x00 c\ufffd \x1b[0m \u2028\ufffe\uffff"
EVERY_OUTPUT = {"lengths": True, "extract_rate": True, "repeat_analysis": True}


def as_bytes(response):
    return response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()


@given(st.text(st.characters(min_codepoint=0xD7FE, max_codepoint=0xE001) | st.characters()))
def test_any_text_is_stored_and_only_surrogates_change(text):
    name = SampleName("quiz", text, 0, 0)
    verdict = Verdict(name=name, status="wrong", extracted=text, scores={text: 0.0}, served_models=(text,))
    reply = Reply(prompt=[{"role": "user", "content": text}], text=text, earlier=[Reply(error=text)])
    mended = mend_text(text)
    stored = packs.record_of(Verdict, packs.line_of(verdict))
    assert (stored.name.subset, stored.extracted, *stored.scores, *stored.served_models) == (mended,) * 4
    stored = packs.record_of(Reply, packs.line_of(reply))
    assert (stored.prompt[0]["content"], stored.text, stored.earlier[0].error) == (mended,) * 3
    assert [letter for letter in mended if letter < "\ud800"] == [letter for letter in text if letter < "\ud800"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("vendor", ["chat", "responses", "anthropic", "gemini"])
def test_each_vendors_odd_reply_is_kept_and_paid_for_once(project, scripted, monkeypatch, vendor, stream):
    def respond(call):
        # The chat format streams each half of the pair in a chunk of its own.
        response = VENDORS[vendor].format_reply(call, ScriptedReply(f"{ODD} \ud83d\ude00 The answer is 4.", ODD))
        content = as_bytes(response).replace(SERVED_MODEL.encode(), rb"fake\ud83d\u0000").replace(b"fp_1", rb"\udc00")
        return Response(content, headers=response.headers)

    monkeypatch.setenv(KEY_VARIABLE, KEY)
    server, model = start_vendor(scripted, vendor, respond, stream=stream)
    for _ in range(2):
        result = project.run(models=[model], datasets=[project.sums(1)], outputs=EVERY_OUTPUT)
        assert (result.status, len(server.calls)) == (0, 1), result.err
        [sample] = project.samples()
        assert (sample["response"], sample["reasoning"]) == (f"{MENDED} \U0001f600 The answer is 4.", MENDED)
        assert result.row()["score"] == 100


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (b"The", b"\xf0\x9f The"),
        (b"The", b"\xed\xa0\xbd The"),
        (b'"choices"', b'"model": 7, "system_fingerprint": {"a": 1}, "choices"'),
        (b'"choices"', b'"created": NaN, "choices"'),
        (b": 10", b": 1" + b"0" * 400),
        (b": 10", b": 1e999"),
        (b": 5", b": NaN"),
    ],
    ids=lambda content: repr(content[:20]),
)
def test_odd_bytes_and_numbers_cost_no_reply(project, scripted, usual, odd):
    server = scripted(lambda call: Response(as_bytes(completion("The answer is 4.")).replace(usual, odd)))
    result = project.run(models=[server.model(retries=0, prices={"input": 1, "output": 1})], datasets=[project.sums(1)])
    assert (result.status, len(server.calls)) == (0, 1), result.err
    assert result.row()["score"] == 100


@pytest.mark.parametrize("status", [400, 200])
def test_an_odd_error_is_reported_and_costs_no_other_reply(project, scripted, status):
    refusal = error(status, ODD) if status == 400 else Response({"error": {"message": ODD}})
    server = scripted(lambda call: refusal if "POISON" in str(call.body) else completion("4"))
    spec = {"models": [server.model(retries=0, concurrency=1)], "datasets": [project.sums(3, marked=[2])]}
    result = project.run(**spec)
    assert result.status == 1
    assert "1 failed (sums #2)" in result.summary["incomplete_shards"][0]["problem"]
    assert "Traceback" not in result.err
    project.run("-r", **spec)
    answered = [str(call.body) for call in server.calls if "POISON" not in str(call.body)]
    assert len(answered) == len(set(answered))


def test_recorded_replies_and_a_judges_are_kept_and_shown(project, scripted):
    judge = scripted(lambda call: completion(f"{ODD}\nGrade: A"))
    dataset = project.sums(2, "quiz", scorer="judge")
    outputs = EVERY_OUTPUT | {"station": str(project.folder / "station")}
    spec = {"models": [project.recorded([ODD, f"{ODD}!"])], "datasets": [dataset], "judge": judge.model("judge")}
    for _ in range(2):
        result = project.run(**spec, outputs=outputs)
        assert (result.status, result.row()["score"], len(judge.calls)) == (0, 100, 2), result.err
    sample = project.samples()[0]
    assert (sample["response"], sample["judge"][0]["reasoning"]) == (MENDED, f"{MENDED}\nGrade: A")
    assert (
        project.compass("leaderboard", project.work_dir, "--export", project.folder / "site", "--samples").status == 0
    )


def test_the_next_turn_is_asked_with_the_mended_reply(project, scripted):
    server = scripted(lambda call: completion(f"{ODD} The answer is 4."))
    turns = [{"role": "user", "content": question} for question in ("What is 2 + 2?", "And 1 + 3?")]
    rows = [{"messages": turns, "answer": [4, 4]}]
    dataset = {"name": "talk", "path": project.jsonl("talk.jsonl", rows).name, "answer_is": "per_turn"}
    for _ in range(2):
        result = project.run(models=[server.model()], datasets=[dataset])
        assert (result.status, len(server.calls)) == (0, 2), result.err
    assert server.calls[1].body["messages"][1]["content"] == f"{MENDED} The answer is 4."


def test_a_scorers_odd_answer_and_error_are_stored(project):
    project.write("odd.py", f"def score(response, reference, row):\n    raise ValueError({ODD!a})\n")
    result = project.run(models=[project.recorded(["4"])], datasets=[project.sums(1, "quiz", scorer="odd.py:score")])
    assert result.status != 0
    assert "Traceback" not in result.err
    assert "ValueError: a" in result.out + result.err
