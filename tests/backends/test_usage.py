"""A reply is kept whatever its server says of its tokens, and the budget is never charged less than it cost."""

import asyncio
import json
import random
import re

import pytest

from airflow_compass.backends import open_backend
from airflow_compass.backends.api import ApiBackend
from airflow_compass.backends.api.usage import with_readable_counts
from airflow_compass.backends.meter import Meter
from airflow_compass.records import Access, Decoding, Preamble, Request, SampleName
from airflow_compass.spec import ModelSpec
from tests.support.servers import Response, completion
from tests.support.vendors import PROMPT_TOKENS, REPLY_TOKENS, VENDORS, ScriptedReply

pytestmark = pytest.mark.usefixtures("short_waits")

TEXT = "The answer is four, as any child could tell."
LIMIT = 512
_COUNT = re.compile(r'("\w+(?:_tokens|TokenCount)": )\d+')
_USAGE_KEYS = ("usage", "usageMetadata")


class Spending:
    """A budget without a limit, at one unit for each reply token."""

    limit = spent = 0

    def reserve(self, amount):
        return True

    def settle(self, reserved, cost):
        self.spent += cost


def answer(model, prompts, backend_class=None, decoding=None):
    """Return the replies to the prompts, the reply tokens that the budget was charged, and what was paid in vain."""
    spec = ModelSpec(**model, prices={"input": 0, "output": 1e6})
    backend = backend_class(spec, Access()) if backend_class else open_backend(spec, Access())
    requests = [
        Request(
            SampleName("quiz", None, index, 0),
            Preamble(),
            [{"role": "user", "content": prompt}],
            decoding=decoding or Decoding(max_tokens=LIMIT),
        )
        for index, prompt in enumerate(prompts)
    ]
    spending, unused = Spending(), []
    replies = dict(backend.answer(backend.resolve(), requests, Meter(spec, None, spending, unused.append)))
    return [replies[request] for request in requests], spending.spent, unused


def each_count(value):
    return lambda content: _COUNT.sub(lambda match: match[1] + json.dumps(value), content)


def whole_usage(*value):
    """Put the value in place of each usage. Without one, the usage is left out."""

    def replace_usage(fields):
        others = {key: item for key, item in fields.items() if key not in _USAGE_KEYS}
        return others | dict(zip(fields.keys() & _USAGE_KEYS, value, strict=False))

    def change(content):
        def rewrite(match):
            return json.dumps(json.loads(match[0], object_hook=replace_usage))

        return re.sub(r"\{.*\}", rewrite, content)

    return change


FAULTS = {
    **{f"counts of {value!r}": each_count(value) for value in (0, -1, "n/a", 100.5, None, True, 10**9, 10**30)},
    **{f"usage of {value!r}": whole_usage(value) for value in (None, "n/a", 0, -1, {}, [])},
    "no usage": whole_usage(),
    "no count of the reply": lambda content: re.sub(r'"(completion_to|output_to|candidatesT|thoughtsT)', '"x', content),
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "gemini", "library"])
def test_each_backend_keeps_the_reply_and_charges_its_limit(vendor, name, stream):
    def respond(call):
        response = VENDORS[name].format_reply(call, ScriptedReply(TEXT))
        content = response.body.decode() if isinstance(response.body, bytes) else json.dumps(response.body)
        number = int(re.search(r"Fault (\d+)", str(call.body))[1])
        return Response([*FAULTS.values(), str][number](content).encode(), headers=response.headers)

    server, model = vendor(name, respond, stream=stream)
    (*replies, clean), spent, unused = answer(model, [f"Fault {number}" for number in range(len(FAULTS) + 1)])
    for fault, reply in zip(FAULTS, replies, strict=True):
        assert (reply.error, reply.text) == (None, TEXT), fault
        assert "reply_tokens" in (reply.estimated or ()), fault
        assert 5 < reply.reply_tokens < 30, fault
        assert 0 < reply.prompt_tokens < 30, fault
    assert (clean.estimated, clean.prompt_tokens, clean.reply_tokens) == (None, PROMPT_TOKENS, REPLY_TOKENS)
    assert (spent, unused, len(server.calls)) == (len(FAULTS) * LIMIT + REPLY_TOKENS, [], len(FAULTS) + 1)


def with_usage(response, usage):
    return Response(response.body | {"usage": usage})


