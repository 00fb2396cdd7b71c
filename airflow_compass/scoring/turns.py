"""Scoring a conversation: each turn by the dataset's scorer, and the whole by their mean."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from airflow_compass.records import Message, PlannedScorer, Reply, Sample, said
from airflow_compass.scoring import open_scorer
from airflow_compass.scoring.base import Attempt, Score, Scorer
from airflow_compass.scoring.function import DEFAULT_METRIC

Counts = dict[str, list[float]]


def turn_metric(turn: int, metric: str) -> str:
    return f"turn_{turn}_{metric}"


def at_turns(sample: Sample, replies: Sequence[Reply] = ()) -> list[Sample]:
    """Each turn as a sample of its own, with the history before it. A column turn_2_x stands for x in turn 2."""
    references = sample.reference if sample.later_turns and sample.reference is not None else [sample.reference]
    question: list[Message] = []
    turns = []
    for at, messages in enumerate([sample.question, *sample.later_turns]):
        question = [*question, *([said(replies[at - 1] if replies else Reply())] if at else ()), *messages]
        prefix = turn_metric(at + 1, "")
        row = sample.row | {key.removeprefix(prefix): own for key, own in sample.row.items() if key.startswith(prefix)}
        reference = references[at] if at < len(references) else None
        turns.append(
            sample.model_copy(update={"question": question, "later_turns": [], "reference": reference, "row": row})
        )
    return turns


class TurnsScorer(Scorer):
    """A turn that lacks the reference that its scorer needs is asked, but not scored."""

    def __init__(self, planned: PlannedScorer) -> None:
        self._scorer, self._turns = open_scorer(planned.model_copy(update={"turns": 1})), planned.turns
        self.settings = self._scorer.settings
        self._own = self._scorer.metrics or (DEFAULT_METRIC,)
        by_turn = (turn_metric(turn, metric) for turn in range(1, self._turns + 1) for metric in self._own)
        self.metrics = (*self._own, *by_turn)

    def parts(self) -> Sequence[Scorer]:
        return [self._scorer]

    def require_tools(self, samples: Sequence[Sample]) -> None:
        self._scorer.require_tools([own for sample in samples for own in self._scored(at_turns(sample)).values()])

    def right_reply(self, sample: Sample) -> None:
        return None

    def counts_without_answer(self, sample: Sample) -> Counts:
        turns = self._scored(at_turns(sample))
        return self._counts(turns, dict.fromkeys(turns, Score()))

    def score(self, attempt: Attempt) -> Score:
        return next(self.score_all([attempt]))

    def score_all(self, attempts: Iterable[Attempt]) -> Iterator[Score]:
        parted = [self._parted(attempt) for attempt in attempts]
        scores = self._scorer.score_all([own for turns in parted for own in turns if _answered(own)])
        for turns in parted:
            own = {attempt.turn: next(scores) if _answered(attempt) else Score() for attempt in turns}
            yield self._combined({attempt.turn: attempt.sample for attempt in turns}, own)

    def _scored(self, turns: Sequence[Sample]) -> dict[int, Sample]:
        needed = self._scorer.needs_reference
        return {turn: own for turn, own in enumerate(turns, 1) if own.reference is not None or not needed}

    def _parted(self, attempt: Attempt) -> list[Attempt]:
        turns = self._scored(at_turns(attempt.sample, attempt.reply.turns))
        return [
            Attempt(own, _until(attempt.reply, turn), attempt.name, turn, attempt.rival and _until(attempt.rival, turn))
            for turn, own in turns.items()
        ]

    def _combined(self, turns: dict[int, Sample], scores: dict[int, Score]) -> Score:
        judgments = [judgment for score in scores.values() for judgment in score.judgments]
        for turn, score in scores.items():
            if score.error is not None:
                return Score(error=f"Turn {turn}: {score.error}", judgments=judgments)
        values = {name: fmean(self._value(score, name) for score in scores.values()) for name in self._own}
        for turn in range(1, self._turns + 1):
            values |= {turn_metric(turn, name): self._value(scores.get(turn, Score()), name) for name in self._own}
        return Score(
            extracted=scores[max(scores)].extracted,
            values=values if any(score.values for score in scores.values()) else {},
            graded=True,
            note=" ".join(f"Turn {turn}: {score.note}" for turn, score in scores.items() if score.note) or None,
            counts=self._counts(turns, scores),
            judgments=judgments,
            steps=[steps for score in scores.values() for steps in score.steps],
        )

    def _value(self, score: Score, name: str) -> float:
        """Of a user's scorer, whose metrics are not known beforehand, the primary one."""
        return score.values.get(name, 0.0) if self._scorer.metrics else score.primary

    def _counts(self, turns: dict[int, Sample], scores: dict[int, Score]) -> Counts:
        """A turn's metric is a ratio of sums, to which a conversation without that turn adds nothing."""
        own = {
            turn: score.counts if score.values else self._scorer.counts_without_answer(turns[turn])
            for turn, score in scores.items()
        }
        pooled = next(iter(own.values()))
        counts = {
            name: [sum(sums) for sums in zip(*(one[name] for one in own.values()), strict=True)] for name in pooled
        }
        for name in self._own:
            nothing = [0.0] * len(pooled.get(name, (0, 0)))
            for turn in range(1, self._turns + 1):
                there = turn in scores and own[turn].get(name, [self._value(scores[turn], name), 1])
                counts[turn_metric(turn, name)] = there or nothing
        return counts


def _until(reply: Reply, turn: int) -> Reply:
    *earlier, last = reply.turns[:turn]
    return last.model_copy(update={"earlier": earlier})


def _answered(attempt: Attempt) -> bool:
    return attempt.reply.turns[-1].has_content
