"""Replies of local models in each family's format, from tiny models that are scripted to give them."""

import json
from pathlib import Path

import pytest

from airflow_compass.backends import open_backend
from airflow_compass.backends.local.codec import TokenCodec
from airflow_compass.errors import InputError
from airflow_compass.records import Access, PlannedModel
from airflow_compass.spec import ModelSpec
from tests.support import tiny
from tests.support.scripted_models import CHATML_TOKENS, FAMILIES, THOUGHT, chat_template, chatml, save_scripted_model

HARMONY = FAMILIES["gpt-oss"]
OWN_TOKENS = ["<|muse|>", "<|say|>"]
OWN_MARKERS = {"start": "<|muse|>", "end": "<|say|>"}
SWITCHED = chatml("{% if enable_thinking is false %}<think></think>{% else %}<think>\n{% endif %}")
OFF_BY_DEFAULT = "{% if enable_thinking %}<|think|>{% endif %}" + chatml()
STRIPS_HISTORY = "{# Earlier turns lose what precedes MARKER #}" + chatml()
RESPONSE_TEMPLATE = {
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "thinking": {"open_pattern": r"<\|muse\|>\d*", "close": "<|say|>"},
        "tool_calls": {"open": "<|do|>", "close": "<|done|>", "content": "json", "repeats": True},
        "content": {"close": "<|im_end|>"},
    },
}


def save(folder, reply=("Lima",), tokens=(), template=None, *, eos="<|im_end|>", chat=True, **tokenizer_settings):
    return save_scripted_model(
        folder,
        reply=list(reply),
        special_tokens=[*CHATML_TOKENS, *tokens],
        template=(template or chatml()) if chat else None,
        eos=eos,
        **tokenizer_settings,
    )


def ask(model, *, options=None, reasoning="auto", **decoding):
    [reply] = tiny.answer(
        model, [tiny.request("Peru?", **{"max_tokens": 40, **decoding})], options, reasoning=reasoning
    )
    return reply


def plan(model, options=None, **keys):
    spec = ModelSpec(name="m", backend="transformers", model=model, options=options or {}, **keys)
    return open_backend(spec, Access()).resolve()


@pytest.mark.parametrize("name", FAMILIES)
def test_only_the_answer_counts_and_no_stop_ends_the_reasoning(tmp_path, name):
    family = FAMILIES[name]
    script = family.arguments["reply"]
    whole, stopped, cut_off = tiny.answer(
        family.save(tmp_path),
        [
            tiny.request("Peru?", max_tokens=40, stop=["\n\n", "Cusco"]),
            tiny.request("Peru?", max_tokens=40, stop=["ma"]),
            tiny.request("Peru?", max_tokens=script.index(THOUGHT[-1]) + 1),
        ],
    )
    assert (whole.error, whole.reasoning, whole.text) == (None, family.reasoning, family.answer)
    assert (whole.finish_reason, whole.cut_off) == ("stop", False)
    assert "".join(script).startswith(whole.raw)
    assert "Lima" in whole.raw
    assert stopped.text == "Li"
    assert "Lima" in script[stopped.reply_tokens - 1]
    assert (cut_off.error, cut_off.reasoning, cut_off.text) == (None, family.reasoning, "")
    assert (cut_off.finish_reason, cut_off.cut_off) == ("length", True)


def test_a_plain_reply_has_no_raw_text(tmp_path):
    reply = ask(save(tmp_path))
    assert (reply.text, reply.reasoning, reply.raw, reply.finish_reason) == ("Lima", None, None, "stop")


def test_a_line_break_before_the_reasoning_is_no_stop(tmp_path):
    assert ask(FAMILIES["glm"].save(tmp_path), stop=["\n"]).text == "Lima"


def test_a_tag_that_the_prompt_asks_for_stays_in_the_answer(tmp_path):
    model = save(tmp_path, ["<answer>Lima</answer>"], template="{# <answer> #}" + chatml())
    asked, unasked = tiny.answer(model, [tiny.request("Peru? Use <answer> tags."), tiny.request("Peru?")])
    assert (asked.text, unasked.text) == ("<answer>Lima</answer>", "Lima")


