"""The protocol that every scorer follows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from airflow_compass.records import Judgment, Message, PlannedScorer, Reply, Sample, SampleName
from airflow_compass.spec import Method, Section


@dataclass(frozen=True)
class Attempt:
    sample: Sample
    reply: Reply
    name: SampleName | None = None
    turn: int = 1
    rival: Reply | None = None
    """The baseline model's reply to the same sample."""


@dataclass(frozen=True)
class Query:
    """A question to the judge."""

    about: SampleName | None
    number: int
    """Among the queries about that sample, from 1."""
    messages: list[Message]
    read: Callable[[str], str | None]
    """The verdict in a judge's reply, if it has one."""
    reminder: str
    """What a judge is told whose reply had none."""
    schema: dict[str, Any] | None = None


Judge = Callable[[Sequence[Query]], Sequence[Judgment]]


@dataclass(frozen=True)
class Score:
    """With neither values nor an error, the reply holds no answer."""

    extracted: str | None = None
    values: dict[str, float] = field(default_factory=dict)
    graded: bool = False
    """The primary value is a degree, and not right or wrong."""
    error: str | None = None
    """A failure of the scorer, which is not held against the model."""
    note: str | None = None
    counts: dict[str, list[float]] = field(default_factory=dict)
    """For the metrics that are computed from sums over samples. The second item is the sample's weight."""
    judgments: list[Judgment] = field(default_factory=list)
    steps: list[list[bool | None]] = field(default_factory=list)

    @property
    def primary(self) -> float:
        return next(iter(self.values.values()), 0.0)


class Scorer(ABC):
    VERSION: ClassVar[int] = 1
    """Part of the protocol. Raise it with any change that could alter a verdict."""
    Settings: ClassVar[type[Section]] = Section
    metrics: tuple[str, ...] | None = ("accuracy",)
    """The primary one first. None if only the scores tell."""
    reads_row = False
    needs_reference = True
    methods: tuple[Method, ...] = ("gen",)

    def __init__(self, planned: PlannedScorer) -> None:
        self.settings: Any = self.Settings(**planned.settings)

    def parts(self) -> Sequence["Scorer"]:
        """The scorers that this one is made of."""
        return ()

    @property
    def uses_judge(self) -> bool:
        return any(part.uses_judge for part in self.parts())

    @property
    def baseline(self) -> str | None:
        """The model whose replies it needs as well."""
        return next(filter(None, (part.baseline for part in self.parts())), None)

    def consult(self, judge: Judge) -> None:
        for part in self.parts():
            part.consult(judge)

    def objection(self, sample: Sample) -> str | None:
        """Why no reply to this sample could be scored, if so."""
        return None

    def require_tools(self, samples: Sequence[Sample]) -> None:  # noqa: B027
        """Raise if this machine could not score replies to these samples."""

    def counts_without_answer(self, sample: Sample) -> dict[str, list[float]]:
        """What a sample with no answer adds to the sums, so that it stays in the denominator."""
        return {}

    def right_reply(self, sample: Sample) -> str | None:
        """A reply that gives the sample's reference, if it has one."""
        return str(references(sample)[0])

    @abstractmethod
    def score(self, attempt: Attempt) -> Score: ...

    def score_all(self, attempts: Iterable[Attempt]) -> Iterator[Score]:
        """One score for each attempt, in order. A scorer that needs no others takes them one by one."""
        return map(self.score, attempts)


def accuracy(extracted: str | None, *, correct: bool) -> Score:
    return Score() if extracted is None else Score(extracted, {"accuracy": float(correct)})


def references(sample: Sample) -> list[Any]:
    """A reference that is a list accepts any of its items."""
    return sample.reference if isinstance(sample.reference, list) else [sample.reference]
