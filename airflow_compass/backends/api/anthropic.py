"""Anthropic's Messages API."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from airflow_compass.backends.api.base import ApiBackend, ApiOptions
from airflow_compass.backends.api.faults import Fault, Kind
from airflow_compass.backends.api.image_parts import anthropic_messages
from airflow_compass.backends.prompts import without_system
from airflow_compass.records import PlannedDataset, Reply, Request
from airflow_compass.spec.backends import traits_of

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic

# The SDK expects a longer reply to outlast an idle connection.
_LONGEST_UNSTREAMED = 21_333
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")
_FINISHED = ("end_turn", "stop_sequence", "tool_use", "refusal", *_CUT_OFF)
_OVERLOADED = 529


class AnthropicOptions(ApiOptions):
    stream: bool | None = None
    """Default: only where max_tokens is above 21,333."""


class AnthropicBackend(ApiBackend["AsyncAnthropic"]):
    OPTIONS = AnthropicOptions
    SDK = ("anthropic", "anthropic")
    VENDOR_URL = "https://api.anthropic.com"
    traits = traits_of("anthropic")
    options: AnthropicOptions

    @property
    def always_samples(self) -> bool:
        return True

    def check_work(self, datasets: Mapping[str, PlannedDataset]) -> list[str]:
        return [f"{self.label}: Anthropic's API takes no temperature, top_p or top_k, so it samples in its own way."]

    def connect(self) -> "AsyncAnthropic":
        from anthropic import AsyncAnthropic, Timeout

        if self.base_url == self.VENDOR_URL and not self.api_key:
            raise self.no_key()
        return AsyncAnthropic(
            base_url=self.base_url.removesuffix("/v1"),
            api_key=self.api_key or "none",
            default_headers=self.access.headers,
            max_retries=0,
            timeout=Timeout(None, connect=10),
        )

    async def disconnect(self, client: "AsyncAnthropic") -> None:
        await client.close()

    async def list_models(self, client: "AsyncAnthropic") -> list[str]:
        return [model.id for model in (await client.models.list(limit=1000)).data]

    async def knock(self, client: "AsyncAnthropic") -> None:
        await client.models.retrieve(self.spec.model)

    async def ask(self, client: "AsyncAnthropic", request: Request) -> Reply:
        system, messages = without_system(request)
        limit = request.decoding.max_tokens
        body: dict[str, Any] = {
            "model": self.spec.model,
            "messages": anthropic_messages(request, messages),
            "max_tokens": limit,
        }
        schema = self.schema_of(request)
        output = schema and {"format": {"type": "json_schema", "schema": schema}}
        body |= {"extra_body": self.completed({"system": system or None, "output_config": output})}
        message: Any
        if limit > _LONGEST_UNSTREAMED if self.options.stream is None else self.options.stream:
            async with client.messages.stream(**body) as stream:
                message = await stream.get_final_message()
        else:
            message = await client.messages.create(**body)
        if message.stop_reason not in _FINISHED:
            raise Fault(Kind.TRANSIENT, f"The reply was not finished (stop reason {message.stop_reason!r}).")
        usage = message.usage
        return self.generated(
            request,
            "".join(block.text for block in message.content if block.type == "text"),
            "\n\n".join(block.thinking for block in message.content if block.type == "thinking"),
            cut_off=message.stop_reason in _CUT_OFF,
            refused=message.stop_reason == "refusal",
            prompt_tokens=usage.input_tokens
            + (usage.cache_creation_input_tokens or 0)
            + (usage.cache_read_input_tokens or 0),
            reply_tokens=usage.output_tokens,
        )

    def fault_of(self, error: Exception) -> Fault | None:
        from anthropic import APIConnectionError, APIStatusError

        if not isinstance(error, APIStatusError):
            return self.connection_fault(error) if isinstance(error, APIConnectionError) else None
        status, body = error.status_code, str(error.body)
        # An error in the middle of a stream comes with the stream's own status.
        if status == HTTPStatus.OK:
            status = _OVERLOADED if "overloaded_error" in body else HTTPStatus.INTERNAL_SERVER_ERROR
        return self.http_fault(status, body, error.response.headers)
