"""One shard's conversations with its model. Prompts and replies wait on a disk, and only their keys in memory."""

import contextlib
from collections import Counter
from collections.abc import Generator, Hashable, Iterable, Iterator

from airflow_compass.backends import Backend
from airflow_compass.client.cache import ModelCache
from airflow_compass.records import Plan, Reply, Request, SampleName, Shard
from airflow_compass.results.requests import shard_names, shard_requests, surrounded
from airflow_compass.results.usage import add_usage
from airflow_compass.stages.infer.conversations import Conversation, ask_with_follow_ups
from airflow_compass.store import RunFolder
from airflow_compass.store.disk_collections import DiskDict
from airflow_compass.store.packs import line_of

_Trail = tuple[Hashable | None, ...]
"""The identity of each of a conversation's turns, or None for one that it has not reached."""


class Asking:
    """Starts as far as the cache goes. `reused` is another run whose cache stands in."""

    def __init__(self, run: RunFolder, plan: Plan, shard: Shard, reused: RunFolder | None = None) -> None:
        self._run, self._plan, self._shard, self._model = run, plan, shard, plan.models[shard.model]
        self._cache = ModelCache(reused or run, plan, self._model)
        self._replies: DiskDict[Hashable] = DiskDict()
        self._usage: Counter[str] = Counter()
        self._trails: list[_Trail] = [(None,) for _ in shard_names(plan, shard)]
        self._take_from_cache()
        self._heard = [sum(identity in self._replies for identity in trail) for trail in self._trails]
        self.total = sum(map(len, self._trails))
        self.cached = self.heard = sum(self._heard)

    @property
    def lacking(self) -> bool:
        return self.cached < self.total

    def conversations(self) -> Iterator[Conversation]:
        """Each as far as the known replies take it."""
        for position, conversation in self._opened():
            self._advance(position, conversation)
            yield conversation

    def ask(self, backend: Backend) -> Generator[None, None, None]:
        """Yields after each reply. Requests are made only as the backend takes them."""
        waiting: dict[Hashable, list[tuple[int, Conversation]]] = {}

        def unasked(conversations: Iterable[tuple[int, Conversation]]) -> Iterator[Request]:
            for position, conversation in conversations:
                self._advance(position, conversation)
                self.heard += conversation.heard - self._heard[position]
                self._heard[position] = conversation.heard
                if not conversation.over:
                    alike = waiting.setdefault(self._cache.identity(conversation.request), [])
                    alike.append((position, conversation))
                    if len(alike) == 1:
                        yield conversation.request

        def follow(request: Request, answered: Reply) -> Iterator[Request]:
            identity, reply = self._cache.identity(request), answered.model_copy(update={"run": self._run.name})
            if reply.error is None:
                save(request, reply)
            self._keep(identity, reply)
            return unasked(waiting.pop(identity))

        with self._cache.saving() as save:
            answers = ask_with_follow_ups(backend, self._model, unasked(self._opened()), follow)
            with contextlib.closing(answers):
                for _ in answers:
                    yield

    def store(self, *, unasked: Reply) -> list[tuple[SampleName, Reply]]:
        """Write the shard's artifact. Returns the failures."""
        failures = []

        def outcomes() -> Iterator[Reply]:
            for name, trail in zip(shard_names(self._plan, self._shard), self._trails, strict=True):
                reply = self._outcome(trail, unasked)
                if reply.error is not None:
                    failures.append((name, Reply(error=reply.error, retryable=reply.retryable)))
                yield reply

        self._run.write_replies(self._shard, outcomes(), dict(self._usage))
        return failures

    def _opened(self) -> Iterator[tuple[int, Conversation]]:
        added = self._model.spec.add
        for position, (sample, request) in enumerate(shard_requests(self._run, self._plan, self._shard)):
            yield position, Conversation(request, [surrounded(turn, added) for turn in sample.later_turns])

    def _take_from_cache(self) -> None:
        """A turn's key depends on the reply before it, so the cache is read once for each turn."""
        turns = max(self._plan.datasets[piece.dataset].scorer.turns for piece in self._shard.pieces)
        if turns == 1 and self._cache.is_empty():
            return
        for _ in range(turns):
            keys = {own.request.key for own in self.conversations() if not own.over}
            known = len(self._replies)
            for key, reply in self._cache.lookup(keys):
                self._keep(key, reply)
            if len(self._replies) == known:
                return

    def _keep(self, identity: Hashable, reply: Reply) -> None:
        self._replies[identity] = line_of(reply)
        add_usage(self._usage, self._run.name, reply)

    def _advance(self, position: int, conversation: Conversation) -> None:
        trail = list(self._trails[position][: conversation.heard])
        while not conversation.over:
            trail.append(identity := self._cache.identity(conversation.request))
            if identity not in self._replies:
                break
            conversation.hear(Reply.model_validate_json(self._replies[identity]))
        self._trails[position] = (*trail, *[None] * (conversation.turns - len(trail)))

    def _outcome(self, trail: _Trail, unasked: Reply) -> Reply:
        replies = []
        for identity in trail:
            replies.append(Reply.model_validate_json(self._replies[identity]) if identity in self._replies else unasked)
            if replies[-1].error is not None:
                break
        *earlier, last = replies
        return last.model_copy(update={"earlier": earlier}) if earlier else last