@pytest.mark.parametrize(
    ("reply", "markers"),
    [
        (["<|muse|>", *THOUGHT, "<|say|>", "Lima"], OWN_MARKERS),
        ([*THOUGHT, "<|say|>", "Lima"], {"end": "<|say|>"}),
        (
            ["## Thinking", *THOUGHT, "## Final", " Response", "\n\nLima"],
            {"start": "## Thinking", "end": "## Final Response"},
        ),
    ],
)
@pytest.mark.parametrize("chat", [True, False])
def test_a_users_markers_may_be_tokens_or_text(tmp_path, reply, markers, chat):
    model = save(tmp_path, [*reply, "\n\n", "More"], OWN_TOKENS, chat=chat)
    reply = ask(model, reasoning=markers, stop=["\n\n"])
    assert (reply.reasoning, reply.text) == ("".join(THOUGHT), "Lima")
    assert "More" not in reply.raw


def test_known_formats_are_split_even_without_room_to_reason(tmp_path):
    assert ask(HARMONY.save(tmp_path), reasoning=False).text == "Lima"


def test_a_tag_that_the_template_opens_is_closed_by_its_end_tag(tmp_path):
    reply = ask(save(tmp_path, ["Not Cusco.", "</thought>", "Lima"], template=chatml("<thought>\n")))
    assert (reply.reasoning, reply.text) == ("Not Cusco.", "Lima")


def test_the_checkpoints_response_template_splits_its_replies(tmp_path):
    def reply_of(name, script, **decoding):
        tokens = [*OWN_TOKENS, "<|do|>", "<|done|>"]
        return ask(save(tmp_path / name, script, tokens, response_template=RESPONSE_TEMPLATE), **decoding)

    script = ["<|muse|>", "1", *THOUGHT, "<|say|>", "Lima", "\n\n", "More"]
    whole = reply_of("whole", script, stop=["\n\n"])
    assert (whole.error, whole.reasoning, whole.text) == (None, "".join(THOUGHT), "Lima")
    cut_off = reply_of("cut-off", script, max_tokens=5)
    assert (cut_off.error, cut_off.text, cut_off.cut_off) == (None, "", True)
    assert reply_of("code", ["    return 1\n"]).text == "    return 1\n"
    assert "tool call" in reply_of("call", ["<|do|>", '{"name": "search"}', "<|done|>"]).error
    assert "response_template" in reply_of("broken", ["<|do|>", '{"name', "<|done|>"]).error


@pytest.mark.parametrize(
    "reply",
    [
        ["<|muse|>", "Not Cusco.", "<|say|>", "Lima"],
        ["Not Cusco.", "<|muse|>", "Lima"],
        ["<|muse|>", "It is \\boxed{4}."],
        ["Not Cusco.", "<|muse|>", "\n\n", "Lima"],
    ],
)
def test_a_special_token_that_nothing_explains_fails_the_sample(tmp_path, reply):
    failed = ask(save(tmp_path, reply, OWN_TOKENS), stop=["\n\n"])
    assert (failed.text, failed.retryable) == ("", False)
    assert all(words in failed.error for words in ("<|muse|>", "reasoning:", "generation.stop"))
    assert "<|muse|>" in failed.raw


def test_such_a_token_can_be_named_as_a_stop(tmp_path):
    reply = ask(save(tmp_path, ["Lima", "<|muse|>", "Quito"], OWN_TOKENS), stop=["<|muse|>"])
    assert (reply.error, reply.text, reply.reply_tokens) == (None, "Lima", 2)


@pytest.mark.parametrize(
    ("reply", "chat"),
    [
        (["<s>", "Li", "<pad>", "m", "<unk>", "a"], True),
        (["Lima", "<|muse|>", "\n", "<|say|>"], True),
        (["Lima", "<s>", "Quito"], True),
        (["Lima", "<|endoftext|>", "Quito"], True),
        (["Lima", "<|im_start|>", "user\nAnd Chile?"], True),
        (["<think>", "a", "<|muse|>", "b", "</think>", "Lima"], True),
        (["Lima", "<|muse|>", "Another document"], False),
        (["<|muse|>", "Lima"], False),
    ],
)
def test_a_harmless_token_neither_fails_nor_joins_two_texts(tmp_path, reply, chat):
    named = {"bos_token": "<s>", "pad_token": "<pad>", "unk_token": "<unk>"}
    model = save(tmp_path, reply, [*OWN_TOKENS, "<|endoftext|>", *named.values()], chat=chat, **named)
    reply = ask(model)
    assert (reply.error, reply.text, reply.cut_off) == (None, "Lima", False)


