"""What a plan would ask of each model, found without asking any."""

from dataclasses import dataclass

from airflow_compass.backends.meter import most_tokens
from airflow_compass.client.cache import ModelCache
from airflow_compass.client.model_client import ModelClient
from airflow_compass.records import Plan, Reply, Request, Shard
from airflow_compass.results.reader import RunReader
from airflow_compass.spec.models import Prices
from airflow_compass.stages.infer.conversations import shard_conversations
from airflow_compass.store import RunFolder


@dataclass
class Forecast:
    """One model on one dataset. Each turn of a conversation is a request."""

    model: str
    dataset: str
    requests: int = 0
    cached: int = 0
    most_cost: float | None = None
    """None for a model without prices."""


def forecast(run: RunFolder, plan: Plan, reused: RunFolder | None) -> list[Forecast]:
    """Return a forecast for each model and dataset. `reused` is the run that the real one would carry on."""
    reader = RunReader(run, plan)
    forecasts: dict[tuple[str, str], Forecast] = {}
    for shard in plan.shards:
        model = plan.models[shard.model]
        for piece in shard.pieces:
            empty = Forecast(shard.model, piece.dataset, most_cost=0.0 if model.spec.prices else None)
            forecasts.setdefault((shard.model, piece.dataset), empty)
        client = ModelClient(run, plan, shard, model, ModelCache(reused or run, plan, model))
        _add_shard(reader, shard, client, forecasts)
    return list(forecasts.values())


def _add_shard(run: RunReader, shard: Shard, client: ModelClient, forecasts: dict[tuple[str, str], Forecast]) -> None:
    model = run.plan.models[shard.model].spec
    # Without a backend nothing waits, so one conversation ends before the next starts.
    missed: list[Request] = []

    def pretend_to_reply(request: Request) -> Reply:
        missed.append(request)
        return Reply()

    def add_conversation(dataset: str, replies: list[Reply]) -> None:
        totals = forecasts[shard.model, dataset]
        totals.requests += len(replies)
        totals.cached += len(replies) - len(missed)
        if model.prices:
            totals.most_cost = (totals.most_cost or 0) + _most_cost(missed, model.prices, model.max_tokens_in_body)
        missed.clear()

    conversations = shard_conversations(run, shard)
    episodes = ((conversation.dataset, conversation) for conversation in conversations)
    client.replay(episodes, add_conversation, pretend_to_reply)


def _most_cost(turns: list[Request], prices: Prices, max_tokens_in_body: int | None) -> float:
    """Bound the cost of a conversation's remaining turns. Each prompt holds the unknown replies before it."""
    cost, unknown_tokens = 0.0, 0
    for request in turns:
        prompt_tokens, reply_tokens = most_tokens(request, max_tokens_in_body)
        cost += prices.cost(prompt_tokens + unknown_tokens, reply_tokens)
        unknown_tokens += reply_tokens
    return cost
