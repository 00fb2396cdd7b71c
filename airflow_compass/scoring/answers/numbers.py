"""Finding the number that a reply gives as its answer, and the value of a number as people write it."""

import re
from fractions import Fraction
from functools import lru_cache, partial

from airflow_compass.scoring.answers import prose
from airflow_compass.scoring.answers.prose import HEDGED

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12, "万": 10**4, "亿": 10**8}
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905

_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)"
_NUMBER = re.compile(
    rf"(?<![A-Za-z\d_^])(?<!\d\.)(?P<sign>(?<![)%])-)?[€£¥₹]?(?:(?P<whole>\d+) (?=\d+/\d))?(?P<digits>{_DIGITS})"
    r"(?:[eE](?P<power>[-+]?\d{1,3})\b| ?(?:\\times|[x×*]) ?10\^\{?(?P<tens>-?\d{1,3})\}?)?"
    rf"(?:/(?P<below>{_DIGITS}))?(?: ?(?P<scale>{'|'.join(_SCALES)})(?![a-z]))?",
    re.ASCII,
)
_STATEMENT = re.compile(rf"{prose.STATEMENT}|^ *####(?= *-?[\d.,]+ *$)|(?<=\S) ####|^ *A:", re.I | re.M)
_FILLER = re.compile(
    rf"(?:[\s:\"'(~≈{prose.BOX}]|\b[a-z] ?=|\\approx|约|大约"
    r"|\b(?:about|approximately|exactly|roughly|around|therefore|thus|actually|indeed|then|just|simply)\b,?)*",
    re.I,
)
_NUMBER_WORD = re.compile(
    rf"({'|'.join(_NUMBER_WORDS)})\b(?![ -](?:hundred|thousand|million|of|half|third|quarter|and))", re.I
)
_CALCULATION_GOES_ON = re.compile(r"%?(?: [a-z]+)? *(?:[-+*/×÷^]|x |\\times|\\cdot|\\div) *[(\d]| *=")
_ALTERNATIVE = re.compile(
    rf"[^\d.;\n]{{0,15}}?(?:(?<![a-z]){prose.HEDGE_WORD}|maybe|perhaps)(?: (?:maybe|perhaps|possibly))? *(?=-?\d)"
    r"|(?: to |[-~]|, ?)(?=\d[\d,.]*(?: [a-z]+)? *(?:[.,\n]|$))"
)
_AFTER_ALTERNATIVE = re.compile(rf"\d[^\d.;\n]{{0,15}}(?<![a-z]){prose.HEDGE_WORD}[a-z ]{{0,10}}$|between \S+ and $")
_NEGATED = re.compile(r"(?:\bnot|n't|\bthan|不是) *$")
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_FRACTION = re.compile(r"\\[dt]?frac\s*(?:\{(-?[\d.]+)\}|(\d))\s*(?:\{([\d.]+)\}|(\d))")
_GROUP_MARK = re.compile(r"(?<=\d)(?:\{,\}|,?\\[,!]|[\u2009\u202f])(?=\d{3})")
_UNIT_POWER = re.compile(r"(?<=[A-Za-z])\^\{?\d\}?|\^\{?\\circ\}?")
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*>>")
_LONGEST_NUMBER = 400
_LONGEST_STATEMENT = 1000
_IRRATIONAL_FACTOR = re.compile(r" ?\\(?:pi|sqrt)|[π√]")


@lru_cache(maxsize=4096)
def parse_number(text: str) -> Fraction | None:
    """Return the exact value of a text that is one number and nothing else, such as "$1,200" or "2 1/2"."""
    number = _NUMBER.fullmatch(_plain(text).strip().removeprefix("+").removesuffix("%").strip())
    return _value(number) if number else None


def extract_number(reply: str, *, cut_off: bool = False) -> str | None:
    """Return the number that the reply states as its answer, or else the one that it ends on.

    The last number of a reply that was cut off is a step on the way, so only a stated one counts there.
    """
    return prose.final_answer(reply, partial(_read, cut_off=cut_off))