def test_a_special_token_that_is_spelled_out_is_ordinary_text(tmp_path):
    script = ["Use <|muse|> or <tool_call> or <|im_end|>", " here"]
    assert ask(save(tmp_path, script, [*OWN_TOKENS, "<tool_call>"])).text == "".join(script)


@pytest.mark.parametrize(
    ("family", "reply"),
    [
        ("gpt-oss", ["<|channel|>", "commentary to=functions.search ", "<|constrain|>", "json", "<|message|>", "{}"]),
        ("gemma-4", ["<|channel>", "thought\nLook it up.", "<|tool_call>", "call:search{}", "<tool_call|>"]),
        ("command", ["<|START_THINKING|>", "Hm.", "<|END_THINKING|>", "<|START_ACTION|>", "search", "<|END_ACTION|>"]),
        ("magistral", ["I will look.", "[TOOL_CALLS]", "search", "[ARGS]", "{}"]),
    ],
)
def test_a_tool_call_is_refused_by_name(tmp_path, family, reply):
    failed = ask(FAMILIES[family].save(tmp_path, reply=reply))
    assert (failed.text, failed.retryable) == ("", False)
    assert "tool call" in failed.error
    assert "search" in failed.error


def test_plain_tags_are_a_call_only_where_the_template_knows_them(tmp_path):
    script = ['<tool_call>{"name": "search"}</tool_call>']
    assert "tool call" in ask(save(tmp_path / "own", script, template="{# <tool_call> #}" + chatml())).error
    assert ask(save(tmp_path / "other", script)).text == script[0]


@pytest.mark.parametrize(
    ("turn_end", "is_token"), [("<|end|>", True), ("<end_of_turn>", True), ("[e~[", True), ("<|stop|>", False)]
)
def test_the_templates_end_of_turn_ends_the_reply(tmp_path, turn_end, is_token):
    template = chat_template("ROLE: ", f"{turn_end}\n", "assistant: ")
    model = save(tmp_path, ["Lima", turn_end, "\nuser: And Chile?"], [turn_end] if is_token else [], template)
    reply = ask(model)
    assert (reply.text, reply.reply_tokens, reply.finish_reason) == ("Lima", 2, "stop")
    assert "reply_format" in plan(model).ingredients


def test_the_end_of_the_final_message_ends_a_reply_in_channels(tmp_path):
    script = [*HARMONY.arguments["reply"], "<|end|>"]
    reply = ask(HARMONY.save(tmp_path, reply=[*script, "<|start|>", "user", "<|message|>", "And Chile?"]))
    assert (reply.text, reply.reply_tokens, reply.cut_off) == ("Lima", len(script), False)


@pytest.mark.parametrize(
    ("template", "keys", "ending"),
    [
        (chatml(), {}, "assistant\n"),
        (chatml("<think>\n"), {}, "assistant\n<think>\n\n</think>\n\n"),
        (chatml("<thought>"), {}, "assistant\n<thought></thought>"),
        (chatml("<|channel>thought\n"), {}, "assistant\n<|channel>thought\n<channel|>"),
        (SWITCHED, {}, "assistant\n<think></think>"),
        (SWITCHED, {"options": {"chat_template_kwargs": {"enable_thinking": True}}}, "assistant\n<think></think>"),
        (STRIPS_HISTORY.replace("MARKER", "</think>"), {}, "assistant\n<think>\n\n</think>\n\n"),
        (STRIPS_HISTORY.replace("MARKER", "</seed:think>"), {}, "assistant\n<seed:think></seed:think>"),
        (HARMONY.arguments["template"], {}, "<|start|>assistant<|channel|>final<|message|>"),
        (FAMILIES["muse-glimmer"].arguments["template"], {}, "<|start|>assistant to=user<|message|>"),
        (FAMILIES["glm"].arguments["template"], {}, "<|assistant|><think></think>"),
        (FAMILIES["kimi-k3"].arguments["template"], {}, "<|close|>think<|sep|><|open|>response<|sep|>"),
        (chat_template("ROLE<|START_RESPONSE|>", "\n", "assistant"), {}, "assistant<|START_RESPONSE|>"),
        (chatml(), {"reasoning": OWN_MARKERS}, "assistant\n<|muse|><|say|>"),
        (chatml("<|muse|>"), {"reasoning": OWN_MARKERS}, "assistant\n<|muse|><|say|>"),
        (chatml(), {"reasoning": {"end": "<|say|>"}}, "assistant\n<|say|>"),
    ],
)
def test_options_are_scored_where_the_answer_starts(tmp_path, template, keys, ending):
    model = tiny.save_model(tmp_path, template=template)
    [reply] = tiny.answer(model, [tiny.request("Peru?", continuations="AB")], **keys)
    assert reply.prompt.endswith(ending)
    reference = tiny.Reference(model, templated=True)
    expected = reference.loglikelihood(reply.prompt, "A") - reference.loglikelihood(reply.prompt, "B")
    assert reply.options[0].logprob - reply.options[1].logprob == pytest.approx(expected, abs=1e-3)


