"""Whether two mathematical answers mean the same: first by their shape, then value by value."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from airflow_compass.scoring.maths import structure
from airflow_compass.scoring.maths.notation import to_latex
from airflow_compass.scoring.maths.structure import Interval, split, split_name
from airflow_compass.scoring.maths.symbolic import same_relation, same_value
from airflow_compass.scoring.maths.units import split_unit

Item = TypeVar("Item")

_APPROXIMATELY = re.compile(r"^(?:\\approx|=|(?i:approximately|about|exactly))\s*")
_EQUALS = r"=|\\approx"
_COMPARISON = "[<>≤≥≠]"
_CLOCK = re.compile(r"0?(\d{1,2}) ?: ?(\d\d)")
_WORDS = re.compile(r"[^\W\d_]{4,}[^\d\\^_+*/=()]*|[^\W\d_]{2,}(?: [^\W\d_]+)+|(?i:yes|no|odd)|[A-Z]{3}")
_NUMBER_WORDS = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
]
_NO_SOLUTION = re.compile(r"(?i)no (?:real )?(?:solution|root)s?|(?:the )?empty set")
# "1/3 = 0.33" gives a value and then rounds it.
_ROUNDED = 0.05


def equal(answer: str, reference: str, tolerance: float = 0) -> bool:
    """Whether the answer, in LaTeX or plain text, means what the reference does.

    Args:
        answer: The answer as a reply wrote it.
        reference: The right answer.
        tolerance: The largest difference between numbers that counts as equal, as a share of the reference.
    """
    answer, reference = to_latex(answer), to_latex(reference)
    plain_answer, plain_reference = map(structure.without_thousands_commas, (answer, reference))
    # "120,240" is one number, unless the other side shows that a list is meant.
    readings = [(plain_answer, plain_reference)]
    if answer != plain_answer and reference == plain_reference and not re.search(r",0\d", answer):
        readings.append((answer, reference))
    if reference != plain_reference and answer == plain_answer and not re.search(r",0\d", reference):
        readings.append((answer, reference))
    return any(_Comparison(tolerance).answers(*reading) for reading in readings)


class _Comparison:
    """Each method takes a part of the answer and then its counterpart in the reference."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance

    def answers(self, answer: str, reference: str) -> bool:
        if answer == reference:
            return bool(answer)
        given, expected = structure.intervals(answer), structure.intervals(reference)
        if given and expected:
            return _names_agree(given[0], expected[0]) and _pair_up(given[1], expected[1], self._intervals)
        items, expected_items = structure.members(answer), structure.members(reference)
        if not items or not expected_items:
            return False
        if len(expected_items) > 1:
            return self._lists(items, expected_items)
        if len(items) > 1 and (point := structure.coordinates(reference)):
            return self._lists_a_point(answer, items, point)
        return all(self._items(item, expected_items[0]) for item in items)

    def _intervals(self, given: Interval, expected: Interval) -> bool:
        return (
            given.brackets == expected.brackets
            and self.answers(given.low, expected.low)
            and self.answers(given.high, expected.high)
        )

    def _lists(self, items: list[str], expected: list[str]) -> bool:
        """Solutions come in any order, but the values of several variables do not."""
        if not _are_different_variables(expected) or _are_different_variables(items):
            if not _are_different_variables(expected):
                items, expected = list(map(_without_index, items)), list(map(_without_index, expected))
            return _pair_up(items, expected, self.answers)
        if len(items) == 1 and (point := structure.coordinates(items[0])) and point[0] == "()":
            return self._in_order(point[1], expected)
        return _pair_up(items, expected, self.answers) if split_name(items[0])[0] else self._in_order(items, expected)

    def _lists_a_point(self, answer: str, items: list[str], point: tuple[str, list[str]]) -> bool:
        """Whether "1, 2" or "x = 1, y = 2" is the point. A set, or the roots of one variable, is not."""
        brackets, coordinates = point
        if brackets != "()" and len(coordinates) == 2:
            return False
        if _are_different_variables(items):
            names = [str(split_name(item)[0]) for item in items]
            return self._in_order(sorted(items) if set(names) <= set("xyz") else items, coordinates)
        return not re.search(r"=|\bor\b|\\pm|^\\?\{", answer) and self._in_order(items, coordinates)

    def _in_order(self, items: Sequence[str], expected: Sequence[str]) -> bool:
        return len(items) == len(expected) and all(map(self.answers, items, expected))

    def _items(self, answer: str, reference: str) -> bool:
        point, expected_point = structure.coordinates(answer), structure.coordinates(reference)
        if point and expected_point:
            brackets_matter = len(point[1]) == 2 and "matrix" not in answer + reference
            same_brackets = point[0] == expected_point[0] or not brackets_matter
            return same_brackets and self._in_order(point[1], expected_point[1])
        if point or expected_point:
            return False
        if len(split(answer, _COMPARISON)) > 1 or len(split(reference, _COMPARISON)) > 1:
            return same_relation(answer, reference)
        return self._equations(_APPROXIMATELY.sub("", answer), _APPROXIMATELY.sub("", reference))

    def _equations(self, answer: str, reference: str) -> bool:
        """Compare values that may be named, as in "x = 3", or worked out, as in "1 + 2 = 3"."""
        sides, expected_sides = split(answer, _EQUALS), split(reference, _EQUALS)
        name, expected_name = _subject(sides), _subject(expected_sides)
        if len(sides) == len(expected_sides) == 2 and same_relation(answer, reference):
            return True
        if len(expected_sides) > 1 and not expected_name:
            return False
        if len(expected_sides) > 1 and len(sides) > 1 and not (name and _names_agree(name, expected_name)):
            return False
        values = [sides[-1]]
        if len(sides) > 1 and "." in sides[-1]:
            rounded = split_unit(sides[-1], "").value
            values += [side for side in sides[:-1] if same_value(rounded, split_unit(side, "").value, _ROUNDED)]
        expected_values = expected_sides[1:] or expected_sides
        return any(itertools.starmap(self._quantities, itertools.product(values, expected_values)))

    def _quantities(self, answer: str, reference: str) -> bool:
        answer, reference = _as_symbols(answer), _as_symbols(reference)
        if _WORDS.fullmatch(answer) or _WORDS.fullmatch(reference):
            return answer.casefold().replace(" ", "") == reference.casefold().replace(" ", "")
        given, expected = split_unit(answer, reference), split_unit(reference, answer)
        if given.conflicts_with(expected):
            return False
        if ("%" in answer) != ("%" in reference) and (expected if "%" in answer else given).units:
            return False
        if any(unit.startswith("base") for unit in given.units + expected.units):
            return given.value.lstrip("0") == expected.value.lstrip("0")
        if self._values(given.value, expected.value):
            return True
        # What looked like a unit on one side alone may be its variables, as in "2 a b".
        return (given.value == answer) != (expected.value == reference) and self._values(answer, reference)

    def _values(self, answer: str, reference: str) -> bool:
        clocks = _CLOCK.fullmatch(answer), _CLOCK.fullmatch(reference)
        if clocks[0] and clocks[1]:
            return clocks[0].groups() == clocks[1].groups()
        terms, expected_terms = split(answer, ":"), split(reference, ":")
        if len(terms) > 2 or len(expected_terms) > 2:
            return self._in_order(terms, expected_terms)
        answer, reference = _as_quotient(terms), _as_quotient(expected_terms)
        if ("%" in answer) == ("%" in reference):
            return same_value(answer.replace("%", ""), reference.replace("%", ""), self._tolerance)
        # Where one side has no sign, 40% is both 40 and 0.4.
        return any(
            same_value(answer.replace("%", share), reference.replace("%", share), self._tolerance)
            for share in ("", "/100")
        )


