"""What follows a value: a unit, the things that it counts, a scale such as "million", or a number base."""

import re
from dataclasses import dataclass

# The first spelling stands for the others. A plural's "s" is left out.
_UNITS = (
    "mm millimeter millimetre 毫米; cm centimeter centimetre 厘米; dm decimeter decimetre 分米; m meter metre 米; "
    "km kilometer kilometre 千米 公里; nm nanometer; in inch inches; ft foot feet; yd yard; mi mile; unit; acre; "
    "ha hectare; ml mL milliliter millilitre 毫升; L l liter litre 升; gal gallon; cup; qt quart; pt pint; "
    "mg milligram; g gram 克; kg kilogram 千克 公斤; lb pound; oz ounce; ton tonne 吨; ms millisecond; "
    "s sec second 秒; min minute 分钟; h hr hour 小时; day 天; week; month; yr year; ° deg degree 度; rad radian; "
    "C celsius; F fahrenheit; K kelvin; N newton; J joule; kJ; W watt; kW; V volt; A amp ampere; Hz hertz; Pa; kPa; "
    "eV; mol mole; ohm; dollar usd; cent; euro eur; yuan 元; am; pm; east; west; north; south; left; right; "
    "increase gain profit more; decrease loss less fewer"
)
_CANONICAL = {word: words[0] for words in map(str.split, _UNITS.split(";")) for word in words}
_SPELLINGS = {
    r"(?i)\b([ap])\.? ?m\b\.?": lambda time: f"{time[1].lower()}m",
    r"\bmph\b": "mi / h",
    r"\bkm?ph\b": "km / h",
    r"\bper\b": "/",
    r"(?:\b(?:square|sq\.?) |平方)(\w+)|(\w+) squared": r"\1\2^{2}",
    r"(?:\b(?:cubic|cu\.?) |立方)(\w+)|(\w+) cubed": r"\1\2^{3}",
    r"° ?(?=[CF]\b)|\bdegrees? (?=(?i:celsius|fahrenheit|[CF])\b)": "",
}
_SCALES = {"tens": 10, "dozen": 12, "hundred": 100, "thousand": 10**3, "grand": 10**3, "lakh": 10**5, "crore": 10**7}
_SCALES |= dict.fromkeys(("million", "mil", "mln", "mn"), 10**6) | dict.fromkeys(("billion", "bln", "bn"), 10**9)
_SCALES |= {"trillion": 10**12, "quadrillion": 10**15}
_SCALES |= {"千": 10**3, "万": 10**4, "百万": 10**6, "千万": 10**7, "亿": 10**8, "万亿": 10**12}
_PARTS = {"half": 2, "halves": 2, "thirds": 3, "fourths": 4, "fifths": 5, "sixths": 6, "eighths": 8, "tenths": 10}
_PARTS |= {"hundredths": 100, "thousandths": 1000}
_SCALE = re.compile(rf"(?i) ?((?:{'|'.join([*_SCALES, *_PARTS])})(?=s?\b)|[百千]?万亿?|亿|千(?![米克瓦]))s?")
# With one of these, the words say more than what is counted, so the value is not the whole answer.
_QUALIFIER = re.compile(
    r"(?i)\b(?:or|and|not|no|n't|if|unless|but|than|least|most|plus|minus|times .+|over|divided|root|power|factorial|"
    r"squared|cubed|choose|mod|modulo|base|wrong|incorrect|false|maybe|perhaps|one|two|three|four|five|six|seven|eight|"
    rf"nine|ten|\w+ths|{'|'.join([*_SCALES, *_PARTS])})\b|以上|以下|[不多万亿]"
)
_WORD = r"(?:[^\W\d_]|[°'.])+(?: ?\^\{-?\d\})?"
_WORDS = re.compile(rf"{_WORD}(?:(?: ?/ ?| ?\\cdot ?|[- ]|(?<=\}})){_WORD}){{0,7}}")
_AFTER_A_VALUE = re.compile(r"(?:(?<=[\d)}\]!%])|(?<=\\pi)(?= )|(?<=[a-z])(?=°| [a-z]{4})) ?(?=[^\W\d_]|°)")
_BASE_NAMES = ["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
_BASE = re.compile(
    r"\(?(?P<digits>-?(?=[\w.]*\d|\w\w)[\dA-F.]+)\)? ?"
    rf"(?:_ ?\{{? ?|\(?(?:in )?base[ -])(?P<base>\d+|{'|'.join(_BASE_NAMES)}) ?[}})]?"
)


@dataclass(frozen=True)
class Quantity:
    """A value in LaTeX, with the known units and the other words that follow it."""

    value: str
    units: tuple[str, ...] = ()
    words: frozenset[str] = frozenset()

    def conflicts_with(self, other: "Quantity") -> bool:
        """Whether both say what they measure or count, and differ in it."""
        if self.units and other.units:
            return self.units != other.units
        return bool(self.words and other.words) and not (self.words & other.words)


def split_unit(text: str, other: str) -> Quantity:
    """Take the unit off a value. Letters that the `other` side has as variables are variables here too."""
    if in_base := _BASE.fullmatch(text):
        base = in_base["base"]
        return Quantity(in_base["digits"], (f"base {base if base.isdecimal() else _BASE_NAMES.index(base) + 2}",))
    for gap in _AFTER_A_VALUE.finditer(text):
        value, rest = text[: gap.start()], text[gap.end() :]
        if scale := _SCALE.match(rest):
            while scale:
                word = scale[1].lower()
                value = rf"({value})\cdot {_SCALES[word]}" if word in _SCALES else f"({value})/{_PARTS[word]}"
                rest = rest[scale.end() :].strip()
                scale = _SCALE.match(rest)
            if not rest:
                return Quantity(value)
        for pattern, replacement in _SPELLINGS.items():
            rest = re.sub(pattern, replacement, rest)  # type: ignore[call-overload]
        rest = rest.removeprefix("/").strip() if text[gap.end() :].startswith("per ") else rest
        if _WORDS.fullmatch(rest) and _is_unit(rest, value, spaced=bool(gap[0]) or "°" in text, other=other):
            return Quantity(text) if _QUALIFIER.search(rest) else _quantity(value, rest)
    return Quantity(text)


def _is_unit(words: str, value: str, *, spaced: bool, other: str) -> bool:
    """Whether the letters after a value are words, as opposed to variables."""
    names = re.findall(r"[^\W\d_]+|°", words.replace(r"\cdot", " "))
    if not names or re.search(r"\\[a-z]+ ?(?:[_^]\{\w+\})?$", value.removesuffix(r"\pi")):
        return False
    first = names[0]
    if not first.isascii() and not re.match("[α-ω]", first):
        return True
    if len(first) > 3 or first in ("st", "nd", "rd", "th"):
        return spaced or bool(_canonical(first)) or len(first) == 2
    if len(first) > 1:
        return bool(_canonical(first)) or (spaced and len(first) + len(names) > 3 and bool(re.search("[aeiou]", first)))
    # A single letter is a unit only after a number, and where nothing else could be meant.
    if not all(map(_canonical, names)) or re.search(r"(?<![\\A-Za-z])[A-Za-z]", value):
        return False
    is_variable_there = re.search(rf"(?<![\d}})] )(?<![A-Za-z]){first}(?![A-Za-z])", other)
    is_unit_there = any(_canonical(word) == _canonical(first) for word in re.findall(r" ([A-Za-z]+)", other))
    return (spaced and not is_variable_there) or is_unit_there or len(names) > 1


def _quantity(value: str, rest: str) -> Quantity:
    units: list[str] = []
    words: set[str] = set()
    for per, word, power in re.findall(r"(/)? ?([^\W\d_]+|°)\.? ?(?:\^\{(-?\d)\})?", rest.replace(r"\cdot", " ")):
        # After the first word, "in" is the preposition.
        unit = None if word == "in" and (units or words) and not per else _canonical(word)
        if unit:
            units.append(f"{unit}^{int(power or 1) * (-1 if per else 1)}")
        else:
            words.add(word.lower()[:3])
    return Quantity(value, tuple(units), frozenset(words))


def _canonical(word: str) -> str | None:
    if len(word) > 2:
        return _CANONICAL.get(word) or _CANONICAL.get(word.lower()) or _CANONICAL.get(word.lower().removesuffix("s"))
    return _CANONICAL.get(word)
