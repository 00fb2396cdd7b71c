"""OpenAI's Responses API."""

from typing import TYPE_CHECKING, Any

from airflow_compass.backends.api.errors import ApiError, ErrorKind
from airflow_compass.backends.api.image_parts import responses_messages
from airflow_compass.backends.api.openai_base import OpenAIBase
from airflow_compass.backends.prompts import as_messages
from airflow_compass.records import Reply, Request

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_PATH = "/responses"
_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class OpenAIResponsesBackend(OpenAIBase):
    """A model behind the Responses API. The server is told not to store the exchange."""

    async def try_model_name(self, client: "AsyncOpenAI") -> None:
        await self.post(client, _PATH, {"model": self.spec.model, "input": []})

    async def ask(self, client: "AsyncOpenAI", request: Request) -> Reply:
        schema = self.schema_of(request)
        output_format = {"format": {"type": "json_schema", "name": "verdict", "strict": True, "schema": schema}}
        body = {
            "model": self.spec.model,
            "input": responses_messages(request, as_messages(request)),
            "text": output_format if schema else None,
            "max_output_tokens": request.decoding.max_tokens,
            **self.sampling_fields(request.decoding),
            "store": False,
        }
        if not self.options.stream:
            return self._read_response(request, await self.post(client, _PATH, body))
        final_events = [event async for event in self.stream(client, _PATH, body) if event["type"] in _FINAL_EVENTS]
        if not final_events:
            raise ApiError(ErrorKind.TRANSIENT, "The stream ended before the reply did.")
        return self._read_response(request, final_events[-1]["response"])

    def _read_response(self, request: Request, response: Any) -> Reply:
        status = response["status"]
        reason = (response.get("incomplete_details") or {}).get("reason")
        if status != "completed" and reason not in ("max_output_tokens", "content_filter"):
            raise ApiError(ErrorKind.TRANSIENT, f"The reply is {status}: {response.get('error') or reason}")

        message_parts: list[Any] = []
        thoughts: list[Any] = []
        for item in response["output"]:
            if item["type"] == "message":
                message_parts += item["content"]
            elif item["type"] == "reasoning":
                thoughts += item.get("content") or item.get("summary") or []
        usage = response.get("usage") or {}
        return self.make_reply(
            request,
            text="".join(part["text"] for part in message_parts if part["type"] == "output_text"),
            reasoning="\n\n".join(thought["text"] for thought in thoughts),
            cut_off=reason == "max_output_tokens",
            refused=reason == "content_filter" or any(part["type"] == "refusal" for part in message_parts),
            prompt_tokens=usage.get("input_tokens"),
            reply_tokens=usage.get("output_tokens"),
            reasoning_tokens=(usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
            finish_reason=reason or status,
            served_model=response.get("model") or None,
        )
