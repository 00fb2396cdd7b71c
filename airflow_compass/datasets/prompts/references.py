"""Tells from a dataset's references what kind of answer it expects, and which scorer suits that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from airflow_compass.datasets.nested import parse_cell
from airflow_compass.datasets.prompts.layout import Layout
from airflow_compass.datasets.rows import Row
from airflow_compass.fields import as_text

AnswerKind = Literal["choice", "several_choices", "number", "short_text", "open"]

_MAX_LABELS = 20
_MAX_SHORT_TEXT = 100
_MAX_SHARE_OF_LONG_TEXTS = 0.05
_MIN_WORDS_OF_A_SENTENCE = 5
_MIN_WORDS_WITHOUT_A_FULL_STOP = 12
_CHINESE_SENTENCE = re.compile(r".{12,}。", re.S)
# Such as "3 * 4 = 12 figs" or "so the answer is 12 figs", but not "x = 3".
_WORKING = re.compile(r"\d ?[-+*/x×÷] ?\$?\d[\d.,]* ?= ?[-$<]*\d|\banswer(?: is|:) |####", re.I)
# It matches neither 007 nor 1.10.2, which are names.
_ORDINARY_NUMBER = re.compile(r"[-+−]?[$€£¥]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?%?")
_ANY_NUMBER = re.compile(r"[-+−]?\d+(?:[.,' \xa0\u202f]\d+)*")
# Such as 1.234,5 or 1.234.567 or 0,5.
_REGIONAL_NUMBER = re.compile(
    r"[-+−]?(?:\d{1,3}(?:[.' \xa0\u202f]\d{3})+,\d+|\d{1,3}(?:[.' \xa0\u202f]\d{3}){2,}|\d+,\d+)"
)
# Such as 1 234 or 1'234.5.
_SPACED_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[' \xa0\u202f]\d{3}(?:\.\d+)?")
# Such as 1,250 or 1.250, whose mark may set off either thousands or decimals.
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True, slots=True)
class _Reference:
    """The texts that a row accepts, or those of its turns."""

    row: Row
    texts: list[str]


def detect_answer_kind(layout: Layout, rows: Sequence[Row]) -> AnswerKind:
    """Return the kind of answer that the rows expect. The scorer has no say, so changing it changes no prompt."""
    if layout.options:
        return "several_choices" if layout.several_right else "choice"
    if layout.answer is None or layout.references.are_calls:
        return "open"
    references = _read_references(layout, rows)
    without_a_number = _without_a_number(references)
    if layout.messages:
        return "short_text" if without_a_number else "number"
    if len(without_a_number) <= len(rows) / 2 and not any(map(_mixes_numbers_and_words, without_a_number)):
        return "number"
    cells = map(layout.references.read, rows)
    longest = max((len(cell) for cell in cells if isinstance(cell, str)), default=0)
    return "short_text" if longest <= _MAX_SHORT_TEXT else "open"


def default_scorer(layout: Layout, kind: AnswerKind, rows: Sequence[Row]) -> str | dict[str, Any]:
    """Return the scorer for a dataset that names none. Refuse references that it could misread."""
    layout.require_answer()
    if kind == "several_choices":
        _refuse_doubtful_selections(layout, rows)
        return {"letters": {"several": True}}
    if layout.references.scorer:
        return layout.references.scorer
    if kind == "number":
        references = _read_references(layout, rows)
        _refuse_text_among_numbers(references)
        _refuse_ambiguous_numbers(references)
    elif kind != "choice":
        references = _read_references(layout, rows)
        _refuse_regional_numbers(references)
        _refuse_prose(references)
    if layout.has_rotations:
        return {"choice": {"circular": True}}
    if kind in ("choice", "number"):
        return kind
    return {"exact": {"read": "committed", "labels": _labels(_read_references(layout, rows))}}


def _labels(references: Sequence[_Reference]) -> list[str]:
    """Return the references if they are a few that come again and again, as classes do."""
    labels = sorted({text.strip() for reference in references for text in reference.texts} - {""})
    are_few = 2 <= len(labels) <= min(len(references) / 2, _MAX_LABELS)
    return labels if are_few else []


def _read_references(layout: Layout, rows: Sequence[Row]) -> list[_Reference]:
    return [_Reference(row, _texts(layout.references.read(row))) for row in rows]


def _texts(reference: Any) -> list[str]:
    if isinstance(reference, list):
        return [text for item in reference for text in _texts(item)]
    text = as_text(reference).strip()
    return [text] if text else []


def _without_a_number(references: Sequence[_Reference]) -> list[_Reference]:
    """Return the references that have a text which is no ordinary number."""
    return [reference for reference in references if not all(map(_ORDINARY_NUMBER.fullmatch, reference.texts))]


def _mixes_numbers_and_words(reference: _Reference) -> bool:
    """Tell whether a row accepts answers such as 12 and "a dozen", which only a comparison of texts can credit."""
    return any(map(_ORDINARY_NUMBER.fullmatch, reference.texts))


def _refuse_doubtful_selections(layout: Layout, rows: Sequence[Row]) -> None:
    """Refuse a list of options, since in any other file one item of a list is enough."""
    for row in rows:
        items = parse_cell(layout.references.read(row))
        if isinstance(items, list) and len(items) > 1:
            raise row.error(
                f"the answer {as_text(items)} lists several options. If a reply must name them all, set "
                "scorer: {letters: {several: true}}. If any one is enough, keep one."
            )


def _refuse_text_among_numbers(references: Sequence[_Reference]) -> None:
    if exceptions := _without_a_number(references):
        raise exceptions[0].row.error(
            f"most answers are numbers, but {exceptions[0].texts[0]!r} is not. "
            "Mend it, or choose in the spec: scorer: exact, or scorer: number."
        )


def _refuse_ambiguous_numbers(references: Sequence[_Reference]) -> None:
    """Refuse 1,250 in a file with semicolons, which spreadsheets write where the comma is the decimal mark."""
    texts = [(reference.row, text) for reference in references for text in reference.texts]
    point_is_decimal_mark = any("." in text and not _AMBIGUOUS_NUMBER.fullmatch(text) for _, text in texts)
    if point_is_decimal_mark:
        return
    for row, text in texts:
        if row.delimiter == ";" and _AMBIGUOUS_NUMBER.fullmatch(text):
            raise row.error(
                f"the answer {text!r} can be read in two ways. "
                "If the point is the decimal mark, set scorer: number. Otherwise mend it."
            )


def _refuse_regional_numbers(references: Sequence[_Reference]) -> None:
    """Refuse numbers as continental Europe writes them, which would otherwise be compared as text."""
    numbers = [reference for reference in references if all(map(_ANY_NUMBER.fullmatch, reference.texts))]
    if len(numbers) <= len(references) / 2:
        return
    for reference in numbers:
        for text in reference.texts:
            if _REGIONAL_NUMBER.fullmatch(text) or _SPACED_NUMBER.fullmatch(text):
                raise reference.row.error(
                    f"the answer {text!r} looks like a number. "
                    "Write numbers like 1234.5, or set scorer: exact to compare them as text."
                )


def _refuse_prose(references: Sequence[_Reference]) -> None:
    """Refuse references that a right reply would not repeat word for word."""
    filled = [reference for reference in references if reference.texts]
    long_texts = [reference for reference in filled if all(map(_is_long_or_worked, reference.texts))]
    sentences = [reference for reference in filled if all(map(_is_sentence, reference.texts))]
    if len(long_texts) > _MAX_SHARE_OF_LONG_TEXTS * len(filled) or len(sentences) > len(filled) / 2:
        first = (long_texts or sentences)[0]
        raise first.row.error(
            f"the reference {first.texts[0][:60]!r} is no short answer, so a right reply could be worded in many ways. "
            "Choose in the spec: scorer: judge for its meaning, scorer: rouge for shared words, or scorer: exact."
        )


def _is_long_or_worked(text: str) -> bool:
    return len(text) > _MAX_SHORT_TEXT or bool(_WORKING.search(text))


def _is_sentence(text: str) -> bool:
    """Tell whether a text is a statement. One that ends in ? or ! is as likely a title."""
    if _CHINESE_SENTENCE.fullmatch(text):
        return True
    return len(text.split()) >= (_MIN_WORDS_OF_A_SENTENCE if text.endswith(".") else _MIN_WORDS_WITHOUT_A_FULL_STOP)
