"""Numbers as people write them: in digits with any country's marks, as fractions, in words or in Chinese."""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache

from airflow_compass.scoring.answers import markup

_SCALES = {
    "hundred": 100,
    **dict.fromkeys(("k", "thousand", "tausend", "mil", "mille", "тысяч", "тысячи", "тыс"), 10**3),
    **dict.fromkeys(("lakh", "lakhs"), 10**5),
    **dict.fromkeys(("million", "millions", "millionen", "millón", "millones", "milhões", "milioni"), 10**6),
    **dict.fromkeys(("миллион", "миллиона", "миллионов", "млн"), 10**6),
    **dict.fromkeys(("crore", "crores"), 10**7),
    **dict.fromkeys(("billion", "milliarde", "milliarden", "milliard", "milliards"), 10**9),
    "trillion": 10**12,
    "dozen": 12,
}
_SMALL_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {
    **{word: value for value, word in enumerate(_SMALL_WORDS.split())},
    **{word: 10 * value for value, word in enumerate(_TENS_WORDS.split(), 2)},
}
_HAN_DIGITS = {**{digit: value for value, digit in enumerate("零一二三四五六七八九")}, "〇": 0, "两": 2}
_HAN_UNITS = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_HAN_UNITS |= {"백": 100, "천": 1000, "만": 10**4, "억": 10**8}
_UNIT = f"[{''.join(_HAN_UNITS)}]"

_GROUP_MARK = r"(?:\{,\}|,?\\[,! ]|[,.' ])"
_DIGITS = (
    rf"(?:[1-9]\d{{0,2}}(?P<mark>{_GROUP_MARK})\d{{3}}(?:(?P=mark)\d{{3}}){{0,20}}(?!\d|-[a-z])(?:[.,]\d++)?"
    r"|[1-9]\d?(?:,\d\d){1,5},\d{3}(?!\d)(?:\.\d++)?"
    r"|\d++(?:\.\d++|(?<![\d],\d)(?:,|\{,\})\d++(?!,\d))?|\.\d++)"
)
_CURRENCY = r"(?:(?:\\?\$|[€£¥₹]|rs\.?) ?)?"
_FRACTION = (
    r"(?:(?P<whole>\d++)(?: and | ?))?(?:(?P<vulgar>[¼½¾⅓⅔⅛])|\\[dt]?frac ?"
    r"(?:\{(?P<above>-?[\d.]+)\}|(?P<top>\d)) ?(?:\{(?P<under>[\d.]+)\}|(?P<bottom>\d)))"
)
# A number starts no later than its word does, except after a currency's name.
_START = (
    r"(?:(?<![a-z\d_^])(?<!\^\{)(?<![\d.]\.)"
    r"|(?<=\brs\.)|(?<=\br[spm])(?!\.)|(?<=\b(?:usd|eur|gbp|inr|cny|rmb|ksh|tsh)))"
)
_SIGN = r"(?P<sign>(?<![)%\d])(?<![\d)] )-|负|負|零下|マイナス|영하 ?|minus |negative |menos |moins |минус )"
# Such as 3万5千, but not the 5千 of 5千克, which is five kilograms.
_WITH_HAN_UNITS = (
    rf"(?P<han>\d++(?:\.\d++)?{_UNIT}{{1,2}}(?: ?[零\d]{{1,5}}{_UNIT}{{1,2}}){{0,4}}"
    r"(?:(?:零|(?<=[만억]) )?\d{1,4}(?![\d.]))?(?![克米瓦分]))"
)
_IN_DIGITS = (
    rf"(?:(?P<mixed>\d++)(?: | and )(?=\d\d?/\d))?(?P<digits>{_DIGITS})"
    r"(?:e(?P<power>[-+]?\d{1,3})\b| ?(?:\\times|\\cdot|[x×*]) ?10\^\{?(?P<tens>-?\d{1,3})\}?)?"
    r"(?:/(?P<below>\d++(?:\.\d++)?)(?!/))?"
)
_SCALE = rf"(?: ?\\text\{{ ?| ?)(?P<scale>{'|'.join(sorted(_SCALES, key=len, reverse=True))})(?<! k)(?!\w)"
NUMBER = re.compile(
    rf"{_START}(?:{_SIGN}{_CURRENCY})?(?:{_WITH_HAN_UNITS}|{_FRACTION}|(?P<time>\d\d?:\d\d(?!\d))|{_IN_DIGITS})"
    rf"(?:{_SCALE})?(?P<half> and a half)?(?P<below_zero>(?: ?°[cf]?| degrees?(?: \w+)?)? below (?:zero|freezing))?"
)
"""Matches a number in a plain text in lower case."""
_WORD = "|".join(sorted(_WORDS, key=len, reverse=True))
_LARGE_WORD = "hundred|thousand|million|billion|dozen"
NUMBER_IN_WORDS = re.compile(
    rf"\b(?:(?:minus|negative) )?(?:{_WORD}|a(?= (?:{_LARGE_WORD})))"
    rf"(?:[ -](?:{_LARGE_WORD})(?: and(?= (?:{_WORD})))?|(?:(?<=ty)|(?<=[dn]))[ -](?:{_WORD})){{0,12}}\b"
    r"(?![ -](?:of|half|halves|thirds?|quarters?|fifths?|and a)\b)"
    rf"|(?:[负負]|零下)?[{''.join(_HAN_DIGITS)}十][{''.join(_HAN_DIGITS)}十百千万亿]{{0,20}}(?![共些起定样般直下分])(?<!千(?=[克米瓦]))"
)
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_LONGEST_NUMBER = 400

