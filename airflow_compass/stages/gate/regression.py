"""The checks of regression gates, and the four conditions on which one holds a model.

A candidate's comparisons are corrected together, since any one of them can hold it. Other candidates' do not count.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean

from airflow_compass.records.decisions import GateCheck, Rule
from airflow_compass.report.rulings import Hold
from airflow_compass.report.wording import change, p_text, subject
from airflow_compass.results.baselines import Found, find_baseline
from airflow_compass.results.pairing import NotComparableError, Pairing, Side, pair
from airflow_compass.results.reader import RunReader
from airflow_compass.scoring.metrics import direction_advice
from airflow_compass.spec import GateSpec
from airflow_compass.spec.gates import OnInconclusive
from airflow_compass.stages.gate.bent_scores import flawed_replies, lost_examples, setting_differences
from airflow_compass.stats import Contrast, Corrected
from airflow_compass.stats.regression import drops_by_more_than
from airflow_compass.store import RunFolder


@dataclass(frozen=True)
class Drift:
    """The candidate against the run from which the releases are counted."""

    pairing: Pairing
    releases: int


@dataclass(frozen=True)
class Case:
    """One dataset or group under one gate."""

    pairing: Pairing
    drift: Drift | None = None


@dataclass
class Judged:
    checks: list[GateCheck] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    baselines: list[Side] = field(default_factory=list)

    def add(self, other: "Judged") -> None:
        self.checks += other.checks
        self.holds += other.holds
        self.baselines += other.baselines


def regression_checks(run: RunReader, gates: Sequence[GateSpec]) -> Judged:
    judged = Judged()
    for model in dict.fromkeys(gate.model for gate in gates if gate.baseline):
        candidate = Side(run, model)
        paired = [(gate, *_paired(gate, candidate)) for gate in gates if gate.baseline and gate.model == model]
        family = sum(len(cases) for _, cases, _ in paired)
        for gate, cases, refused in paired:
            judged.add(refused)
            judged.add(RegressionGate(candidate, gate.max_drop or 0.0, family, gate.on_inconclusive).judge(cases))
    return judged


def require_directions(candidate: Side, name: str, metric: str | None) -> None:
    """Raise unless it is known which way is worse, on a dataset or on each of a group's."""
    for dataset in candidate.run.plan.members(name):
        row = candidate.row(dataset, metric=metric)
        if row and candidate.direction(dataset, metric) is None:
            advice = direction_advice(dataset, row.metric).rstrip(".")
            raise NotComparableError(f"nothing says whether a higher {row.metric} is better. {advice}")


def _paired(gate: GateSpec, candidate: Side) -> tuple[list[Case], Judged]:
    """The gate's cases, and a failed check for each dataset that cannot be compared."""
    assert gate.baseline
    cases: list[Case] = []
    refused = Judged()

    def refuse(name: str, error: NotComparableError) -> None:
        reason = f"{subject(gate.model, name, gate.subset)}: {error}."
        asked = gate.model_dump(include={"model", "subset", "metric", "max_drop"})
        refused.checks.append(GateCheck(**asked, dataset=name, score=None, verdict="fail", blocks=True, reason=reason))
        refused.holds.append(Hold("not_comparable", reason))

    names = [gate.dataset] if gate.dataset else list(candidate.decodings)
    try:
        found = find_baseline(gate.baseline, candidate)
    except NotComparableError as error:
        for name in names:
            refuse(name, error)
        return cases, refused

    @cache
    def earlier_side(run: RunFolder) -> Side:
        return Side(RunReader(run), found.side.model)

    for name in names:
        try:
            pairing = pair(found.side, candidate, name, gate.subset, gate.metric)
            require_directions(candidate, name, gate.metric)
        except NotComparableError as error:
            refuse(name, error)
        else:
            cases.append(Case(pairing, _drift(found, earlier_side, candidate, pairing, gate.metric)))
    return cases, refused


