"""Gives a spreadsheet's cell as the text that it shows, so that a workbook agrees with the CSV saved from it."""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from typing import Any, Self

_RETYPE_AS_TEXT = "Format the column as Text, and type the value again."
_SIGNIFICANT_DIGITS = 15
_CONTROL_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")

_HAVE_SCRIPT_FORMS = "0123456789+-=()"
_SCRIPT_FORMS = {"superscript": "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾", "subscript": "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎"}
_SCRIPT_MARKS = {"superscript": "^", "subscript": "_"}

# One token of a number format, such as `#,##0.00 "kg"`. A token without a named group shows no text.
_FORMAT_TOKEN = re.compile(
    r"""
      "(?P<quoted>[^"]*)"
    | \\(?P<escaped>.)
    | \[\$(?P<currency>[^\]-]*)[^\]]*\]
    | \[[^\]]*\]  # a colour or a condition
    | [_*].       # padding
    | (?P<code>.)
    """,
    re.VERBOSE,
)
_DIGIT_CODES = ("0", "#", "?", ".")
_DECIMAL_FORMAT = re.compile(r"(?P<whole>[#0?,]*[#0?])?(?:\.(?P<decimals>[#0?]*))?")


class FlawedText(str):
    """A cell's text that may not be what its author meant. That matters only if its column is used."""

    problem: str

    def __new__(cls, text: str, problem: str) -> Self:
        flawed = super().__new__(cls, text)
        flawed.problem = problem
        return flawed

    def strip(self, chars: str | None = None, /) -> Self:
        """Return the text as it is, since `str.strip` would return a plain string and lose the problem."""
        return self


def cell_text(cell: Any) -> str:
    """Return the text that an openpyxl cell shows. It is a `FlawedText` if that text cannot be trusted."""
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return FlawedText(value, f"cell {cell.coordinate} holds the error {value}. Mend it.")
    if isinstance(value, list):
        value = "".join(map(_rich_text_run, value))
    if isinstance(value, str):
        unescaped = _CONTROL_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value)
        return re.sub(r"\r\n?", "\n", unescaped)
    if isinstance(value, bool):
        return str(value).upper()
    number_format = cell.number_format or "General"
    if isinstance(value, int | float):
        text, problem = _format_number(value, number_format)
    else:
        text, problem = _format_date_or_time(value, number_format)
    return FlawedText(text, f"cell {cell.coordinate} {problem}") if problem else text


def _rich_text_run(run: Any) -> str:
    """Return one run of a cell that has several styles. Raised or lowered text keeps its meaning: 10² or x_(n)."""
    script = getattr(getattr(run, "font", None), "vertAlign", None)
    if script not in _SCRIPT_FORMS or not run.text.strip():
        return str(run)
    if set(run.text) <= set(_HAVE_SCRIPT_FORMS):
        return str(run.text.translate(str.maketrans(_HAVE_SCRIPT_FORMS, _SCRIPT_FORMS[script])))
    return f"{_SCRIPT_MARKS[script]}({run.text})"


def _format_date_or_time(value: Any, number_format: str) -> tuple[str, str | None]:
    """Return the text and any problem with it. A date is given in ISO 8601, since its look depends on the locale."""
    codes = "".join(token["code"] or "" for token in _FORMAT_TOKEN.finditer(number_format)).lower()
    if isinstance(value, datetime.timedelta):
        total_minutes, seconds = divmod(round(value.total_seconds()), 60)
        hours, minutes = divmod(total_minutes, 60)
        if seconds or "s" in codes:
            return f"{hours}:{minutes:02}:{seconds:02}", None
        return f"{hours}:{minutes:02}", None
    if isinstance(value, datetime.time):
        clock = value.isoformat("seconds" if value.second or "s" in codes else "minutes")
        if "hh" not in codes:
            clock = clock.removeprefix("0")
        return clock, None
    text = str(value).removesuffix(" 00:00:00")
    if "y" in codes and "d" in codes:
        return text, None
    return text, f"holds the date {text} and shows only a part of it, as after typing 1/2 or 3-4. {_RETYPE_AS_TEXT}"


