"""The places in a text that state a verdict: a field of JSON, a label, a tag, or a line that holds nothing else."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

ParseVerdict = Callable[[str], str | None]
"""Returns the verdict that a word or a short phrase stands for, if any."""

VERDICT_KEY = "verdict"
REACH = 300
"""How many characters around a verdict are read with it. The limit keeps the time linear."""

_LABELS = "grade|verdict|rating|score|judge?ment|decision|winner|评分|评级|结论|得分"
_KEY = re.compile(rf"(?:(?:final|overall)[ _-]?)?(?:{_LABELS})", re.I)
_OBJECT_START = re.compile(r'\{\s{0,80}"')
_MOST_BROKEN_OBJECTS = 50
_FIELD_OF_BROKEN_JSON = re.compile(
    rf"""[{{,]\s{{0,80}}(["']){_KEY.pattern}\1 ?: ?["']?(?P<value>[^"',}}\n]{{1,40}})["']?"""
    rf"""\s{{0,80}}(?:,?\s?}}|(?=,))""",
    re.I,
)
# "Answer" counts only at the start of a line, since prose about a multiple-choice question may well end on it.
_LABEL = re.compile(
    rf"(?:(?<![a-z<])(?<!</)(?:{_LABELS})(?![a-z>])(?: is| of| \([^()\n]{{1,20}}\)(?=:))?"
    r"(?: ?[:：=→]| [-–—])?|^answer ?:"
    r"|\bI(?: would| will|'d|'ll)? (?:rate|grade|give|score) (?:it|(?:this|the)(?: reply| response| answer)?)(?: as)?)"
    r"(?: ?\n| )?(?-i:an? (?=[A-Z\d]))?",
    re.I | re.M,
)
_TAG = re.compile(
    rf"\[\[ ?([^\[\]\n]{{1,30}}?) ?\]\]|<(?:{_LABELS}|answer)>\s?([^<>\n]{{1,30}})\s?</\w+>", re.IGNORECASE
)
_LATEX = re.compile(r"\\(?:boxed|text|textbf)\{([^{}\n]{1,40})\}")
_DECORATION = re.compile(r"[*`#$✅❌✔✓✗✘⭐\ufe0f]|(?<![^\W_])_+|(?<!_)_+(?![^\W])")
_WRAPPING = " \"'“”‘’()[]（）【】|"
_REMARK_START = re.compile(r"[.,;:!](?= |$)|[。，；！]| ?[(（—–|]| - | (?=because|since|as )|</")
_CONCLUDING = re.compile(r"(?:overall|therefore|so|thus|in conclusion),? ", re.I)
_HEDGE = re.compile(
    r"(?:or|if|unless|provided|assuming|maybe|perhaps|possibly|otherwise|when)\b|\w+\) to |[^.]*\?$", re.I
)


@dataclass(frozen=True)
class Statement:
    """A place that states a verdict, or that sets out to and hedges, which makes `verdict` None."""

    start: int
    end: int
    verdict: str | None
    form: Literal["json", "label", "tag", "alone"]


def whole_json(text: str) -> dict[str, Any] | None:
    """Return the object that a text consists of, if it does."""
    try:
        data = json.loads(text.strip().strip("`").removeprefix("json"), strict=False)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def verdict_in_object(data: dict[str, Any], parse: ParseVerdict) -> str | None:
    """Return the verdict on which an object's fields agree. A lone inner object is looked into as well."""
    fields = {key.lower(): value for key, value in data.items() if _KEY.fullmatch(key)}
    inner_objects = [value for value in (fields or data).values() if isinstance(value, dict)]
    if len(inner_objects) == 1 and len(fields) <= 1:
        fields = {key.lower(): value for key, value in inner_objects[0].items() if _KEY.fullmatch(key)}
    deciding = [value for key, value in fields.items() if key.startswith((VERDICT_KEY, "final", "overall"))]
    values = [str(value)[:REACH].strip() for value in deciding or fields.values()]
    verdicts = {_read_value(_LABEL.sub("", value, count=1), parse)[1] or parse(value) for value in values} - {None}
    return verdicts.pop() if len(verdicts) == 1 else None


