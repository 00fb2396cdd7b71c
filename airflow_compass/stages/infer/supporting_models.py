"""The models that an environment asks beside the evaluated one: the simulated user, and the judge."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.background_client import BackgroundClient
from airflow_compass.client.cache import ModelCache
from airflow_compass.environments.base import EpisodeError
from airflow_compass.records import Decoding, Plan, Reply, Request, Shard
from airflow_compass.records.environments import Role
from airflow_compass.redaction import describe_error
from airflow_compass.results.requests import with_added_text
from airflow_compass.spec import Generation
from airflow_compass.store import RunFolder

_TITLES: dict[Role, str] = {"user": "The simulated user", "judge": "The judge"}


class SupportingModel:
    """One shard's access to the model that has a role. Whatever goes wrong with it is never the agent's fault.

    Args:
        run: The run that pays for new replies.
        plan: Its plan.
        shard: The shard that is worked on.
        role: Which of the plan's models to ask.
        agents_cache: The cache of the evaluated model. This model's is kept as fresh as that.
    """

    def __init__(self, run: RunFolder, plan: Plan, shard: Shard, role: Role, agents_cache: ModelCache) -> None:
        model = plan.supporting_model(role)
        self.spec, self.calls_tools = model.spec, model.calls_tools
        self._role, self._title = role, _TITLES[role]
        reasoning_room = plan.user_reasoning_room if role == "user" else plan.judge_reasoning_room
        self._client = BackgroundClient(run, plan, shard, model)
        self._decoding = Decoding.of(model.spec.generation).changed(reasoning_room=reasoning_room)
        self._agents_cache = agents_cache
        self._refreshes_seen = 0

    @property
    def has_failed(self) -> bool:
        """Whether it has failed as a whole."""
        return self._client.error is not None

    @contextlib.contextmanager
    def serving(self, backends: BackendPool | None) -> Iterator[None]:
        """Take requests during the block. Without `backends`, only the cache answers."""
        # A reply that fails its sample is not cached, so that another try asks again.
        with self._client.serving(backends, hold_back=lambda _, reply: self.failure_of(reply) is not None):
            yield
        self._client.cache.tidy()

    def as_asked(self, request: Request, generation: Generation | None) -> Request:
        """Return the request with this model's settings. What the spec sets overrides what the environment does."""
        decoding = self._decoding
        if generation:
            decoding = decoding.overridden_by(generation.overridden_by(self.spec.generation))
        return with_added_text(replace(request, decoding=decoding, keeps_prompt=False), self.spec.add)

    def submit(self, request: Request) -> Future[Reply]:
        # An episode that another run has played needs that run's replies of both models.
        is_stale = self._refreshes_seen != self._agents_cache.refreshes
        self._refreshes_seen = self._agents_cache.refreshes
        return self._client.submit(request, refresh_cache=is_stale)

    def failure_of(self, reply: Reply) -> EpisodeError | None:
        """Return why the episode cannot go on with this reply, if it cannot."""
        if self._client.error and reply.error == describe_error(self._client.error):
            return EpisodeError(describe_error(self._client.error))
        if reply.error is not None:
            return EpisodeError(f"{self._title} gave no reply. {reply.error}", retryable=reply.retryable)
        if reply.cut_off:
            problem = f"was cut off. Set a higher {self._role}.generation.max_tokens."
            return EpisodeError(f"{self._title} {problem}", retryable=False)
        advice = f"If another try does not help, use another model under {self._role}."
        if reply.refused:
            return EpisodeError(f"{self._title} refused to reply. {advice}")
        if not reply.has_content:
            return EpisodeError(f"{self._title} gave an empty reply. {advice}")
        if any("malformed" in call for call in reply.tool_calls):
            return EpisodeError(f"{self._title} made a malformed tool call. {advice}")
        return None
