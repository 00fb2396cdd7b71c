"""Tokens, latency and cost."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from airflow_compass.client.usage import add_usage, amounts_of, as_cached, is_all_bought
from airflow_compass.digest import digest
from airflow_compass.records import Judgment, Reply, Shard, Usage
from airflow_compass.results.reader import LostSamplesError, RunReader
from airflow_compass.spec.models import Prices
from airflow_compass.store.bills import StoredBill, parse_receipt, read_bills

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


def count_usage(run_name: str, replies: Iterable[Reply]) -> dict[str, float]:
    """Add up the replies' usage, for the header of their file."""
    sums: Counter[str] = Counter()
    for reply in replies:
        if reply.run or reply.episode is None:
            add_usage(sums, run_name, reply)
    return dict(sums)


class RunUsage:
    """Adds up what a run has paid for and what the cache has saved it, with each request counted once.

    The bills hold what was paid. The stored replies and judgments add what other runs have paid for, and what a try
    that was killed had bought since it last wrote its bill.
    """

    def __init__(self, run: RunReader) -> None:
        self._run = run
        self.notices: list[str] = []
        self._models = {model.spec.name: model for model in run.plan.all_models if model.reuse != "never"}
        self._prices = {name: model.spec.prices for name, model in self._models.items()}
        self._sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.served_in_episodes: defaultdict[str, Served] = defaultdict(Served)
        """By the name of the simulated user or the judge. `totals` fills it."""
        self._billed_receipts: dict[str, int] = {}
        """For each of the run's bills, the number of receipts that its sums cover."""
        self._are_bills_final = True
        for bill_id, file, bill in read_bills(run.folder):
            self._are_bills_final &= bill is not None and not bill.is_open
            self._billed_receipts[bill_id] = bill.receipts if bill else 0
            if bill:
                self._add_bill(bill)
            else:
                self.notices.append(f"{file} is damaged, so the usage may lack requests that gave no reply.")
        # A database without a name is a temporary one, which moves to disk as it grows.
        self._counted = sqlite3.connect("")
        self._counted.execute("CREATE TABLE counted (identity TEXT PRIMARY KEY) WITHOUT ROWID")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._counted.close()

    def add_judgment(self, judgment: Judgment) -> None:
        """Count one of the run's judgments. Any number of samples may share it."""
        judge = self._run.plan.judge
        # A judge's unreadable reply has an error, but was paid for too.
        if judge and judge.spec.name in self._models and judgment.run is not None:
            self._add(judge.spec.name, judgment, judgment.receipt or f"{judgment.run} {judgment.key}")

    def totals(self, served: Mapping[str, Served], served_judge: Served) -> list[Usage]:
        """Return the usage of each model that was asked, once the judge's judgments have been added."""
        for shard in self._run.shards:
            if shard.model in self._models:
                self._add_shard(shard)
            if self._run.plan.supporting_models(shard):
                self._add_supporting_replies(shard)
        served = {**served, **self.served_in_episodes}
        if judge := self._run.plan.judge:
            in_episodes = self.served_in_episodes[judge.spec.name]
            served[judge.spec.name] = Served(
                served_judge.models + in_episodes.models, served_judge.fingerprints + in_episodes.fingerprints
            )
        local_models = {name for name, model in self._models.items() if model.loads_weights}
        return [
            _usage(name, prices, self._sums[name], served.get(name, Served()), is_local=name in local_models)
            for name, prices in self._prices.items()
        ]

    def _add_bill(self, bill: StoredBill) -> None:
        name = bill.model
        if name not in self._models:
            # The run was planned again, with the model renamed or left out.
            name = next((other for other, model in self._models.items() if model.fingerprint == bill.fingerprint), name)
        if bill.sums:
            self._prices.setdefault(name, bill.prices)
            self._sums[name].update(bill.sums)

    def _add_shard(self, shard: Shard) -> None:
        inference = self._run.inference(shard)
        if inference is None or (self._are_bills_final and is_all_bought(inference.usage)):
            return
        lacks_receipts = False
        for _, reply in self._run.shard_replies(shard):
            for turn in (*reply.earlier, reply):
                if turn.error is None and turn.receipt:
                    self._add(shard.model, turn, turn.receipt)
                # An episode without a step has a stored reply that no model gave.
                elif turn.error is None and turn.episode is None:
                    lacks_receipts = True
        if lacks_receipts:
            self._add_older_replies(shard)

    def _add_supporting_replies(self, shard: Shard) -> None:
        """Count what the simulated user and the judge have said in the shard's episodes."""
        plan = self._run.plan
        for _, stored in self._run.shard_replies(shard):
            if stored.episode is None:
                continue
            for model, replies in (
                (plan.user, stored.episode.user_replies),
                (plan.judge, stored.episode.judge_replies),
            ):
                for reply in replies:
                    if model and reply.receipt:
                        self._add(model.spec.name, reply, reply.receipt)
                        self.served_in_episodes[model.spec.name].add([reply.served_model], [reply.system_fingerprint])

    def _add_older_replies(self, shard: Shard) -> None:
        """Count the replies of an earlier release or of another tool, which only their requests tell apart."""
        fingerprint = self._models[shard.model].fingerprint
        try:
            for result in self._run.shard_samples(shard):
                for number, turn in enumerate(result.reply.turns):
                    if turn.error is None and not turn.receipt and turn.episode is None:
                        # Conversations that differ only in a later turn share the first request.
                        history = digest(result.request.key, result.sample.later_turns[:number])
                        self._add(shard.model, turn, f"{turn.run} {fingerprint} {history}")
        except LostSamplesError as error:
            self.notices.append(f"The usage lacks replies of {shard.label}. {error}")

    def _add(self, model: str, reply: Reply | Judgment, identity: str) -> None:
        is_paid_here = reply.run == self._run.folder.name
        if reply.receipt:
            # Runs in two work dirs may have the same name, so the bill decides.
            bill_id, number = parse_receipt(reply.receipt)
            is_paid_here = bill_id in self._billed_receipts
            if is_paid_here and number < self._billed_receipts[bill_id]:
                return
        if self._counted.execute("INSERT OR IGNORE INTO counted VALUES (?)", (identity,)).rowcount:
            amounts = amounts_of(reply)
            self._sums[model].update(amounts if is_paid_here else as_cached(amounts))


