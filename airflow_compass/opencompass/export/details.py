"""The "details" of results/MODEL/DATASET.json: each sample's verdict, in the shape of OpenCompass's evaluators."""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_compass.opencompass.export.metrics import g_pass_scores, has_g_pass
from airflow_compass.records import PlannedDataset, Sample, Verdict
from airflow_compass.stats.repeats import estimators


def details_type(dataset: PlannedDataset) -> str | None:
    """Return the "type" of details that are an object with an entry for each reply, or None if they are a list."""
    if dataset.method != "gen":
        return "PPL"
    # This is the shape of OpenCompass's AccEvaluator.
    if dataset.scorer.traits.matches_text:
        return "GEN"
    return None


def generation_details(record: Mapping[str, Any], verdict: Verdict) -> dict[str, Any]:
    """Return the entry of one reply in details of the type GEN. `record` is the reply's prediction."""
    if "error" in record or verdict.error is not None:
        return _failure_details(record, verdict)
    return {
        "prompt": record["origin_prompt"],
        "origin_prediction": record["prediction"],
        "predictions": verdict.extracted or "",
        "references": str(record["gold"]),
    }


def likelihood_details(record: Mapping[str, Any], options: Mapping[str, Any], verdict: Verdict) -> dict[str, Any]:
    """Return the entry of one reply in details of the type PPL. `record` is the reply's prediction."""
    if "error" in record or verdict.error is not None:
        return _failure_details(record, verdict)
    origin = {"gold": record["gold"], **options}
    if "origin_prompt" in record:
        origin = {"origin_prompt": record["origin_prompt"], **origin}
    return {
        "origin_prediction": origin,
        "predictions": record["prediction"],
        "references": str(record["gold"]),
        "correct": _is_correct(verdict),
    }


def question_details(
    dataset: PlannedDataset, number: int, records: Sequence[Mapping[str, Any]], verdicts: Sequence[Verdict]
) -> dict[str, Any]:
    """Return the entry of one question, where the details are a list. Its fields are lists over the repeats."""
    entry: dict[str, Any] = {"example_abbr": f"{dataset.name}_{number}"}
    if has_g_pass(dataset):
        entry |= _question_g_pass(dataset, verdicts)
    answers = [verdict.extracted or "" for verdict in verdicts]
    references = [record["gold"] for record in records]
    if dataset.scorer.traits.picks_option:
        entry |= {"pred": [record["prediction"] for record in records], "parsed": answers, "refr": references}
    else:
        entry |= {"pred": answers, "answer": references}
    scores = [_primary_score(verdict) for verdict in verdicts]
    if any(verdict.status == "scored" for verdict in verdicts):
        entry["score"] = scores
    else:
        entry["correct"] = [None if score is None else bool(score) for score in scores]
    return entry


def rotation_details(
    dataset: PlannedDataset, number: int, *, sample: Sample, record: Mapping[str, Any], verdict: Verdict
) -> dict[str, Any]:
    """Return the entry of one rotation of a circular dataset's question."""
    entry = question_details(dataset, number, [record], [verdict])
    entry["correct"] = [None if verdict.error is not None else _is_correct(verdict)]
    return {"example_abbr": entry["example_abbr"], "question": [sample.question[-1]["content"]], **entry}


def _failure_details(record: Mapping[str, Any], verdict: Verdict) -> dict[str, Any]:
    return {"references": str(record["gold"]), "error": verdict.error}


def _question_g_pass(dataset: PlannedDataset, verdicts: Sequence[Verdict]) -> dict[str, float]:
    statuses = [verdict.status for verdict in verdicts if verdict.error is None]
    if not statuses or statuses[0] == "scored":
        return {}
    correct = statuses.count("correct")
    scores = {
        metric: estimate(len(statuses), correct) for metric, estimate in estimators(dataset.repeats, dataset.k).items()
    }
    return g_pass_scores(dataset, scores)


def _primary_score(verdict: Verdict) -> float | None:
    if verdict.error is not None:
        return None
    return next(iter(verdict.scores.values()), 0.0)


def _is_correct(verdict: Verdict) -> bool:
    # A rotation may be right although its question is not.
    return verdict.status == "correct" or verdict.scores.get("accuracy") == 1