def test_thinking_stays_on_for_generation(tmp_path):
    assert ask(save(tmp_path, template=SWITCHED)).prompt.endswith("<think>\n")


def test_plan_refuses_reasoning_whose_end_it_cannot_know(tmp_path):
    model = save(tmp_path, template=chatml("<|begin_of_thought|>\n"))
    with pytest.raises(InputError, match=r"<\|begin_of_thought\|>.*reasoning: \{start"):
        plan(model)
    assert plan(model, reasoning={"start": "<|begin_of_thought|>", "end": "<|end_of_thought|>"}).reasons


@pytest.mark.parametrize(
    ("template", "variables", "reasons"),
    [
        (chatml(), {}, False),
        (chatml("<think>\n"), {}, True),
        (chatml("<think>\n"), {"enable_thinking": False}, True),
        (SWITCHED, {}, True),
        (SWITCHED, {"enable_thinking": False}, False),
        (OFF_BY_DEFAULT, {}, False),
        (OFF_BY_DEFAULT, {"enable_thinking": True}, True),
        (STRIPS_HISTORY.replace("MARKER", "</think>"), {}, True),
        (HARMONY.arguments["template"], {}, True),
        ("{% generation %}" + chatml("<think>") + "{%- endgeneration %}", {}, True),
        ("{{ raise_exception('Start with a system message.') }}", {}, False),
    ],
)
def test_plan_sees_whether_the_model_will_reason(tmp_path, template, variables, reasons):
    planned = plan(
        save(tmp_path, tokens=["<think>", "</think>"], template=template), {"chat_template_kwargs": variables}
    )
    assert planned.reasons == reasons
    # The others are asked and read as ever, and so keep their cached replies.
    assert ("reply_format" in planned.ingredients) == reasons


@pytest.mark.parametrize("name", ["gemma-4", "seed-oss", "command", "minimax-m3"])
def test_a_format_that_only_the_tokenizer_shows_enters_the_fingerprint(tmp_path, name):
    assert "reply_format" in plan(FAMILIES[name].save(tmp_path)).ingredients


def test_an_end_of_turn_that_the_generation_config_lists_leaves_the_fingerprint_alone(tmp_path):
    model = save(tmp_path, eos="<|endoftext|>")
    assert "reply_format" in plan(model).ingredients
    vocabulary = json.loads(Path(model, "tokenizer.json").read_text())["model"]["vocab"]
    Path(model, "generation_config.json").write_text(json.dumps({"eos_token_id": [0, vocabulary["<|im_end|>"]]}))
    assert "reply_format" not in plan(model).ingredients


@pytest.mark.parametrize("repeated", ["a\n\n", "</think><think>\n\n", "</think>\n\n\n\n"])
def test_the_stop_check_decodes_a_bounded_number_of_tokens_for_each_new_one(repeated):
    tokenizer = tiny.tokenizer(template=chatml("<think>"))
    spec = ModelSpec(name="m", backend="transformers", model="m", chat=True)
    codec = TokenCodec(tokenizer, PlannedModel(spec=spec, ingredients={}, source="m"), {})
    [prompt] = codec.encode([tiny.request("Peru?", stop=["\n\n"])])
    reply = tokenizer(repeated * 4000, add_special_tokens=False).input_ids[:4000]
    decoded_lengths = []
    decode = tokenizer.decode
    tokenizer.decode = lambda tokens: decoded_lengths.append(len(tokens)) or decode(tokens)

    has_ended = codec.make_stop_check(prompt)
    # A reply that ends inside a marker has that marker's first characters as its answer, but never a stop.
    assert not any(has_ended(reply[:length]) for length in range(1, len(reply)))
    assert sum(decoded_lengths) < 100 * len(reply)
