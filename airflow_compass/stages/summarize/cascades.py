"""What each step of a cascade contributed."""

from collections import Counter

from airflow_compass.records import CascadeStatistics, PlannedDataset, Verdict


class CascadeCount:
    def __init__(self, model: str, dataset: PlannedDataset) -> None:
        self._model, self._dataset = model, dataset
        self._judges = [step["name"] == "judge" for step in dataset.scorer.settings["steps"]]
        self._counts: Counter[str] = Counter()

    def add(self, verdict: Verdict) -> None:
        # An empty reply reaches no step, and saves no call that a judge alone would have made.
        for accepted in verdict.steps or ([[None] * len(self._judges)] if verdict.status != "failed" else []):
            steps = list(zip(self._judges, accepted, strict=True))
            judged = [own for is_judge, own in steps if is_judge and own is not None]
            self._counts.update(
                total_samples=1,
                rule_correct=int(any(own for is_judge, own in steps if not is_judge)),
                llm_evaluated=int(bool(judged)),
                llm_correct=int(any(judged)),
                final_correct=int(any(accepted)),
                judge_calls_saved=sum(self._judges) - len(judged) if any(accepted) else 0,
            )

    def statistics(self) -> CascadeStatistics | None:
        counts, total = self._counts, self._counts["total_samples"]
        if not total:
            return None
        return CascadeStatistics(
            model=self._model,
            dataset=self._dataset.name,
            **counts,
            rule_accuracy=100 * counts["rule_correct"] / total,
            llm_accuracy=100 * counts["llm_correct"] / counts["llm_evaluated"] if counts["llm_evaluated"] else None,
            final_accuracy=100 * counts["final_correct"] / total,
            parallel_mode=bool(self._dataset.scorer.settings.get("parallel")),
        )