def without_markup(text: str) -> str:
    """Return the lines that hold text, without markdown, boxes or runs of spaces."""
    lines = []
    for line in _LATEX.sub(r"\1", _LATEX.sub(r"\1", text)).splitlines():
        if not re.fullmatch(r"```\w*|[-=_]{3,}|\\[\[\]]", line.strip()):
            lines.append(" ".join(_DECORATION.sub("", line).split()))
    return "\n".join(filter(None, lines))


def find_statements(text: str, parse: ParseVerdict) -> list[Statement]:
    """Return the statements, in order, of a text that is `without_markup`."""
    statements = []
    # What the strings of a JSON object say is its reasoning, so they are hidden from the search for the other forms.
    pieces, position = [], 0
    for start, end, data in _objects(text):
        pieces += [text[position:start], " " * (end - start)]
        position = end
        if verdict := verdict_in_object(data, parse):
            statements.append(Statement(start, end, verdict, "json"))
    prose = "".join(pieces) + text[position:]

    for field in _FIELD_OF_BROKEN_JSON.finditer(prose):
        if verdict := _read_value(field["value"], parse)[1]:
            opening = prose.rfind("{", max(field.start() - 10 * REACH, 0), field.start() + 1)
            statements.append(Statement(field.start() if opening < 0 else opening, field.end(), verdict, "json"))
    for tag in _TAG.finditer(prose):
        if verdict := parse((tag[1] or tag[2]).strip()):
            statements.append(Statement(tag.start(), tag.end(), verdict, "tag"))
    for label in _LABEL.finditer(prose):
        line = prose[label.end() : label.end() + REACH].partition("\n")[0]
        is_stated, verdict = _read_value(line, parse)
        # "1. It is clear" under the heading "Rating" starts a list.
        if is_stated and not (label[0].endswith("\n") and re.match(r"\w[.)] ", line)):
            statements.append(Statement(label.start(), label.end() + len(line), verdict, "label"))
    labelled_ends = {statement.end for statement in statements if statement.form == "label"}
    first_line, last_line = prose.partition("\n")[0], prose.rpartition("\n")[2]
    for start, line in {0: first_line, len(prose) - len(last_line): last_line}.items():
        if start + len(line) not in labelled_ends and (verdict := _verdict_alone(line, parse)):
            statements.append(Statement(start, start + len(line), verdict, "alone"))
    return sorted(statements, key=lambda statement: (statement.end, statement.form != "tag", statement.start))


def _objects(text: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    decoder = json.JSONDecoder(strict=False)
    position = broken = 0
    while broken < _MOST_BROKEN_OBJECTS and (opening := _OBJECT_START.search(text, position)):
        try:
            data, position = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            position, broken = opening.end(), broken + 1
        else:
            yield opening.start(), position, data


def _read_value(line: str, parse: ParseVerdict) -> tuple[bool, str | None]:
    """Return whether a line opens with a verdict, and that verdict, unless the remark after it hedges or differs."""
    value, remark = _first_phrase(line)
    verdict = parse(value)
    if verdict is None:
        alternatives = re.split(r" or |/| ?[-–] ?| to | if ", value)
        return len(alternatives) > 1 and parse(alternatives[0]) is not None, None
    gloss = _first_phrase(remark)[0]
    if gloss.lower().startswith("out of"):
        return True, parse(f"{value} {gloss}")
    if _HEDGE.match(remark) or parse(gloss) not in (None, verdict):
        return True, None
    return True, verdict


def _verdict_alone(line: str, parse: ParseVerdict) -> str | None:
    """Read "B" or "B (incorrect)". With any other remark, the line may be an item of a list."""
    if len(line) > REACH or line.endswith(":"):
        return None
    value, remark = _first_phrase(_CONCLUDING.sub("", line, count=1))
    verdict = parse(value)
    return verdict if not remark or parse(remark.strip(f"{_WRAPPING}.")) == verdict else None


def _first_phrase(text: str) -> tuple[str, str]:
    text = text.lstrip(_WRAPPING)
    end = _REMARK_START.search(text)
    if not end:
        return text.strip(_WRAPPING), ""
    return text[: end.start()].strip(f"{_WRAPPING}."), text[end.end() :].strip(_WRAPPING)
