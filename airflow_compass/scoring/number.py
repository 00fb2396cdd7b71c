"""Numbers: the value that a reply states as its answer, or else the one it ends on."""

import re
from fractions import Fraction
from functools import lru_cache, partial

from pydantic import Field

from airflow_compass.records import Sample
from airflow_compass.records.scorers import ScorerTraits
from airflow_compass.scoring import prose
from airflow_compass.scoring.base import Attempt, Score, Scorer, accuracy, references
from airflow_compass.spec import Section

_HEDGED = ""
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12, "万": 10**4, "亿": 10**8}
_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905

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
    rf"({'|'.join(_WORDS)})\b(?![ -](?:hundred|thousand|million|of|half|third|quarter|and))", re.I
)
_OPERATOR = re.compile(r"%?(?: [a-z]+)? *(?:[-+*/×÷^]|x |\\times|\\cdot|\\div) *[(\d]| *=")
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


class NumberSettings(Section):
    tolerance: float = Field(0, ge=0)
    """The largest absolute difference that counts as equal."""
    relative_tolerance: float = Field(0, ge=0)
    """The same, as a share of the reference."""


class NumberScorer(Scorer):
    Settings = NumberSettings
    traits = ScorerTraits(quick=True)

    def objection(self, sample: Sample) -> str | None:
        wrong = [reference for reference in references(sample) if parse_number(str(reference)) is None]
        return (
            f"the reference {wrong[0]!r} is no number. Write it like 1234.5, or use another scorer" if wrong else None
        )

    def right_reply(self, sample: Sample) -> str:
        return f"The answer is {references(sample)[0]}."

    def score(self, attempt: Attempt) -> Score:
        extracted = extract_number(attempt.reply.text, cut_off=attempt.reply.cut_off)
        value = parse_number(extracted or "")
        expected = [parse_number(str(reference)) for reference in references(attempt.sample)]
        return accuracy(extracted, correct=any(self._equal(value, reference) for reference in expected))

    def _equal(self, value: Fraction | None, reference: Fraction | None) -> bool:
        if value is None or reference is None:
            return False
        limits = self.settings.tolerance, self.settings.relative_tolerance
        if not any(limits):
            return value == reference
        absolute, relative = (Fraction(str(limit)) for limit in limits)
        return abs(value - reference) <= max(absolute, relative * abs(reference))


@lru_cache(maxsize=4096)
def parse_number(text: str) -> Fraction | None:
    """The value of a text that is one number and nothing else."""
    found = _NUMBER.fullmatch(_plain(text).strip().removeprefix("+").removesuffix("%").strip())
    return _value(found) if found else None


def extract_number(reply: str, *, cut_off: bool = False) -> str | None:
    """The last number of a reply that was cut off is a step on the way, so only a stated one counts there."""
    return prose.final_answer(reply, partial(_read, cut_off=cut_off))


def _read(reply: str, *, cut_off: bool) -> str | None:
    text = _plain(reply)
    for statement in reversed(list(_STATEMENT.finditer(text))):
        if (stated := _stated(text[statement.end() : statement.end() + 1000], statement[0])) is not None:
            return stated or None
    if cut_off:
        return None
    bold = [number for span in _BOLD.findall(reply.strip().rpartition("\n")[2]) for number in _numbers(_plain(span))]
    return bold[0][0] if len(bold) == 1 and not prose.DECLINE.search(text) else _last_number(text)


def _stated(text: str, lead: str) -> str | None:
    """The number that a statement gives, `_HEDGED` if it offers several, or None if it gives none."""
    filler = _FILLER.match(text)
    text = text[filler.end() if filler else 0 :]
    if word := _NUMBER_WORD.match(text):
        return str(_WORDS.index(word[1].lower())) if len(prose.first_sentence(text).split()) <= 2 else None
    found = _NUMBER.match(text)
    if found and not _OPERATOR.match(text, found.end()):
        other = _ALTERNATIVE.match(text, found.end())
        second = _NUMBER.match(text, other.end()) if other else None
        if (second and _value(second) != _value(found)) or re.match(r" ?\\(?:pi|sqrt)|[π√]", text[found.end() :]):
            return _HEDGED
        return found[0]
    # "Answer:" may just open the working, while "the answer is" and a box introduce the result.
    if lead.rstrip().endswith(":") and "is" not in lead and text.strip() != prose.first_sentence(text).strip():
        return None
    sentence = prose.first_sentence(text)
    if found or lead == prose.BOX:
        result = _NUMBER.match(sentence.rpartition("=")[2].strip()) if "=" in sentence else None
        return result[0] if result else _HEDGED
    return _HEDGED if prose.DECLINE.search(sentence) else _last_number(sentence)


def _last_number(text: str) -> str | None:
    numbers = [
        found for found in _numbers(text) if not _NEGATED.search(text[max(found.start() - 8, 0) : found.start()])
    ]
    if not numbers:
        return None
    last = numbers[-1]
    sentence = prose.sentence_around(text, last.start())
    if sentence.endswith("?") or prose.DECLINE.search(sentence + text[last.end() :]):
        return None
    hedged = _AFTER_ALTERNATIVE.search(text[max(last.start() - 60, 0) : last.start()])
    return None if hedged and _value(numbers[-2:][0]) != _value(last) else last[0]


def _numbers(text: str) -> list[re.Match[str]]:
    return list(_NUMBER.finditer(text))


def _plain(text: str) -> str:
    text = _GROUP_MARK.sub(",", _CALCULATOR_NOTE.sub("", text))
    text = _FRACTION.sub(lambda part: f" {part[1] or part[2]}/{part[3] or part[4]}", prose.plain(text))
    return _UNIT_POWER.sub("", re.sub(r"(?<![\d)] )(?<![\d)])- (?=\d+/)", "-", text).replace("\\%", "%"))


def _value(found: re.Match[str]) -> Fraction | None:
    if len(found[0]) > _LONGEST_NUMBER:
        return None
    if found[0].isdecimal():
        return Fraction(int(found[0]))
    below = Fraction((found["below"] or "1").replace(",", ""))
    if not below:
        return None
    value = Fraction(found["digits"].replace(",", "")) * Fraction(10) ** int(found["power"] or found["tens"] or 0)
    value = (int(found["whole"] or 0) + value / below) * _SCALES.get(found["scale"], 1)
    return -value if found["sign"] else value
