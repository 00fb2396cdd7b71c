"""How a reply that comes as text, from an API or a file, is split into reasoning, answer and tool calls."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_compass.backends.reasoning import opens_reasoning, split_reply
from airflow_compass.opencompass.prediction_replies import parse_reply
from airflow_compass.spec.models import ReasoningMarkers

ANALYSIS = "<|channel|>analysis<|message|>"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
HEADINGS = ReasoningMarkers(start="## Thinking", end="## Final Response")
CALL = '<|channel|>commentary to=functions.search <|constrain|>json<|message|>{"q": "Peru"}'

# What stands before the reasoning, between it and the answer, and after the answer.
FORMATS = [
    ("<think>\n", "\n</think>\n\n", ""),
    ("[THINK]", "[/THINK]", ""),
    (ANALYSIS, FINAL, "<|return|>"),
    (f"<|start|>assistant{ANALYSIS}", FINAL, "<|end|><|start|>user<|message|>And Chile?"),
    (ANALYSIS, "<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>", ""),
    (ANALYSIS, "<|channel|>final<|message|>", ""),
    (ANALYSIS, "<|end|><|start|>assistant<|channel|>commentary<|message|>", ""),
    ("analysis", "assistantfinal", ""),
    ("assistantanalysis", "assistantfinal", ""),
    ("<|channel>thought\n", "<channel|>", ""),
    ("<seed:think>", "</seed:think>", ""),
    ("◁think▷", "◁/think▷", ""),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>", "<|close|>response<|sep|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_TEXT|>", "<|END_TEXT|>"),
    ("<mm:think>", "</mm:think>", ""),
    ("<think:6124c78e>", "</think:6124c78e>", ""),
    ("<think>", "\n</think>\n\n<response>\n", "\n</response>\n"),
    ("Here's my thought process:\n", "\nHere is my response:\n", ""),
    (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", "<|eot|>"),
    ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>", "<|end_message|>"),
]


@pytest.mark.parametrize(("start", "middle", "end"), FORMATS)
def test_only_the_answer_is_kept_and_a_stop_applies_only_there(start, middle, end):
    thought = "Not Cusco.\n\nNor \\boxed{4}."
    split = split_reply(f"{start}{thought}{middle}Lima{end}", ["\n\n"])
    assert (split.reasoning, split.answer, split.stopped, split.lacks_opening) == (thought, "Lima", False, False)
    assert split_reply(f"{start}{thought}{middle}Lima\n\nMore{end}", ["\n\n"])[1:3] == ("Lima", True)


@pytest.mark.parametrize(
    "text",
    [
        f"{ANALYSIS}It is \\boxed{{4}}",
        f"{ANALYSIS}It is \\boxed{{4}}<|end|><|start|>assistant<|channel|>fin",
        "analysisWe get \\boxed{4}",
        "<|channel>thought\nIt is \\boxed{4}",
        "<seed:think>It is \\boxed{4}",
        "<|START_THINKING|>It is \\boxed{4}",
        "It is \\boxed{4}<|close|>think<|sep|><|open|>response",
    ],
)
def test_reasoning_that_was_cut_off_leaves_no_answer(text):
    split = split_reply(text)
    assert split.answer == ""
    assert "\\boxed{4}" in split.reasoning


@pytest.mark.parametrize(
    "text",
    [
        "analysis",
        "analysis shows that the assistant is final",
        "analysisResult = run()",
        "commentary",
        "finalAnswer",
        "thought\nfor food",
        " to=4",
        "<|start|> opens a message, <|channel|> names a channel, and <|message|> follows it.<|end|>",
        "Mistral writes [TOOL_CALLS] before a call.",
        '<tool_call>{"name": "search"}</tool_call>',
        "Here is my thought process: 2 and 2 make 4.",
        "<response>4</response>",
        "<answer>4</answer>",
        "  indented <| code |>\n",
    ],
)
def test_an_ordinary_answer_is_left_whole(text):
    split = split_reply(text)
    assert (split.reasoning, split.answer, split.tool_call) == (None, text, None)


@pytest.mark.parametrize("answer", ["<answer>\n4\n</answer>", "<response>\n  <code>4</code>\n</response>"])
def test_tags_that_a_prompt_may_have_asked_for_stay_in_the_answer(answer):
    assert split_reply(f"<think>a</think>\n{answer}").answer == answer


@pytest.mark.parametrize("closing", ["</think>", "<channel|>", "</mm:think>", FINAL])
def test_a_closing_marker_alone_shows_that_the_prompt_opened_the_reasoning(closing):
    split = split_reply(f"Not Cusco.{closing}Lima")
    assert (split.reasoning, split.answer, split.lacks_opening) == ("Not Cusco.", "Lima", True)


@pytest.mark.parametrize("ending", ["<think>\n", ANALYSIS, "<|channel>thought\n", "<think:ab12>", "## Thinking\n\n"])
def test_a_prompt_can_open_the_reasoning(ending):
    assert opens_reasoning(f"Peru?{ending}", HEADINGS)
    assert not opens_reasoning(f"{ending}Peru?", HEADINGS)


@pytest.mark.parametrize(
    ("markers", "text", "reasoning", "answer"),
    [
        (HEADINGS, "## Thinking\na\n\nb\n## Final Response\n4\n\nmore", "a\n\nb", "4"),
        (HEADINGS, "## Thinking\nit is 4", "it is 4", ""),
        (HEADINGS, "## Thinking\na</think>b", "a</think>b", ""),
        (HEADINGS, "a## Final Response 4", "a", "4"),
        (HEADINGS, "4", None, "4"),
        (HEADINGS, "<think>a</think>4", "a", "4"),
        (ReasoningMarkers(end="Answer:"), "a\n\nb Answer: 4", "a\n\nb", "4"),
        (ReasoningMarkers(end="Answer:"), "it is 4", "it is 4", ""),
        (ReasoningMarkers(start="---", end="---"), "---a---4", "a", "4"),
        (ReasoningMarkers(start="---", end="---"), "---it is 4", "it is 4", ""),
        (ReasoningMarkers(start="(.*", end="[x]"), "(.*a[x]4", "a", "4"),
    ],
)
def test_a_users_markers(markers, text, reasoning, answer):
    assert split_reply(text, ["\n\n"], markers=markers)[:2] == (reasoning, answer)


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"{ANALYSIS}Look it up.<|end|><|start|>assistant{CALL}<|call|>",
        " to=browser.search<|channel|>analysis json<|message|>{}",
        'analysisLook it up.assistantcommentary to=functions.search json{"q": "Peru"}',
        "<|channel>thought\nLook it up.<channel|><|tool_call>call:search{}<tool_call|>",
        "<|open|>response<|sep|><|close|>response<|sep|><|open|>tools<|sep|>search",
        "[TOOL_CALLS]search[ARGS]{}",
    ],
)
def test_a_tool_call_is_set_apart(text):
    split = split_reply(text)
    assert split.answer == ""
    assert "search" in split.tool_call


@given(st.sampled_from(FORMATS), *[st.text("ab4 \n.<|", max_size=12)] * 2)
def test_splitting_an_answer_again_changes_nothing(parts, thought, written):
    start, middle, end = parts
    answer = split_reply(start + thought + middle + written + end).answer
    assert split_reply(answer)[:2] == (None, answer)


def test_recorded_replies_are_split_and_kept_raw(project):
    replies = [
        f"{ANALYSIS}Not 5.{FINAL}4",
        "## Thinking\nNot 4.\n## Final Response\n5",
        f"{ANALYSIS}It is \\boxed{{6}}",
        "7",
        CALL,
    ]
    model = project.recorded(replies, dataset="sums") | {"reasoning": HEADINGS.model_dump()}
    project.run(models=[model], datasets=[project.sums(5)])
    samples = project.samples()
    assert [sample["status"] for sample in samples] == ["correct", "correct", "unanswered", "correct", "failed"]
    assert [sample.get("raw") for sample in samples[:4]] == [*replies[:3], None]
    assert "tool call" in samples[4]["error"]


def test_an_imported_prediction_is_split():
    assert parse_reply({"prediction": "analysisNot 5.assistantfinal4"}).text == "4"
    reply = parse_reply({"prediction": "## Thinking a ## Final Response 4"}, HEADINGS)
    assert (reply.reasoning, reply.text, reply.raw) == ("a", "4", "## Thinking a ## Final Response 4")
