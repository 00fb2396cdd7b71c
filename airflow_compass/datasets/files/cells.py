"""A spreadsheet's cell as the text that it shows, so that a workbook and the CSV saved from it agree."""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from typing import Any, Self

_AS_TEXT = "Format the column as Text, and type the value again."
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_DIGITS = 15
_SCRIPTABLE = "0123456789+-=()"
_SCRIPTS = {"superscript": ("^", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾"), "subscript": ("_", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎")}
_TOKEN = re.compile(r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<sign>[^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|(?P<code>.)')
_PLAIN_PATTERN = re.compile(r"(?P<whole>[#0?,]*[#0?])?(?:\.(?P<decimals>[#0?]*))?")


class Flawed(str):
    """Text that may not be what was meant. It matters only if its column is used."""

    problem: str

    def __new__(cls, text: str, problem: str) -> Self:
        flawed = super().__new__(cls, text)
        flawed.problem = problem
        return flawed

    def strip(self, chars: str | None = None, /) -> Self:
        return self


def shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return Flawed(value, f"cell {cell.coordinate} holds the error {value}. Mend it.")
    if isinstance(value, list):
        value = "".join(map(_styled, value))
    if isinstance(value, str):
        return re.sub(r"\r\n?", "\n", _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value))
    if isinstance(value, bool):
        return str(value).upper()
    is_number = isinstance(value, int | float)
    text, problem = (_number if is_number else _moment)(value, cell.number_format or "General")
    return Flawed(text, f"cell {cell.coordinate} {problem}") if problem else text


def _styled(run: Any) -> str:
    """One stretch of a cell that has several styles. Raised or lowered text keeps its meaning, as in 10² or x_(n)."""
    position = getattr(getattr(run, "font", None), "vertAlign", None)
    if position not in _SCRIPTS or not run.text.strip():
        return str(run)
    mark, characters = _SCRIPTS[position]
    if set(run.text) <= set(_SCRIPTABLE):
        return str(run.text.translate(str.maketrans(_SCRIPTABLE, characters)))
    return f"{mark}({run.text})"


def _moment(value: Any, pattern: str) -> tuple[str, str | None]:
    """In ISO 8601, since a date's look depends on the reader's locale."""
    codes = "".join(token["code"] or "" for token in _TOKEN.finditer(pattern)).lower()
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}" + f":{seconds:02}" * bool(seconds or "s" in codes), None
    if isinstance(value, datetime.time):
        clock = value.isoformat("seconds" if value.second or "s" in codes else "minutes")
        return clock if "hh" in codes else clock.removeprefix("0"), None
    text = str(value).removesuffix(" 00:00:00")
    if "y" in codes and "d" in codes:
        return text, None
    return text, f"holds the date {text} and shows only a part of it, as after typing 1/2 or 3-4. {_AS_TEXT}"


def _number(value: float, pattern: str) -> tuple[str, str | None]:
    # A spreadsheet shows 15 digits, so 0.1 + 0.2 is 0.3.
    number = Decimal(f"{value:.{_DIGITS}g}").normalize() + 0
    plain = f"{number:f}"
    if abs(number) >= 10**_DIGITS and pattern in ("General", "0", "@"):
        return plain, f"holds {plain}, but a spreadsheet keeps only {_DIGITS} digits of a number. {_AS_TEXT}"
    tokens = list(_TOKEN.finditer(pattern))
    tokens = tokens[: next((at for at, token in enumerate(tokens) if token["code"] == ";"), None)]
    digits = [at for at, token in enumerate(tokens) if token["code"] in ("0", "#", "?", ".")]
    if not digits:
        return plain, None
    before, core, after = (
        "".join(token[token.lastgroup] for token in part if token.lastgroup)
        for part in (tokens[: digits[0]], tokens[digits[0] : digits[-1] + 1], tokens[digits[-1] + 1 :])
    )
    if "?/" in core:
        return _fraction(value, plain, mixed=" " in core), None
    if "E" in core.upper():
        return plain, None
    if not (parts := _PLAIN_PATTERN.fullmatch(core)) or after.startswith(","):
        return plain, f"holds {plain}, and shows it in the format {pattern}. {_AS_TEXT}"
    whole, decimals = parts["whole"] or "", parts["decimals"] or ""
    exact = abs(number) * (100 if any(token["code"] == "%" for token in tokens) else 1)
    rounded = Decimal(f"{exact.scaleb(len(decimals)).to_integral_value(ROUND_HALF_UP):f}").scaleb(-len(decimals))
    left, _, right = f"{rounded:{',' * (',' in whole)}.{len(decimals)}f}".partition(".")
    right = right.rstrip("0").ljust(decimals.count("0"), "0")
    text = f"{'-' * (number < 0)}{before.lstrip()}{left.zfill(whole.count('0'))}{'.' * bool(right)}{right}{after}"
    if rounded != exact:
        return plain, f"holds {plain}, but shows {text.strip()}. Round the value, or show all its digits."
    return text.strip(), None


def _fraction(value: float, plain: str, *, mixed: bool) -> str:
    fraction = Fraction(value).limit_denominator(999)
    if abs(fraction - Fraction(value)) > 1e-12 or fraction.denominator == 1:
        return plain
    whole, rest = divmod(abs(fraction), 1)
    return f"{'-' * (value < 0)}{whole} {rest}" if whole and mixed else str(fraction)