def _format_number(value: float, number_format: str) -> tuple[str, str | None]:
    """Return the text and any problem with it."""
    # A spreadsheet shows 15 digits, so 0.1 + 0.2 is 0.3. Adding 0 turns -0 into 0.
    number = Decimal(f"{value:.{_SIGNIFICANT_DIGITS}g}").normalize() + 0
    plain = f"{number:f}"
    if abs(number) >= 10**_SIGNIFICANT_DIGITS and number_format in ("General", "0", "@"):
        problem = f"holds {plain}, but a spreadsheet keeps only {_SIGNIFICANT_DIGITS} digits of a number."
        return plain, f"{problem} {_RETYPE_AS_TEXT}"

    tokens = _first_section(number_format)
    prefix, digit_format, suffix = _split_around_digits(tokens)
    if "?/" in digit_format:
        return _format_fraction(value, mixed=" " in digit_format) or plain, None
    if not digit_format or "E" in digit_format.upper():
        return plain, None
    decimal_format = _DECIMAL_FORMAT.fullmatch(digit_format)
    # A comma after the digits divides the number by 1,000.
    if not decimal_format or suffix.startswith(","):
        return plain, f"holds {plain}, and shows it in the format {number_format}. {_RETYPE_AS_TEXT}"

    magnitude = abs(number)
    if any(token["code"] == "%" for token in tokens):
        magnitude *= 100
    digits, is_exact = _format_digits(magnitude, decimal_format["whole"] or "", decimal_format["decimals"] or "")
    sign = "-" if number < 0 else ""
    text = f"{sign}{prefix.lstrip()}{digits}{suffix}".strip()
    if not is_exact:
        return plain, f"holds {plain}, but shows {text}. Round the value, or show all its digits."
    return text, None


def _first_section(number_format: str) -> list[re.Match[str]]:
    """Return the tokens before the first semicolon. Later sections are for negative numbers, zero and text."""
    tokens = []
    for token in _FORMAT_TOKEN.finditer(number_format):
        if token["code"] == ";":
            break
        tokens.append(token)
    return tokens


def _split_around_digits(tokens: list[re.Match[str]]) -> tuple[str, str, str]:
    """Return the text before the digit placeholders, those placeholders, and the text after them."""
    positions = [position for position, token in enumerate(tokens) if token["code"] in _DIGIT_CODES]
    if not positions:
        return "", "", ""
    texts = [token[token.lastgroup] if token.lastgroup else "" for token in tokens]
    start, end = positions[0], positions[-1] + 1
    return "".join(texts[:start]), "".join(texts[start:end]), "".join(texts[end:])


def _format_digits(magnitude: Decimal, whole_format: str, decimals_format: str) -> tuple[str, bool]:
    """Return the digits that the placeholders show, and whether rounding left the number as it was."""
    places = len(decimals_format)
    rounded = magnitude.scaleb(places).to_integral_value(ROUND_HALF_UP).scaleb(-places)
    grouping = "," if "," in whole_format else ""
    whole, _, decimals = f"{rounded:{grouping}.{places}f}".partition(".")
    whole = whole.zfill(whole_format.count("0"))
    decimals = decimals.rstrip("0").ljust(decimals_format.count("0"), "0")
    digits = f"{whole}.{decimals}" if decimals else whole
    return digits, rounded == magnitude


def _format_fraction(value: float, *, mixed: bool) -> str | None:
    """Return 3/2, or 1 1/2 if `mixed`. Return None for a whole number, or one that no small fraction equals."""
    fraction = Fraction(value).limit_denominator(999)
    if abs(fraction - Fraction(value)) > 1e-12 or fraction.denominator == 1:
        return None
    whole, remainder = divmod(abs(fraction), 1)
    if not (mixed and whole):
        return str(fraction)
    sign = "-" if value < 0 else ""
    return f"{sign}{whole} {remainder}"
