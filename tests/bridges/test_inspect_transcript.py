from airflow_compass.bridges.inspect.transcript import Transcript
from airflow_compass.records import Reply

CALL = {"id": "a", "name": "refund", "arguments": {"order": 1}}


def said(role, content):
    return {"role": role, "content": content}


def test_a_vendors_signed_parts_go_back_with_the_calls_unless_the_solver_has_edited_them():
    transcript = Transcript()
    parts = [{"type": "thinking", "signature": "s"}]
    number = transcript.for_inspect(Reply(tool_calls=[CALL], vendor_parts=parts))["number"]
    kept, edited = transcript.from_inspect(
        [
            said("assistant", "") | {"tool_calls": calls, "reply": number}
            for calls in ([CALL], [CALL | {"arguments": {"order": 2}}])
        ]
    )
    assert kept == said("assistant", "") | {"tool_calls": [CALL], "vendor_parts": parts}
    assert edited == said("assistant", "") | {"tool_calls": [CALL | {"arguments": {"order": 2}}]}


def test_a_history_that_starts_anew_follows_the_earlier_one():
    transcript = Transcript()
    system = said("system", "Be kind.")
    transcript.add_history([system, said("user", "One?"), said("assistant", "1")])
    transcript.add_history([system, said("user", "Two?"), said("assistant", "2")])
    assert not transcript.add_ending([said("system", "You are a customer."), said("user", "2")])
    assert transcript.add_ending([system, said("user", "Two?"), said("assistant", "2"), said("user", "Bye.")])
    assert [message["content"] for message in transcript.messages] == ["Be kind.", "One?", "1", "Two?", "2", "Bye."]
