"""Google's Gemini API."""

import json
import re
from typing import TYPE_CHECKING, Any

from airflow_compass.backends.api.base import ApiBackend, ApiOptions
from airflow_compass.backends.api.faults import Fault, Kind
from airflow_compass.backends.api.image_parts import gemini_parts
from airflow_compass.backends.prompts import without_system
from airflow_compass.records import Reply, Request
from airflow_compass.spec.backends import traits_of

if TYPE_CHECKING:
    from google.genai.client import AsyncClient

_CUT_OFF = ("MAX_TOKENS", "CONTINUATION")
_REFUSED = (
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "IMAGE_SAFETY",
    "MODEL_ARMOR",
)
_RETRY_DELAY = re.compile(r'"retryDelay": "([\d.]+)s"')


class GeminiOptions(ApiOptions):
    stream: bool = False


class GeminiBackend(ApiBackend["AsyncClient"]):
    OPTIONS = GeminiOptions
    SDK = ("google.genai", "gemini")
    VENDOR_URL = "https://generativelanguage.googleapis.com"
    traits = traits_of("gemini")
    options: GeminiOptions

    def connect(self) -> "AsyncClient":
        from google.genai import Client, types

        if self.base_url == self.VENDOR_URL and not self.api_key:
            raise self.no_key()
        root, _, last = self.base_url.rpartition("/")
        versioned = last in ("v1", "v1beta")
        settings = types.HttpOptions(
            base_url=root if versioned else self.base_url,
            api_version=last if versioned else None,
            headers=self.access.headers,
            extra_body=self.completed({}),
            # Left unset, the SDK would still repeat a request whose connection failed.
            retry_options=types.HttpRetryOptions(attempts=1),
        )
        # The asynchronous half is closed when its owner is collected.
        self._owner = Client(vertexai=False, api_key=self.api_key or "none", http_options=settings)
        return self._owner.aio

    async def disconnect(self, client: "AsyncClient") -> None:
        await client.aclose()

    async def list_models(self, client: "AsyncClient") -> list[str]:
        prefix = "" if self.spec.model.startswith("models/") else "models/"
        return [(model.name or "").removeprefix(prefix) async for model in await client.models.list()]

    async def knock(self, client: "AsyncClient") -> None:
        await client.models.get(model=self.spec.model)

    async def ask(self, client: "AsyncClient", request: Request) -> Reply:
        system, messages = without_system(request)
        decoding = request.decoding
        config = {
            "system_instruction": system or None,
            "max_output_tokens": decoding.max_tokens,
            "temperature": decoding.temperature,
            "top_p": decoding.top_p,
            "top_k": decoding.top_k,
            "seed": request.seed if decoding.temperature else None,
            "automatic_function_calling": {"disable": True},
        }
        if schema := self.schema_of(request):
            config |= {"response_mime_type": "application/json", "response_json_schema": schema}
        contents = [
            {"role": "model" if message["role"] == "assistant" else "user", "parts": gemini_parts(request, message)}
            for message in messages
        ]
        body: dict[str, Any] = {"model": self.spec.model, "contents": contents, "config": config}
        if self.options.stream:
            return self._read(request, [chunk async for chunk in await client.models.generate_content_stream(**body)])
        return self._read(request, [await client.models.generate_content(**body)])

    def _read(self, request: Request, chunks: list[Any]) -> Reply:
        candidates = [chunk.candidates[0] for chunk in chunks if chunk.candidates]
        parts = [part for candidate in candidates if candidate.content for part in candidate.content.parts or ()]
        finish = next((candidate.finish_reason.value for candidate in candidates if candidate.finish_reason), None)
        blocked = any(chunk.prompt_feedback and chunk.prompt_feedback.block_reason for chunk in chunks)
        if not blocked and finish not in ("STOP", *_CUT_OFF, *_REFUSED):
            raise Fault(Kind.TRANSIENT, f"The reply was not finished (finish reason {finish}).")
        usage = chunks[-1].usage_metadata
        return self.generated(
            request,
            "".join(part.text or "" for part in parts if not part.thought),
            "".join(part.text or "" for part in parts if part.thought),
            cut_off=finish in _CUT_OFF,
            refused=blocked or finish in _REFUSED,
            prompt_tokens=usage and usage.prompt_token_count,
            reply_tokens=usage and (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0),
        )

    def fault_of(self, error: Exception) -> Fault | None:
        from google.genai.errors import APIError

        if not isinstance(error, APIError):
            connecting = isinstance(error, OSError) or type(error).__module__.startswith(("aiohttp", "httpx"))
            return self.connection_fault(error) if connecting else None
        body = json.dumps(error.details)
        # Google says how long to wait in the body.
        delay = _RETRY_DELAY.search(body)
        return self.http_fault(error.code, body, {"retry-after": delay[1]} if delay else {})
