"""The scorer of a bridge's dataset, which hands the replies to the tool that wrote the prompts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from airflow_compass.bridges.calling import call
from airflow_compass.errors import CompassError, InputError
from airflow_compass.records import PlannedScorer, Sample
from airflow_compass.scoring.base import Attempt, Score, Scorer
from airflow_compass.spec import Section


class BridgeSettings(Section):
    tool: Literal["opencompass", "lm_eval"]
    tool_version: str
    metrics: list[str]


class BridgeScorer(Scorer):
    Settings = BridgeSettings
    methods = ("gen", "loglikelihood", "ppl")
    needs_reference = False

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        self.metrics = tuple(self.settings.metrics)
        # Not among the settings, since a file's place is no part of the protocol.
        self._target = planned.source

    def right_reply(self, sample: Sample) -> None:
        return None

    def score(self, attempt: Attempt) -> Score:
        return next(self.score_all([attempt]))

    def score_all(self, attempts: Iterable[Attempt]) -> Iterator[Score]:
        attempts = list(attempts)
        try:
            verdicts = self._verdicts(attempts) if attempts else {}
        except CompassError as error:
            return iter([Score(error=f"The {self.settings.tool} bridge: {error}")] * len(attempts))
        return (_score(verdicts[position]) for position in range(len(attempts)))

    def _verdicts(self, attempts: Sequence[Attempt]) -> dict[int, Any]:
        # The tools take one reply for each sample, so each repeat is a batch of its own.
        batches: dict[tuple[str | None, int], list[int]] = {}
        seen: Counter[tuple[str | None, int]] = Counter()
        for position, attempt in enumerate(attempts):
            name = (attempt.sample.subset, attempt.sample.index)
            batches.setdefault((attempt.sample.subset, seen[name]), []).append(position)
            seen[name] += 1
        asked = [
            {"subset": subset, "replies": [_as_sent(attempts[position]) for position in positions]}
            for (subset, _), positions in batches.items()
        ]
        answer = call(self.settings.tool, "score", target=self._target, metrics=self.settings.metrics, batches=asked)
        if answer["version"] != self.settings.tool_version:
            raise InputError(f"plan found version {self.settings.tool_version}, and here it is {answer['version']}.")
        pairs = zip(batches.values(), answer["batches"], strict=True)
        return {at: verdict for positions, own in pairs for at, verdict in zip(positions, own, strict=True)}


def _as_sent(attempt: Attempt) -> dict[str, Any]:
    reply = attempt.reply.model_dump(include={"prompt", "text", "options"})
    return reply | {"index": attempt.sample.index, "row": attempt.sample.row}


def _score(verdict: dict[str, Any]) -> Score:
    for metric, value in verdict["values"].items():
        if not isinstance(value, int | float) or not 0 <= value <= 1 + 1e-9:
            return Score(error=f"The tool's {metric} is {value!r} for this sample, which is no share from 0 to 1.")
    values = {metric: min(float(value), 1.0) for metric, value in verdict["values"].items()}
    return Score(verdict["extracted"], values, graded=next(iter(values.values())) not in (0, 1))
