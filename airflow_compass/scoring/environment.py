"""The scorer of a dataset whose environment gives the verdict."""

from airflow_compass.records import PlannedScorer, Sample
from airflow_compass.records.scorers import Metric, ScorerTraits
from airflow_compass.scoring.base import Attempt, Score, Scorer
from airflow_compass.spec import Section


class EnvironmentSettings(Section):
    metrics: list[str] = []  # noqa: RUF012
    """The names of the environment's metrics, where they are known before an episode has ended."""
    from_class: bool = False
    """Whether the scores are those of a user's class, and so may measure anything."""
    lacks_directions: bool = False
    """Whether only the spec can say of some metric that higher is better, as for a scorer of an Inspect task."""


class EnvironmentScorer(Scorer):
    """Reports the scores that the environment gave when the episode ended, since only it had the state to judge."""

    Settings = EnvironmentSettings
    settings: EnvironmentSettings
    traits = ScorerTraits(quick=True, can_be_step=False)
    reads_row = True
    needs_reference = False

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        self.declared_metrics = tuple(Metric(name=name) for name in self.settings.metrics)

    def takes(self, attempt: Attempt) -> bool:
        # An agent may have done its work and then said nothing.
        return attempt.reply.error is None

    def right_reply(self, sample: Sample) -> None:
        return None

    def score(self, attempt: Attempt) -> Score:
        episode = attempt.reply.episode
        if episode is None or not episode.scores:
            return Score(error="The environment gave no score.")
        return Score(values=episode.scores, graded=episode.graded, note=episode.note)
