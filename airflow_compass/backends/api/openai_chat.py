"""OpenAI's Chat Completions, and the many servers that speak it."""

from typing import TYPE_CHECKING, Any, Literal

from airflow_compass.backends.api.chat_format import join_chunks, read_completion, response_format
from airflow_compass.backends.api.image_parts import chat_messages
from airflow_compass.backends.api.openai_base import OpenAIBase, OpenAIOptions
from airflow_compass.backends.api.openai_completions import OpenAICompletionsBackend
from airflow_compass.backends.base import Backend
from airflow_compass.backends.prompts import as_messages
from airflow_compass.records import Access, Reply, Request
from airflow_compass.spec import ModelSpec

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_PATH = "/chat/completions"


class OpenAIChatOptions(OpenAIOptions):
    """The options of the backend `openai` for a chat model."""

    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """Default: max_completion_tokens at OpenAI and Azure and for their reasoning models, else max_tokens."""


class OpenAIChatBackend(OpenAIBase):
    """A chat model at OpenAI, at Azure or at any compatible server."""

    OPTIONS = OpenAIChatOptions
    options: OpenAIChatOptions

    @classmethod
    def variant(cls, spec: ModelSpec, access: Access) -> type[Backend]:
        return OpenAICompletionsBackend if spec.chat is False else cls

    async def try_model_name(self, client: "AsyncOpenAI") -> None:
        await self.post(client, _PATH, {"model": self.spec.model, "messages": []})

    async def ask(self, client: "AsyncOpenAI", request: Request) -> Reply:
        default_field = "max_completion_tokens" if self.at_vendor or self.is_reasoning_model else "max_tokens"
        body: dict[str, Any] = {
            "model": self.spec.model,
            "messages": chat_messages(request, as_messages(request)),
            "response_format": response_format(self.schema_of(request)),
            self.options.max_tokens_field or default_field: request.decoding.max_tokens,
            **self.sampling_fields(request.decoding),
            "seed": request.seed if request.decoding.temperature else None,
        }
        if self.options.stream:
            body["stream_options"] = {"include_usage": True}
            completion = await join_chunks(self.stream(client, _PATH, body))
        else:
            completion = await self.post(client, _PATH, body)
        return self.make_reply(request, **read_completion(completion))