def _drift(
    found: Found, side_of: Callable[[RunFolder], Side], candidate: Side, last: Pairing, metric: str | None
) -> Drift | None:
    """Since the oldest release that was scored under this protocol."""
    for run, since in found.earlier:
        try:
            pairing = pair(side_of(run), candidate, last.dataset, last.subset, metric)
        except NotComparableError:
            continue
        return Drift(pairing, max(since if last.contrast.same_model else since + 1, 1))
    return None


@dataclass(frozen=True)
class RegressionGate:
    candidate: Side
    max_drop: float
    family: int
    """The number of the candidate's comparisons, under all its gates."""
    on_inconclusive: OnInconclusive = "auto"

    def judge(self, cases: Sequence[Case]) -> Judged:
        """The checks come in the order of the cases."""
        judged, in_a_fallen_mean = Judged(baselines=[case.pairing.baseline for case in cases]), set[str]()
        for averaged in _averaged_together(cases):
            if hold := self._mean_drop([case.pairing for case in averaged]):
                judged.holds.append(hold)
                in_a_fallen_mean.update(case.pairing.dataset for case in averaged)
            if hold := self._mean_drift([case.drift for case in averaged if case.drift]):
                judged.holds.append(hold)
        for case in cases:
            check, rules = self._check(case, in_a_fallen_mean=case.pairing.dataset in in_a_fallen_mean)
            judged.checks.append(check)
            judged.holds += [Hold(rule, check.reason) for rule in rules]
        return judged

    def _mean_drop(self, pairings: Sequence[Pairing]) -> Hold | None:
        mean = _mean_of(pairings)
        if self.on_inconclusive != "auto" or not drops_by_more_than(mean, self.max_drop):
            return None
        # Where a dataset fails by itself, the mean decides nothing.
        if any(Corrected(pairing.contrast, self.family).verdict(self.max_drop) == "fail" for pairing in pairings):
            return None
        first = pairings[0]
        what = f"its mean over {len(pairings)} datasets" if len(pairings) > 1 else f"its {first.metric}"
        where = (
            self.candidate.model if len(pairings) > 1 else subject(self.candidate.model, first.dataset, first.subset)
        )
        return Hold(
            "mean_drop",
            f"{where}: {what} is {-mean.gain:.2f} worse than that of {self._named(first.baseline)}, "
            f"which is more than {self.max_drop:g}.",
        )

    def _mean_drift(self, drifts: Sequence[Drift]) -> Hold | None:
        if len(drifts) < 2:
            return None
        mean, releases = _mean_of([drift.pairing for drift in drifts]), fmean(drift.releases for drift in drifts)
        if not self._has_drifted(mean, releases):
            return None
        return Hold(
            "drift",
            f"{self.candidate.model}: its mean over {len(drifts)} datasets is {-mean.gain:.2f} worse than that of "
            f"{drifts[0].pairing.baseline}, which is more than {self.max_drop:g} for each release since.",
        )

    def _has_drifted(self, contrast: Contrast, releases: float) -> bool:
        return Corrected(contrast, self.family).verdict(self.max_drop * releases) == "fail"

    def _check(self, case: Case, *, in_a_fallen_mean: bool) -> tuple[GateCheck, list[Rule]]:
        """The check, and the rules by which it holds the model by itself."""
        pairing, rules = case.pairing, list[Rule]()
        corrected = Corrected(pairing.contrast, self.family)
        comparison, verdict, needed = pairing.comparison(corrected), corrected.verdict(self.max_drop), None
        if verdict == "fail":
            rules.append("significant_drop")
            finding = f"The drop is more than {self.max_drop:g}, and significant ({p_text(corrected.p_value)})"
        elif bends := list(self._bends(pairing)):
            rules.append("bent_score")
            verdict, finding = "inconclusive", f"That proves nothing, since {'; '.join(bends)}"
        elif verdict == "pass":
            ruled_out = f"A drop of more than {self.max_drop:g} is ruled out"
            finding = "It is the same model" if pairing.contrast.same_model else ruled_out
        else:
            needed = corrected.samples_to_decide(self.max_drop)
            finding = self._undecided(needed, comparison.samples)
            if self.on_inconclusive == "fail":
                rules.append("inconclusive")
        sentences = [
            f"{subject(self.candidate.model, pairing.dataset, pairing.subset)}: {pairing.metric} {pairing.score:.2f} "
            f"against {pairing.baseline_score:.2f} for {self._named(pairing.baseline)}, {change(comparison)}",
            finding,
        ]
        if pairing.failed:
            sentences.append(f"The {pairing.failed} failed replies count against it")
        if comparison.test == "unpaired":
            sentences.append("Its samples cannot be paired, so the test is unpaired")
        drift = None
        if case.drift:
            contrast, releases = case.drift.pairing.contrast, case.drift.releases
            drift = case.drift.pairing.comparison(Corrected(contrast, self.family))
            sentences.append(f"Since run {drift.baseline.run}, the first that passed: {change(drift)}")
            if self._has_drifted(contrast, releases):
                rules.append("drift")
                sentences.append(f"That is more than {self.max_drop:g} for each of the {releases} releases since")
        differences = [
            difference
            for dataset in self.candidate.run.plan.members(pairing.dataset)
            for difference in setting_differences(pairing.baseline, self.candidate, dataset)
        ]
        check = GateCheck(
            model=self.candidate.model,
            dataset=pairing.dataset,
            subset=pairing.subset,
            metric=pairing.metric,
            score=pairing.score,
            max_drop=self.max_drop,
            comparison=comparison,
            drift=drift,
            releases=case.drift.releases if case.drift else None,
            differences=list(dict.fromkeys(differences)),
            samples_to_decide=needed,
            verdict=verdict,
            blocks=bool(rules) or (in_a_fallen_mean and drops_by_more_than(pairing.contrast, self.max_drop)),
            reason=". ".join(sentences) + ".",
        )
        return check, rules

    def _bends(self, pairing: Pairing) -> Iterator[str]:
        plan, baseline, candidate = self.candidate.run.plan, pairing.baseline, self.candidate
        for dataset in plan.members(pairing.dataset):
            yield from flawed_replies(baseline, "baseline", dataset, pairing.subset, plan.quality.max_share)
            yield from lost_examples(baseline, "baseline", candidate, dataset, pairing.subset)
            if not pairing.higher_is_better:
                yield from flawed_replies(candidate, "candidate", dataset, pairing.subset, plan.quality.max_share)
                yield from lost_examples(candidate, "candidate", baseline, dataset, pairing.subset)

    def _undecided(self, needed: int | None, samples: int) -> str:
        undecided = f"A drop of more than {self.max_drop:g} is neither shown nor ruled out"
        if needed is None:
            return f"{undecided}. The difference lies on that limit, where no number of samples decides"
        return f"{undecided}. About {needed:,} samples, not {samples:,}, would decide it"

    def _named(self, baseline: Side) -> str:
        return baseline.model if baseline.run is self.candidate.run else str(baseline)


def _averaged_together(cases: Sequence[Case]) -> list[list[Case]]:
    """Scores from 0 to 100 are averaged with those that run the same way. Any other stands alone."""
    bounded = [case for case in cases if case.pairing.bounded]
    upwards = [case for case in bounded if case.pairing.higher_is_better]
    downwards = [case for case in bounded if not case.pairing.higher_is_better]
    alone = [[case] for case in cases if not case.pairing.bounded]
    return [averaged for averaged in (upwards, downwards, *alone) if averaged]


def _mean_of(pairings: Sequence[Pairing]) -> Contrast:
    return Contrast.mean_of([(1, pairing.contrast) for pairing in pairings])