def _usage(model: str, prices: Prices | None, sums: Mapping[str, int], served: Served, *, is_local: bool) -> Usage:
    return Usage(
        model=model,
        **{key: sums[key] for key in ("replies", "cached_replies", "prompt_tokens", "reply_tokens")},
        mean_seconds=sums["microseconds"] / 1e6 / sums["timed"] if sums["timed"] else None,
        cost=prices.cost(sums["prompt_tokens"], sums["reply_tokens"]) if prices else None,
        saved=prices.cost(sums["cached_prompt_tokens"], sums["cached_reply_tokens"]) if prices else None,
        estimated_replies=sums["estimated"],
        estimated_cached_replies=sums["cached_estimated"],
        unanswered_requests=sums["unanswered"],
        served_models=sorted(served.models),
        system_fingerprints=sorted(name for name, _ in served.fingerprints.most_common(_MOST_FINGERPRINTS)),
        **_loads(sums, is_local=is_local),
    )


def _loads(sums: Mapping[str, int], *, is_local: bool) -> dict[str, Any]:
    """Return the usage's fields on loading. They are unknown where an earlier release or a plugin timed nothing."""
    is_timed = bool(sums["loads"] or sums["inference_microseconds"])
    if not is_timed and (sums["replies"] or not is_local):
        return {}
    return {
        "loads": sums["loads"],
        "load_seconds": sums["load_microseconds"] / 1e6,
        "inference_seconds": sums["inference_microseconds"] / 1e6,
    }
