"""What is noted about a run beside its scores: its origin, its quality findings and every decision."""

from typing import Literal, TypeVar

from airflow_compass.digest import digest
from airflow_compass.records import PlanHeader, Record, Summary
from airflow_compass.records.decisions import DatasetReview, Finding, GateDecision, Origin, ReplyReview
from airflow_compass.store import packs
from airflow_compass.store.location import Location
from airflow_compass.store.run_folder import RunFolder

Note = TypeVar("Note", bound=Record)
ShardStage = Literal["infer", "eval"]


def scores_digest(summary: Summary) -> str:
    """Of fields that every release writes, so that an upgrade does not disown a decision."""
    return digest(
        [
            (row.model, row.fingerprint, row.dataset, row.subset, row.protocol, row.metric, row.score, row.failed)
            for row in summary.rows
        ]
    )


class RunMetadata:
    def __init__(self, run: RunFolder) -> None:
        self._folder, self._run = run, run.location
        # Outside summary/, which a cleared task empties.
        self._decisions = run.location / "decisions"

    def write_origin(self, origin: Origin) -> None:
        _write(self._run / "configs/origin.json", origin)

    def origin(self) -> Origin | None:
        return _read(self._run / "configs/origin.json", Origin)

    def write_task(self, shard_id: str, stage: ShardStage, origin: Origin) -> None:
        _write(self._run / f"tasks/{shard_id}.{stage}.json", origin)

    def task(self, shard_id: str, stage: ShardStage) -> Origin | None:
        return _read(self._run / f"tasks/{shard_id}.{stage}.json", Origin)

    def write_dataset_review(self, dataset: str, review: DatasetReview) -> None:
        file = self._run / f"configs/quality/{dataset}.json"
        if review.findings or review.suites:
            _write(file, review)
        else:
            file.withdraw()

    def dataset_reviews(self, plan: PlanHeader) -> dict[str, DatasetReview]:
        folder = self._run / "configs/quality"
        present = set(folder.names())
        files = {name: folder / f"{name}.json" for name in plan.datasets if f"{name}.json" in present}
        return {name: review for name, file in files.items() if (review := _read(file, DatasetReview))}

    def write_reply_review(self, review: ReplyReview) -> None:
        _write(self._run / "summary/quality.json", review)

    def reply_review(self) -> ReplyReview | None:
        return _read(self._run / "summary/quality.json", ReplyReview)

    def findings(self, plan: PlanHeader) -> list[Finding]:
        reviews = [*self.dataset_reviews(plan).values(), self.reply_review()]
        return [finding for review in reviews if review for finding in review.findings]

    def keep(self, decision: GateDecision) -> None:
        _write(self._decisions / f"{decision.decided:%Y%m%d_%H%M%S_%f}.json", decision)

    def standing_decision(self) -> GateDecision | None:
        """The newest decision, if it is about the scores that the run has now."""
        return next(filter(self.stands, self.decisions(most=1)), None)

    def stands(self, decision: GateDecision) -> bool:
        """A run that was planned again since may hold other weights than those that were decided on."""
        return self._folder.has_summary() and scores_digest(self._folder.summary()) == decision.scores

    def decisions(self, most: int | None = None) -> list[GateDecision]:
        """Newest first."""
        names = [name for name in reversed(self._decisions.names()) if name.endswith(".json")]
        return [decision for name in names[:most] if (decision := _read(self._decisions / name, GateDecision))]


def _write(file: Location, note: Record) -> None:
    file.write(note.model_dump_json(indent=2).encode() + b"\n")


def _read(file: Location, kind: type[Note]) -> Note | None:
    try:
        content = file.read()
    except FileNotFoundError:
        return None
    with packs.decoding(file):
        return kind.model_validate(packs.parse_versioned(file, content)) if content else None
