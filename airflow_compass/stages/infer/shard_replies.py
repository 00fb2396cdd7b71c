"""Gathering a shard's replies, first from the cache and then from the model."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.model_client import NOT_CACHED, ModelClient
from airflow_compass.client.request_queue import Pacing
from airflow_compass.records import Plan, Reply, Request, SampleName, Shard
from airflow_compass.results.reader import RunReader
from airflow_compass.results.requests import shard_names
from airflow_compass.stages.infer.conversations import Conversation, shard_conversations
from airflow_compass.stages.infer.early_checks import EarlyChecks, TrialError
from airflow_compass.stages.infer.episodes import PlayedSample, Playground, open_playground
from airflow_compass.stages.infer.measuring import ShardMeasurement
from airflow_compass.stages.problems import never_reached
from airflow_compass.store.disk_collections import DiskDict
from airflow_compass.store.packs import line_of
from airflow_compass.store.prompt_recipes import compact_for_sample

Numbered = tuple[int, Conversation]
"""A conversation with its position in the shard."""
Episodes = Iterable[tuple[Numbered, Conversation]]
RunEpisodes = Callable[[Episodes, Callable[[Numbered, list[Reply]], None]], None]


class ShardReplies:
    """The replies that a shard has so far. They wait on disk, by their position in the shard.

    `total` and `cached` count turns. An episode in an environment counts as one, since its steps are not known ahead.
    Its tools run at each play, so it is played only by `ask_model` and `replay_episodes`.
    """

    def __init__(self, run: RunReader, plan: Plan, shard: Shard, client: ModelClient) -> None:
        self._run, self._plan, self._shard, self._client = run, plan, shard, client
        self._checks = EarlyChecks(plan, shard, client.room)
        self._added = plan.models[shard.model].spec.add
        self._is_local = plan.models[shard.model].loads_weights
        self._count = plan.requests_in(shard)
        self._lines: DiskDict[int] = DiskDict()
        self._failures: dict[int, Reply] = {}
        self._counted_turns = [0] * self._count
        """How many of each conversation's turns have been reported as done."""
        self._unasked_error = "The backend gave no reply."
        self.total = 0
        self.measurement = ShardMeasurement(plan, shard)

    @property
    def cached(self) -> int:
        return sum(self._counted_turns)

    @property
    def is_complete(self) -> bool:
        """Whether there is nothing left to ask the model."""
        stopped = list(map(self._checks.positions_of, self.stop_reasons))
        missing = (position for position in range(self._count) if position not in self._lines)
        if any(all(position not in positions for positions in stopped) for position in missing):
            return False
        return not self._checks.unsettled_positions()

    @property
    def stop_reasons(self) -> dict[str, str]:
        """The cause and the fix for each dataset that was stopped."""
        return self._checks.stop_reasons()

    def adopt_stop(self, dataset: str, reason: str) -> None:
        """Ask nothing more of a dataset that another shard has stopped."""
        self._checks.adopt_stop(dataset, reason)

    def load_cached(self) -> None:
        """Take what the cache holds for questions and conversations, so that only the missing replies are requested."""
        # The plan tells the total but for later turns, so no sample need be read.
        self.total = self._count
        has_conversations = any(self._plan.datasets[piece.dataset].scorer.turns > 1 for piece in self._shard.pieces)
        if not has_conversations and self._client.cache.is_empty():
            return

        def note(numbered: Numbered, replies: list[Reply]) -> None:
            self._counted_turns[numbered[0]] = sum(reply.error is None for reply in replies)
            if replies[-1].error is None:
                self._keep(numbered, replies)

        def counted() -> Episodes:
            for numbered, conversation in self._unfinished():
                self.total += conversation.turns - 1
                yield numbered, conversation

        replay = self._client.replay
        replay(counted(), note)
        # A trial that the cache lacks is left to the model.
        with contextlib.suppress(TrialError):
            while positions := self._reopen_reasoning(replay):
                replay(self._unfinished(positions), note)
            self._checks.settle_looks(partial(_ask_all, replay))

    def replay_episodes(self) -> None:
        """Play the episodes against the cache. One that lacks a step is left without a reply."""

        def note(numbered: Numbered, replies: list[Reply]) -> None:
            if not (replies[-1].error or "").endswith(str(NOT_CACHED.error)):
                self._keep(numbered, replies)

        def replay(playground: Playground, episodes: Episodes, pacing: Pacing) -> None:
            self._client.replay(episodes, note, pacing=pacing)

        self._play_unfinished(None, replay)

    def ask_model(
        self, backends: BackendPool, on_progress: Callable[[int], None], on_stall: Callable[[], None]
    ) -> None:
        """Get the missing replies. `on_progress` is told the number of new turns whenever a conversation ends."""
        checks, cache = self._checks, self._client.cache
        ask = partial(
            self._client.run,
            backends=backends,
            on_stall=on_stall,
            hold_back=checks.hold_back,
            key_of=lambda conversation: conversation.key,
        )

        def note(numbered: Numbered, replies: list[Reply]) -> None:
            self._keep(numbered, replies)
            if self._is_local:
                self.measurement.add(numbered[1], replies)
            for request, reply in checks.release():
                cache.save(request, reply)
            # A reply that stands for a failure of the whole model names no run, and is no progress.
            received = sum(reply.run is not None for reply in replies)
            if replies[-1].episode:
                received = 1 if replies[-1].error is None else 0
            if (new_turns := received - self._counted_turns[numbered[0]]) > 0:
                self._counted_turns[numbered[0]] = received
                on_progress(new_turns)

        def ask_unfinished(only: Collection[int] | None, should_pause: Callable[[], bool]) -> None:
            ask(self._unfinished(only), note, should_pause=should_pause)

            def play(playground: Playground, episodes: Episodes, pacing: Pacing) -> None:
                ask(episodes, note, should_pause=lambda: playground.has_failed or should_pause(), pacing=pacing)

            self._play_unfinished(backends, play, only)

        try:
            while not self.is_complete:
                # A local engine would idle over a look's few requests, so they go along with the other datasets'.
                if self._is_local:
                    checks.set_doubtful_datasets_aside()
                ask_unfinished(None, checks.should_pause)
                self._reopen_reasoning(ask)
                if not self._is_local and (positions := checks.positions_to_look_at()):
                    ask_unfinished(positions, lambda: False)
                checks.settle_looks(partial(_ask_all, ask))
        except TrialError as error:
            self._unasked_error = str(error)
        finally:
            with cache.saving():
                for request, reply in checks.release(at_end=True):
                    cache.save(request, reply)

    def store(self, ended_by: str | None = None) -> list[tuple[SampleName, Reply]]:
        """Write the shard's reply file, and return the failures. `ended_by` is the error that cut the work short."""
        unasked_error = self._unasked_error
        if ended_by:
            unasked_error = never_reached(self._plan, ended_by)
            # The client has given that error to each request that was left.
            for position, failure in list(self._failures.items()):
                if failure.error == ended_by != unasked_error:
                    self._set(position, Reply(error=unasked_error))
        unsettled = self._checks.unsettled_positions()
        for position in range(self._count):
            if position not in self._lines or position in unsettled:
                self._set(position, Reply(error=unasked_error))
        for dataset, reason in self.stop_reasons.items():
            for position in self._checks.positions_of(dataset):
                self._set(position, Reply(error=reason, retryable=False))
        self._run.folder.write_reply_lines(
            self._shard,
            lambda: map(self._lines.__getitem__, range(self._count)),
            len(self._failures),
            self._client.usage,
        )
        names = enumerate(shard_names(self._plan, self._shard)) if self._failures else ()
        return [(name, self._failures[position]) for position, name in names if position in self._failures]

    def _unfinished(self, only: Collection[int] | None = None, played_in: str | None = None) -> Episodes:
        """Yield what is left of the episodes of the dataset `played_in`, or else of all that has no environment."""
        datasets = [self._plan.datasets[piece.dataset] for piece in self._shard.pieces]
        if played_in is None and all(dataset.environment and not dataset.environment.subsets for dataset in datasets):
            return
        for position, conversation in enumerate(shard_conversations(self._run, self._shard)):
            name = conversation.opening.name
            environment = self._plan.datasets[name.dataset].environment
            is_played = environment is not None and environment.plays(name.subset)
            is_wanted = name.dataset == played_in and is_played if played_in else not is_played
            is_wanted &= only is None or position in only
            if is_wanted and position not in self._lines and self._checks.may_ask(name.dataset, position):
                yield (position, conversation), conversation

    def _play_unfinished(
        self,
        backends: BackendPool | None,
        play: Callable[[Playground, Episodes, Pacing], None],
        only: Collection[int] | None = None,
    ) -> None:
        """Open each dataset's environment in turn, and have `play` run the episodes that are left of it."""
        start = 0
        for piece in self._shard.pieces:
            dataset = self._plan.datasets[piece.dataset]
            positions = range(start, start + (piece.stop - piece.start) * dataset.repeats)
            start = positions.stop
            missing = sum(position not in self._lines for position in positions) if dataset.environment else 0
            if dataset.environment and missing:
                opened = open_playground(
                    self._run.folder, self._plan, self._shard, dataset.environment, self._client, backends
                )
                with opened as playground:
                    play(playground, self._played(dataset.name, playground, only), playground.pacing(missing))

    def _played(self, dataset: str, playground: Playground, only: Collection[int] | None) -> Episodes:
        for (position, _), conversation in self._unfinished(only, dataset):
            episode = PlayedSample(conversation, playground, partial(self._checks.note_first_step, position))
            yield (position, episode), episode

    def _reopen_reasoning(self, run_episodes: RunEpisodes) -> set[int]:
        """Drop the replies that turn out to be reasoning that was cut off, and return their positions."""
        positions = self._checks.settle_reasoning(partial(_ask_all, run_episodes))
        for position in positions:
            del self._lines[position]
        return positions

    def _keep(self, numbered: Numbered, replies: list[Reply]) -> None:
        position, conversation = numbered
        *earlier, last = replies
        reply = last.model_copy(update={"earlier": earlier}) if earlier else last
        if conversation.sample:
            reply = compact_for_sample(reply, conversation.sample, self._added)
        self._set(position, reply)
        self._checks.note(position, conversation, replies)

    def _set(self, position: int, reply: Reply) -> None:
        self._lines[position] = line_of(reply)
        if reply.error is None:
            self._failures.pop(position, None)
        else:
            self._failures[position] = Reply(error=reply.error, retryable=reply.retryable)


def _ask_all(run_episodes: RunEpisodes, requests: Sequence[Request]) -> list[Reply]:
    """Return the replies to requests that belong to no sample's result, in any order."""
    replies: list[Reply] = []
    conversations = map(Conversation, requests)
    episodes = (((number, conversation), conversation) for number, conversation in enumerate(conversations))
    run_episodes(episodes, lambda _, turns: replies.extend(turns))
    return replies
