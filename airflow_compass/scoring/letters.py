"""Exam questions with several parts, or with several right options, marked in points.

The reference has an item for each part, such as ["C", "A"], or ["BD"] for one part with two right options.
A part is worth the row's `points`, or one.
"""

import re

from airflow_compass.records import LETTERS, PlannedScorer, Sample
from airflow_compass.records.scorers import Metric
from airflow_compass.scoring import prose
from airflow_compass.scoring.base import Attempt, Score, Scorer, references
from airflow_compass.scoring.choice import extract_choice
from airflow_compass.spec import Section

_STATEMENT = re.compile(rf"【答案】|\[正确答案\]|\banswers are\b|故选|{prose.STATEMENT}", re.I)
_RUN = re.compile(r"(?:[\s:,、;.&和与()\[\]【】\x02]|\band\b|选项|\d+[.)、:]|[A-H]+(?![A-Za-z]))*")
_ALTERNATIVE = re.compile(rf" *(?:{prose.HEDGE_WORD}|/) *\(?[A-H]")
_UNNAMED = [f"option {letter}" for letter in LETTERS[:8]]


class LettersSettings(Section):
    several: bool = False
    """A question may have several right options, and all must be named."""
    half_for_some: bool = False
    """Naming some of them, and no wrong one, earns half the points."""
    last_letter: bool = False
    """GAOKAO-Bench's rule: a single answer is the reply's last capital from A to D, even in a hedge.

    The score without that leniency is reported as committed_score.
    """


class LettersScorer(Scorer):
    Settings = LettersSettings
    reads_row = True

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        self._several = self.settings.several or self.settings.half_for_some
        names = ["score", "committed_score"] if self.settings.last_letter else ["score"]
        self.declared_metrics = tuple(Metric(name=name, total="ratio") for name in names)

    def objection(self, sample: Sample) -> str | None:
        lettered = all(re.fullmatch("[A-H]+", str(part)) for part in references(sample))
        return None if lettered else f"the reference {sample.reference!r} must be letters from A to H"

    def right_reply(self, sample: Sample) -> str:
        return "Answer: " + " ".join(references(sample))

    def counts_without_answer(self, sample: Sample) -> dict[str, list[float]]:
        return {name: [0.0, _points(sample)] for name in self.metrics or ()}

    def score(self, attempt: Attempt) -> Score:
        parts = references(attempt.sample)
        reply = prose.own_part(attempt.reply.text)
        given = committed = self._read(reply, parts)
        if self.settings.last_letter and not self._several and len("".join(parts)) == 1:
            given = re.findall("[A-D]", reply)[-1:]
        if not given:
            return Score()
        shares = {
            name: sum(map(self._mark, map(set, letters), map(set, parts))) / len(parts)
            for name, letters in zip(self.metrics or (), (given, committed), strict=False)
        }
        counts = {name: [share * _points(attempt.sample), _points(attempt.sample)] for name, share in shares.items()}
        return Score(" ".join(given), shares, graded=0 < shares["score"] < 1, counts=counts)

    def _mark(self, given: set[str], right: set[str]) -> float:
        return 1.0 if given == right else 0.5 * (self.settings.half_for_some and given < right)

    def _read(self, reply: str, parts: list[str]) -> list[str]:
        text = prose.plain(reply).strip()
        starts = [statement.end() for statement in _STATEMENT.finditer(text)]
        runs = [run for start in starts if (run := _letters_at(text, start)) is not None]
        if not runs and _RUN.fullmatch(text.partition("\n")[0].rstrip("。")):
            runs = [_letters_at(text, 0) or ""]
        if len(parts) > 1:
            marked = [_letters_at(text, mark.end()) or "" for mark in re.finditer("【答案】", text)]
            whole = [own for own in ("".join(marked), *runs[-1:], "".join(runs)) if len(own) == len(parts)]
            return list(whole[0]) if whole else []
        if not runs:
            return list(extract_choice(reply, _UNNAMED) or "")
        allowed = self._several or len(parts[0]) > 1 or len(runs[-1]) == 1
        return [runs[-1]] if runs[-1] and allowed else []


def _points(sample: Sample) -> float:
    return float(sample.row.get("points", 1)) * len(references(sample))


def _letters_at(text: str, start: int) -> str | None:
    """Empty for a hedge, and None where no letter follows."""
    run = _RUN.match(text, start)
    if not run or not (letters := list(re.finditer("[A-H]", run[0]))):
        return None
    # A capital that opens the next sentence is no option.
    if re.search(r"[.\n] *A $", run[0]) and re.match("[a-z]", text[run.end() :]):
        letters.pop()
    return "" if _ALTERNATIVE.match(text, run.end()) else "".join(letter[0] for letter in letters)
