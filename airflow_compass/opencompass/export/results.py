"""results/MODEL/DATASET.json: the scores under OpenCompass's names, and each sample's verdict."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from airflow_compass.opencompass.export.predictions import options_of
from airflow_compass.records import PlannedDataset, Sample, ScoreRow, Verdict
from airflow_compass.scoring.choice import CIRCULAR
from airflow_compass.stats.repeats import estimators

_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)


def metrics(dataset: PlannedDataset, rows: Sequence[ScoreRow], *, extract_rate: bool) -> dict[str, float]:
    """From the rows of one model on the dataset, or on one of its subsets."""
    scores = {row.metric: row.score for row in rows if row.score is not None}
    if not scores:
        return {}
    if dataset.circular:
        names = {"accuracy": "acc_circular", CIRCULAR: "perf_circular"}
        scores = {names.get(name, name): scores[name] for name in reversed(scores)}
    elif dataset.repeats > 1:
        derived = {f"avg@{dataset.repeats}", *estimators(dataset.repeats, dataset.k)} - set(dataset.metrics)
        passes = _passes(dataset, scores)
        prefix = dataset.name.partition("_")[0]
        scores = {f"{name} ({dataset.repeats} runs average)": scores[name] for name in scores if name not in derived}
        scores |= {f"{prefix}/{name}": score for name, score in passes.items()} | passes
    if extract_rate:
        scores["extract_rate"] = 100 - 100 * rows[0].unanswered / (rows[0].samples * rows[0].repeats - rows[0].failed)
    return scores


def rotation_metrics(questions: Iterable[Sequence[Verdict]], totals: Mapping[str, float]) -> dict[str, float]:
    """`totals`, with what only the verdicts on each rotation tell."""
    right = [[own.scores.get("accuracy", 0.0) for own in one] for one in questions if one[0].status != "failed"]
    first = 100 * fmean(one[0] for one in right)
    at_least = {f"more_{n}_circular": 100 * fmean(sum(one) >= n for one in right) for n in range(1, len(right[0]))}
    return {"acc_origin": first, "acc_circular": totals["acc_circular"], "perf_origin": first, **at_least, **totals}


def _passes(dataset: PlannedDataset, ours: Mapping[str, float]) -> dict[str, float]:
    found: dict[str, float] = {}
    for k in dataset.k if max(dataset.k, default=1) > 1 else ():
        if f"pass@{k}" in ours:
            found |= {f"G-Pass@{k}_{share}": ours.get(f"G-Pass@{k}_{share}", ours[f"pass@{k}"]) for share in _SHARES}
            found[f"mG-Pass@{k}"] = ours.get(f"mG-Pass@{k}", 0.0)
    return found


def details_type(dataset: PlannedDataset) -> str | None:
    """None where the details are a list of questions. Otherwise they are an object of rows."""
    return "PPL" if dataset.method != "gen" else "GEN" if dataset.scorer.name == "exact" else None


def row_details(record: Mapping[str, Any], verdict: Verdict) -> dict[str, Any]:
    gold = record["gold"]
    if "error" in record or verdict.error is not None:
        return {"references": str(gold), "error": verdict.error}
    if options := options_of(record):
        labels = {name: {key: own[key] for key in own if key != "testing input"} for name, own in options.items()}
        origin = {key: record[key] for key in ("origin_prompt", "gold") if key in record} | labels
        judged = {"predictions": record["prediction"], "references": str(gold), "correct": _is_right(verdict)}
        return {"origin_prediction": origin, **judged}
    return {
        "prompt": record["origin_prompt"],
        "origin_prediction": record["prediction"],
        "predictions": verdict.extracted or "",
        "references": str(gold),
    }


def question_details(
    dataset: PlannedDataset, row: int, records: Sequence[Mapping[str, Any]], verdicts: Sequence[Verdict]
) -> dict[str, Any]:
    """Each field is a list over the question's repeats."""
    entry: dict[str, Any] = {"example_abbr": f"{dataset.name}_{row}"}
    scored = [verdict for verdict in verdicts if verdict.error is None]
    if max(dataset.k, default=1) > 1 and scored and scored[0].status != "scored":
        right = sum(verdict.status == "correct" for verdict in scored)
        ours = {name: own(len(scored), right) for name, own in estimators(dataset.repeats, dataset.k).items()}
        entry |= _passes(dataset, ours)
    extracted, golds = [verdict.extracted or "" for verdict in verdicts], [record["gold"] for record in records]
    if dataset.scorer.name == "choice":
        entry |= {"pred": [record["prediction"] for record in records], "parsed": extracted, "refr": golds}
    else:
        entry |= {"pred": extracted, "answer": golds}
    values = [None if own.error is not None else next(iter(own.scores.values()), 0.0) for own in verdicts]
    if any(verdict.status == "scored" for verdict in verdicts):
        return entry | {"score": values}
    return entry | {"correct": [None if value is None else bool(value) for value in values]}


def rotation_details(
    dataset: PlannedDataset, row: int, sample: Sample, record: Mapping[str, Any], verdict: Verdict
) -> dict[str, Any]:
    entry = question_details(dataset, row, [record], [verdict])
    asked = {"example_abbr": entry["example_abbr"], "question": [sample.question[-1]["content"]]}
    return asked | entry | {"correct": [None if verdict.error is not None else _is_right(verdict)]}


def _is_right(verdict: Verdict) -> bool:
    """A rotation may be right although its question is not."""
    return verdict.status == "correct" or verdict.scores.get("accuracy") == 1
