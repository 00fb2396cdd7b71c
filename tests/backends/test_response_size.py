"""A response's size is limited by what its request can rightly bring."""

import gzip
import itertools
import tracemalloc

import pytest

from airflow_compass.errors import ModelError
from tests.support.servers import Response, completion
from tests.support.vendors import ScriptedReply, ask

pytestmark = pytest.mark.usefixtures("short_waits")

MIB = 2**20
SDKS = pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "gemini", "library"])
SHORT = {"generation": {"max_tokens": 16}, "retries": 0}


def endless(start):
    return itertools.chain([start], itertools.repeat(b"x" * 2**16))


@SDKS
@pytest.mark.parametrize("stream", [False, True])
def test_an_endless_response_is_refused(vendor, name, stream):
    headers = {"Content-Type": "text/event-stream"} if stream else {}
    _, model = vendor(name, lambda call: Response(endless(b'data: {"a": "'), headers=headers), stream=stream)
    [reply] = ask(model | SHORT)
    assert f"The response passed {8 if stream else 1}.0 MiB" in reply.error


def test_litellms_library_is_stopped_after_few_chunks(vendor):
    event = b'data: {"choices": [{"index": 0, "delta": {"content": "%d"}}]}\n\n'
    events = (event % number for number in itertools.count())
    _, model = vendor(
        "library", lambda call: Response(events, headers={"Content-Type": "text/event-stream"}), stream=True
    )
    [reply] = ask(model | SHORT)
    assert "The response passed 1,128 chunks" in reply.error


@SDKS
def test_an_endless_error_keeps_its_meaning(vendor, name):
    _, model = vendor(name, lambda call: Response(endless(b'{"error": {"message": "'), 401))
    with pytest.raises(ModelError, match="The key was refused"):
        ask(model | SHORT)


@pytest.fixture(scope="module")
def inflates_to_64_mib():
    return gzip.compress(gzip.compress(b" " * 64 * MIB, compresslevel=1))


@SDKS
def test_a_compressed_response_is_limited_as_it_inflates(vendor, name, inflates_to_64_mib):
    responses = iter([ScriptedReply("4"), Response(inflates_to_64_mib, headers={"Content-Encoding": "gzip, gzip"})])
    _, model = vendor(name, lambda call: next(responses))
    ask(model)  # The SDK's imports are not to be measured.
    tracemalloc.start()
    try:
        [reply] = ask(model | SHORT)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "The response passed" in reply.error
    assert peak < 16 * MIB


@pytest.mark.parametrize(
    "keys", [{"generation": {"max_tokens": 32_000}}, {"options": {"extra_body": {"max_tokens": 32_000}}}]
)
def test_a_model_that_repeats_its_longest_token_is_only_cut_off(scripted, keys):
    [reply] = ask(scripted(lambda call: completion("=" * 128 * 32_000, "length")).model(**keys))
    assert (reply.error, reply.cut_off) == (None, True)


def test_a_long_prompt_may_be_echoed(scripted):
    tokens = 50_000
    echo = {
        "tokens": [" word"] * tokens,
        "token_logprobs": [None] + [-1.25] * (tokens - 1),
        "top_logprobs": [{" word": -1.25, " other": -1.123456789}] * tokens,
    }
    response = Response({"choices": [{"index": 0, "logprobs": echo, "finish_reason": "length"}]})
    model = scripted(lambda call: response).model(chat=False)
    [reply] = ask(model, [" word" * tokens], method="ppl", continuations=[""])
    assert reply.options[0].logprob == -1.25
