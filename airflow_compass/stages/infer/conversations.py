"""The episodes of inference. A plain question is a conversation of one turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from airflow_compass.client.model_client import ModelClient
from airflow_compass.records import Message, Reply, Request, Sample, Shard
from airflow_compass.results.reader import RunReader
from airflow_compass.results.requests import with_added_to_question


@dataclass(slots=True)
class Conversation:
    """A sample's turns. Each is a request of its own, so it is cached and retried alone."""

    opening: Request
    later_turns: Sequence[list[Message]] = ()
    sample: Sample | None = None

    @property
    def dataset(self) -> str:
        return self.opening.name.dataset

    @property
    def key(self) -> str:
        """What stands for it in each run that has it."""
        return self.opening.key

    @property
    def turns(self) -> int:
        return len(self.later_turns) + 1

    async def run(self, client: ModelClient) -> list[Reply]:
        """Return the reply to each turn. A failed reply ends the conversation."""
        request = self.opening
        replies = [await client.ask(request)]
        for messages in self.later_turns:
            if replies[-1].error is not None:
                break
            question = [*request.question, replies[-1].as_message(), *messages]
            request = replace(request, question=question, turn=request.turn + 1)
            replies.append(await client.ask(request))
        return replies


def shard_conversations(run: RunReader, shard: Shard) -> Iterator[Conversation]:
    """Yield a conversation for each of the shard's requests, in the order in which their replies are stored."""
    added = run.plan.models[shard.model].spec.add
    for sample, request in run.requests(shard):
        yield Conversation(request, [with_added_to_question(turn, added) for turn in sample.later_turns], sample)
