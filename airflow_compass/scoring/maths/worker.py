"""Compares pairs of expressions: a JSON line in, and the byte 0 or 1 out. The kernel ends it at the time limit."""

import json
import logging
import re
import resource
import signal
import sys
from typing import Any

import sympy  # type: ignore[import-untyped]
from math_verify import LatexExtractionConfig, parse, verify  # type: ignore[import-untyped]

_MEMORY = 2**32
# Math-Verify rounds to six decimals, which makes all tiny numbers equal.
_ROUNDING = 1e-5
# Ways of writing that Math-Verify does not read, each with its LaTeX.
_NOTATION = {
    r"(?<![\w.])(\d+(?:\.\d+)?)e\+?(-?)0*(\d+)\b": r"\1 \\times 10^{\2\3}",
    r"(?<!\\)sqrt\(([^()]*)\)|√\(([^()]*)\)|√(\d+|[a-z])": r"\\sqrt{\1\2\3}",
    r"(?<![\\A-Za-z])pi\b|π": r"\\pi ",
    r"(?<=\d),\\! ?(?=\d{3})|(?<=\d)\{,\}(?=\d{3})": "",
    "−": "-",
    "°": r"^\\circ ",
    "∞": r"\\infty ",
    r"(?<!\\)\$": "",
}


def equal(answer: str, reference: str, tolerance: float) -> bool:
    """Whether Math-Verify finds the two equal and their numbers bear that out, or they are within the tolerance."""
    parsed_answer, parsed_reference = _parse(answer), _parse(reference)
    if not parsed_answer or not parsed_reference:
        return False
    values, expected_values = _real_numbers(parsed_answer[0]), _real_numbers(parsed_reference[0])
    are_numeric = bool(values) and len(values) == len(expected_values)
    if (
        tolerance
        and are_numeric
        and all(_is_close(*pair, tolerance) for pair in zip(values, expected_values, strict=True))
    ):
        return True
    if not verify(parsed_reference, parsed_answer, timeout_seconds=None):
        return False
    if not are_numeric or "%" in answer + reference:
        return True
    # A bare list of solutions has no order, but a point in brackets has.
    if not re.match(r"\s*(?:\\left)?[(\[]", reference):
        values, expected_values = sorted(values), sorted(expected_values)
    return all(map(_equal_but_for_rounding, values, expected_values))


def _parse(text: str) -> list[Any]:
    for pattern, replacement in _NOTATION.items():
        text = re.sub(pattern, replacement, text)
    readings: list[Any] = parse(
        f"$\\boxed{{{text}}}$", [LatexExtractionConfig(boxed_match_priority=0)], parsing_timeout=None
    )
    return readings


def _real_numbers(value: Any) -> list[Any]:
    """Return the real numbers that a value consists of, or none if it holds anything else."""
    if isinstance(value, sympy.Eq):
        return _real_numbers(value.rhs)
    if isinstance(value, sympy.FiniteSet):
        items = getattr(value, "_unsorted_args", value.args)
    elif isinstance(value, sympy.Tuple):
        items = value.args
    elif isinstance(value, sympy.Interval):
        items = value.args[:2]
    else:
        items = [value]
    are_real = all(isinstance(item, sympy.Expr) and item.is_number and item.is_real for item in items)
    return list(items) if are_real else []


def _equal_but_for_rounding(value: Any, expected: Any) -> bool:
    has_decimals = value.has(sympy.Float) or expected.has(sympy.Float)
    return _is_close(value, expected, _ROUNDING if has_decimals else 1e-40)


def _is_close(value: Any, expected: Any, tolerance: float) -> bool:
    value, expected = value.doit().evalf(60, chop=False), expected.doit().evalf(60, chop=False)
    return bool(abs(value - expected) <= tolerance * abs(expected)) or (expected == 0 and abs(value) < 1e-100)


def main() -> None:
    seconds, tolerance = int(sys.argv[1]), float(sys.argv[2])
    logging.disable(logging.CRITICAL)
    if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    # What a library prints must not be taken for a result.
    results, sys.stdout = sys.stdout, sys.stderr
    # A broken installation must end here, where it counts as a failure and not as wrong answers.
    if not equal(r"\sqrt{8}", r"2\sqrt{2}", 0):
        sys.exit("Math-Verify does not work. Install it again.")
    print(1, end="", file=results, flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            answer, reference = json.loads(line)
            is_equal = equal(answer, reference, tolerance)
        except Exception:
            is_equal = False
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(int(is_equal), end="", file=results, flush=True)


if __name__ == "__main__":
    main()
