"""Gathering a shard's replies, first from the cache and then from the model."""

from collections.abc import Callable, Iterator

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.model_client import ModelClient
from airflow_compass.records import Reply, SampleName, Shard
from airflow_compass.results.reader import RunReader
from airflow_compass.results.requests import shard_names
from airflow_compass.stages.infer.conversations import Conversation, shard_conversations
from airflow_compass.store.disk_collections import DiskDict
from airflow_compass.store.packs import line_of


class ShardReplies:
    """The replies that a shard has so far. They wait on disk, by their position in the shard.

    `total` and `cached` count turns.
    """

    def __init__(self, run: RunReader, shard: Shard, client: ModelClient) -> None:
        self._run, self._shard, self._client = run, shard, client
        self._lines: DiskDict[int] = DiskDict()
        self._failures: dict[int, Reply] = {}
        self._cached_turns: dict[int, int] = {}
        """Of the conversations that the cache holds only the start of."""
        self.total = self.cached = 0

    @property
    def all_cached(self) -> bool:
        return self.cached == self.total

    def load_cached(self) -> None:
        """Take what the cache holds, so that only the missing replies are requested."""
        has_conversations = any(self._run.plan.datasets[piece.dataset].scorer.turns > 1 for piece in self._shard.pieces)
        if not has_conversations and self._client.cache.is_empty():
            # The plan tells the total, so no sample need be read.
            self.total = self._run.plan.requests_in(self._shard)
            return

        def note(position: int, replies: list[Reply]) -> None:
            if replies[-1].error is None:
                self._keep(position, replies)
                self.cached += len(replies)
            elif len(replies) > 1:
                self._cached_turns[position] = len(replies) - 1
                self.cached += len(replies) - 1

        def counted() -> Iterator[tuple[int, Conversation]]:
            for position, conversation in self._unfinished():
                self.total += conversation.turns
                yield position, conversation

        self._client.replay(counted(), note)

    def ask_model(
        self, backends: BackendPool, on_progress: Callable[[int], None], on_stall: Callable[[], None]
    ) -> None:
        """Get the missing replies. `on_progress` is told the number of new turns whenever a conversation ends."""

        def note(position: int, replies: list[Reply]) -> None:
            self._keep(position, replies)
            # A reply that stands for a failure of the whole model names no run, and is no progress.
            received = sum(reply.run is not None for reply in replies)
            if (new_turns := received - self._cached_turns.get(position, 0)) > 0:
                on_progress(new_turns)

        self._client.run(self._unfinished(), note, backends, on_stall)

    def store(self, unasked_error: str = "The backend gave no reply.") -> list[tuple[SampleName, Reply]]:
        """Write the shard's reply file, with this error for each sample that has no reply. Returns the failures."""
        count = self._run.plan.requests_in(self._shard)
        for position in range(count):
            if position not in self._lines:
                self._keep(position, [Reply(error=unasked_error)])
        self._run.folder.write_reply_lines(
            self._shard, lambda: map(self._lines.__getitem__, range(count)), len(self._failures), self._client.usage
        )
        names = enumerate(shard_names(self._run.plan, self._shard)) if self._failures else ()
        return [(name, self._failures[position]) for position, name in names if position in self._failures]

    def _unfinished(self) -> Iterator[tuple[int, Conversation]]:
        for position, conversation in enumerate(shard_conversations(self._run, self._shard)):
            if position not in self._lines:
                yield position, conversation

    def _keep(self, position: int, replies: list[Reply]) -> None:
        *earlier, last = replies
        self._lines[position] = line_of(last.model_copy(update={"earlier": earlier}) if earlier else last)
        if last.error is not None:
            self._failures[position] = Reply(error=last.error, retryable=last.retryable)
