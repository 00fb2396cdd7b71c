"""Reading one letter for each part of a question that has several, such as a text with five gaps."""

import re

from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.clauses import Stance, split_clauses

SKIPPED = "-"
"""What stands for a part that the reply leaves out."""

_ANSWER_MARK = re.compile(r"【答案】")
_PART_NUMBER = r"(?:(?<![\w.])|(?<=[第题(]))\(?(?P<number>\d{1,3})(?:[.)、:题】]{1,2}| -)"
# Letters with only marks and the parts' numbers between them, such as "1. A 2. C".
_NEXT_IN_RUN = re.compile(
    rf"(?:[\s:,、;.&和与()\[\]【】{markup.BOX_OPEN}{markup.BOX_CLOSE}]|\band\b|选项|{_PART_NUMBER})*+(?P<letters>[A-H]+)(?![A-Za-z])"
    r"(?!(?<=A) (?!or |and )[a-z])"
)
_ALTERNATIVE = re.compile(rf" *(?:{words.OR}|/) *\(?[A-H]")
_LONGEST_LEAD_IN = 20

_Letters = list[tuple[int | None, str]]
"""Letters, each with the number that the reply gives its part."""


def read_letter_per_part(reply: str, parts: int, question: str) -> Answer:
    """Return one letter for each of a question's parts, with `SKIPPED` for one that the reply leaves out.

    Where fewer are given, their numbers say which parts they answer. Without numbers, they answer the first parts.
    """
    text = markup.plain(reply)
    runs = [run for start in _statement_ends(text) if (run := _run_at(text, start))]
    if not runs:
        runs = [run] if (run := _run_at(text, 0)) else []
    if not runs:
        return NO_ANSWER if words.REFUSAL.search(text.lower()) else UNCLEAR
    runs_at_marks = [_run_at(text, mark.end()) for mark in _ANSWER_MARK.finditer(text)]
    if len(runs_at_marks) == parts:
        # Each part has its mark, so one without a letter is the part that is skipped.
        return Answer("".join(run[0][1] if len(run) == 1 else SKIPPED for run in runs_at_marks))
    marked = [letter for run in runs_at_marks for letter in run]
    every_letter = [letter for run in runs for letter in run]
    for letters in (marked, runs[-1], every_letter):
        if len(letters) == parts:
            return Answer("".join(letter for _, letter in letters))
    return _place(marked or every_letter, parts, question)


def _statement_ends(text: str) -> list[int]:
    """Return the position after each "the answer is" that the reply asserts."""
    ends = []
    for clause in split_clauses(text):
        if clause.stance in (Stance.ASSERTS, Stance.SUPPORTS):
            ends += [clause.start + statement.end() for statement in words.STATEMENT.finditer(clause.words)]
            ends += [clause.start + box.start() for box in markup.BOX.finditer(clause.text)][:1]
    return ends


def _run_at(text: str, position: int) -> _Letters:
    """Return the letters that follow each other from this position on. A hedged one is `SKIPPED`."""
    line_start = text[max(position - _LONGEST_LEAD_IN, 0) : position].rpartition("\n")[2]
    numbers = [number["number"] for number in re.finditer(_PART_NUMBER, line_start)]
    letters: _Letters = []
    while item := _NEXT_IN_RUN.match(text, position):
        number = item["number"] or (numbers[-1] if numbers and not letters else None)
        alternative = _ALTERNATIVE.match(text, item.end())
        for offset, letter in enumerate(SKIPPED if alternative else item["letters"]):
            letters.append((int(number) + offset if number else None, letter))
        position = (alternative or item).end()
    return letters


def _place(letters: _Letters, parts: int, question: str) -> Answer:
    """Put too few or too many letters in their parts' places."""
    by_number = {number: letter for number, letter in letters if number is not None}
    if all(number is not None for number, _ in letters):
        first = _first_number(question, min(by_number), parts)
        if max(by_number) < first + parts:
            return Answer("".join(by_number.get(first + offset, SKIPPED) for offset in range(parts)))
    if len(letters) < parts:
        return Answer("".join(letter for _, letter in letters).ljust(parts, SKIPPED))
    return UNCLEAR


def _first_number(question: str, lowest: int, parts: int) -> int:
    """Return the number of the question's first part, given the lowest that the reply uses."""
    if lowest <= parts:
        return 1
    asked = set(map(int, re.findall(r"\d{1,3}", question)))
    first = lowest
    while first - 1 in asked and lowest - first < parts - 1:
        first -= 1
    return first
