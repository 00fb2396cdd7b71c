"""Taking a reply's decoration off: markdown, HTML, JSON, full-width forms and the many ways to box an answer."""

import ast
import json
import re
import unicodedata
from typing import Any

BOX_OPEN, BOX_CLOSE = "\x02", "\x03"
"""What `plain` leaves around a \\boxed{...}, an <answer>...</answer> and the like. An unclosed box has no end."""
BOX = re.compile(f"{BOX_OPEN}([^{BOX_OPEN}{BOX_CLOSE}]*){BOX_CLOSE}")

_TO_ASCII: dict[int, int | str | None] = {
    **{wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(map(ord, "−–‐‑"), "-"),
    **dict.fromkeys(map(ord, "\t\u00a0\u2009\u202f\u3000"), " "),
    **dict.fromkeys(map(ord, "‘’"), "'"),
    **dict.fromkeys(map(ord, "“”„"), '"'),
    **dict.fromkeys(map(ord, "\r\x01\x02\x03\x04\u200b\u200e\u200f\ufeff\ufe0f"), None),
    ord("٬"): ",",
    ord("٫"): ".",
    ord("،"): ",",
    ord("।"): "。",
    # The only letter that grows in lower case, which would shift every later position.
    ord("İ"): "I",
}
_FOREIGN_DIGIT = re.compile(r"[^\D0-9]")
_LATEX_BOX = r"\\(?:boxed|fbox|framebox) ?"
_BOX_PART = re.compile(rf"{_LATEX_BOX}\{{|\\.|[{{}}]", re.S)
_BOX_WITHOUT_BRACES = re.compile(r"\\boxed +([^\s${]+)")
_TAG_OPEN = r"<(?:final[_ ]?)?answer>|<\|begin_of_box\|>|\[answer\]"
_TAGGED = re.compile(
    rf"(?:{_TAG_OPEN})((?:(?!{_TAG_OPEN}).)*?)(?:</(?:final[_ ]?)?answer>|<\|end_of_box\|>|\[/answer\])", re.I | re.S
)
_SCALE_AFTER_BOX = re.compile(rf"(?<=\d){BOX_CLOSE}(\$?|\\\)) (thousand|million|billion|trillion)\b")
_LONGEST_TAGGED_ANSWER = 200
_GSM8K_MARK = re.compile(r"(?<!#)#### ?(-?\$?[\d.,]*\d)\.? *$", re.M)
_DISPLAYED_FORMULA = re.compile(r"\\\[(?:(?!\\\[).){1,2000}?\\\]|\$\$[^$]{1,2000}\$\$", re.S)
_FENCE = re.compile(r"""^ *(?:```+\w*|"{3}|[-*_=]{3,}|\|[-:| ]+) *$""", re.M)
_LINE_MARK = re.compile(r"^(?: *(?:#{1,6} |>+ (?=[^\n]{0,20}\w|$)|[-*+•] |[👉➡✅] ?(?=\w)))+|^ +", re.M)
_TABLE_ROW = re.compile(r"^\| .* \|$", re.M)
_HTML = re.compile(r"</?(?:b|strong|i|em|u|p|code|mark)>|<eo[ae]>|(?<!\S)==(?=\w)|(?<=\w)==(?![\w ])")
_STRUCK_OUT = re.compile(r"~~[^~\n]{1,300}~~ ?|<(s|del)>[^<\n]{1,300}</\1> ?|^[-*> ]{0,6}(?:\[ \]|☐) .*", re.M)
_TICKED = re.compile(r"^(?:\[[xX]\]|[☑☒]) (.*)", re.M)
_STARS = re.compile(r"(?P<power>(?:(?<=[\d)])|(?<=\b[a-z]))\*\*(?=\d|\([^A-Z]))|\*\*+|(?<!\w)__(?=\w)|(?<=\S)__(?!\w)")
_ITALIC = re.compile(r"(?<![A-Za-z0-9)}*_\\])([*_])(?=[^\s*_])([^*_\n]{1,1000})(?<=\S)\1(?![A-Za-z0-9({*_])")
_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*")
_SPACES = re.compile(r" {2,}")
_TEXT_COMMAND = re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm|it)|mbox) ?\{([^{}]*)\}")
_MATH_DELIMITER = re.compile(r"\\[()\[\]]|\\?\$|\\left\b|\\right\b")
_FIRST_KEY = re.compile(r"""\{\s*+(["'])[^"'\n]{1,100}\1 ?:""")
# From the most telling key to the least.
_ANSWER_KEYS = [
    re.compile(rf"(?!.*(?:wrong|incorrect|other|initial|first|alternative|possible|reject|eliminat)){key}")
    for key in (
        r".*final.*(?:answer|choice|option|result|value)",
        r"(?:.*[ _-]|correct|my)?answers?(?:[ _-]?(?:letter|choice|option|key|value))?$|.*答案$",
        r"(?:correct|selected|chosen|best|predicted)",
        r"(?:choice|option|letter|selection|prediction|result|label|verdict|value|solution)$",
    )
]


