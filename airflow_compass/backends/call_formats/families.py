"""The formats in which families of models write their calls."""

import re
from collections.abc import Sequence
from dataclasses import replace

from airflow_compass.backends.call_formats.base import Call, CallFormat, expect
from airflow_compass.backends.call_formats.json_calls import (
    arguments_after,
    read_keyed_by_name,
    read_value,
    read_values,
)
from airflow_compass.backends.call_formats.literal_calls import read_gemma, read_python
from airflow_compass.backends.call_formats.xml_calls import (
    MINIMAX,
    NAMESPACE,
    read_function,
    read_glm,
    read_invoke,
    read_kimi_k3,
    read_minimax_m3,
)
from airflow_compass.backends.reply_markers import any_of
from airflow_compass.digest import digest
from airflow_compass.records import Tool, ToolCall

_NAME = r"([^\s<>\[\]{}]+)"
_JSON_START = re.compile(r"\s*(?:\[\s*)?\{")
_OPTIONAL_PYTHON_END = re.compile(r"(?:\s*<\|python_end\|>)?")
_read_named_mistral_call = arguments_after(rf"\s*{_NAME}\s*(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?")


def _read_mistral(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Read a list of calls, or one name and its arguments, as tokenizers write them from version 11 on."""
    read = read_value if _JSON_START.match(text, position) else _read_named_mistral_call
    return read(text, position, tools)


def _read_llama(text: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
    """Read JSON or Python. From Llama 3.2 on, a model writes either, whichever its template shows."""
    read = read_values if _JSON_START.match(text, position) else read_python
    calls, position = read(text, position, tools)
    return calls, expect(_OPTIONAL_PYTHON_END, text, position).end()


def _mistral_id(call: ToolCall, number: int) -> str:
    return call["id"] if re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]) else digest(call["id"])[:9]


def _kimi_id(call: ToolCall, number: int) -> str:
    """The id is all that Kimi's templates show of a call's name."""
    return f"functions.{call['name']}:{number}"


def _in_section(section: str, call: str) -> str:
    """Return the pattern that opens a call, or the section around several calls along with its first."""
    return rf"{section}(?:\s*{call})?|{call}"


HERMES = CallFormat("hermes", r"<(?:longcat_)?tool_call>", read_value, r"</(?:longcat_)?tool_call>")
FUNCTION_TAGS = CallFormat(
    "function_tags",
    # Qwen3-Coder often leaves out the outer tag.
    r"<(?:seed:)?tool_call>|(?<![<:]tool_call>)(?<![<:]tool_call>\n)(?=<function=[^<>\s]+>\s*(?:<|\Z))",
    read_function,
    r"</(?:seed:)?tool_call>",
)
GLM = CallFormat("glm", "<tool_call>", read_glm, "</tool_call>", turn_ends=("<|observation|>",))
MISTRAL = CallFormat("mistral", r"\[TOOL_CALLS\]", _read_mistral, history_id=_mistral_id)
INVOKE_TAGS = CallFormat(
    "invoke_tags",
    # DeepSeek from V3.2 on, MiniMax M2, and Muse Glimmer, whose calls are messages of their own.
    _in_section(
        r"(?:(?:<\|start\|>assistant)? to=[^\s<]+<\|message\|>\s*)?"
        r"<(?:｜DSML｜ ?\w*calls|minimax:tool_call|atem:function_calls)>",
        r"<(?:｜DSML｜ ?|atem:)?invoke name=",
    ),
    read_invoke,
    rf"</{NAMESPACE}invoke>(?:\s*</{NAMESPACE}\w*calls?>(?:<\|eom\|>)?)?",
)
_OTHER_MARKED_FORMATS = (
    MISTRAL,
    INVOKE_TAGS,
    CallFormat(
        "harmony",
        r"(?:<\|start\|> ?assistant)?(?:<\|channel\|> ?\w+)? ?to=(?!(?:self|user|assistant)\b)"
        r"(?=[^\s<]+(?: ?\w* ?<\|(?:channel|constrain|message)\|>)|(?<=\w to=)functions\.[\w.-]* ?\w*\Z)",
        arguments_after(rf"(?:functions\.)?{_NAME}(?: ?<\|channel\|> ?\w+)? ?(?:<\|constrain\|> ?)?\w* ?<\|message\|>"),
        r"(?=<\|call\|>)|<\|end\|>",
        turn_ends=("<|call|>",),
    ),
    CallFormat(
        "deepseek",
        _in_section("<｜tool[▁_]calls[▁_]begin｜>", "<｜tool[▁_]call[▁_]begin｜>"),
        arguments_after(rf"(?:function<｜tool▁sep｜>(?=\S+\s*```))?{_NAME}(?:<｜tool▁sep｜>|\s*```json)"),
        r"(?:```\s*)?<｜tool[▁_]call[▁_]end｜>(?:\s*<｜tool[▁_]calls[▁_]end｜>)?",
    ),
    CallFormat(
        "kimi",
        _in_section(r"<\|tool_calls_section_begin\|>", r"<\|tool_call_begin\|>"),
        arguments_after(r"\s*(?:functions\.)?([^\s<]+):\d+\s*<\|tool_call_argument_begin\|>"),
        r"<\|tool_call_end\|>(?:\s*<\|tool_calls_section_end\|>)?",
        history_id=_kimi_id,
    ),
    CallFormat(
        "kimi_k3",
        _in_section(r"<\|open\|>tools<\|sep\|>", r"<\|open\|>call tool="),
        read_kimi_k3,
        r"<\|close\|>call<\|sep\|>(?:\s*<\|close\|>tools<\|sep\|>)?",
    ),
    CallFormat(
        "minimax_m3",
        _in_section(f"{MINIMAX}<tool_call>", f"{MINIMAX}<invoke name="),
        read_minimax_m3,
        rf"{MINIMAX}</invoke>(?:\s*{MINIMAX}</tool_call>)?",
    ),
    CallFormat(
        "gemma",
        any_of(["<|tool_call>", "<start_function_call>"]),
        read_gemma,
        any_of(["<tool_call|>", "<end_function_call>"]),
        turn_ends=("<|tool_response>", "<start_function_response>"),
    ),
    CallFormat(
        "python_tags",
        # LFM and OLMo 3.
        any_of(["<|tool_call_start|>", "<function_calls>"]),
        read_python,
        any_of(["<|tool_call_end|>", "</function_calls>"]),
    ),
    CallFormat(
        "json_tags",
        # Command, Granite 3 and Phi-4, Hunyuan and Jamba, Nemotron, InternLM, and GigaChat.
        any_of(["<|START_ACTION|>", "<|tool_call|>", "<tool_calls>", "<TOOLCALL>", "<|function_call|>"])
        + r"|<\|action_start\|> ?<\|plugin\|>",
        read_values,
        any_of(["<|END_ACTION|>", "<|/tool_call|>", "</tool_calls>", "</TOOLCALL>", "<|action_end|>"])
        + r"|(?=<\|(?:end|end_of_text|message_sep)\|>)",
    ),
    CallFormat(
        "inkling",
        r"(?:<\|message_model\|>|\A)[\w.-]*<\|content_invoke_tool_json\|>",
        read_value,
        r"<\|end_message\|>",
    ),
    CallFormat("apertus", r"<\|tools_prefix\|>", read_keyed_by_name, r"<\|tools_suffix\|>", ("<|tools_suffix|>",)),
    CallFormat(
        "functionary",
        r"<function=(?=[^<>\s]+>\s*\{)",
        arguments_after(rf"{_NAME}>"),
        "</function>",
        turn_ends=("<|eom_id|>",),
    ),
)

_LLAMA_MARKER = r"<\|python_tag\|>|<\|python_start\|>(?:<\|python_end\|>)?"
_JSON_CALL = r'\{\s*(?:"type":\s*"function",\s*)?"name":\s*"[^"\n]*",\s*"(?:parameters|arguments)"'
_PYTHON_CALLS = r"\[\s*[\w.-]+\(\s*(?:[\w.-]+\s*=|\))"
_BARE_STARTS = (
    _LLAMA_MARKER,
    # Phi-4-mini is told to write this word, although its template leaves it out of the history.
    r"functools(?=\[)",
    # Not right after a marker or another call: it would then be a part of a malformed block.
    rf"(?<!_tag\|>)(?<!_end\|>)(?<!_start\|>)(?<!functools\[)(?<!\}},)(?<!\}}, )(?={_JSON_CALL})",
    rf"(?:\A|(?<=</think>)|(?<=\n\n))\s{{0,8}}(?={_PYTHON_CALLS})",
)
# Any model may write such text as its answer, so it counts only for a model whose chat template writes calls so.
LLAMA = CallFormat("llama", "|".join(_BARE_STARTS), _read_llama, turn_ends=("<|eom_id|>", "<|eom|>"))

FORMATS = {each.name: each for each in (HERMES, FUNCTION_TAGS, GLM, *_OTHER_MARKED_FORMATS, LLAMA)}
"""Each format by its name, which a plan stores."""

MARKED_FORMATS = (
    # Three formats open with <tool_call>, so what follows it must tell them apart.
    replace(GLM, start=r"<tool_call>(?=\s*[\w.-]+\s*(?:<arg_key>|</tool_call>))"),
    replace(HERMES, start=rf"{HERMES.start}(?!\s*<function)"),
    FUNCTION_TAGS,
    *_OTHER_MARKED_FORMATS,
    replace(LLAMA, start=_LLAMA_MARKER),
)
"""The formats to look for where the model's own is unknown: those whose markers no ordinary answer holds."""