DecimalMark = Callable[[str], str]
"""Returns the decimal mark that holds for digits such as 1.250, which can be read in two ways."""


@lru_cache(maxsize=4096)
def parse_number(text: str) -> Fraction | None:
    """Return the exact value of a text that is one number and nothing else, such as "$1,200" or "2 1/2".

    Where it could be read in two ways, the point is the decimal mark.
    """
    if text.isascii() and text.isdecimal() and len(text) <= _LONGEST_NUMBER:
        return Fraction(int(text))
    bare = markup.without_latex(markup.normal_characters(text)).lower().strip().strip("+%\\€£¥₹ ")
    number = NUMBER.fullmatch(bare)
    return value_of(number, lambda _: ".") if number else None


def value_of(number: re.Match[str], decimal_mark: DecimalMark) -> Fraction | None:
    """Return the value of a match of `NUMBER`, or None if it has none, as 1/0 and the time 4:30 have not."""
    if len(number[0]) > _LONGEST_NUMBER:
        return None
    if number[0].isdecimal():
        return Fraction(int(number[0]))
    try:
        value = _unsigned_value(number, decimal_mark)
    except (ValueError, ZeroDivisionError):
        return None
    value = (value + (Fraction(1, 2) if number["half"] else 0)) * scale_of(number)
    return -value if number["sign"] or number["below_zero"] else value


def scale_of(number: re.Match[str]) -> int:
    """Return the factor of a word such as "million" in a match of `NUMBER`."""
    return _SCALES.get(number["scale"], 1)


def value_of_words(text: str) -> Fraction:
    """Return the value of a match of `NUMBER_IN_WORDS`."""
    sign = -1 if text.startswith(("minus", "negative", "负", "負", "零下")) else 1
    if not text.isascii():
        return sign * _han_value(text.removeprefix("零下").lstrip("负負"))
    total = current = 0
    for word in re.split("[ -]", text):
        if word in ("hundred", "dozen"):
            current = (current or 1) * _SCALES[word]
        elif word in _SCALES:
            total, current = total + (current or 1) * _SCALES[word], 0
        else:
            current += _WORDS.get(word, 0)
    return Fraction(sign * (total + current))


def write_number(value: Fraction) -> str:
    """Write a value so that `parse_number` reads it back, with decimals where those are exact."""
    for decimals in range(20):
        scaled = value * 10**decimals
        if scaled.denominator == 1:
            digits = str(abs(scaled.numerator)).rjust(decimals + 1, "0")
            whole, fraction = digits[: len(digits) - decimals], digits[len(digits) - decimals :]
            return ("-" if value < 0 else "") + whole + (f".{fraction}" if fraction else "")
    return str(value)


def _unsigned_value(number: re.Match[str], decimal_mark: DecimalMark) -> Fraction:
    if number["han"]:
        return _han_value(number["han"])
    if number["time"]:
        return Fraction(number["time"].removesuffix(":00"))
    if number["vulgar"]:
        return int(number["whole"] or 0) + Fraction(unicodedata.numeric(number["vulgar"])).limit_denominator(8)
    if not number["digits"]:
        fraction = Fraction(number["above"] or number["top"]) / Fraction(number["under"] or number["bottom"])
        return int(number["whole"] or 0) + fraction
    value = _digits_value(number["digits"], decimal_mark) * Fraction(10) ** int(number["power"] or number["tens"] or 0)
    return int(number["mixed"] or 0) + value / Fraction(number["below"] or 1)


def _digits_value(digits: str, decimal_mark: DecimalMark) -> Fraction:
    digits = re.sub(r",?\\[,! ]|[' ]", "", digits).replace("{,}", ",")
    marks = re.findall("[.,]", digits)
    if not marks:
        return Fraction(int(digits))
    last_mark = marks[-1]
    is_decimal = marks.count(last_mark) == 1
    if _AMBIGUOUS.fullmatch(digits):
        is_decimal = decimal_mark(digits) == last_mark
    if not is_decimal:
        return Fraction(int(re.sub("[.,]", "", digits)))
    whole, _, decimals = digits.rpartition(last_mark)
    return Fraction(f"{re.sub('[.,]', '', whole)}.{decimals}")


def _han_value(text: str) -> Fraction:
    """Return the value of a number with Chinese, Japanese or Korean units, such as 3万5千 or 三十五."""
    total = section = digit = Fraction(0)
    last_unit = 1
    for part in re.findall(r"[\d.]+|\S", text):
        if part not in _HAN_UNITS:
            digit = Fraction(_HAN_DIGITS.get(part, part))
            if part == "零":
                last_unit = 1
            continue
        last_unit = _HAN_UNITS[part]
        if last_unit < 10**4:
            section += (digit or 1) * last_unit
        else:
            total, section = total + (section + digit or 1) * last_unit, Fraction(0)
        digit = Fraction(0)
    # One digit after a unit counts in the next lower unit: 三万五 is 35,000.
    if digit < 10 and last_unit > 10:
        digit *= last_unit // 10
    return total + section + digit