def _pair_up(items: Sequence[Item], expected: Sequence[Item], same: Callable[[Item, Item], bool]) -> bool:
    """Whether each item has a counterpart of its own, in any order."""
    if len(items) != len(expected):
        return False
    unpaired = list(expected)
    for item in items:
        position = next((position for position, other in enumerate(unpaired) if same(item, other)), None)
        if position is None:
            return False
        del unpaired[position]
    return True


def _subject(sides: list[str]) -> str | None:
    """Return what an equation gives the value of: a variable, a function or a word, alone on its left."""
    name = sides[0].replace(" ", "")
    is_name = re.fullmatch(r"\\?[A-Za-z]+(?:_\{?\w+\}?)?(?:\^\{-1\}|')?(?:\([\w,]+\))?", name)
    return re.sub("[{}]", "", name) if len(sides) > 1 and is_name else None


def _names_agree(name: str | None, expected: str | None) -> bool:
    if name is None or expected is None or name.lower() == expected.lower():
        return True
    # A function's value goes by y too.
    return "y" in (name, expected) and "(" in name + expected


def _are_different_variables(items: list[str]) -> bool:
    names = {split_name(_without_index(item))[0] for item in items}
    return None not in names and len(names) == len(items) > 1


def _without_index(item: str) -> str:
    """Return "x_1 = 2" as "x = 2", since roots are numbered in any order."""
    return re.sub(r"^([A-Za-z])_\{?[\d,]+\}? ?=", r"\1 =", item)


def _as_symbols(text: str) -> str:
    if _NO_SOLUTION.fullmatch(text):
        return r"\emptyset"
    first, space, rest = text.partition(" ")
    return f"{_NUMBER_WORDS.index(first.lower())}{space}{rest}" if first.lower() in _NUMBER_WORDS else text


def _as_quotient(ratio: list[str]) -> str:
    return f"({ratio[0]})/({ratio[1]})" if len(ratio) == 2 else ratio[0]
