"""Multiple choice: the last option that a reply commits to, or the likeliest one."""

from collections.abc import Sequence

from airflow_compass.records import LETTERS, PlannedScorer, Sample
from airflow_compass.records.scorers import Metric, ScorerTraits
from airflow_compass.scoring.answers.choices import extract_choice
from airflow_compass.scoring.base import Attempt, Score, Scorer
from airflow_compass.spec import Section

CIRCULAR = "circular_accuracy"
"""The metric that counts a question as right only if each rotation of its options is."""


class ChoiceSettings(Section):
    circular: bool = False
    """Ask each question once for each rotation of its options. It is right only if all of them are."""
    per_character: bool = False
    """Also report accuracy_norm, which divides each option's log-probability by its length."""


class ChoiceScorer(Scorer):
    """Compares the letter of the chosen option with the reference."""

    Settings = ChoiceSettings
    settings: ChoiceSettings
    methods = ("gen", "loglikelihood", "ppl")

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        circular = self.settings.circular
        names = [CIRCULAR, "accuracy"] if circular else ["accuracy"]
        if self.settings.per_character:
            names.append("accuracy_norm")
        self.declared_metrics = tuple(Metric(name=name) for name in names)
        self.traits = ScorerTraits(quick=True, picks_option=True, rotates_options=circular, can_be_step=not circular)

    def right_reply(self, sample: Sample) -> str:
        return f"The answer is ({sample.reference})."

    def objection(self, sample: Sample) -> str | None:
        return None if sample.choices else "the choice scorer needs options. Name their columns in 'choices'"

    def score(self, attempt: Attempt) -> Score:
        sample, logprobs = attempt.sample, [option.logprob for option in attempt.reply.options]
        letter = _likeliest_letter(logprobs) if logprobs else extract_choice(attempt.reply.text, sample.choices)
        if letter is None:
            return Score()
        values = dict.fromkeys(self.metrics, float(letter == sample.reference))
        if logprobs and self.settings.per_character:
            lengths = [max(len(text.removeprefix(" ")), 1) for text in sample.continuations]
            per_character = [logprob / length for logprob, length in zip(logprobs, lengths, strict=True)]
            values["accuracy_norm"] = float(_likeliest_letter(per_character) == sample.reference)
        return Score(letter, values)


def _likeliest_letter(logprobs: Sequence[float]) -> str:
    return LETTERS[logprobs.index(max(logprobs))]