def plain(reply: str) -> str:
    """Return the reply as plain prose, with `BOX_OPEN` and `BOX_CLOSE` around each boxed answer. LaTeX stays."""
    text = _STRUCK_OUT.sub("", normal_characters(_with_json_answer_tagged(reply)))
    if "\\" in text or "$$" in text:
        text = _DISPLAYED_FORMULA.sub(lambda formula: " ".join(formula[0].split()), text)
        text = _mark_latex_boxes(_BOX_WITHOUT_BRACES.sub(r"\\boxed{\1}", text))
    text = _SCALE_AFTER_BOX.sub(rf" \2{BOX_CLOSE}\1", _TAGGED.sub(_mark_tagged_answer, text))
    text = _GSM8K_MARK.sub(rf"{BOX_OPEN}\1{BOX_CLOSE}", text)
    text = _FENCE.sub("", _SPACES.sub(" ", text))
    text = _STARS.sub(lambda stars: stars["power"] or "", _HTML.sub("", text)).replace("`", "")
    text = _TICKED.sub(r"\1 ✓", _LINE_MARK.sub("", _ITALIC.sub(r"\2", text)))
    return _TABLE_ROW.sub(lambda row: row[0].strip("| ").replace(" | ", ": "), text).strip()


def normal_characters(text: str) -> str:
    """Write full-width forms, typographic marks and the digits of any script in ASCII."""
    return _FOREIGN_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0])), text.translate(_TO_ASCII))


def without_latex(text: str) -> str:
    """Remove the marks around formulas, boxes and \\text{...}, and keep what they hold."""
    # Twice, for one command inside another.
    text = _TEXT_COMMAND.sub(r"\1", _TEXT_COMMAND.sub(r"\1", text))
    return _MATH_DELIMITER.sub("", text).replace(BOX_OPEN, "").replace(BOX_CLOSE, "")


def bold_spans(reply: str) -> list[str]:
    """Return the texts that the reply sets in bold."""
    return _BOLD.findall(reply)


def last_box(text: str) -> str:
    """Return what a worked solution's last \\boxed{...} holds, exactly as it is written."""
    return str(BOX.findall(_mark_latex_boxes(_BOX_WITHOUT_BRACES.sub(r"\\boxed{\1}", text)))[-1]).strip()


def last_marked(text: str, pattern: re.Pattern[str]) -> str | None:
    """Return the first group of a user's pattern's last match, or the whole match if the pattern has no group."""
    matches = list(pattern.finditer(text))
    if not matches:
        return None
    return matches[-1][1 if pattern.groups else 0]


def _mark_latex_boxes(text: str) -> str:
    """Replace each box's command and its closing brace. A box inside another is only unwrapped."""
    # What each open brace is to be replaced with when it closes.
    closings: list[str] = []

    def replace(part: re.Match[str]) -> str:
        if part[0] == "}":
            return closings.pop() if closings else "}"
        if part[0] == "{" and closings:
            closings.append("}")
        elif len(part[0]) > 2:
            closings.append("" if closings else BOX_CLOSE)
            return BOX_OPEN if len(closings) == 1 else ""
        return part[0]

    # An unclosed box must not swallow the paragraphs after it.
    paragraphs = []
    for paragraph in text.split("\n\n"):
        closings.clear()
        paragraphs.append(_BOX_PART.sub(replace, paragraph) if "box" in paragraph else paragraph)
    return "\n\n".join(paragraphs)


def _mark_tagged_answer(tagged: re.Match[str]) -> str:
    content = tagged[1].strip()
    if BOX_OPEN in content or "\n" in content or len(content) > _LONGEST_TAGGED_ANSWER:
        return f"\nAnswer: {content}\n"
    return f"{BOX_OPEN}{content}{BOX_CLOSE}"


def _with_json_answer_tagged(reply: str) -> str:
    """Replace a JSON object that has an answer with that answer, so that its other fields are not read as prose."""
    start, end = reply.find("{"), reply.rfind("}") + 1
    first_key = _FIRST_KEY.match(reply, start) if start >= 0 else None
    if not first_key:
        return reply
    try:
        written = reply[start:end]
        # Models also write it as Python prints a dict.
        answer = _json_answer(
            json.loads(written, strict=False) if first_key[1] == '"' else ast.literal_eval(written[:20_000])
        )
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return reply
    return reply if answer is None else f"{reply[:start]}<answer>{answer}</answer>{reply[end:]}"


def _json_answer(value: Any) -> str | None:
    if isinstance(value, list):
        return ", ".join(filter(None, map(_json_answer, value)))
    if not isinstance(value, dict):
        # LaTeX is often left unescaped in JSON, where \f and \b then become control characters.
        return "" if value is None else str(value).replace("\f", "\\f").replace("\b", "\\b")
    for key_pattern in _ANSWER_KEYS:
        for key, item in value.items():
            if key_pattern.match(key.lower()):
                return _json_answer(item)
    return _json_answer(next(iter(value.values()))) if len(value) == 1 else None
