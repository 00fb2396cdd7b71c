"""Replies that are a row of messages, each with a header that says what it is: gpt-oss, Muse Glimmer and Inkling."""

import re
from typing import Literal, NamedTuple

from airflow_compass.backends.reply_markers import FINAL_CHANNEL, any_of

MESSAGE_ENDS = ("<|end|>", "<|eom|>", "<|end_message|>")
HEADER_TOKENS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|message_model|>", "<|content_text|>")
HEADER_END = re.compile(r"<\|message\|>|<\|content_\w+\|>")

_HEADER = re.compile(
    r"\s*(?:<\|start\|> ?assistant)?(?: ?to=(?P<recipient>[^\s<]+))? ?"
    r"(?:<\|channel\|> ?(?P<channel>\w*)(?: to=(?P<late_recipient>[^\s<]+))?)?"
    r"(?: ?<\|constrain\|> ?\w*| \w+)? ?<\|message\|>"
    r"|\s*(?:<\|message_model\|>[\w.-]*)?<\|content_(?P<block>thinking|text|invoke_tool_\w+)\|>"
)
_UNFINISHED_HEADER = re.compile(
    r"\s*(?:<\|start\|> ?\w*)?(?: ?to=[^\s<]*)? ?(?:<\|channel\|> ?\w*(?: to(?:=[^\s<]*)?)? ?)?"
    r"(?:<\|constrain\|> ?\w*)?\Z|\s*<\|message_model\|>\Z"
)
_REPLY_ENDS = ("<|return|>", "<|call|>", "<|eot|>", "<|content_model_end_sampling|>")
_MESSAGE_END = re.compile(
    # Models sometimes start the next message without ending this one.
    any_of(MESSAGE_ENDS + _REPLY_ENDS) + r"|(?=<\|start\|>|<\|channel\|>|to=[^\s<]{1,80}<\|message\|>)"
)
# What is left of gpt-oss's headers when a server drops the special tokens, as in "analysisHm.assistantfinalLima".
_BARE_START = re.compile(r"\s*(?:assistant)?(?P<header>analysis|commentary)|\s*assistant(?=final)")
_BARE_HEADER = re.compile(r"assistant(?P<header>final|(?:analysis|commentary)(?: to=[\w.-]+)?)")
_BARE_UNFINISHED_ANALYSIS = re.compile(r"analysis[A-Z][a-z']*,? [A-Za-z]")

Kind = Literal["reasoning", "remark", "answer", "call"]


class ChannelMessage(NamedTuple):
    """One message of a reply."""

    kind: Kind
    """A remark is for the user, but the reply may go on after it."""
    header: str
    text: str
    is_closed: bool


def read_channels(text: str, *, starts_in_reasoning: bool) -> list[ChannelMessage] | None:
    """Return a reply's messages up to its answer or its first call, or None if it is not in such a format."""
    if _BARE_START.match(text):
        text = _with_special_tokens(text)
    if "<|" not in text:
        return None

    messages = []
    position = 0
    if not _HEADER.match(text):
        if _UNFINISHED_HEADER.match(text):
            return [ChannelMessage("reasoning", text, "", is_closed=False)]
        end = _MESSAGE_END.search(text)
        if not end or not (starts_in_reasoning or f"<|start|>assistant{FINAL_CHANNEL}" in text):
            return None
        if not _HEADER.match(text, end.end()):
            return None
        # The prompt held this message's header.
        messages.append(ChannelMessage("reasoning", "", text[: end.start()], is_closed=True))
        position = end.end()

    while header := _HEADER.match(text, position):
        end = _MESSAGE_END.search(text, header.end())
        body = text[header.end() : end.start() if end else None]
        messages.append(ChannelMessage(_kind(header), header[0], body, is_closed=end is not None))
        if not end or end[0] in _REPLY_ENDS or messages[-1].kind in ("answer", "call"):
            break
        position = end.end()
    return messages


def _kind(header: re.Match[str]) -> Kind:
    if block := header["block"]:
        if block == "thinking":
            return "reasoning"
        return "remark" if block == "text" else "call"
    recipient = header["recipient"] or header["late_recipient"]
    if recipient == "self":
        return "reasoning"
    if recipient not in (None, "user", "assistant"):
        return "call"
    if header["channel"] in (None, "final"):
        return "answer"
    return "remark" if header["channel"] == "commentary" else "reasoning"


def _with_special_tokens(text: str) -> str:
    """Put gpt-oss's special tokens back, unless the text may be an ordinary answer that starts with "analysis"."""
    if not _BARE_HEADER.search(text) and not _BARE_UNFINISHED_ANALYSIS.match(text):
        return text
    text = "assistant" + text.lstrip().removeprefix("assistant")
    restored = _BARE_HEADER.sub(r"<|end|><|start|>assistant<|channel|>\g<header><|message|>", text)
    return restored.removeprefix("<|end|>")
