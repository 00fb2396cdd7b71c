"""What an environment is given to play one sample with: the model, the simulated user, the judge and threads."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from airflow_compass.backends.prompts import as_messages
from airflow_compass.client.model_client import NOT_CACHED, ModelClient
from airflow_compass.environments.base import EpisodeError, WindowError
from airflow_compass.records import Message, Preamble, Reply, Request, Sample, Tool
from airflow_compass.records.environments import Role
from airflow_compass.results.requests import with_added_text, with_added_to_question
from airflow_compass.spec import Generation
from airflow_compass.spec.models import AddedText
from airflow_compass.stages.infer.supporting_models import SupportingModel

Value = TypeVar("Value")

_LOWEST_STEP_TOKENS = 256
_NOTED_AS_TOO_LONG = Reply(too_long=True)


class SampleExchange:
    """The `Exchange` of one episode. It turns each step into a request, and keeps what has happened so far.

    Args:
        sample: What is played.
        template: The request that the sample would be without an environment. Each step takes its settings.
        added: The model's key `add`.
        client: The model's client.
        supporting: The other models that the environment asks.
        on_first_step: Is told of the model's first request and its reply.

    Attributes:
        steps: The model's replies.
        supporting_replies: The replies of the other models.
        transcript: The model's latest history, with its reply.
        failure: The request's failure, if one has failed. The sample then fails, whatever the environment makes of it.
        crash: An error of the client itself, such as a full disk, which concerns the whole shard.
    """

    def __init__(
        self,
        sample: Sample,
        template: Request,
        added: AddedText | None,
        client: ModelClient,
        supporting: Mapping[Role, SupportingModel],
        on_first_step: Callable[[Request, Reply], None],
    ) -> None:
        self.name = template.name
        self.opening = as_messages(Request(template.name, sample.preamble, sample.question))
        self.steps: list[Reply] = []
        self.supporting_replies: dict[Role, list[Reply]] = {"user": [], "judge": []}
        self.transcript = list(self.opening)
        self.failure: EpisodeError | None = None
        self.crash: Exception | None = None
        self._template, self._added, self._client, self._supporting = template, added, client, supporting
        self._on_first_step = on_first_step
        self._example_messages = sum(map(len, sample.preamble.examples))
        self._times_asked: Counter[tuple[str, str]] = Counter()

    async def ask_model(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        tool_choice: str = "auto",
        generation: Generation | None = None,
    ) -> Reply:
        self._require_no_failure()
        self.transcript = list(messages)
        request = self._with_added_text(self._request(messages, tools, tool_choice, len(self.steps) + 1))
        if generation:
            request = replace(request, decoding=request.decoding.overridden_by(generation))
        request = self._told_apart("model", request)
        try:
            reply = await self._ask_within_window(request)
        except Exception as error:
            self.crash = error
            raise
        if reply.too_long and self.steps:
            raise WindowError("The history no longer fits the model's window.")
        if reply.error is not None:
            self.failure = EpisodeError(reply.error, retryable=reply.retryable)
            raise self.failure
        if not self.steps:
            self._on_first_step(request, reply)
        self.steps.append(reply)
        self.transcript.append(reply.as_message())
        return reply

    async def ask_user(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        tool_choice: str = "auto",
        generation: Generation | None = None,
    ) -> Reply:
        return await self._ask_supporting_model("user", messages, tools, tool_choice, generation)

    async def ask_judge(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = (),
        *,
        tool_choice: str = "auto",
        generation: Generation | None = None,
    ) -> Reply:
        return await self._ask_supporting_model("judge", messages, tools, tool_choice, generation)

    async def call(self, function: Callable[..., Value], *arguments: Any) -> Value:
        return await self._client.call(function, *arguments)

    def _require_no_failure(self) -> None:
        """Buy nothing more for a sample that can have no score."""
        if self.failure:
            raise self.failure

    def _request(self, messages: Sequence[Message], tools: Sequence[Tool], tool_choice: str, turn: int) -> Request:
        system_count = next((at for at, message in enumerate(messages) if message["role"] != "system"), len(messages))
        return replace(
            self._template,
            preamble=Preamble(system=list(messages[:system_count])),
            question=list(messages[system_count:]),
            tools=list(tools),
            tool_choice=tool_choice,
            turn=turn,
            keeps_prompt=turn == 1,
        )

    def _with_added_text(self, request: Request) -> Request:
        """Add the model's text to each of the user's turns, as in a conversation, but not to the examples."""
        if self._added is None:
            return request
        history = request.question
        question = history[: self._example_messages]
        for position in range(self._example_messages, len(history)):
            next_roles = [message["role"] for message in history[position + 1 : position + 2]]
            added = None if next_roles == ["user"] else self._added
            question += with_added_to_question([history[position]], added)
        return replace(with_added_text(request, self._added), question=question)

    def _told_apart(self, asked: str, request: Request) -> Request:
        """An episode that asks the same again wants another draw, and not the cached one."""
        earlier_draws = self._times_asked[asked, request.key]
        self._times_asked[asked, request.key] += 1
        return replace(request, draw=earlier_draws) if earlier_draws else request

    async def _ask_within_window(self, request: Request) -> Reply:
        """Ask the model, but not what an earlier run has found too long, unless that would end the episode."""
        reply = await self._ask_with_lower_limits(request, trust_notes=True)
        # A local model's window is part of its fingerprint.
        if reply is not _NOTED_AS_TOO_LONG or self._client.model.loads_weights:
            return reply
        # A server's window may have grown since, and a refusal costs nothing.
        asked_again = await self._ask_with_lower_limits(request, trust_notes=False)
        return reply if asked_again.error == NOT_CACHED.error else asked_again

    async def _ask_with_lower_limits(self, request: Request, *, trust_notes: bool) -> Reply:
        """Where the window has no space for our default token limit, that gives way to the history."""
        cache = self._client.cache
        refused = []
        while True:
            is_last_try = request.decoding.is_users_limit or request.decoding.max_tokens <= _LOWEST_STEP_TOKENS
            is_failure_if_too_long = is_last_try and not self.steps
            if trust_notes and not is_failure_if_too_long and cache.is_too_long(request):
                reply = _NOTED_AS_TOO_LONG
            else:
                reply = await self._client.ask(request)
                if reply.too_long:
                    refused.append(request)
            if is_last_try or not reply.too_long:
                break
            lower_limit = max(request.decoding.max_tokens // 2, _LOWEST_STEP_TOKENS)
            request = replace(request, decoding=request.decoding.changed(max_tokens=lower_limit))
        # A first step that does not fit is a failure, so it is tried again once the window is larger.
        if self.steps or not reply.too_long:
            for too_long in refused:
                cache.note_too_long(too_long)
        return reply

    async def _ask_supporting_model(
        self,
        role: Role,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        tool_choice: str,
        generation: Generation | None,
    ) -> Reply:
        self._require_no_failure()
        if role not in self._supporting:
            self.failure = EpisodeError(f"The environment asks a {role}, for which it did not plan.", retryable=False)
            raise self.failure
        model, replies = self._supporting[role], self.supporting_replies[role]
        if tools and not model.calls_tools:
            problem = f"The environment offers tools to the {role}, which takes none. Name another model under {role}."
            self.failure = EpisodeError(problem, retryable=False)
            raise self.failure
        request = model.as_asked(self._request(messages, tools, tool_choice, len(replies) + 1), generation)
        try:
            reply = await self._client.wait(model.submit(self._told_apart(role, request)))
        except Exception as error:
            self.crash = error
            raise
        if reply.error is None:
            replies.append(reply)
        if failure := model.failure_of(reply):
            self.failure = failure
            raise failure
        return reply
