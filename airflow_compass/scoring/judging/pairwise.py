"""A judge compares a reply with a baseline's, once in each order."""

from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Self

from pydantic import Field, model_validator

from airflow_compass.records import Message, PlannedScorer, Sample
from airflow_compass.records.scorers import Metric, ScorerTraits
from airflow_compass.scoring.base import Attempt, Query, Score
from airflow_compass.scoring.judging import prompting
from airflow_compass.scoring.judging.base import JudgingScorer, JudgingSettings
from airflow_compass.scoring.judging.reading import read_verdict
from airflow_compass.spec.base import Text

FIRST_ANSWER_WINS = "first_answer_wins"

_TIE = "A=B"
_FIRSTS_SHARE = {"A>>B": 1.0, "A>B": 1.0, _TIE: 0.5, "B>A": 0.0, "B>>A": 0.0}
_SPELLINGS = {"A": "A>B", "B": "B>A", "A<B": "B>A", "B<A": "A>B", "A<<B": "B>>A", "B<<A": "A>>B"}
_SPELLINGS |= dict.fromkeys(("TIE", "C", "B=A"), _TIE)
_TASK = "Two assistants answered the same user. Decide whose reply is better, by this rubric:\n{}"
_USUAL_RUBRIC = "It is correct, does what the user asked, and is clear. Neither its length nor its place counts."
_ENDING = 'End with the line "Verdict: A" if reply A is better, "Verdict: B" if reply B is, or "Verdict: tie".'
_STRONGLY = ' If one is far better, write "Verdict: A>>B" or "Verdict: B>>A".'
_SHOWN = ({"response_a", "prediction"}, {"response_b", "prediction2"})


class PairwiseSettings(JudgingSettings):
    baseline: Text | None = None
    """A model of the spec. Default: the answers that the dataset holds as its references."""
    strong_weight: int = Field(1, ge=1)
    """How many games a verdict of A>>B or B>>A counts as."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.prompt and self.rubric:
            raise ValueError("a rubric is for the built-in prompt. Write it into your prompt")
        if self.pattern and not self.prompt:
            raise ValueError("a pattern goes with a prompt of your own")
        if self.prompt and any(names.isdisjoint(prompting.named_fields(self.prompt)) for names in _SHOWN):
            raise ValueError("the prompt must show the judge {response_a} and {response_b}")
        return self


class PairwiseScorer(JudgingScorer):
    Settings = PairwiseSettings
    settings: PairwiseSettings
    traits = ScorerTraits(can_be_step=False)

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        self.needs_reference = self.settings.baseline is None
        self._weighted = self.settings.strong_weight > 1
        self.declared_metrics = (
            Metric(name="win_rate", total="ratio" if self._weighted else "mean"),
            Metric(name="won"),
            Metric(name=FIRST_ANSWER_WINS, total="ratio"),
            Metric(name="orders_agree", total="ratio"),
        )
        self._ending = _ENDING + _STRONGLY * self._weighted

    @property
    def baseline(self) -> str | None:
        return self.settings.baseline

    def objection(self, sample: Sample) -> str | None:
        return prompting.unknown_field(self.settings.prompt or self.settings.rubric or "", _fields(sample, "", ""))

    def counts_without_answer(self, sample: Sample) -> dict[str, list[float]]:
        counts: dict[str, list[float]] = {FIRST_ANSWER_WINS: [0, 0], "orders_agree": [0, 0]}
        return counts | {"win_rate": [0.0, 2.0]} if self._weighted else counts

    def queries(self, attempt: Attempt) -> list[Query]:
        rival = attempt.rival
        if self.baseline and (rival is None or rival.error is not None):
            return []
        ours, theirs = attempt.reply.text, rival.text if rival else prompting.reference_text(attempt.sample)
        histories = [[own.text for own in reply.earlier] for reply in (attempt.reply, rival or attempt.reply)]
        if ours.strip() == theirs.strip() and histories[0] == histories[1]:
            return []
        sample = attempt.sample
        if histories[0] != histories[1]:
            # Each reply belongs to its own conversation, so the judge gets the two whole.
            ours, theirs = (_conversation(*own) for own in zip(histories, (ours, theirs), strict=True))
            sample = sample.model_copy(update={"question": [own for own in sample.question if own["role"] == "user"]})
        first = 2 * attempt.turn - 1
        return [
            self._query(replace(attempt, sample=sample), *own)
            for own in ((first, ours, theirs), (first + 1, theirs, ours))
        ]

    def score_from(self, attempt: Attempt, verdicts: list[str]) -> Score:
        if self.baseline and (attempt.rival is None or attempt.rival.error is not None):
            return Score(error=f"The baseline {self.baseline!r} has no reply to compare with. Mend its shard first.")
        firsts = [_FIRSTS_SHARE[verdict] for verdict in verdicts or (_TIE, _TIE)]
        shares, judged = [firsts[0], 1 - firsts[1]], float(bool(verdicts))
        weights = [self.settings.strong_weight if ">>" in verdict else 1 for verdict in verdicts or (_TIE, _TIE)]
        earned = sum(share * weight for share, weight in zip(shares, weights, strict=True))
        of_the_judge = {FIRST_ANSWER_WINS: fmean(firsts), "orders_agree": float(shares[0] == shares[1])}
        counts = {name: [value * judged, judged] for name, value in of_the_judge.items()}
        return Score(
            values={"win_rate": earned / sum(weights), "won": float(fmean(shares) > 0.5), **of_the_judge},
            graded=True,
            counts=counts | ({"win_rate": [earned, sum(weights)]} if self._weighted else {}),
            note=None if verdicts else "The two replies are the same.",
        )

    def _query(self, attempt: Attempt, number: int, first: str, second: str) -> Query:
        own, fields = self.settings, _fields(attempt.sample, first, second)
        read = partial(read_verdict, meaning=_meaning, quoted=[first, second], pattern=own.pattern)
        if own.prompt:
            reminder = "End in the form that was asked for." if own.pattern else self._ending
            return Query(attempt.name, number, prompting.filled(own.prompt, fields), read, reminder)
        [rubric] = prompting.filled(own.rubric or _USUAL_RUBRIC, _fields(attempt.sample, "reply A", "reply B"))
        material = prompting.quoted(question=prompting.transcript(attempt.sample), reply_A=first, reply_B=second)
        parts = (_TASK.format(rubric["content"]), prompting.QUOTING, material, f"Explain briefly. {self._ending}")
        verdicts = {"type": "string", "enum": ["A", "B", "tie", *["A>>B", "B>>A"] * self._weighted]}
        messages = [Message(role="user", content="\n\n".join(parts))]
        return Query(attempt.name, number, messages, read, self._ending, prompting.schema_for(verdicts))


def _meaning(token: str) -> str | None:
    verdict = _SPELLINGS.get(token.upper(), token.upper())
    return verdict if verdict in _FIRSTS_SHARE else None


def _fields(sample: Sample, first: str, second: str) -> dict[str, str]:
    return prompting.fields_of(sample, response_a=first, response_b=second, prediction=first, prediction2=second)


def _conversation(earlier: list[str], last: str) -> str:
    return "\n\n".join(f"[reply to turn {turn}]\n{text}" for turn, text in enumerate([*earlier, last], 1))
