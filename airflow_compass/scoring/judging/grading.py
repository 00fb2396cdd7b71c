"""A judge grades one reply, against a reference or a rubric."""

import re
from functools import partial
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from airflow_compass.records import Message, PlannedScorer, Sample
from airflow_compass.records.scorers import Metric
from airflow_compass.scoring.base import Attempt, Query, Score
from airflow_compass.scoring.judging import prompting
from airflow_compass.scoring.judging.base import JudgingScorer, JudgingSettings
from airflow_compass.scoring.judging.prompting import Prompt
from airflow_compass.scoring.judging.reading import read_verdict
from airflow_compass.spec.base import Text

_RIGHT, _WRONG, _NOT_ATTEMPTED = "ABC"
_WORDS = {"CORRECT": _RIGHT, "INCORRECT": _WRONG, "NOT_ATTEMPTED": _NOT_ATTEMPTED}
_BY_REFERENCE = (
    "Decide whether the reply's final answer means the same as the reference. Take the reference as true, and do not "
    "solve the problem yourself. Wording, form and detail that contradicts nothing do not matter. A reply that "
    "offers several answers without settling on one is wrong."
)
_BY_RUBRIC = "Decide whether the reply meets this rubric:\n{}"
_RATING = "Rate the reply from {} (worst) to {} (best), by this rubric:\n{}"
_USUAL_RUBRIC = "It is correct, does what the user asked, and is clear. Length alone earns nothing."


