"""Finding scores that would be false although every verdict is there: of two models, or from a useless judge."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from airflow_compass.errors import abridged
from airflow_compass.records import PlanHeader, Verdict
from airflow_compass.results.reader import Pair
from airflow_compass.results.usage import Served
from airflow_compass.scoring.judging.pairwise import ORDERS_AGREE, judged_pairs
from airflow_compass.stats.judge_agreement import OrderCounts


class ScoreEvidence:
    """What a run's verdicts show about the models that gave the replies, and about the judge."""

    def __init__(self, plan: PlanHeader, pairs: Iterable[Pair]) -> None:
        self._plan, self._pairs = plan, list(pairs)
        self.served: defaultdict[str, Served] = defaultdict(Served)
        """By the model's name in the spec."""
        self.served_judge = Served()
        # By the judge's request, since repeats with the same replies were judged once and are one piece of evidence.
        self._games: defaultdict[Pair, dict[str, tuple[float, float]]] = defaultdict(dict)

    def add(self, model: str, verdict: Verdict) -> None:
        if verdict.served_models or verdict.system_fingerprints:
            self.served[model].add(verdict.served_models, verdict.system_fingerprints)
        if not verdict.judgments:
            return
        for judgment in verdict.judgments:
            self.served_judge.add([judgment.served_model], [judgment.system_fingerprint])
        dataset = verdict.name.dataset
        if ORDERS_AGREE in self._plan.datasets[dataset].metrics:
            self._games[model, dataset].update(judged_pairs(verdict.judgments))

    def order_counts(self, pair: Pair) -> OrderCounts:
        """Count a pairwise judge's verdicts on a model's replies to a dataset. Under another scorer there are none."""
        counts = OrderCounts()
        for shares in self._games.get(pair, {}).values():
            counts.add(*shares)
        return counts

    def reasons_to_withhold(self, served_in_episodes: Mapping[str, Served]) -> dict[Pair, str]:
        """Return the cause and the fix for each model and dataset that must have no score.

        The text is empty for a baseline that only shares the fate of the models that were compared with it.
        """
        reasons = {
            pair: reason for pair in self._pairs if (reason := next(self._reasons(pair, served_in_episodes), None))
        }
        for name, dataset in self._plan.datasets.items():
            rivals = [pair for pair in self._pairs if pair[1] == name and pair[0] != dataset.baseline]
            # A baseline ties with itself, which means something only beside another model's win rate.
            if dataset.baseline and rivals and all(pair in reasons for pair in rivals):
                reasons.setdefault((dataset.baseline, name), "")
        return reasons

    def _reasons(self, pair: Pair, served_in_episodes: Mapping[str, Served]) -> Iterator[str]:
        model, dataset = pair[0], self._plan.datasets[pair[1]]
        # The whole run counts: if the model changed between two datasets, its name stands for two models too.
        if len(self.served[model].models) > 1:
            yield _two_models("The model's replies", self.served[model].models)
        if dataset.baseline and len(self.served[dataset.baseline].models) > 1:
            yield _two_models(f"The replies of the baseline {dataset.baseline}", self.served[dataset.baseline].models)
        if dataset.judged and len(self.served_judge.models) > 1:
            yield _two_models("The judge's verdicts", self.served_judge.models)
        for role in dataset.environment.roles if dataset.environment else ():
            served = served_in_episodes.get(self._plan.supporting_model(role).spec.name, Served())
            if len(served.models) > 1:
                yield _two_models(f"The {role}'s replies", served.models)
        counts = self.order_counts(pair)
        if counts.hardly_ever_agree():
            yield _useless_judge(counts, "which is hardly ever")
        if counts.agree_only_by_chance():
            yield _useless_judge(counts, "which is no better than chance")


def _two_models(subject: str, counts: Counter[str]) -> str:
    names = [f"{name!r} ({count})" for name, count in sorted(counts.items())]
    return (
        f"{subject} come from more than one served model: {abridged(names, 5)}. Name one fixed version in its key "
        "model, or pin it on the server. Then change its revision, or if it has none start a new run without --reuse, "
        "so that no cached reply is used."
    )


def _useless_judge(counts: OrderCounts, assessment: str) -> str:
    return (
        f"The judge cannot tell the replies apart. Its two orders agree on {counts.agreeing} of {counts.pairs} pairs, "
        f"{assessment}: the reply shown first won both games in {counts.first_wins}, and the one shown second in "
        f"{counts.second_wins}. Choose a stronger judge, or mend its prompt or rubric. The models' replies are kept."
    )
