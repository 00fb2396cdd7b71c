"""How a local model's requests become tokens, and its tokens become replies."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_compass.backends.local.codec import TokenCodec
from airflow_compass.backends.reasoning import split_reply
from airflow_compass.records import PlannedModel
from airflow_compass.spec import ModelSpec
from tests.support import tiny

EXAMPLES = [("first " * 10, "A"), ("second " * 10, "B"), ("third " * 10, "C")]
BOS, EOS = 0, 1


def make_codec(frame="<s> $A", template=None, window=None):
    spec = ModelSpec(name="m", backend="transformers", model="m", chat=template is not None)
    planned = PlannedModel(spec=spec, ingredients={}, source="m", window=window)
    return TokenCodec(tiny.tokenizer(frame, template), planned, template_variables={})


@pytest.mark.parametrize(
    ("frame", "template", "text", "bos_count"),
    [
        ("<s> $A", None, "sky", 1),
        ("<s> $A", None, "<s>sky", 1),
        ("<s> $A </s>", None, "sky", 1),
        ("$A", None, "sky", 0),
        ("<s> $A", tiny.TEMPLATE, "sky", 1),
        ("$A", tiny.TEMPLATE, "sky", 1),
    ],
)
def test_a_prompt_has_at_most_one_bos_and_no_eos(frame, template, text, bos_count):
    [prompt] = make_codec(frame, template).encode([tiny.request(text, continuations="AB")])
    for tokens in (prompt.tokens, *prompt.sequences):
        assert tokens[:bos_count] == [BOS] * bos_count
        assert tokens.count(BOS) == bos_count
        assert tokens[-1] != EOS


def test_the_chat_template_is_applied_once_and_no_space_follows_it():
    codec = make_codec(template=tiny.TEMPLATE)
    [prompt] = codec.encode([tiny.request("sky", examples=[("sea", "A")], continuations="AB")])
    messages = [
        {"role": role, "content": text} for role, text in (("user", "sea"), ("assistant", "A"), ("user", "sky"))
    ]
    assert prompt.tokens == codec.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert prompt.continuations == ["A", "B"]


def test_without_a_chat_template_a_space_precedes_each_continuation():
    [prompt] = make_codec().encode([tiny.request("Answer:", continuations="AB")])
    assert prompt.continuations == [" A", " B"]


def test_a_template_that_prints_the_date_gives_the_same_prompt_every_day():
    [prompt] = make_codec(template="{{ strftime_now('%Y') }}{{ messages[0].content }}").encode([tiny.request("sky")])
    assert prompt.text == "2025sky"


def test_tokens_that_merge_across_the_join_are_scored(tmp_path):
    model = tiny.save_model(tmp_path)
    [reply] = tiny.answer(model, [tiny.request("The sky is ", continuations=["blue", "football"])])
    reference = tiny.Reference(model)
    assert reference.tokens("The sky is blue").shape == reference.tokens("The sky is ").shape
    for option in reply.options:
        assert option.tokens == 1
        assert option.logprob == pytest.approx(reference.loglikelihood("The sky is", f" {option.text}"), abs=1e-3)


@given(
    st.lists(st.sampled_from(["foot", "ball", " ", "\n", "1", "sky", ":", "é", "漢", "<s>", "  "]), max_size=80),
    st.lists(st.sampled_from(["ball", " ", "\n", "A", "2"]), min_size=1, max_size=4),
)
def test_tokenizing_only_the_tail_equals_tokenizing_the_whole(context_pieces, option_pieces):
    codec = make_codec("$A")
    context = "".join(context_pieces) or "x"
    [prompt] = codec.encode([tiny.request(context, continuations=["".join(option_pieces), "B"])])
    assert prompt.sequences == [codec.tokenizer(prompt.text + text).input_ids for text in prompt.continuations]


def test_an_overlong_prompt_loses_whole_examples_from_the_first_on():
    request = tiny.request("the question", examples=EXAMPLES)
    [whole] = make_codec().encode([request])
    [shortened] = make_codec(window=len(whole.tokens) + request.decoding.max_tokens - 1).encode([request])
    assert (whole.dropped_examples, shortened.dropped_examples) == (0, 1)
    assert shortened.text == whole.text[whole.text.index("second") :]


def test_a_prompt_that_cannot_fit_fails_without_affecting_the_others(tmp_path):
    requests = [tiny.request("sky"), tiny.request("sky", examples=EXAMPLES), tiny.request("long " * 40)]
    short, shortened, overlong = tiny.answer(tiny.save_model(tmp_path), requests, {"max_length": 40})
    assert (short.error, shortened.dropped_examples, shortened.text) == (None, 3, short.text)
    assert "window of 40 tokens" in overlong.error
    assert not overlong.retryable


def test_a_stop_ends_generation_at_once(tmp_path):
    model = tiny.save_model(tmp_path)
    [full] = tiny.answer(model, [tiny.request("sky", max_tokens=60)])
    stop = next(character for character in full.text[5:] if character.isascii() and character not in full.text[:5])
    [stopped] = tiny.answer(model, [tiny.request("sky", max_tokens=60, stop=[stop])])
    assert stopped.text == full.text.partition(stop)[0]
    assert stopped.reply_tokens < full.reply_tokens
    assert (full.cut_off, stopped.cut_off) == (True, False)


def test_reasoning_that_the_template_opened_is_no_answer_until_closed():
    codec = make_codec(template="{{ messages[0].content }}<think>\n")
    [prompt] = codec.encode([tiny.request("sky", stop=["Question"])])

    def tokens(text):
        return codec.tokenizer(text, add_special_tokens=False).input_ids

    has_reached_stop = codec.make_stop_check(prompt)
    assert not has_reached_stop(tokens("it is 4. Question"))
    assert has_reached_stop(tokens("it is 4</think>4 Question"))
    unclosed = codec.generated_reply(prompt, tokens("it is 4"), has_end_token=False)
    assert (unclosed.text, unclosed.reasoning, unclosed.cut_off) == ("", "it is 4", True)


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        (" 4\n\nmore", None, " 4"),
        ("<think>a\n\nb</think>\n\n4\n\nmore", "a\n\nb", "4"),
        ("a</think>4", "a", "4"),
        ("<think>it is 4", "it is 4", ""),
        ("<think>a</think>4<think>or 5", "a\nor 5", "4"),
        ("[THINK]a[/THINK]4", "a", "4"),
    ],
)
def test_stops_apply_only_after_the_reasoning(text, reasoning, answer):
    split = split_reply(text, stops=["\n\n"])
    assert (split.reasoning, split.answer) == (reasoning, answer)
