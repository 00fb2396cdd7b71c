"""Google's Gemini API."""

import json
import re
from typing import TYPE_CHECKING, Any

from airflow_compass.backends.api.base import ApiBackend, ApiOptions
from airflow_compass.backends.api.errors import ApiError, ErrorKind
from airflow_compass.backends.api.image_parts import gemini_parts
from airflow_compass.backends.prompts import system_and_turns
from airflow_compass.records import Reply, Request
from airflow_compass.spec.backends import traits_of

if TYPE_CHECKING:
    from google.genai.client import AsyncClient

_CUT_OFF_REASONS = ("MAX_TOKENS", "CONTINUATION")
_REFUSAL_REASONS = (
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
    """The options of the backend `gemini`."""

    stream: bool = False


class GeminiBackend(ApiBackend["AsyncClient"]):
    """A model behind the Gemini API."""

    OPTIONS = GeminiOptions
    SDK_MODULE = "google.genai"
    VENDOR_URL = "https://generativelanguage.googleapis.com"
    traits = traits_of("gemini")
    options: GeminiOptions

    def connect(self) -> "AsyncClient":
        from google.genai import Client, types

        if self.at_vendor and not self.api_key:
            raise self.missing_key_error()
        root, _, last_segment = self.base_url.rpartition("/")
        versioned = last_segment in ("v1", "v1beta")
        settings = types.HttpOptions(
            base_url=root if versioned else self.base_url,
            api_version=last_segment if versioned else None,
            headers=self.access.headers,
            extra_body=self.with_extra_body({}),
            # Left unset, the SDK would still repeat a request whose connection failed.
            retry_options=types.HttpRetryOptions(attempts=1),
        )
        # It is kept, since collecting it would close its asynchronous half too.
        self._sync_client = Client(vertexai=False, api_key=self.api_key or "none", http_options=settings)
        return self._sync_client.aio

    async def disconnect(self, client: "AsyncClient") -> None:
        await client.aclose()

    async def list_models(self, client: "AsyncClient") -> list[str]:
        prefix = "" if self.spec.model.startswith("models/") else "models/"
        return [(model.name or "").removeprefix(prefix) async for model in await client.models.list()]

    async def try_model_name(self, client: "AsyncClient") -> None:
        await client.models.get(model=self.spec.model)

    async def ask(self, client: "AsyncClient", request: Request) -> Reply:
        system, messages = system_and_turns(request)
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
            chunks = [chunk async for chunk in await client.models.generate_content_stream(**body)]
        else:
            chunks = [await client.models.generate_content(**body)]
        return self._read_chunks(request, chunks)

    def _read_chunks(self, request: Request, chunks: list[Any]) -> Reply:
        candidates = [chunk.candidates[0] for chunk in chunks if chunk.candidates]
        reasons = [candidate.finish_reason.value for candidate in candidates if candidate.finish_reason]
        finish_reason = reasons[0] if reasons else None
        blocked = any(chunk.prompt_feedback and chunk.prompt_feedback.block_reason for chunk in chunks)
        if not blocked and finish_reason not in ("STOP", *_CUT_OFF_REASONS, *_REFUSAL_REASONS):
            raise ApiError(ErrorKind.TRANSIENT, f"The reply was not finished (finish reason {finish_reason}).")

        prompt_tokens = reply_tokens = reasoning_tokens = None
        if usage := chunks[-1].usage_metadata:
            prompt_tokens = usage.prompt_token_count
            reply_tokens = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
            reasoning_tokens = usage.thoughts_token_count
        parts = [part for candidate in candidates if candidate.content for part in candidate.content.parts or ()]
        return self.make_reply(
            request,
            text="".join(part.text or "" for part in parts if not part.thought),
            reasoning="".join(part.text or "" for part in parts if part.thought),
            cut_off=finish_reason in _CUT_OFF_REASONS,
            refused=blocked or finish_reason in _REFUSAL_REASONS,
            prompt_tokens=prompt_tokens,
            reply_tokens=reply_tokens,
            reasoning_tokens=reasoning_tokens,
            finish_reason=finish_reason,
            served_model=chunks[-1].model_version or None,
        )

    def translate_error(self, error: Exception) -> ApiError | None:
        from google.genai.errors import APIError

        if not isinstance(error, APIError):
            from_transport = isinstance(error, OSError) or type(error).__module__.startswith(("aiohttp", "httpx"))
            return self.connection_error(error) if from_transport else None
        body = json.dumps(error.details)
        # Google says how long to wait in the body.
        delay = _RETRY_DELAY.search(body)
        return self.http_error(error.code, body, {"retry-after": delay[1]} if delay else {})
