"""Compares single expressions and relations, with SymPy and Math-Verify."""

import functools
import re
from decimal import Decimal
from typing import Any

import sympy  # type: ignore[import-untyped]
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy  # type: ignore[import-untyped]
from math_verify import verify  # type: ignore[import-untyped]

from airflow_compass.scoring.maths.structure import split

# A decimal equals the exact value that it gives to six places. Tiny numbers must agree in their first digits too.
_PLACES = 6
_ROUNDING = 1e-5
_DIGITS = 200
_DECIMAL = re.compile(r"-?\d+\.(\d+)")
_MIRRORED = str.maketrans("<>≤≥", "><≥≤")
# The parser would add these up, as if 2(3) were a mixed number.
_IMPLIED_PRODUCT = re.compile(
    r"(?:(?<!_)\d|\))(?= ?(?:[(\[{][-\d./ ]+[)\]}]|\(?\\(?:frac|binom|sqrt)\{\d|\\lfloor|\\lceil))"
)
_SIGN = "[=<>≤≥≠]"


def same_value(answer: str, reference: str, tolerance: float) -> bool:
    """Whether two expressions in LaTeX are equal, or are numbers within the tolerance."""
    if answer.replace(" ", "") == reference.replace(" ", "") and not re.search(r"\d \d", f"{answer},{reference}"):
        return bool(answer.strip("() "))
    decimals = _DECIMAL.fullmatch(answer), _DECIMAL.fullmatch(reference)
    if decimals[0] and decimals[1] and len(decimals[0][1]) == len(decimals[1][1]) and not tolerance:
        # Neither is a rounding of the other.
        return Decimal(answer) == Decimal(reference)
    value, expected = _parse_all(answer, reference)
    if value is None or expected is None:
        return False
    return _same(value, expected, tolerance)


def same_relation(answer: str, reference: str) -> bool:
    """Whether two equations or inequalities are the same, once terms are moved and a factor is taken out."""
    terms, expected_terms = split(answer, _SIGN), split(reference, _SIGN)
    signs, expected_signs = "".join(re.findall(_SIGN, answer)), "".join(re.findall(_SIGN, reference))
    if signs != expected_signs:
        terms, signs = terms[::-1], signs[::-1].translate(_MIRRORED)
    if signs != expected_signs or not signs or not len(terms) == len(expected_terms) == len(signs) + 1:
        return False
    sides = _parse_all(*terms, *expected_terms)
    if not all(isinstance(side, sympy.Expr) for side in sides):
        return False
    sides = [sympy.nsimplify(side.doit(), rational=True) if side.has(sympy.Float) else side.doit() for side in sides]
    for position, sign in enumerate(signs):
        difference = sides[position] - sides[position + 1]
        expected = sides[len(terms) + position] - sides[len(terms) + position + 1]
        if not expected.free_symbols:
            return all(_same(*pair, 0) for pair in zip(sides[: len(terms)], sides[len(terms) :], strict=True))
        factor = sympy.simplify(difference / expected)
        if not (factor.is_number and (factor.is_positive or (sign in "=≠" and factor.is_negative))):
            return False
    return True


def _same(value: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(value, sympy.MatrixBase) and isinstance(expected, sympy.MatrixBase):
        return value.shape == expected.shape and all(
            _same(*pair, tolerance) for pair in zip(value, expected, strict=True)
        )
    if not isinstance(value, sympy.Expr) or not isinstance(expected, sympy.Expr):
        return bool(value == expected)
    if value.is_number and expected.is_number:
        return _same_number(value, expected, tolerance)
    if value.is_Symbol or expected.is_Symbol:
        return bool(sympy.simplify(value - expected) == 0)
    # Math-Verify takes a tiny difference for none, unless it is exact.
    value, expected = (
        sympy.nsimplify(side, rational=True) if side.has(sympy.Float) else side for side in (value, expected)
    )
    return bool(verify(expected, value, timeout_seconds=None))


def _same_number(value: Any, expected: Any, tolerance: float) -> bool:
    has_decimals = value.has(sympy.Float) or expected.has(sympy.Float)
    value, expected = value.doit(), expected.doit()
    if not (value.is_finite is not False and expected.is_finite is not False) or sympy.nan in (value, expected):
        return bool(value == expected and value in (sympy.oo, -sympy.oo))
    difference, size = abs((value - expected).evalf(_DIGITS)), abs(expected.evalf(_DIGITS))
    if difference <= tolerance * size:
        return True
    if has_decimals:
        # A float's own error grows with its size.
        return bool(difference <= _ROUNDING * size and difference <= max(0.5 * 10**-_PLACES, 1e-15 * size))
    if (value - expected).is_Rational:
        return False
    # Where the two cancel, SymPy gives a number far below the precision that was asked for.
    return bool(difference < sympy.Float(10) ** -_DIGITS * (min(size, 1) if expected != 0 else 1))


def _parse_all(*texts: str) -> list[Any]:
    """Parse texts that belong together. The case of a letter counts only where one of them has it in both."""
    letters = [set(re.sub(r"\\(?:begin|end)\{\w+\}|\\[A-Za-z]+", "", text)) for text in texts]
    case_counts = any(letter.isupper() and letter.lower() in used for used in letters for letter in used)
    return [_parse(text, keep_case=case_counts) for text in texts]


@functools.lru_cache(maxsize=1024)
def _parse(text: str, *, keep_case: bool) -> Any:
    """Return the SymPy object of a text, or None if it is no expression."""
    # Two numbers side by side are no product, and the parser would drop or join what stands around a comma.
    if re.search(r"\d \d|,", text):
        return None
    text = re.sub(r"([\d.]+) ?°", r"(\1\\cdot\\pi/180)", text)
    text = _IMPLIED_PRODUCT.sub(r"\g<0>\\cdot ", text)
    # The parser takes each e for Euler's number, which has no index.
    text = re.sub(r"(?<![A-Za-z\\])[eE]_", r"\\epsilon_", text)
    config = ConversionConfig(lowercase_symbols=not keep_case)
    try:
        parsed = latex2sympy(text, normalization_config=None, conversion_config=config)
    except Exception:
        # It raises no narrower class.
        return None
    symbols = {str(symbol): symbol for symbol in getattr(parsed, "free_symbols", ())}
    return parsed.subs(symbols["i"], sympy.I) if symbols.keys() == {"i"} else parsed
