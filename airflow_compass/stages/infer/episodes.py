"""Samples that an environment plays with the model, step by step."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.client.model_client import ModelClient
from airflow_compass.client.request_queue import Pacing
from airflow_compass.digest import digest
from airflow_compass.environments.base import Environment, EpisodeError
from airflow_compass.environments.registry import open_environment
from airflow_compass.errors import CompassError
from airflow_compass.records import EpisodeResult, Plan, PlannedEnvironment, Reply, Request, Sample, Shard
from airflow_compass.records.environments import Role
from airflow_compass.redaction import describe_error, redact
from airflow_compass.spec import ModelSpec
from airflow_compass.stages.infer.conversations import Conversation
from airflow_compass.stages.infer.exchange import SampleExchange
from airflow_compass.stages.infer.supporting_models import SupportingModel
from airflow_compass.store import RunFolder

log = logging.getLogger(__name__)

_OPEN_EPISODES = 256
_OPEN_EPISODES_PER_SLOT = 4
_LAST_WAVE_PER_SLOT = 2


@dataclass
class Playground:
    """One dataset's environment while it is open, with the models that take part."""

    environment: Environment
    model: ModelSpec
    supporting: Mapping[Role, SupportingModel]
    has_logged_a_crash: bool = False

    def pacing(self, episodes: int) -> Pacing:
        """Return how to run this many episodes. They outnumber the slots, which so stay full while tools run."""
        slots = self.model.shard_concurrency
        wanted = max(_OPEN_EPISODES, _OPEN_EPISODES_PER_SLOT * slots)
        return Pacing(
            max_open=min(wanted, self.environment.max_open or wanted),
            last_wave_from=max(episodes - _LAST_WAVE_PER_SLOT * slots, slots),
            least_stall_timeout=max((model.spec.stall_timeout for model in self.supporting.values()), default=0),
        )

    @property
    def has_failed(self) -> bool:
        """Whether a supporting model has failed as a whole, so that no episode can succeed."""
        return any(model.has_failed for model in self.supporting.values())


@contextlib.contextmanager
def open_playground(
    run: RunFolder,
    plan: Plan,
    shard: Shard,
    planned: PlannedEnvironment,
    client: ModelClient,
    backends: BackendPool | None,
) -> Iterator[Playground]:
    """Open an environment and the models that it asks. Without `backends`, only their caches answer.

    Raises:
        CompassError: At the end, if one of those models has failed as a whole.
    """
    model = plan.models[shard.model].spec
    supporting = {role: SupportingModel(run, plan, shard, role, client.cache) for role in planned.roles}
    with contextlib.ExitStack() as stack:
        for supporting_model in supporting.values():
            stack.enter_context(supporting_model.serving(backends))
        environment = stack.enter_context(contextlib.closing(open_environment(planned)))
        yield Playground(environment, backends.with_capacity(model) if backends else model, supporting)


class PlayedSample(Conversation):
    """A sample's episode in an environment.

    Args:
        conversation: The sample as it would be asked without an environment.
        playground: The environment.
        on_first_step: Is told of the model's first reply. By then, `opening` is the request that was really made.
    """

    sample: Sample

    def __init__(
        self, conversation: Conversation, playground: Playground, on_first_step: Callable[[Conversation, Reply], None]
    ) -> None:
        super().__init__(conversation.opening, sample=conversation.sample)
        self._playground, self._on_first_step = playground, on_first_step

    @property
    def key(self) -> str:
        # Samples may share their first request, or make none, and differ only in what the environment reads.
        return digest(self.opening.key, self.sample.model_dump_json(include={"row", "reference", "later_turns"}))

    async def run(self, client: ModelClient) -> list[Reply]:
        """Return the model's replies. The last has the `episode`, and only stands for it after a failure or no step."""
        playground = self._playground
        exchange = SampleExchange(
            self.sample, self.opening, playground.model.add, client, playground.supporting, self._note_first_step
        )
        result = failure = None
        try:
            result = await playground.environment.play(self.sample, exchange)
        except Exception as error:
            failure = exchange.failure or self._as_failure(error)
        if exchange.crash:
            raise exchange.crash

        replies = exchange.steps
        if failure := failure or exchange.failure:
            replies.append(Reply(error=redact(str(failure)), retryable=failure.retryable))
            result = EpisodeResult(messages=result.messages if result else exchange.transcript)
        assert result
        others = exchange.supporting_replies
        episode = result.model_copy(update={"user_replies": others["user"], "judge_replies": others["judge"]})
        *earlier, last = replies or [Reply()]
        return [*earlier, last.model_copy(update={"episode": episode})]

    def _note_first_step(self, request: Request, reply: Reply) -> None:
        self.opening = request
        self._on_first_step(self, reply)

    def _as_failure(self, error: Exception) -> EpisodeError:
        if isinstance(error, EpisodeError):
            return error
        if isinstance(error, CompassError):
            return EpisodeError(str(error), retryable=error.retryable)
        if not self._playground.has_logged_a_crash:
            self._playground.has_logged_a_crash = True
            log.error("%s: the environment failed.", self.opening.name, exc_info=error)
        return EpisodeError(f"The environment failed. {describe_error(error)}")