def _read(reply: str, *, cut_off: bool) -> str | None:
    text = _plain(reply)
    for statement in reversed(list(_STATEMENT.finditer(text))):
        number = _stated_number(statement[0], text[statement.end() : statement.end() + _LONGEST_STATEMENT])
        if number is not None:
            return number or None
    if cut_off:
        return None
    last_line = reply.strip().rpartition("\n")[2]
    bold_numbers = [number[0] for span in _BOLD.findall(last_line) for number in _NUMBER.finditer(_plain(span))]
    if len(bold_numbers) == 1 and not prose.DECLINE.search(text):
        return bold_numbers[0]
    return _last_number(text)


def _stated_number(introduction: str, text: str) -> str | None:
    """Return the number after an introduction such as "the answer is": `HEDGED` if there are several, None if none."""
    text = prose.without_prefix(text, _FILLER)
    sentence = prose.first_sentence(text)
    if word := _NUMBER_WORD.match(text):
        return str(_NUMBER_WORDS.index(word[1].lower())) if len(sentence.split()) <= 2 else None
    number = _NUMBER.match(text)
    if number and not _CALCULATION_GOES_ON.match(text, number.end()):
        if _has_alternative(number, text) or _IRRATIONAL_FACTOR.match(text, number.end()):
            return HEDGED
        return number[0]
    # "Answer:" may just open the working, while "the answer is" and a box introduce the result.
    if introduction.rstrip().endswith(":") and "is" not in introduction and text.strip() != sentence.strip():
        return None
    if number or introduction == prose.BOX:
        _, equals_sign, right_side = sentence.rpartition("=")
        result = _NUMBER.match(right_side.strip())
        return result[0] if equals_sign and result else HEDGED
    return HEDGED if prose.DECLINE.search(sentence) else _last_number(sentence)


def _has_alternative(number: re.Match[str], text: str) -> bool:
    """Whether something like "or 8" offers another value after the number."""
    link = _ALTERNATIVE.match(text, number.end())
    second = _NUMBER.match(text, link.end()) if link else None
    return second is not None and _value(second) != _value(number)


def _last_number(text: str) -> str | None:
    """Return the last number that is not denied, unless it is asked about, disowned or the second of two guesses."""
    numbers = [number for number in _NUMBER.finditer(text) if not _NEGATED.search(_text_before(number, 8))]
    if not numbers:
        return None
    last = numbers[-1]
    sentence = prose.sentence_around(text, last.start())
    if sentence.endswith("?") or prose.DECLINE.search(sentence + text[last.end() :]):
        return None
    if len(numbers) > 1 and _AFTER_ALTERNATIVE.search(_text_before(last, 60)) and _value(numbers[-2]) != _value(last):
        return None
    return last[0]


def _text_before(number: re.Match[str], length: int) -> str:
    return number.string[max(number.start() - length, 0) : number.start()]


def _plain(text: str) -> str:
    """Return plain prose in which LaTeX's numbers are written as `_NUMBER` reads them."""
    text = _GROUP_MARK.sub(",", _CALCULATOR_NOTE.sub("", text))
    text = _FRACTION.sub(lambda part: f" {part[1] or part[2]}/{part[3] or part[4]}", prose.plain(text))
    # That put a space between a fraction and its sign.
    text = re.sub(r"(?<![\d)] )(?<![\d)])- (?=\d+/)", "-", text)
    return _UNIT_POWER.sub("", text.replace("\\%", "%"))


def _value(number: re.Match[str]) -> Fraction | None:
    if len(number[0]) > _LONGEST_NUMBER:
        return None
    if number[0].isdecimal():
        return Fraction(int(number[0]))
    denominator = Fraction((number["below"] or "1").replace(",", ""))
    if not denominator:
        return None
    exponent = int(number["power"] or number["tens"] or 0)
    numerator = Fraction(number["digits"].replace(",", "")) * Fraction(10) ** exponent
    value = (int(number["whole"] or 0) + numerator / denominator) * _SCALES.get(number["scale"], 1)
    return -value if number["sign"] else value
