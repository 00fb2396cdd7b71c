"""OpenAI's Chat Completions, and the many servers that speak it."""

import re
from contextlib import aclosing
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from airflow_compass.backends.api.chat_format import ChatReply, response_format
from airflow_compass.backends.api.chat_request import ChatRequests
from airflow_compass.backends.api.openai_base import OpenAIBase, OpenAIOptions, TemplateOptions
from airflow_compass.backends.api.openai_completions import OpenAICompletionsBackend
from airflow_compass.backends.api.tool_names import NameRules, rules_of_model
from airflow_compass.backends.base import Backend
from airflow_compass.records import Access, Reply, Request
from airflow_compass.spec import ModelSpec

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_PATH = "/chat/completions"
_LIMIT_FIELDS = {"max_tokens", "max_completion_tokens"}
_OPENAI_NAMES = NameRules(call_id=re.compile(r".{1,40}"))


class OpenAIChatOptions(OpenAIOptions, TemplateOptions):
    """The options of the backend `openai` for a chat model."""

    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """Default: max_completion_tokens at OpenAI and Azure, else max_tokens, and the other if that one is refused."""


class OpenAIChatBackend(OpenAIBase):
    """A chat model at OpenAI, at Azure or at any compatible server."""

    OPTIONS = OpenAIChatOptions
    SUMS_UP_REASONING = False
    options: OpenAIChatOptions

    @classmethod
    def variant(cls, spec: ModelSpec, access: Access) -> type[Backend]:
        return OpenAICompletionsBackend if spec.chat is False else cls

    @property
    def name_rules(self) -> NameRules:
        return _OPENAI_NAMES if self.at_vendor else rules_of_model(self.spec.model)

    @cached_property
    def _chat_requests(self) -> ChatRequests:
        return ChatRequests()

    async def try_model_name(self, client: "AsyncOpenAI") -> None:
        await self.post(client, _PATH, {"model": self.spec.model, "messages": []})

    async def ask(self, client: "AsyncOpenAI", request: Request) -> Reply:
        default_field = "max_completion_tokens" if self.at_vendor else "max_tokens"
        body: dict[str, Any] = {
            "model": self.spec.model,
            "response_format": response_format(self.schema_of(request)),
            self.options.max_tokens_field or default_field: request.decoding.max_tokens,
            **self.sampling_fields(request.decoding),
            "seed": request.seed if request.decoding.temperature else None,
            "chat_template_kwargs": self.options.chat_template_kwargs or None,
        }
        send = partial(self._refused_fields.send, request, send=partial(self._send, client, request))
        return await self._chat_requests.send(request, body, send)

    async def _send(self, client: "AsyncOpenAI", request: Request, body: dict[str, Any]) -> Reply:
        if self.options.stream:
            body["stream_options"] = {"include_usage": True}
            async with aclosing(self.stream(client, _PATH, body)) as chunks:
                reply = await ChatReply.of_stream(chunks)
        else:
            reply = ChatReply.of_completion(await self.post(client, _PATH, body))
        return self.make_reply(request, **reply.fields(request, self.options.finish_reasons))

    def _users_fields(self) -> set[str]:
        fields = super()._users_fields()
        if self.options.max_tokens_field or fields & _LIMIT_FIELDS:
            return fields | _LIMIT_FIELDS
        return fields
