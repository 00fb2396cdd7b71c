"""The shape of an answer: a single value, a list, a point or a set of intervals."""

import re
from dataclasses import dataclass

_NAME = r"(?:[A-Za-z]|\\(?!pi|infty)[a-z]+)(?: ?_ ?(?:\w|\{[^{}]*\}))?"
_NAMED = re.compile(rf"({_NAME}) ?(?:=|\\in(?![a-z])) ?(.+)")
_NAMED_POINT = re.compile(rf"\((?: ?{_NAME} ?,)+ ?{_NAME} ?\) ?= ?")
_SET_BUILDER = re.compile(rf"\\?\{{ ?{_NAME} ?(?:\\in ?\\mathbb\{{R\}} ?)?(?:\||:|\\mid) ?(.+?) ?\\?\}}")
_BRACKET = re.compile(r"(?P<opening>[(\[{]|\\begin)|[)\]}]|\\end")
_SEPARATOR = r"[,;] ?(?:(?:and|or)\b)?|\b(?:and|or)\b"
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)")
_ALL_REALS = re.compile(r"\\mathbb ?\{?R\}?|(?i:(?:all|any) reals?(?: numbers?)?)")
_INFINITY, _MINUS_INFINITY = r"\infty", r"-\infty"


@dataclass(frozen=True)
class Interval:
    """Its ends in LaTeX, and the brackets around them, such as "[)"."""

    low: str
    high: str
    brackets: str


def without_thousands_commas(text: str) -> str:
    """Return the text with "1,000" as one number. Alone in brackets, "(1,200)" stays a pair."""
    if re.search(r"[(\[] ?-?\d+(?:,\d+)+ ?[)\]]", text) and not re.search(r",0\d\d", text):
        return text
    return _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)


def split(text: str, separator: str) -> list[str]:
    """Split at a pattern, wherever it stands outside all brackets."""
    parts, start, depth = [], 0, 0
    for token in re.finditer(rf"(?P<separator>{separator})|{_BRACKET.pattern}", text):
        if token["separator"] is None:
            depth += 1 if token["opening"] else -1
        elif depth == 0:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()]


def split_name(text: str) -> tuple[str | None, str]:
    """Return the variable and the value of "x = 3", or None and the text."""
    named = _NAMED.fullmatch(text)
    if not named or len(split(text, _SEPARATOR)) > 1:
        return None, text
    return re.sub(r"[ {}]", "", named[1]), named[2]


def members(text: str) -> list[str]:
    """Return the items of a list or a finite set, with two for each that has a ±. A single value is one item."""
    name, value = split_name(text)
    if (enclosed := _enclosed(value.replace(r"\{", "{").replace(r"\}", "}"))) and enclosed[0] == "{}":
        text = f"{name} = {enclosed[1]}" if name else enclosed[1]
    items = []
    for item in split(text, _SEPARATOR):
        if r"\pm" in item:
            items.append(item.replace(r"\pm", "+").replace(r"\mp", "-"))
            items.append(item.replace(r"\pm", "-").replace(r"\mp", "+"))
        elif item:
            items.append(item)
    return items


def coordinates(text: str) -> tuple[str, list[str]] | None:
    """Return the brackets and the items of a point, a vector or a pair that may be an interval."""
    if named := _NAMED_POINT.match(text):
        text = text[named.end() :]
    text = split_name(text)[1]
    if column := re.fullmatch(r"\\begin\{[pb]matrix\}([^&]+?)(?:\\\\ ?)?\\end\{[pb]matrix\}", text):
        return "()", [item.strip() for item in column[1].split("\\\\")]
    enclosed = _enclosed(text)
    if not enclosed or "{" in enclosed[0] or len(items := split(enclosed[1], "[,;]")) < 2:
        return None
    return enclosed[0], items


def intervals(text: str) -> tuple[str | None, list[Interval]] | None:
    """Return the variable, if one is named, and the intervals of a union or of inequalities that are solved for it."""
    if builder := _SET_BUILDER.fullmatch(text):
        text = builder[1]
    names, found = set(), []
    parts = split(text, r",? ?\bor\b|\\cup")
    for part in parts:
        # A union may have single points, as in "x < 0 or x = 1".
        if len(parts) > 1 and re.search(r"[<>≤≥]|\\cup", text) and re.match(rf"\\\{{|{_NAME} ?=", part):
            found += [Interval(point, point, "[]") for point in members(split_name(part)[1])]
            continue
        conditions = [_condition(condition) for condition in split(part, _SEPARATOR)]
        solved = [condition for condition in conditions if condition]
        if len(solved) < len(conditions):
            return None
        names |= {name for name, _ in solved if name}
        pieces = [interval for _, union in solved for interval in union]
        # "x > 1, x < 3" is one interval, while "x < 1, x > 3" is two.
        if len(solved) == len(pieces) == 2 and names and _is_two_sided(pieces, joined_by_and=" and " in part):
            lower, upper = sorted(pieces, key=lambda piece: piece.low == _MINUS_INFINITY)
            pieces = [Interval(lower.low, upper.high, lower.brackets[0] + upper.brackets[1])]
        elif len(solved) > 1 and not names:
            return None
        found += pieces
    return (next(iter(names), None), found) if len(names) <= 1 else None


def _is_two_sided(pieces: list[Interval], *, joined_by_and: bool) -> bool:
    lower, upper = sorted(pieces, key=lambda piece: piece.low == _MINUS_INFINITY)
    if lower.high != _INFINITY or upper.low != _MINUS_INFINITY:
        return False
    try:
        return float(lower.low) < float(upper.high)
    except ValueError:
        return joined_by_and


def _condition(text: str) -> tuple[str | None, list[Interval]] | None:
    name, value = split_name(text)
    if _ALL_REALS.fullmatch(value):
        return name, [Interval(_MINUS_INFINITY, _INFINITY, "()")]
    if (enclosed := _enclosed(value)) and "{" not in enclosed[0] and len(ends := split(enclosed[1], "[,;]")) == 2:
        return name, [Interval(ends[0], ends[1], enclosed[0])]
    terms, signs = split(text, "[<>≤≥≠]"), "".join(re.findall("[<>≤≥≠]", text))
    if len(terms) != len(signs) + 1:
        return None
    if signs == "≠" and re.fullmatch(_NAME, terms[0]):
        return terms[0], [Interval(_MINUS_INFINITY, terms[1], "()"), Interval(terms[1], _INFINITY, "()")]
    if re.fullmatch("[>≥]+", signs):
        terms, signs = terms[::-1], signs[::-1].replace(">", "<").replace("≥", "≤")
    if not re.fullmatch("[<≤]{1,2}", signs):
        return None
    if len(terms) == 2 and re.fullmatch(_NAME, terms[0]):
        terms, signs = [_MINUS_INFINITY, *terms], f"<{signs}"
    elif len(terms) == 2:
        terms, signs = [*terms, _INFINITY], f"{signs}<"
    if not re.fullmatch(_NAME, terms[1]):
        return None
    brackets = ("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]")
    return terms[1], [Interval(terms[0], terms[2], brackets)]


def _enclosed(text: str) -> tuple[str, str] | None:
    """Return the pair of brackets around the whole of a text, and what is between them."""
    if len(text) < 2 or text[0] not in "([{" or text[-1] not in ")]}":
        return None
    depth = 0
    for bracket in _BRACKET.finditer(text[:-1]):
        depth += 1 if bracket["opening"] else -1
        if depth == 0:
            return None
    return text[0] + text[-1], text[1:-1].strip()
