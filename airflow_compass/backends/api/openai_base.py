"""The OpenAI SDK's client and errors, for the backends that use it."""

import pkgutil
import re
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any

from airflow_compass.backends.api.base import ApiBackend, ApiOptions
from airflow_compass.backends.api.faults import Fault, Kind
from airflow_compass.errors import InputError, suggest
from airflow_compass.records import Decoding, PlannedDataset
from airflow_compass.spec.backends import traits_of

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_VENDOR_HOSTS = ("api.openai.com", ".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_REASONING_MODEL = re.compile(r"(?:^|/)(?:o\d|gpt-[5-9])(?![\w.]*-chat)")
_TOKEN_SOURCES = {
    "kubernetes": ("k8s_service_account_token_provider", ("token_file_path",)),
    "azure": (
        "azure_managed_identity_token_provider",
        ("resource", "object_id", "client_id", "msi_res_id", "api_version"),
    ),
    "gcp": ("gcp_id_token_provider", ("audience",)),
}


class OpenAIOptions(ApiOptions):
    api_version: str | None = None
    """Selects Azure OpenAI's dated API: the base URL is then the resource's endpoint, and the model a deployment."""
    stream: bool = False
    """Keeps a long reply's connection busy, past proxies that close idle ones."""


class OpenAIBase(ApiBackend["AsyncOpenAI"]):
    OPTIONS = OpenAIOptions
    VENDOR_URL = "https://api.openai.com/v1"
    traits = traits_of("openai")
    options: OpenAIOptions

    @property
    def api_version(self) -> str | None:
        return self.options.api_version or self.access.api_version

    @property
    def at_vendor(self) -> bool:
        return bool(self.api_version) or self.hostname.endswith(_VENDOR_HOSTS)

    @property
    def reasons(self) -> bool:
        return bool(_REASONING_MODEL.search(self.spec.model))

    @property
    def always_samples(self) -> bool:
        return self.reasons or super().always_samples

    def check_work(self, datasets: Mapping[str, PlannedDataset]) -> list[str]:
        if not self.reasons or self.spec.generation.temperature or "temperature" in self.options.extra_body:
            return []
        return [f"{self.label}: OpenAI's reasoning models refuse a temperature of 0, so it samples at its own."]

    def sampling(self, decoding: Decoding) -> dict[str, Any]:
        temperature = None if self.reasons and not decoding.temperature else decoding.temperature
        return {"temperature": temperature, "top_p": decoding.top_p, "top_k": decoding.top_k}

    def connect(self) -> "AsyncOpenAI":
        import openai

        if self.at_vendor and not (self.api_key or self.access.headers or self.access.identity):
            raise self.no_key()
        settings: dict[str, Any] = {
            "default_headers": self.access.headers,
            "default_query": self.access.query,
            "max_retries": 0,
            "timeout": openai.Timeout(None, connect=10),
            # The default client searches its whole pool at each request, which limits it at a few dozen connections.
            "http_client": openai.DefaultAioHttpClient(limits=_limits(self.spec.concurrency)),
        }
        if self.access.identity:
            settings["workload_identity"] = self._workload_identity()
        else:
            # The SDK insists on a key, and would otherwise take the vendor's from the environment.
            settings["api_key"] = self.api_key or "none"
        if self.api_version:
            endpoint = self.base_url.removesuffix("/openai")
            return openai.AsyncAzureOpenAI(azure_endpoint=endpoint, api_version=self.api_version, **settings)
        return openai.AsyncOpenAI(base_url=self.base_url, **settings)

    async def disconnect(self, client: "AsyncOpenAI") -> None:
        await client.close()

    async def list_models(self, client: "AsyncOpenAI") -> list[str]:
        listing: Any = await client.get("/models", cast_to=object)
        # Azure lists models, while requests name deployments.
        return [] if self.api_version or ".azure." in self.hostname else [model["id"] for model in listing["data"]]

    async def post(self, client: "AsyncOpenAI", path: str, body: dict[str, Any]) -> Any:
        """The SDK's untyped route: its typed ones cost several times the CPU, and check nothing that we read."""
        return await client.post(path, body=self.completed(body), cast_to=object)

    async def events(self, client: "AsyncOpenAI", path: str, body: dict[str, Any]) -> AsyncIterator[Any]:
        from openai import AsyncStream

        body = self.completed(body) | {"stream": True}
        async with await client.post(
            path, body=body, cast_to=object, stream=True, stream_cls=AsyncStream[object]
        ) as stream:
            async for event in stream:
                yield event

    def fault_of(self, error: Exception) -> Fault | None:
        from openai import APIConnectionError, APIError, APIStatusError

        if isinstance(error, APIStatusError):
            return self.http_fault(error.status_code, error.response.text, error.response.headers)
        if isinstance(error, APIConnectionError):
            return self.connection_fault(error)
        return Fault(Kind.TRANSIENT, self.redact(error.message)) if isinstance(error, APIError) else None

    def _workload_identity(self) -> dict[str, Any]:
        """From the extra of a Connection of Airflow's OpenAI provider."""
        from openai import auth

        given = self.access.identity
        source = given.get("workload_identity_provider", "")
        needed = ["identity_provider_id", "service_account_id", *["token_provider"] * (source == "custom")]
        where = f"{self.label}: the Connection {self.spec.conn_id!r}"
        if missing := [key for key in needed if key not in given]:
            raise InputError(f"{where} needs {', '.join(missing)} in its extra.")
        if source == "custom":
            provider = {
                "token_type": given.get("token_type", "jwt"),
                "get_token": pkgutil.resolve_name(given[needed[-1]]),
            }
        elif source in _TOKEN_SOURCES:
            factory, keys = _TOKEN_SOURCES[source]
            provider = getattr(auth, factory)(**{key: given[key] for key in keys if key in given})
        else:
            raise InputError(
                f"{where} has the workload_identity_provider {source!r}. {suggest(source, _TOKEN_SOURCES)}"
            )
        keys = ("identity_provider_id", "service_account_id", "refresh_buffer_seconds")
        return {key: given[key] for key in keys if key in given} | {"provider": provider}


def _limits(connections: int) -> Any:
    from openai import DEFAULT_CONNECTION_LIMITS

    return type(DEFAULT_CONNECTION_LIMITS)(max_connections=connections, max_keepalive_connections=connections)
