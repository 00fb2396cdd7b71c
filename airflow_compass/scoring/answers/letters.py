"""Finding the letters that a reply gives to a question with several parts, or with several right options."""

import re

from airflow_compass.scoring.answers import prose
from airflow_compass.scoring.answers.choices import extract_choice
from airflow_compass.scoring.answers.prose import HEDGED

_ANSWER_MARK = "【答案】"
_STATEMENT = re.compile(rf"{_ANSWER_MARK}|\[正确答案\]|\banswers are\b|故选|{prose.STATEMENT}", re.I)
# Letters with only punctuation and numbering between them, such as "1. A 2. C" or "B、D".
_RUN = re.compile(r"(?:[\s:,、;.&和与()\[\]【】\x02]|\band\b|选项|\d+[.)、:]|[A-H]+(?![A-Za-z]))*")
_ALTERNATIVE = re.compile(rf" *(?:{prose.HEDGE_WORD}|/) *\(?[A-H]")
_PLACEHOLDER_OPTIONS = [f"option {letter}" for letter in "ABCDEFGH"]


def extract_letters(reply: str, *, several: bool) -> str | None:
    """Return the letters, from A to H, that answer a question of one part. Only with `several` may they be many."""
    runs = _stated_runs(prose.plain(reply).strip())
    if not runs:
        return extract_choice(reply, _PLACEHOLDER_OPTIONS)
    letters = runs[-1]
    if not letters or (len(letters) > 1 and not several):
        return None
    return letters


def extract_letter_per_part(reply: str, parts: int) -> list[str]:
    """Return one letter for each of a question's parts, or none if the reply does not give exactly that many."""
    text = prose.plain(reply).strip()
    runs = _stated_runs(text)
    marked = "".join(_run_at(text, mark.end()) or "" for mark in re.finditer(_ANSWER_MARK, text))
    for letters in (marked, *runs[-1:], "".join(runs)):
        if len(letters) == parts:
            return list(letters)
    return []


def _stated_runs(text: str) -> list[str]:
    """Return the letters after each statement of an answer, or else those of a first line that holds nothing else."""
    runs = []
    for statement in _STATEMENT.finditer(text):
        run = _run_at(text, statement.end())
        if run is not None:
            runs.append(run)
    if not runs and _RUN.fullmatch(text.partition("\n")[0].rstrip("。")):
        return [_run_at(text, 0) or ""]
    return runs


def _run_at(text: str, start: int) -> str | None:
    """Return the letters that stand at this position, `HEDGED` if an alternative follows them, or None."""
    run = _RUN.match(text, start)
    if not run:
        return None
    letters = re.findall("[A-H]", run[0])
    if not letters:
        return None
    if _ALTERNATIVE.match(text, run.end()):
        return HEDGED
    # An "A" that opens the next sentence is no option.
    if re.search(r"[.\n] *A $", run[0]) and re.match("[a-z]", text[run.end() :]):
        letters.pop()
    return "".join(letters)
