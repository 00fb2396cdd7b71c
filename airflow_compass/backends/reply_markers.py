"""The markers with which families of models set reasoning, answers and tool calls apart. Most are special tokens."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class MarkerPair(NamedTuple):
    """What opens and what closes a model's reasoning."""

    start: str
    end: str
    answer_start: str = ""
    """What the model then writes before its answer."""


FINAL_CHANNEL = "<|channel|>final<|message|>"

KNOWN_PAIRS = (
    MarkerPair("<think>", "</think>"),
    MarkerPair("<thinking>", "</thinking>"),
    MarkerPair("[THINK]", "[/THINK]"),  # Magistral
    MarkerPair("<|channel|>analysis<|message|>", f"<|end|><|start|>assistant{FINAL_CHANNEL}"),  # gpt-oss
    MarkerPair("<|channel>thought\n", "<channel|>"),  # Gemma 4
    MarkerPair("<seed:think>", "</seed:think>"),  # Seed-OSS
    MarkerPair("◁think▷", "◁/think▷"),  # Kimi-VL and Kimi-Dev
    MarkerPair("<|open|>think<|sep|>", "<|close|>think<|sep|>", "<|open|>response<|sep|>"),  # Kimi K3
    MarkerPair("<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>"),  # Command
    MarkerPair("<mm:think>", "</mm:think>"),  # MiniMax M3
    MarkerPair("<ifm|think>", "</ifm|think>"),  # K2 Horizon, at its three efforts
    MarkerPair("<ifm|think_fast>", "</ifm|think_fast>"),
    MarkerPair("<ifm|think_faster>", "</ifm|think_faster>"),
    MarkerPair("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),  # PLaMo 3
    MarkerPair("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>"),  # Inkling
)
GRANITE_PAIR = MarkerPair("Here is my thought process:", "Here is my response:")
"""Any model may write such words, so they are markers only where both stand, or where the template asks for them."""

ANSWER_STARTS = ("<|START_RESPONSE|>", "<|START_TEXT|>", "<|open|>response<|sep|>")
ANSWER_ENDS = ("<|END_RESPONSE|>", "<|END_TEXT|>", "<|close|>response<|sep|>", "<|close|>message<|sep|>")

TOOL_CALL_STARTS = (
    "<|tool_call>",
    "<|tool_call|>",
    "<|tool_call_start|>",
    "<|tool_calls_section_begin|>",
    "<|tool_call_begin|>",
    "<|open|>tools<|sep|>",
    "<|START_ACTION|>",
    "<|action_start|>",
    "<|python_tag|>",
    "<|python_start|>",
    "<|tools_prefix|>",
    "<|plamo:begin_tool_requests:plamo|>",
    "<｜tool▁calls▁begin｜>",
    "<｜tool_calls_begin｜>",
    "<｜DSML｜",
    "[TOOL_CALLS]",
    "<seed:tool_call>",
    "<minimax:tool_call>",
    "]<]minimax[>[",
    "<ifm|tool_calls>",
    "<longcat_tool_call>",
    "<dots_function_call>",
    "<start_function_call>",
)
PLAIN_TOOL_CALL_STARTS = ("<tool_call>", "<tool_calls>", "<function_call>", "<function_calls>")
"""A prompt can ask any model for such tags, so they are calls only for a checkpoint that has them as its own."""


def any_of(texts: Iterable[str]) -> str:
    """Return a pattern that matches any of the texts, and prefers the longest. Without texts, it matches nothing."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


# Hunyuan's tags carry a suffix that differs between checkpoints, and Gemma may leave out its channel's name.
REASONING_START = re.compile(any_of(pair.start for pair in KNOWN_PAIRS) + r"|<think:\w+>|<\|channel>(?:thought)?")
REASONING_END = re.compile(any_of(pair.end for pair in KNOWN_PAIRS) + r"|</think:\w+>")
