"""What gates and quality checks concluded, and where a run came from. It is stored, so the fields are a format."""

from datetime import datetime
from typing import Any, Literal

from pydantic import computed_field

from airflow_compass.errors import abridged
from airflow_compass.records import FORMAT, Decoding, Record

GateVerdict = Literal["pass", "inconclusive", "fail"]
Rule = Literal[
    "incomplete",
    "quality",
    "bound",
    "not_comparable",
    "bent_score",
    "significant_drop",
    "mean_drop",
    "drift",
    "inconclusive",
    "drop_not_shown",
    "all_passed",
    "no_gates",
]
"""What decided. Under the last three the model goes on, and each of the others holds it."""

INCOMPLETE_RUN = "The run is incomplete."

_ROWS_IN_A_LINE = 5


class ModelInRun(Record):
    model: str
    run: str
    location: str


class Comparison(Record):
    """A candidate against a baseline on the same samples. Differences are the candidate's score less the baseline's."""

    baseline: ModelInRun
    dataset: str
    subset: str | None
    group: bool
    metric: str
    higher_is_better: bool
    baseline_score: float
    score: float
    difference: float
    low: float
    high: float
    test: Literal["mcnemar", "t", "unpaired"]
    p_value: float
    family: int
    """The number of comparisons that the corrected figures allow for."""
    corrected_low: float
    corrected_high: float
    corrected_p_value: float
    samples: int
    worse: int
    better: int
    failed: int
    """Failed replies of either model, all counted against the candidate."""
    same_model: bool = False
    """The same weights and settings gave the same results."""


class GateCheck(Record):
    model: str
    dataset: str
    subset: str | None
    metric: str | None
    score: float | None
    min_score: float | None = None
    max_score: float | None = None
    max_drop: float | None = None
    comparison: Comparison | None = None
    drift: Comparison | None = None
    """Against the run from which the releases are counted."""
    releases: int | None = None
    """Since that run, the candidate included."""
    differences: list[str] = []
    """The settings in which the baseline and the candidate differ."""
    samples_to_decide: int | None = None
    verdict: GateVerdict
    blocks: bool
    reason: str


class Ruling(Record):
    rule: Rule
    text: str
    """The rule in words."""
    next_step: str


class Finding(Record):
    check: str
    dataset: str
    model: str | None = None
    """Set where it concerns a model's replies."""
    problem: str
    count: int
    rows: list[str]
    """The first of them."""
    blocks: bool

    def __str__(self) -> str:
        subject = f"Model {self.model!r} on {self.dataset!r}" if self.model else f"Dataset {self.dataset!r}"
        shown = self.rows[:_ROWS_IN_A_LINE]
        rest = f" and {self.count - len(shown)} more" if self.count > len(shown) else ""
        return f"{subject}: {self.problem}{f': {abridged(shown)}{rest}' if shown else ''}."


class DatasetReview(Record):
    format: int = FORMAT
    findings: list[Finding]
    suites: dict[str, dict[str, Any]]
    """The users' suites for this dataset's replies, by path: later stages may not see the files."""


class ReplyReview(Record):
    format: int = FORMAT
    scores: str
    """The digest of the summary's rows, as they stood."""
    findings: list[Finding]


class DatasetProvenance(Record):
    content: str
    """The digest of the prompts and references, which the run holds under samples/."""
    protocol: str
    method: str
    scorer: str
    scorer_version: str
    decoding: Decoding


class Provenance(Record):
    """What produced one model's scores."""

    of: ModelInRun
    source: str
    fingerprint: str
    ingredients: dict[str, Any]
    datasets: dict[str, DatasetProvenance]
    versions: dict[str, str]
    hosts: list[dict[str, Any]]
    """The hardware, image and versions under which its shards ran."""
    replies_by_run: dict[str, int]
    """How many of its replies each run paid for. Every stored reply names its own."""


class GateDecision(Record):
    format: int = FORMAT
    run: str
    decided: datetime
    scores: str
    """The digest of the summary's rows, as they stood."""
    verdict: GateVerdict
    """Only "fail" holds the candidate."""
    checks: list[GateCheck]
    reasons: list[str]
    """Why the verdict is not a pass."""
    findings: list[Finding]
    provenance: list[Provenance]
    rulings: list[Ruling] = []
    """Each rule that holds the candidate, or the one by which it goes on."""
    quality_can_block: bool = False

    @property
    def held(self) -> bool:
        return self.verdict == "fail"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> Literal["held", "goes on"]:
        return "held" if self.held else "goes on"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gated(self) -> bool:
        """Whether anything could have held a complete run."""
        return bool(self.checks) or self.quality_can_block or any(finding.blocks for finding in self.findings)

    def in_brief(self) -> dict[str, Any]:
        """What a program needs to act on it."""
        return self.model_dump(mode="json", include={"verdict", "outcome", "gated", "reasons", "rulings"})


class Origin(Record):
    """The Airflow task instance behind a run's plan, or behind one stage of a shard."""

    format: int = FORMAT
    dag_id: str
    run_id: str
    task_id: str
    map_index: int
