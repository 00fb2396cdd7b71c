"""A prompt that the server cut fails its sample, and no whole prompt is taken for one."""

import inspect
import json

import pytest

from airflow_compass.backends.tokens import fewest_tokens
from tests.support.servers import Response, completion
from tests.support.vendors import ScriptedReply, ask

pytestmark = pytest.mark.usefixtures("short_waits")


def ledger(lines):
    return " ".join(f"Entry {number} of the ledger lists nothing of note." for number in range(lines))


def counted(tokens, **usage):
    response = completion("4")
    response.body["usage"] = {"prompt_tokens": tokens, "completion_tokens": 1, **usage}
    return response


def test_a_cut_prompt_fails_its_own_sample_with_the_cause_and_the_fix(project, scripted):
    server = scripted(lambda call: counted(min(len(str(call.body["messages"])) // 4, 2050)))
    rows = [{"question": ledger(1000), "answer": "4"}, {"question": ledger(100), "answer": "4"}]
    dataset = {"name": "long", "path": project.jsonl("long.jsonl", rows).name}
    result = project.run(models=[server.model()], datasets=[dataset])
    assert (result.status, result.row()["score"], len(server.calls)) == (1, None, 2)
    cut, whole = project.samples()
    assert (cut["status"], whole["status"]) == ("failed", "correct")
    assert "cut the prompt: it read 2,050 tokens" in result.err
    assert "larger context window" in result.err


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "gemini", "library"])
@pytest.mark.parametrize("prompt", [ledger(400), "账本里这一行没有记下什么。" * 1000], ids=["English", "Chinese"])
def test_each_backend_notices(vendor, name, prompt):
    [reply] = ask(vendor(name, lambda call: ScriptedReply("4", prompt_tokens=2048))[1], [prompt])
    assert "cut the prompt" in reply.error
    assert not reply.retryable


def test_likelihoods_of_a_cut_prompt_fail(scripted):
    echo = {"tokens": ["x"] * 1024, "token_logprobs": [None] + [-1.0] * 1023}
    response = Response({"choices": [{"index": 0, "logprobs": echo, "finish_reason": "length"}]})
    model = scripted(lambda call: response).model(chat=False)
    [reply] = ask(model, [ledger(400)], method="ppl", continuations=["4"])
    assert "cut the prompt" in reply.error


@pytest.mark.parametrize(
    "response",
    [
        counted(0),
        counted(None),
        counted(30),
        counted(1100, prompt_tokens_details={"cached_tokens": 9000}),
        counted(1100, cache_read_input_tokens=4000, cache_creation_input_tokens=5000),
        counted(len(ledger(1000)) // 4),
    ],
)
def test_a_count_that_is_missing_partial_or_estimated_is_no_evidence(scripted, response):
    server = scripted(lambda call: response)
    [reply] = ask(server.model(), [ledger(1000)])
    assert (reply.text, len(server.calls)) == ("4", 1)


def test_a_server_that_leaves_out_cached_tokens_in_silence_is_asked_to_count_again(scripted):
    cached = ledger(900)

    def respond(call):
        prompt = call.body["messages"][0]["content"]
        return counted(len(prompt.removeprefix(cached)) // 4)

    server = scripted(respond)
    [reply] = ask(server.model(), [ledger(950)])
    assert (reply.error, reply.text) == (None, "4")
    assert [call.body["max_tokens"] for call in server.calls] == [512, 16]


@pytest.mark.slow
def test_no_real_tokenizer_undercuts_the_bound(smollm2):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    units = [" ", "\n", "a", "=", "哈", "ab", "the ", "0", "1 ", "- ", "    x\n", "─", "don't ", "中华人民共和国"]
    texts = [ledger(300), inspect.getsource(json.decoder), *(unit * 3000 for unit in units)]
    for text in texts:
        assert fewest_tokens(text) <= len(tokenizer(text)["input_ids"]), text[:20]