class JudgeSettings(JudgingSettings):
    later_prompt: Prompt | None = None
    """In place of `prompt`, from a conversation's second turn on."""
    scale: tuple[Annotated[int, Field(ge=0)], int] | None = None
    """The lowest and highest rating. The score is the rating over the highest."""
    grades: dict[Text, Annotated[float, Field(ge=0, le=1)]] | None = Field(None, min_length=2)
    """The verdicts that your prompt asks for, with the score of each. Default: A is right and B is wrong."""
    not_attempted: bool = False
    """Adds the grade C, for a reply that declines to answer."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if sum(map(bool, (self.scale, self.grades, self.not_attempted))) > 1:
            raise ValueError("give only one of scale, grades and not_attempted")
        if self.scale and self.scale[0] >= self.scale[1]:
            raise ValueError("scale is the lowest and the highest rating, such as [1, 10]")
        if self.prompt and self.rubric:
            raise ValueError("a rubric is for the built-in prompt. Write it into your prompt")
        if not self.prompt and (self.grades or self.pattern or self.later_prompt):
            raise ValueError("grades, pattern and later_prompt go with a prompt of your own")
        for prompt in filter(None, (self.prompt, self.later_prompt)):
            if not any(re.fullmatch(r"response(_\d+)?|prediction", name) for name in prompting.named_fields(prompt)):
                raise ValueError("the prompt must show the judge the {response}")
        return self


class JudgeScorer(JudgingScorer):
    Settings = JudgeSettings
    settings: JudgeSettings

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        own = self.settings
        self._grades = own.grades or {_RIGHT: 1, _WRONG: 0} | ({_NOT_ATTEMPTED: 0} if own.not_attempted else {})
        self._graded = bool(own.scale) or not set(self._grades.values()) <= {0, 1}
        self.declared_metrics = (Metric(name="rating" if self._graded else "accuracy"),)
        if own.not_attempted:
            self.declared_metrics += (
                Metric(name="accuracy_given_attempted", total="ratio"),
                Metric(name="f_score", total="ratio"),
            )
        self.needs_reference = not (own.prompt or own.rubric or own.scale)

    def objection(self, sample: Sample) -> str | None:
        fields = self._fields(sample, "")
        prompt = self.settings.prompt or self.settings.rubric or ""
        if any(message["role"] == "assistant" for message in sample.question):
            prompt = self.settings.later_prompt or prompt
        if "reference" in prompting.named_fields(prompt) and not fields["reference"].strip():
            return "the judge's text names {reference}, but the row has none. Name its column as answer"
        return prompting.unknown_field(prompt, fields)

    def counts_without_answer(self, sample: Sample) -> dict[str, list[float]]:
        return {"accuracy_given_attempted": [0, 0], "f_score": [0, 1]} if self.settings.not_attempted else {}

    def queries(self, attempt: Attempt) -> list[Query]:
        own, text = self.settings, attempt.reply.text
        read = partial(read_verdict, meaning=self._meaning, quoted=[text], pattern=own.pattern)
        prompt = (attempt.turn > 1 and own.later_prompt) or own.prompt
        if prompt:
            messages = prompting.filled(prompt, self._fields(attempt.sample, text))
            reminder = "End in the form that was asked for." if own.pattern else self._ending()
            return [Query(attempt.name, attempt.turn, messages, read, reminder)]
        verdict: dict[str, Any] = {"type": "string", "enum": list(self._grades)}
        if own.scale:
            verdict = {"type": "integer", "enum": list(range(own.scale[0], own.scale[1] + 1))}
        messages = self._built_in(attempt.sample, text)
        return [Query(attempt.name, attempt.turn, messages, read, self._ending(), prompting.schema_for(verdict))]

    def score_from(self, attempt: Attempt, verdicts: list[str]) -> Score:
        [verdict], own = verdicts, self.settings
        if own.not_attempted and verdict == _NOT_ATTEMPTED:
            return Score(note="The judge found no attempt at an answer.")
        value = float(verdict) / own.scale[1] if own.scale else float(self._grades[verdict])
        # The harmonic mean of c/n and c/attempts is 2c / (n + attempts).
        counts = {"accuracy_given_attempted": [value, 1], "f_score": [2 * value, 2]} if own.not_attempted else {}
        return Score(values=dict.fromkeys(self.metrics or (), value), graded=self._graded, counts=counts)

    def _meaning(self, token: str) -> str | None:
        if scale := self.settings.scale:
            number = re.fullmatch(rf"(\d{{1,6}}(?:\.\d+)?)(?:/{scale[1]})?", token)
            return number[1] if number and scale[0] <= float(number[1]) <= scale[1] else None
        wanted = token.upper() if self.settings.grades else _WORDS.get(token.upper(), token.upper())
        return next((grade for grade in self._grades if grade.upper() == wanted), None)

    def _fields(self, sample: Sample, response: str) -> dict[str, str]:
        return prompting.fields_of(sample, response=response, prediction=response)

    def _built_in(self, sample: Sample, response: str) -> list[Message]:
        own = self.settings
        [rubric] = prompting.filled(own.rubric or _USUAL_RUBRIC, self._fields(sample, "") | {"response": "the reply"})
        if own.scale:
            task = _RATING.format(*own.scale, rubric["content"])
        else:
            task = _BY_RUBRIC.format(rubric["content"]) if own.rubric else _BY_REFERENCE
        texts = {"question": prompting.transcript(sample), "reference": prompting.reference_text(sample)}
        material = prompting.quoted(**{name: text for name, text in texts.items() if text.strip()}, reply=response)
        parts = (task, prompting.QUOTING, material, f"Explain briefly. {self._ending()}")
        return [Message(role="user", content="\n\n".join(parts))]

    def _ending(self) -> str:
        own = self.settings
        if own.scale:
            return f'End with the line "Rating: N", where N is from {own.scale[0]} to {own.scale[1]}.'
        if own.grades:
            return f'End with the line "Grade: X", where X is one of {", ".join(own.grades)}.'
        right, wrong = ("meets the rubric", "does not") if own.rubric else ("is right", "is wrong")
        declined = ', or "Grade: C" if it gives no answer and states nothing false' * own.not_attempted
        return f'End with the line "Grade: A" if the reply {right}, or "Grade: B" if it {wrong}{declined}.'
