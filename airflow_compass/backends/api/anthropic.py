"""Anthropic's Messages API."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow_compass.backends.api.base import ApiBackend, ApiOptions
from airflow_compass.backends.api.endings import read_ending, tool_call_error, unknown_part_error
from airflow_compass.backends.api.errors import ApiError
from airflow_compass.backends.api.image_parts import anthropic_messages
from airflow_compass.backends.api.response_body import watch_response
from airflow_compass.backends.prompts import system_and_turns
from airflow_compass.records import PlannedDataset, Reply, Request
from airflow_compass.spec.backends import traits_of

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

# The SDK expects a longer reply to outlast an idle connection.
_MOST_UNSTREAMED_TOKENS = 21_333
_HIDDEN_REASONING = "(The server does not show this reasoning.)"
_THOUGHTS = ("thinking", "redacted_thinking")
# The server has run these itself, on its way to the answer. Their results' types end in _tool_result.
_SERVER_STEPS = ("server_tool_use", "mcp_tool_use", "container_upload")


class AnthropicOptions(ApiOptions):
    """The options of the backend `anthropic`."""

    stream: bool | None = None
    """Whether replies are streamed. By default they are only where max_tokens is above 21,333."""


class AnthropicBackend(ApiBackend["AsyncAnthropic"]):
    """A model behind Anthropic's Messages API, which takes no sampling settings."""

    OPTIONS = AnthropicOptions
    SDK_MODULE = "anthropic"
    VENDOR_URL = "https://api.anthropic.com"
    traits = traits_of("anthropic")
    options: AnthropicOptions

    @property
    def always_samples(self) -> bool:
        return True

    def check_work(self, datasets: Mapping[str, PlannedDataset]) -> list[str]:
        return [f"{self.label}: Anthropic's API takes no temperature, top_p or top_k, so it samples in its own way."]

    def connect(self) -> "AsyncAnthropic":
        from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient, Timeout

        if self.at_vendor and not self.api_key:
            raise self.missing_key_error()
        return AsyncAnthropic(
            base_url=self.base_url.removesuffix("/v1"),
            api_key=self.api_key or "none",
            default_headers=self.access.headers,
            max_retries=0,
            timeout=Timeout(None, connect=10),
            http_client=DefaultAsyncHttpxClient(event_hooks={"response": [watch_response]}),
        )

    async def disconnect(self, client: "AsyncAnthropic") -> None:
        await client.close()

    async def list_models(self, client: "AsyncAnthropic") -> list[str]:
        return [model.id for model in (await client.models.list(limit=1000)).data]

    async def try_model_name(self, client: "AsyncAnthropic") -> None:
        await client.models.retrieve(self.spec.model)

    async def ask(self, client: "AsyncAnthropic", request: Request) -> Reply:
        system, messages = system_and_turns(request)
        schema = self.schema_of(request)
        output_config = {"format": {"type": "json_schema", "schema": schema}} if schema else None
        body: dict[str, Any] = {
            "model": self.spec.model,
            "messages": anthropic_messages(request, messages),
            "max_tokens": request.decoding.max_tokens,
            "extra_body": self.with_extra_body({"system": system or None, "output_config": output_config}),
        }
        if not self._streams(request):
            return self._read_message(request, await client.messages.create(**body))
        async with client.messages.stream(**body) as stream:
            message = await stream.get_final_message()
        return self._read_message(request, message)

    def _streams(self, request: Request) -> bool:
        if self.options.stream is None:
            return request.decoding.max_tokens > _MOST_UNSTREAMED_TOKENS
        return self.options.stream

    def _read_message(self, request: Request, message: Any) -> Reply:
        if tools := [block.name for block in message.content if block.type == "tool_use"]:
            raise tool_call_error(tools)
        ending = read_ending(message.stop_reason, self.options.finish_reasons)
        for block in message.content:
            if block.type not in ("text", *_THOUGHTS, *_SERVER_STEPS) and not block.type.endswith("_tool_result"):
                raise unknown_part_error(block.type)
        usage = message.usage
        cached_tokens = (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
        thoughts = [block for block in message.content if block.type in _THOUGHTS]
        return self.make_reply(
            request,
            text="".join(block.text for block in message.content if block.type == "text"),
            reasoning="\n\n".join(getattr(block, "thinking", "") or _HIDDEN_REASONING for block in thoughts),
            prompt_tokens=usage.input_tokens + cached_tokens,
            reply_tokens=usage.output_tokens,
            reasoning_tokens=usage.output_tokens_details.thinking_tokens if usage.output_tokens_details else None,
            served_model=message.model or None,
            **ending,
        )

    def translate_error(self, error: Exception) -> ApiError | None:
        from anthropic import APIConnectionError, APIStatusError

        if isinstance(error, APIConnectionError):
            return self.connection_error(error)
        if not isinstance(error, APIStatusError):
            return None
        return self.http_error(error.status_code, str(error.body), error.response.headers)
