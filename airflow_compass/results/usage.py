"""Tokens, latency and cost."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from airflow_compass.client.usage import add_usage
from airflow_compass.records import Judgment, PlannedModel, Reply, Usage
from airflow_compass.results.reader import RunReader

_MOST_FINGERPRINTS = 20


@dataclass
class Served:
    """How many replies name each served model, and each system fingerprint."""

    models: Counter[str] = field(default_factory=Counter)
    fingerprints: Counter[str] = field(default_factory=Counter)

    def add(self, models: Iterable[str | None], fingerprints: Iterable[str | None]) -> None:
        """Count what one reply names. A missing name says nothing."""
        for model in filter(None, models):
            self.models[model] += 1
        for fingerprint in filter(None, fingerprints):
            self.fingerprints[fingerprint] += 1


def count_usage(run_name: str, replies: Iterable[Reply | Judgment]) -> dict[str, float]:
    """Add up the replies' usage. Those that another run paid for are counted separately."""
    sums: Counter[str] = Counter()
    for reply in replies:
        add_usage(sums, run_name, reply)
    return dict(sums)


def as_cached(usage: Mapping[str, float]) -> dict[str, float]:
    """Restate a shard's usage for a later run, which takes over its replies and pays nothing."""
    sums = dict(usage)
    for key in ("replies", "prompt_tokens", "reply_tokens"):
        sums[f"cached_{key}"] = sums.get(f"cached_{key}", 0) + sums.pop(key, 0)
    return sums


def run_usage(
    run: RunReader, judgments: Iterable[Judgment], served: Mapping[str, Served], served_judge: Served
) -> list[Usage]:
    """Return the usage of each model that was asked, and of the judge."""
    plan = run.plan
    sums: dict[str, Counter[str]] = {name: Counter() for name, model in plan.models.items() if model.reuse != "never"}
    for shard in run.shards:
        if shard.model in sums and (inference := run.inference(shard)):
            sums[shard.model].update(inference.usage)
    usages = [_usage(plan.models[name], model_sums, served.get(name, Served())) for name, model_sums in sums.items()]
    if plan.judge and plan.judge.reuse != "never":
        usages.append(_usage(plan.judge, Counter(count_usage(run.folder.name, judgments)), served_judge))
    return usages


def _usage(model: PlannedModel, sums: Mapping[str, int], served: Served) -> Usage:
    # A server that reports no tokens leaves the cost unknown, which is not zero.
    prices = None if sums["unmetered"] else model.spec.prices
    return Usage(
        model=model.spec.name,
        **{key: sums[key] for key in ("replies", "cached_replies", "prompt_tokens", "reply_tokens")},
        mean_seconds=sums["microseconds"] / 1e6 / sums["timed"] if sums["timed"] else None,
        cost=prices.cost(sums["prompt_tokens"], sums["reply_tokens"]) if prices else None,
        saved=prices.cost(sums["cached_prompt_tokens"], sums["cached_reply_tokens"]) if prices else None,
        served_models=sorted(served.models),
        system_fingerprints=sorted(name for name, _ in served.fingerprints.most_common(_MOST_FINGERPRINTS)),
    )
