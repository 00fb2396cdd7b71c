"""Taking a reply apart into reasoning, text and calls."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import partial

from airflow_compass.backends.call_formats.base import Block, Call, CallFormat, find_blocks
from airflow_compass.backends.call_formats.families import MARKED_FORMATS
from airflow_compass.backends.reasoning import SplitReply, cut_at_stop, split_reply
from airflow_compass.backends.reply_markers import REASONING_END, REASONING_START
from airflow_compass.records import Request, ToolCall
from airflow_compass.spec.models import ReasoningMarkers

_PRIVATE_USE_START = 0xF0000


def split_calls(
    text: str,
    request: Request,
    formats: Sequence[CallFormat] = MARKED_FORMATS,
    *,
    cut_off: bool = False,
    markers: ReasoningMarkers | None = None,
    starts_in_reasoning: bool = False,
    split_text: Callable[[str], SplitReply] | None = None,
) -> SplitReply:
    """Split the reply to a request with tools, as `split_reply` does, and move its calls from the answer to `calls`.

    A call that reasoning quotes is no call. The request's stops end the answer's text, but never a call. If `tool_call`
    is set in the result, the reply has the marker of a call that none of the formats can read.

    Args:
        text: What the model wrote, with its special tokens.
        request: What was asked.
        formats: The formats that count as calls.
        cut_off: Whether generation ended at the token limit.
        markers: The model's own markers of reasoning.
        starts_in_reasoning: Whether the prompt has already opened the reasoning.
        split_text: Tells reasoning from answer in place of `split_reply`, and applies no stops.
    """
    split_text = split_text or partial(split_reply, markers=markers, starts_in_reasoning=starts_in_reasoning)
    blocks = list(find_blocks(text, request.tools, formats, markers.end if markers else None))
    if not blocks:
        return cut_at_stop(split_text(text), request.decoding.stop)

    # Placeholders stand for the blocks during the split, so that a marker or a stop inside an argument means nothing.
    mark = next(character for character in map(chr, itertools.count(_PRIVATE_USE_START)) if character not in text)
    placeholder = re.compile(rf"{mark}(\d+){mark}")
    masked = _with_placeholders(text, blocks, mark)
    # The split takes all before the last stretch of reasoning for reasoning too, so calls there are kept from it.
    outside = _before_further_reasoning(markers, starts_in_reasoning=starts_in_reasoning)
    split = split_text(outside.sub(lambda stretch: placeholder.sub("", stretch[0]), masked))

    reasoning = split.reasoning
    if reasoning and split.ends_in_reasoning and not cut_off:
        # Gemma, Kimi and Qwen may go from their reasoning straight to their calls, and then end their turn.
        while reasoning.endswith(mark):
            reasoning = reasoning.rsplit(mark, 2)[0].rstrip()
    quoted = set(map(int, placeholder.findall(reasoning or "")))
    calls = [call for number, block in enumerate(blocks) if number not in quoted for call in block.calls]

    def as_written(match: re.Match[str]) -> str:
        block = blocks[int(match[1])]
        return text[block.start : block.end]

    answer = placeholder.sub("", split.answer)
    split = split._replace(
        reasoning=reasoning and placeholder.sub(as_written, reasoning),
        answer=answer.strip() if calls else answer,
        ends_in_reasoning=split.ends_in_reasoning and not calls,
        tool_call=split.tool_call and placeholder.sub(as_written, split.tool_call),
        calls=tuple(_as_record(call, request.call_id(position)) for position, call in enumerate(calls)),
    )
    split = cut_at_stop(split, request.decoding.stop)
    # The calls go on past a stop, so it has not ended the reply.
    return split._replace(stopped=False) if calls else split


def _before_further_reasoning(markers: ReasoningMarkers | None, *, starts_in_reasoning: bool) -> re.Pattern[str]:
    """Return the pattern of a stretch outside reasoning, after which the model starts to reason."""
    start, end = REASONING_START.pattern, REASONING_END.pattern
    if markers and markers.start and markers.start != markers.end:
        start, end = f"{start}|{re.escape(markers.start)}", f"{end}|{re.escape(markers.end)}"
    after = end if starts_in_reasoning else rf"\A|{end}"
    return re.compile(f"(?:{after})(?:(?!{start}|{end}).)*(?={start})", re.DOTALL)


def _with_placeholders(text: str, blocks: Sequence[Block], mark: str) -> str:
    pieces, position = [], 0
    for number, block in enumerate(blocks):
        pieces += [text[position : block.start], f"{mark}{number}{mark}"]
        position = block.end
    return "".join(pieces) + text[position:]


def _as_record(call: Call, call_id: str) -> ToolCall:
    record = ToolCall(id=call_id, name=call.name, arguments=call.arguments)
    if call.malformed is not None:
        record["malformed"] = call.malformed
    return record
