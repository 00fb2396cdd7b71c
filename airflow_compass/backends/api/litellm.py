"""LiteLLM: its gateway, which speaks Chat Completions, or its library in this process."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from http import HTTPStatus
from types import ModuleType
from typing import Any, cast

from airflow_compass.backends.api.base import ApiBackend, ApiOptions
from airflow_compass.backends.api.chat_format import join_chunks, read_completion, response_format
from airflow_compass.backends.api.environment import OPENAI_VARIABLES, VENDOR_VARIABLES
from airflow_compass.backends.api.errors import ApiError
from airflow_compass.backends.api.image_parts import chat_messages
from airflow_compass.backends.api.loop import BackgroundLoop
from airflow_compass.backends.api.openai_chat import OpenAIChatBackend
from airflow_compass.backends.base import Backend
from airflow_compass.backends.prompts import as_messages
from airflow_compass.errors import InputError
from airflow_compass.records import Access, Reply, Request
from airflow_compass.spec import ModelSpec
from airflow_compass.spec.backends import traits_of


class LiteLLMOptions(ApiOptions):
    """The options of LiteLLM's library. A gateway takes those of the backend `openai`."""

    library: bool = True
    """Use the library although there is a base URL, which is then the provider's."""
    stream: bool = False


class LiteLLMBackend(ApiBackend[ModuleType]):
    """LiteLLM's library. A model that names a gateway is served by `OpenAIChatBackend` instead."""

    traits = traits_of("litellm")
    OPTIONS = LiteLLMOptions
    SDK_MODULE = "litellm"
    options: LiteLLMOptions

    @classmethod
    def variant(cls, spec: ModelSpec, access: Access) -> type[Backend]:
        has_base_url = bool(spec.base_url or access.base_url)
        if has_base_url and not spec.options.get("library"):
            return OpenAIChatBackend.variant(spec, access)
        return cls

    @property
    def at_vendor(self) -> bool:
        # Only some of the library's providers have structured output.
        return False

    @property
    def foreign_variables(self) -> Sequence[str]:
        if self.base_url:
            return VENDOR_VARIABLES
        # The library reaches many other providers through OpenAI's SDK, which would send them OpenAI's variables.
        provider = self.spec.model.rpartition("/")[0]
        return () if provider in ("", "openai", "openai/responses") else OPENAI_VARIABLES

    @contextlib.contextmanager
    def _session(self) -> Iterator[tuple[BackgroundLoop, ModuleType]]:
        # The library makes its clients at their first request, so the variables stay hidden to the end.
        with super()._session() as session, self._without_foreign_variables():
            yield session

    def connect(self) -> ModuleType:
        # Otherwise importing it downloads a price list.
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
        import litellm

        litellm.suppress_debug_info = True
        return cast(ModuleType, litellm)

    async def disconnect(self, client: ModuleType) -> None:
        await client.close_litellm_async_clients()
        # Its cached clients belong to the event loop that is about to end.
        client.in_memory_llm_clients_cache.flush_cache()

    def probe(self) -> list[str]:
        # The library has no list to ask for, but it can tell whether it knows the provider.
        litellm = self.connect()
        try:
            litellm.get_llm_provider(self.spec.model, api_base=self.base_url or None)
        except litellm.BadRequestError:
            raise InputError(
                f"{self.label}: LiteLLM knows no provider for {self.spec.model!r}. Write provider/model."
            ) from None
        return []

    async def ask(self, client: ModuleType, request: Request) -> Reply:
        decoding = request.decoding
        # Without a key, the library would send a provider's from the environment to the server that the spec names.
        placeholder_key = "none" if self.base_url else None
        body = {
            "model": self.spec.model,
            "messages": chat_messages(request, as_messages(request)),
            "response_format": response_format(self.schema_of(request)),
            "max_tokens": decoding.max_tokens,
            "temperature": decoding.temperature,
            "top_p": decoding.top_p,
            "top_k": decoding.top_k,
            "api_base": self.base_url or None,
            "api_key": self.api_key or placeholder_key,
            "api_version": self.access.api_version,
            "extra_headers": self.access.headers or None,
            "stream_options": {"include_usage": True} if self.options.stream else None,
        }
        limits = {"max_retries": 0, "num_retries": 0, "timeout": self.time_limit(request) + 1}
        result = await client.acompletion(**self.with_extra_body(body), **limits, stream=self.options.stream)
        if self.options.stream:
            completion = await join_chunks(_chunks_as_dicts(result))
        else:
            completion = result.model_dump(warnings=False)
        return self.make_reply(request, **read_completion(completion))

    def translate_error(self, error: Exception) -> ApiError | None:
        status = getattr(error, "status_code", None)
        if not isinstance(status, int):
            return None
        name = type(error).__name__
        headers = getattr(error, "litellm_response_headers", None) or {}
        if name == "APIConnectionError":
            status = HTTPStatus.BAD_GATEWAY
        return self.http_error(status, f"{name}: {error} {getattr(error, 'body', None) or ''}", headers)


async def _chunks_as_dicts(stream: Any) -> AsyncIterator[Any]:
    async for chunk in stream:
        data = chunk.model_dump(warnings=False)
        # The library makes up a finish reason for a stream that just breaks off.
        if stream.received_finish_reason is None:
            for choice in data["choices"]:
                choice["finish_reason"] = None
        yield data
