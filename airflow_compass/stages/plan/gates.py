"""What plan can say of the gates before anything is spent: their mistakes, and what each can resolve."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence

from airflow_compass.errors import InputError, abridged, suggest
from airflow_compass.records import Plan, PlannedDataset
from airflow_compass.results.baselines import pinned
from airflow_compass.results.pairing import Side
from airflow_compass.scoring.metrics import direction_advice, higher_is_better, is_unbounded, repeat_metrics
from airflow_compass.spec import GateSpec, Spec
from airflow_compass.stats.intervals import Z
from airflow_compass.stats.power import DISAGREEMENT, effective_samples, power_of
from airflow_compass.store import RunFolder

log = logging.getLogger(__name__)


def gated_datasets(gate: GateSpec, spec: Spec) -> list[str]:
    if gate.dataset:
        return list(spec.groups.get(gate.dataset, [gate.dataset]))
    model = next(model for model in spec.models if model.name == gate.model)
    return model.datasets or [dataset.name for dataset in spec.datasets]


def check_gates(
    spec: Spec, datasets: Mapping[str, PlannedDataset], metrics: Mapping[str, Sequence[str]], run: RunFolder
) -> None:
    """Raise if a gate matches nothing, or could not tell a drop from a gain.

    `metrics` has those of each dataset's scorer, as far as they are known.
    """
    for position, gate in enumerate(spec.gates):
        covered = [datasets[name] for name in gated_datasets(gate, spec)]
        try:
            for dataset in covered:
                _check_parts(gate, dataset, metrics[dataset.name])
            if gate.baseline and gate.baseline.run:
                baseline = pinned(gate.baseline.run, gate.baseline.model or gate.model, run)
                _warn_of_other_protocols(gate, baseline, covered)
        except InputError as error:
            raise InputError(f"gates[{position}]: {error}") from None


def _check_parts(gate: GateSpec, dataset: PlannedDataset, metrics: Sequence[str]) -> None:
    subsets = [subset.name for subset in dataset.subsets if subset.name]
    if gate.subset and gate.subset not in subsets:
        raise InputError(f"{dataset.name!r} has no subset {gate.subset!r}. {suggest(gate.subset, subsets)}")
    known = [*(dataset.metrics or metrics), *repeat_metrics(dataset)]
    if gate.metric and (dataset.metrics or metrics) and gate.metric not in known:
        raise InputError(f"{dataset.name!r} has no metric {gate.metric!r}. {suggest(gate.metric, known)}")
    if not metrics:
        return
    # In a conversation, each of a user's metrics that is reported is made from the first.
    metric = gate.metric if gate.metric and gate.metric in metrics else metrics[0]
    if gate.baseline and higher_is_better(dataset, metric, metrics[0]) is None:
        raise InputError(
            f"nothing says whether a higher {metric} is better, so a drop cannot be told from a gain. "
            + direction_advice(dataset.name, metric)
        )


def _warn_of_other_protocols(gate: GateSpec, baseline: Side, datasets: list[PlannedDataset]) -> None:
    unmatched = []
    for dataset in datasets:
        part = next((part for part in dataset.subsets if gate.subset and part.name == gate.subset), dataset)
        if not (row := baseline.row(dataset.name, gate.subset)) or row.protocol != part.protocol:
            unmatched.append(dataset.name)
    if unmatched:
        log.warning("%s has no score under this protocol on %s, so that gate will fail.", baseline, abridged(unmatched))


def gate_outlook(plan: Plan) -> Iterator[str]:
    """A few sentences for each gate."""
    for position, gate in enumerate(plan.gates):
        names = _checked_names(plan, gate)
        sizes = {name: _samples(plan, name, gate.subset) for name in names if _is_bounded(plan, name, gate.metric)}
        sentences = []
        if sizes and gate.has_bounds:
            sentences.append(_of_bounds(sizes))
        if sizes and gate.baseline:
            family = sum(
                len(_checked_names(plan, other)) for other in plan.gates if other.baseline and other.model == gate.model
            )
            sentences.append(_of_a_regression(gate, sizes, family))
        if unbounded := [name for name in names if name not in sizes]:
            sentences.append(
                f"The scale of {abridged(unbounded)} has no end, so only the scores can tell its precision."
            )
        yield f"gates[{position}], on {gate.model}: {' '.join(sentences)}"


def _checked_names(plan: Plan, gate: GateSpec) -> list[str]:
    return [gate.dataset] if gate.dataset else plan.models[gate.model].spec.datasets or list(plan.datasets)


def _is_bounded(plan: Plan, name: str, metric: str | None) -> bool:
    dataset = plan.datasets.get(name)
    return not (dataset and dataset.metrics and is_unbounded(dataset, metric or dataset.metrics[0]))


def _samples(plan: Plan, name: str, subset: str | None) -> float:
    """The number of samples that the score of a dataset, a subset or a group is worth."""
    if name not in plan.datasets:
        members = plan.groups[name].items()
        return effective_samples([(weight, _samples(plan, member, None)) for member, weight in members])
    dataset = plan.datasets[name]
    if subset:
        return next(part.samples for part in dataset.subsets if part.name == subset)
    if dataset.average == "subsets":
        return effective_samples([(1, part.samples) for part in dataset.subsets])
    return dataset.samples


def _of_bounds(sizes: Mapping[str, float]) -> str:
    smallest = min(sizes, key=sizes.__getitem__)
    # Wilson's interval is widest around a score of 50.
    reach = 50 * Z / math.sqrt(sizes[smallest] + Z**2)
    return (
        f"Its bound resolves about {reach:.1f} points on {smallest}: a model that close to it may fall on either side."
    )


def _of_a_regression(gate: GateSpec, sizes: Mapping[str, float], family: int) -> str:
    power = power_of(list(sizes.values()), gate.max_drop or 0.0, family, gate.on_inconclusive)
    drop = f"{power.of_the_mean:.1f} points on {abridged(sizes, 1)}"
    if len(sizes) > 1:
        least, most = f"{min(power.of_one):.1f}", f"{max(power.of_one):.1f}"
        alone = least if least == most else f"{least} to {most}"
        drop = f"{power.of_the_mean:.1f} points on all {len(sizes)} datasets, or of {alone} on one alone"
    price = "under 1%" if power.false_holds < 0.01 else f"about {power.false_holds:.0%}"
    return (
        f"It resolves a drop of {drop}, which it holds 9 times in 10. It would hold an equal model {price} of the "
        f"time. Both suppose that the models differ on {DISAGREEMENT:.0%} of the samples."
    )
