"""Putting queries to the judge. Only a reply with a readable verdict is cached."""

import contextlib
import logging
from collections.abc import Hashable, Sequence
from dataclasses import replace

from airflow_compass.backends.base import Allowance
from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.cache import ModelCache
from airflow_compass.client.progress import LogProgress, OpenProgress
from airflow_compass.errors import CompassError
from airflow_compass.records import Decoding, Judgment, Message, Plan, Preamble, Reply, Request, SampleName, Shard, said
from airflow_compass.results.requests import with_added_text
from airflow_compass.scoring.base import Query
from airflow_compass.stages.infer.conversations import ask_with_follow_ups
from airflow_compass.store import RunFolder
from airflow_compass.store.ledger import Ledger

log = logging.getLogger(__name__)

_FURTHER_ATTEMPTS = 2
_QUOTED_CHARACTERS = 120


class ShardJudge:
    """If the judge fails as a whole, the queries that are left fail with the cause, which `failure` keeps."""

    def __init__(
        self, run: RunFolder, plan: Plan, shard: Shard, backends: BackendPool, open_progress: OpenProgress = LogProgress
    ) -> None:
        assert plan.judge
        self._run, self._plan, self._shard, self._model = run, plan, shard, plan.judge
        self._backends, self._open_progress = backends, open_progress
        self._decoding = Decoding.of(self._model.spec.generation)
        self._cache = ModelCache(run, plan, self._model)
        self._identity = self._cache.identity
        self.failure: CompassError | None = None

    def __call__(self, queries: Sequence[Query]) -> list[Judgment]:
        asked = [(query, self._request(query)) for query in queries]
        cached = dict(self._cache.lookup(request.key for _, request in asked))
        replies = {
            self._identity(request): cached[request.key]
            for query, request in asked
            if request.key in cached and _verdict(query, cached[request.key])
        }
        lacking = {self._identity(own[1]): own for own in asked if self._identity(own[1]) not in replies}
        log.info("%s: %d of %d verdicts are cached.", self._shard.label, len(asked) - len(lacking), len(asked))
        try:
            if lacking:
                self._ask(list(lacking.values()), replies)
        except CompassError as error:
            self.failure = self._backends.given_up[self._model.spec.name] = error
        unasked = Reply(error=str(self.failure or "It gave no reply."))
        return [_judgment(query, request, replies.get(self._identity(request), unasked)) for query, request in asked]

    def _ask(self, lacking: list[tuple[Query, Request]], replies: dict[Hashable, Reply]) -> None:
        model = self._model
        if model.spec.name in self._backends.given_up:
            raise self._backends.given_up[model.spec.name]
        backend = self._backends.open(model.spec, self._run.cache_root(self._plan.cache_dir))
        backend.confirm(model)
        open_: dict[Request, tuple[Query, Request, list[Reply]]] = {own[1]: (*own, []) for own in lacking}

        def follow(request: Request, reply: Reply) -> list[Request]:
            query, first, attempts = state = open_.pop(request)
            attempts.append(reply)
            verdict = _verdict(query, reply)
            if not verdict and len(attempts) <= _FURTHER_ATTEMPTS and (again := _again(query, first, request, reply)):
                open_[again] = state
                return [again]
            final = replies[self._identity(first)] = _summed(attempts, self._run.name)
            if verdict:
                # The prompt repeats the replies, which the run already holds.
                save(first, final.model_copy(update={"prompt": ""}))
            progress.update(1)
            return []

        with contextlib.ExitStack() as stack:
            limit = self._plan.max_cost
            ledger = stack.enter_context(Ledger(self._run, limit)) if limit is not None else None
            backend.allowance = Allowance(1 / self._rivals(), ledger)
            save = stack.enter_context(self._cache.saving())
            label = f"{self._shard.label} (judging)"
            progress = stack.enter_context(contextlib.closing(self._open_progress(label, len(lacking), 0)))
            for _ in ask_with_follow_ups(backend, model, list(open_), follow):
                pass

    def _rivals(self) -> int:
        """How many shards may be asking the judge at once."""
        judged = sum(map(self._plan.is_judged, self._plan.shards))
        return min(judged, self._backends.shards_at_once or judged)

    def _request(self, query: Query) -> Request:
        opening = next((at for at, message in enumerate(query.messages) if message["role"] != "system"), 0)
        # A repeat is no part of a verdict's identity: the same reply gets the same verdict.
        name = query.about or SampleName("", None, 0, 0)
        request = Request(
            name._replace(repeat=0) if self._cache.keeps else name,
            Preamble(system=query.messages[:opening]),
            query.messages[opening:],
            decoding=self._decoding,
            run_seed=self._plan.seed,
            turn=query.number,
            schema=query.schema,
        )
        return with_added_text(request, self._model.spec.add)


def _verdict(query: Query, reply: Reply) -> str | None:
    """The end of a reply that was cut off is not where the judge meant it to be."""
    return query.read(reply.text) if reply.has_content and not reply.cut_off else None


def _again(query: Query, first: Request, last: Request, reply: Reply) -> Request | None:
    """The same request would get the same reply. So the judge is reminded, and a refused schema is dropped."""
    if reply.error is not None:
        return replace(first, schema=None) if last.schema and not reply.retryable else None
    reminder = Message(role="user", content=f"That holds no verdict that I can read. Be brief. {query.reminder}")
    return replace(last, question=[*last.question, said(reply), reminder])


def _summed(attempts: Sequence[Reply], run: str) -> Reply:
    """The last reply, with what all of them used and said."""
    replies = [reply for reply in attempts if reply.error is None]
    used = {
        key: sum(values) if values and None not in values else None
        for key in ("prompt_tokens", "reply_tokens", "seconds")
        for values in [[getattr(reply, key) for reply in replies]]
    }
    before = [text for reply in attempts[:-1] for text in (reply.reasoning, reply.text)]
    reasoning = "\n\n".join(filter(None, (*before, attempts[-1].reasoning))) or None
    return attempts[-1].model_copy(update={**used, "reasoning": reasoning, "run": run if replies else None})


def _judgment(query: Query, request: Request, reply: Reply) -> Judgment:
    verdict = _verdict(query, reply)
    if reply.error is not None:
        error = f"The judge failed. {reply.error}"
    elif reply.cut_off:
        error = "The judge's reply was cut off before its verdict. Raise its generation.max_tokens."
    else:
        error = f"The judge gave no readable verdict. Its reply ends: {reply.text[-_QUOTED_CHARACTERS:]!r}"
    return Judgment(
        key=request.key,
        verdict=verdict,
        reasoning="\n\n".join(filter(None, (reply.reasoning, reply.text))),
        error=None if verdict else error,
        **reply.model_dump(include={"prompt_tokens", "reply_tokens", "seconds", "run"}),
    )
