"""What a plan would ask of each model, found without asking any."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

from airflow_compass.backends.meter import most_tokens
from airflow_compass.client.cache import ModelCache
from airflow_compass.client.model_client import ModelClient
from airflow_compass.digest import digest
from airflow_compass.records import Plan, PlannedModel, Reply, Request, SampleName, SampleRange, Shard
from airflow_compass.results.reader import RunReader
from airflow_compass.results.requests import RequestBuilder, with_added_to_question
from airflow_compass.stages.infer.conversations import Conversation
from airflow_compass.store import RunFolder

MISSES_IN_A_ROW = 32
"""Once the cache lacks this many repeats of a question in a row, its later ones count as missing too."""


@dataclass
class Forecast:
    """One model on one dataset. Each turn of a conversation is a request."""

    model: str
    dataset: str
    requests: int = 0
    cached: int = 0
    most_cost: float | None = None
    """None for a model without prices."""
    cost_of_surprise: float = 0.0
    """The part of `most_cost` that arises only if a model turns out to reason, which it is not yet known to do."""
    episodes: int = 0
    """The samples that an environment plays, with their repeats. No tool is run, so the fields above leave them out."""
    most_steps: int = 0
    """The most requests that those take together."""


def forecast(run: RunFolder, plan: Plan, reused: RunFolder | None) -> list[Forecast]:
    """Return a forecast for each model and dataset. `reused` is the run that the real one would carry on."""
    reader = RunReader(run, plan)
    forecasts = []
    uncached: dict[tuple[str, str], Forecast] = {}
    for name, group in itertools.groupby(plan.shards, key=lambda shard: shard.model):
        shards = list(group)
        model = plan.models[name]
        cache = ModelCache(reused or run, plan, model)
        is_empty = cache.is_empty()
        # How the work is cut changes no request, so each dataset is taken whole.
        pieces = {piece.dataset: piece for shard in shards for piece in shard.pieces}
        for piece in (pieces[dataset_name] for dataset_name in plan.datasets if dataset_name in pieces):
            dataset = plan.datasets[piece.dataset]
            totals = Forecast(name, dataset.name, most_cost=0.0 if model.spec.prices else None)
            work = (dataset.name, _settings_digest(model, piece))
            if environment := dataset.environment:
                played = sum(subset.samples for subset in dataset.subsets if environment.plays(subset.name))
                totals.episodes = played * dataset.repeats
                totals.most_steps = totals.episodes * environment.max_steps
            if is_empty and not model.spec.prices and dataset.scorer.turns == 1:
                totals.requests = dataset.samples * dataset.repeats - totals.episodes
            elif is_empty and work in uncached:
                totals = replace(uncached[work], model=name)
            else:
                client = ModelClient(run, plan, shards[0], model, cache)
                _Rehearsal(reader, shards[0], piece, client, totals, cache_is_empty=is_empty).play()
                if is_empty:
                    uncached[work] = totals
            forecasts.append(totals)
    return forecasts


def _settings_digest(model: PlannedModel, piece: SampleRange) -> str:
    """Return what the checkpoints of a sweep share, since they differ only in their names and weights."""
    identity: Any = {
        "fingerprint": True,
        "ingredients": True,
        "base": True,
        "spec": {"name", "model", "revision", "base_url"},
    }
    return digest(model.model_dump(mode="json", exclude=identity), piece.decoding.model_dump())


class _Rehearsal:
    """Plays one model's conversations on one dataset against its cache, and adds them to a forecast."""

    def __init__(
        self,
        reader: RunReader,
        shard: Shard,
        piece: SampleRange,
        client: ModelClient,
        totals: Forecast,
        *,
        cache_is_empty: bool,
    ) -> None:
        self._reader, self._client, self._totals = reader, client, totals
        self._model: PlannedModel = reader.plan.models[shard.model]
        self._dataset = reader.plan.datasets[piece.dataset]
        self._build_request = RequestBuilder(reader.plan, shard.model, piece, reader.folder.images.read)
        self._most_misses = 1 if cache_is_empty else MISSES_IN_A_ROW
        self._misses = 0
        self._has_missed = False
        self._turns: list[tuple[Request, Reply | None]] = []
        """The requests of the conversation under way, each with its reply if that is cached."""

    def play(self) -> None:
        # Without a backend nothing waits, so one conversation ends before the next starts.
        self._client.replay(self._episodes(), self._add_conversation, self._pretend_to_reply)

    async def ask(self, request: Request) -> Reply:
        self._has_missed = False
        reply = await self._client.ask(request)
        self._turns.append((request, None if self._has_missed else reply))
        return reply

    def _pretend_to_reply(self, request: Request) -> Reply:
        self._has_missed = True
        return Reply()

    def _episodes(self) -> Iterator[tuple[int, "_Watched"]]:
        """Yield each conversation with the number of repeats that it stands for if it is not cached."""
        dataset, added = self._dataset, self._model.spec.add
        for stored in self._reader.stored_samples(dataset.content, 0, dataset.samples):
            if dataset.environment and dataset.environment.plays(stored.subset):
                continue
            worded = stored.worded_for(self._model)
            self._misses = 0
            for repeat in range(dataset.repeats):
                sample = worded.as_asked(repeat)
                request = self._build_request(SampleName(dataset.name, sample.subset, sample.index, repeat), sample)
                later_turns = [with_added_to_question(turn, added) for turn in sample.later_turns]
                is_last_look = self._misses + 1 >= self._most_misses and not dataset.circular
                yield (
                    dataset.repeats - repeat if is_last_look else 1,
                    _Watched(Conversation(request, later_turns), self),
                )
                if is_last_look and self._misses:
                    break

    def _add_conversation(self, repeats: int, _: list[Reply]) -> None:
        turns, self._turns = self._turns, []
        cached = sum(reply is not None for _, reply in turns)
        if cached:
            self._misses, repeats = 0, 1
        else:
            self._misses += 1
        totals = self._totals
        totals.requests += repeats * len(turns)
        totals.cached += cached
        if totals.most_cost is not None:
            most_cost = self._most_cost(turns, may_reason=True)
            totals.most_cost += repeats * most_cost
            if not self._client.room.is_expected:
                totals.cost_of_surprise += repeats * (most_cost - self._most_cost(turns, may_reason=False))

    def _most_cost(self, turns: list[tuple[Request, Reply | None]], *, may_reason: bool) -> float:
        """Bound the cost of a conversation. Each prompt holds the unknown replies before it."""
        spec = self._model.spec
        cost, unknown_tokens = 0.0, 0
        for request, cached_reply in turns:
            # A reply that is bought anew changes the prompts of all later turns.
            tries = self._tries(request, None if unknown_tokens else cached_reply, may_reason=may_reason)
            bounds = [most_tokens(attempt, spec.max_tokens_in_body) for attempt in tries]
            if spec.prices and bounds:
                cost += sum(spec.prices.cost(prompt + unknown_tokens, reply) for prompt, reply in bounds)
                unknown_tokens += max(reply for _, reply in bounds)
        return cost

    def _tries(self, request: Request, cached_reply: Reply | None, *, may_reason: bool) -> list[Request]:
        """Return the requests that one turn can take: under the answer's own limit, with room to reason, or both."""
        if not (may_reason and request.decoding.reasoning_room):
            return [] if cached_reply else [request]
        if cached_reply:
            return [request.with_room()] if self._client.room.is_unclear(cached_reply) else []
        if self._model.spec.reasoning == "auto":
            return [request, request.with_room()]
        return [request.with_room()]


@dataclass
class _Watched:
    """A conversation whose requests go through a rehearsal."""

    conversation: Conversation
    rehearsal: _Rehearsal

    async def run(self, client: ModelClient) -> list[Reply]:
        return await self.conversation.run(cast(ModelClient, self.rehearsal))
