"""What a plan would ask of each model, found without asking any."""

from collections.abc import Iterator
from dataclasses import dataclass

from airflow_compass.backends.api.pacing import most_tokens
from airflow_compass.records import Plan, Reply
from airflow_compass.stages.infer.asking import Asking
from airflow_compass.stages.infer.conversations import Conversation
from airflow_compass.store import RunFolder


@dataclass
class Forecast:
    model: str
    dataset: str
    requests: int = 0
    cached: int = 0
    most_cost: float | None = None


def forecast(run: RunFolder, plan: Plan, reused: RunFolder | None) -> Iterator[Forecast]:
    """`reused` is the run that the real one would carry on."""
    found: dict[tuple[str, str], Forecast] = {}
    for shard in plan.shards:
        model = plan.models[shard.model]
        for conversation in Asking(run, plan, shard, reused).conversations():
            pair = shard.model, conversation.request.name.dataset
            own = found.setdefault(pair, Forecast(*pair, most_cost=0.0 if model.spec.prices else None))
            own.requests += conversation.turns
            own.cached += conversation.heard
            if prices := model.spec.prices:
                own.most_cost = (own.most_cost or 0) + sum(prices.cost(*most) for most in _most_left(conversation))
    return iter(found.values())


def _most_left(conversation: Conversation) -> Iterator[tuple[int, int]]:
    """Bounds on the tokens of each turn that is still to ask, whose prompt holds the replies before it."""
    unknown = 0
    while not conversation.over:
        prompt, reply = most_tokens(conversation.request)
        yield prompt + unknown, reply
        unknown += reply
        conversation.hear(Reply())
