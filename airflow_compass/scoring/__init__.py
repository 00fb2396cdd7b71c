"""Scorers: each turns a reply into scores from 0 to 1."""

from importlib import import_module
from typing import Any

from airflow_compass.errors import InputError, suggest
from airflow_compass.records import PlannedScorer
from airflow_compass.scoring.base import Attempt, Score, Scorer
from airflow_compass.scoring.function import FunctionScorer, plan_function
from airflow_compass.spec import validate

__all__ = ["Attempt", "Score", "Scorer", "open_scorer", "plan_scorer"]

_CLASSES = {
    "choice": "airflow_compass.scoring.choice:ChoiceScorer",
    "letters": "airflow_compass.scoring.letters:LettersScorer",
    "number": "airflow_compass.scoring.number:NumberScorer",
    "math": "airflow_compass.scoring.maths:MathScorer",
    "arithmetic": "airflow_compass.scoring.arithmetic:ArithmeticScorer",
    "exact": "airflow_compass.scoring.exact:ExactScorer",
    "f1": "airflow_compass.scoring.f1:F1Scorer",
    "bleu": "airflow_compass.scoring.bleu:BleuScorer",
    "rouge": "airflow_compass.scoring.rouge:RougeScorer",
    "perplexity": "airflow_compass.scoring.perplexity:PerplexityScorer",
    "next_words": "airflow_compass.scoring.perplexity:NextWordsScorer",
    "instructions": "airflow_compass.scoring.instructions:InstructionsScorer",
    "code": "airflow_compass.scoring.code:CodeScorer",
    "execution": "airflow_compass.scoring.execution:ExecutionScorer",
    "longbench": "airflow_compass.scoring.longbench:LongBenchScorer",
    "bridge": "airflow_compass.bridges.scorer:BridgeScorer",
    "judge": "airflow_compass.scoring.judging.grading:JudgeScorer",
    "pairwise": "airflow_compass.scoring.judging.pairwise:PairwiseScorer",
    "cascade": "airflow_compass.scoring.cascade:CascadeScorer",
    "by_subset": "airflow_compass.scoring.by_subset:BySubsetScorer",
}


def plan_scorer(given: str | dict[str, Any], where: str) -> PlannedScorer:
    """Check a spec's `scorer`, and pin what it stands for."""
    if isinstance(given, dict) and len(given) != 1:
        raise InputError(f"{where}: a scorer with settings is a mapping with one key, such as {{number: {{...}}}}.")
    name, settings = (given, None) if isinstance(given, str) else next(iter(given.items()))
    if ":" in name and settings is None:
        return plan_function(name, where)
    if name not in _CLASSES:
        raise InputError(
            f"{where}: unknown scorer {name!r}. {suggest(name, _CLASSES)} Your own is written as file.py:function."
        )
    kind = _class(name)
    if name == "cascade":
        settings = _with_steps_planned(settings, where)
    checked = validate(kind.Settings, settings or {}, f"{where}, scorer {name}")
    planned = PlannedScorer(
        name=name, settings=checked.model_dump(mode="json", exclude_defaults=True), version=str(kind.VERSION)
    )
    scorer = kind(planned)
    return planned.model_copy(update={"traits": scorer.traits, "metrics": scorer.declared_metrics})


def _with_steps_planned(settings: Any, where: str) -> dict[str, Any]:
    given = dict(settings) if isinstance(settings, dict) else {"steps": settings}
    steps = given.get("steps")
    if not isinstance(steps, list) or not all(isinstance(step, str | dict) for step in steps):
        raise InputError(
            f"{where}: write a cascade as {{cascade: [math, judge]}}, or as {{cascade: {{steps: [...]}}}}."
        )
    return given | {"steps": [plan_scorer(step, where) for step in steps]}


def open_scorer(planned: PlannedScorer) -> Scorer:
    if planned.turns > 1:
        from airflow_compass.scoring.turns import TurnsScorer

        return TurnsScorer(planned)
    if planned.name not in _CLASSES:
        return FunctionScorer(planned)
    kind = _class(planned.name)
    if planned.version != str(kind.VERSION):
        raise InputError(f"The {planned.name} scorer has changed since this run was planned. Plan it again.")
    return kind(planned)


def _class(name: str) -> type[Scorer]:
    module, _, attribute = _CLASSES[name].partition(":")
    kind: type[Scorer] = getattr(import_module(module), attribute)
    return kind