def test_a_base_models_text_bounds_its_cost(scripted):
    response = Response({"choices": [{"text": TEXT, "finish_reason": "stop"}], "usage": {"completion_tokens": "n/a"}})
    [reply], spent, _ = answer(scripted(lambda call: response).model(chat=False), ["What is 0 + 4?"])
    assert (reply.text, reply.estimated, spent) == (TEXT, ["prompt_tokens", "reply_tokens"], len(TEXT) + 1)


def test_a_plugins_counts_are_checked_too():
    class Plugin(ApiBackend):
        def connect(self):
            return None

        async def ask(self, client, request):
            return self.make_reply(request, TEXT, prompt_tokens="n/a", reply_tokens=-1)

    [reply], spent, _ = answer({"name": "m", "backend": "plugin", "model": "m"}, ["What is 0 + 4?"], Plugin)
    assert (reply.text, reply.estimated, spent) == (TEXT, ["prompt_tokens", "reply_tokens"], LIMIT)


@pytest.mark.parametrize(
    ("usage", "tokens", "estimated"),
    [
        ({"prompt_tokens": "200", "completion_tokens": 120.0}, (200, 120), None),
        ({"prompt_tokens": 200, "completion_tokens": 3}, (200, 110), ["reply_tokens"]),
        ({"prompt_tokens": 200, "completion_tokens": 50_000}, (200, 110), ["reply_tokens"]),
        ({"prompt_tokens": 2, "completion_tokens": 120}, (224, 120), ["prompt_tokens"]),
        ({"prompt_tokens": 200, "completion_tokens": 120, "total_tokens": 10**9}, (200, 120), None),
        # A gateway may add documents, and a vendor may count reasoning apart and beyond the limit.
        ({"prompt_tokens": 50_000, "completion_tokens": 120}, (50_000, 120), None),
        ({"prompt_tokens": 200, "completion_tokens": 120, "reasoning_tokens": 9000}, (200, 9120), None),
    ],
)
def test_a_count_is_believed_if_it_fits_the_text_and_the_request(scripted, usage, tokens, estimated):
    server = scripted(lambda call: with_usage(completion(TEXT * 10), usage))
    [reply], spent, _ = answer(server.model(), [TEXT * 20])
    assert ((reply.prompt_tokens, reply.reply_tokens), reply.estimated) == (tokens, estimated)
    assert spent == (LIMIT if estimated else tokens[1])


@pytest.mark.parametrize(("reasoning", "charged"), [("Hm. " * 100, LIMIT + 401), (None, LIMIT + 30_000)])
def test_room_to_reason_is_charged_in_full_unless_the_reasoning_is_shown(scripted, reasoning, charged):
    server = scripted(lambda call: with_usage(completion("4", reasoning_content=reasoning), None))
    decoding = Decoding(max_tokens=LIMIT, reasoning_room=30_000).with_room()
    assert answer(server.model(), ["What is 0 + 4?"], decoding=decoding)[1] == charged


def test_a_server_that_ignores_the_limit_is_charged_for_the_text_that_came(scripted):
    server = scripted(lambda call: with_usage(completion("word " * 5000), None))
    assert answer(server.model(), ["What is 0 + 4?"])[1] >= 5000


def test_an_absurd_recount_does_not_clear_a_cut_prompt(scripted):
    counts = iter([1100, 10**9])
    server = scripted(lambda call: with_usage(completion("4"), {"prompt_tokens": next(counts), "completion_tokens": 1}))
    [reply], _, unused = answer(server.model(), [TEXT * 300])
    assert ("cut the prompt" in reply.error, len(unused)) == (True, 2)


def test_counts_are_mended_wherever_the_chunks_end_and_text_is_left_alone():
    text = 'Write "total_tokens": "n/a", and "usage": 0.'
    content = json.dumps({"text": text, "usage": {"a_tokens": "n/a", "b_tokens": 120, "c_tokens": 1.5}}).encode()
    generator = random.Random(0)

    async def mended():
        async def chunks():
            ends = sorted(generator.sample(range(1, len(content)), 12))
            for start, end in zip([0, *ends], [*ends, len(content)], strict=True):
                yield content[start:end]

        return b"".join([chunk async for chunk in with_readable_counts(chunks())])

    for _ in range(50):
        expected = {"text": text, "usage": {"a_tokens": 0, "b_tokens": 120, "c_tokens": 0}}
        assert json.loads(asyncio.run(mended())) == expected
