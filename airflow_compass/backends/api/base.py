"""What all API backends share: identity, time limits, redaction, and checking a model's name."""

import asyncio
import contextlib
import os
import socket
import threading
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, TypeVar
from urllib.parse import urlsplit

from pydantic import Field, JsonValue

from airflow_compass.activity import activity
from airflow_compass.backends.api.ambient import VENDOR_VARIABLES, header_values, without_variables
from airflow_compass.backends.api.calls import Calls
from airflow_compass.backends.api.dispatch import Dispatcher, Job
from airflow_compass.backends.api.faults import Fault, Kind, http_fault
from airflow_compass.backends.api.loop import BackgroundLoop
from airflow_compass.backends.base import Answers, Backend, FileHasher
from airflow_compass.backends.meter import Meter
from airflow_compass.backends.prompts import as_messages, as_text
from airflow_compass.backends.reasoning import split_reply
from airflow_compass.errors import InputError, nearest, require, suggest
from airflow_compass.records import Access, Message, PlannedModel, Preamble, Reply, Request
from airflow_compass.redaction import looks_random, mask, redact
from airflow_compass.spec import ModelSpec, Section, validate

Client = TypeVar("Client")

_PROBE_SECONDS = 10.0
_BASE_SECONDS = 90.0
_SLOWEST_TOKENS_PER_SECOND = 5
_LIKELY_A_TYPO = 0.74
# One thread must not put back the variables that another is hiding.
_CONNECTING = threading.Lock()


class ApiOptions(Section):
    timeout: float | None = Field(None, gt=0)
    """Seconds for one attempt. Default: 90, and one more for every five of max_tokens."""
    check_model: bool = True
    """Whether plan asks the server for its list of models."""
    structured_output: bool | None = None
    """Whether a judge is made to give its verdict as JSON. Default: only at the vendor's own service."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """Further fields of each request. A null removes a field."""
    one_message: bool = False
    """Send the text that a base model would get, as one user message."""


class ApiBackend(Backend, Generic[Client]):
    UNUSED_KEYS = ("adapter", "tokenizer")
    OPTIONS: ClassVar[type[ApiOptions]] = ApiOptions
    VENDOR_URL: ClassVar[str]
    SDK: ClassVar[tuple[str, str] | None] = None
    """The module and the extra that installs it, unless it is always there."""
    CHAT: ClassVar[bool] = True

    def __init__(self, spec: ModelSpec, access: Access, hash_file: FileHasher) -> None:
        super().__init__(spec, access, hash_file)
        self.options = validate(self.OPTIONS, spec.options, f"{self.label}, options")
        if self.SDK:
            require(f"The {spec.backend} backend", self.SDK[1], self.SDK[0])
        if spec.chat is False and self.CHAT:
            raise InputError(f"{self.label}: the {spec.backend} backend always sends messages. Remove chat: false.")
        named_url = spec.base_url or access.base_url
        self.base_url = (named_url or os.environ.get(self.traits.url_variable or "") or self.VENDOR_URL).rstrip("/")
        if (self.base_url and not self.base_url.startswith(("http://", "https://"))) or redact(
            self.base_url
        ) != self.base_url:
            raise InputError(
                f"{self.label}: the base URL {redact(self.base_url)!r} must start with http:// or https:// "
                "and hold no password or key."
            )
        # Nothing that the environment holds for the vendor goes to a server that a spec merely names.
        self._takes_ambient = not named_url or self.hostname == urlsplit(self.VENDOR_URL).hostname

    @abstractmethod
    def connect(self) -> Client:
        """The SDK's client, with its own retries off."""

    @abstractmethod
    async def disconnect(self, client: Client) -> None: ...

    @abstractmethod
    async def ask(self, client: Client, request: Request) -> Reply:
        """One attempt."""

    @abstractmethod
    async def list_models(self, client: Client) -> list[str]: ...

    @abstractmethod
    def fault_of(self, error: Exception) -> Fault | None:
        """What one of the SDK's own errors means."""

    async def knock(self, client: Client) -> None:
        """Name the model in a request that is never billed, and raise what the server says to it."""

    @property
    def hostname(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def api_key(self) -> str | None:
        variable = self.spec.api_key_env
        if variable and not os.environ.get(variable):
            raise InputError(f"{self.label}: api_key_env names {variable}, which is not set here.")
        ambient = (
            next(filter(None, map(os.environ.get, self.traits.key_variables)), None) if self._takes_ambient else None
        )
        # A key read from a file often ends in a newline, and HTTP clients quote a bad header in their error.
        return ((os.environ[variable] if variable else self.access.api_key or ambient) or "").strip() or None

    @property
    def foreign_variables(self) -> Sequence[str]:
        """Those that are meant for another server than this one."""
        return () if self._takes_ambient else VENDOR_VARIABLES

    def hiding_foreign_variables(self) -> contextlib.AbstractContextManager[None]:
        return without_variables(name for name in self.foreign_variables if name != self.spec.api_key_env)

    def no_key(self) -> InputError:
        variable = self.traits.key_variables[0]
        return InputError(f"{self.label}: no API key. Give conn_id or api_key_env, or set {variable}.")

    def time_limit(self, request: Request) -> float:
        return self.options.timeout or _BASE_SECONDS + request.decoding.max_tokens / _SLOWEST_TOKENS_PER_SECOND

    @property
    def at_vendor(self) -> bool:
        return self.base_url == self.VENDOR_URL

    @property
    def always_samples(self) -> bool:
        """Whether the spec's temperature of 0 never reaches the server."""
        return "temperature" in self.options.extra_body

    def schema_of(self, request: Request) -> dict[str, Any] | None:
        wanted = self.options.structured_output
        return request.schema if (self.at_vendor if wanted is None else wanted) else None

    def completed(self, body: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in (body | self.options.extra_body).items() if value is not None}

    def prompt_of(self, request: Request) -> str | list[Message]:
        return as_messages(request)

    def resolve(self) -> PlannedModel:
        spec = self.spec
        settings = self.options.model_dump(exclude={"timeout", "check_model", "stream"}, exclude_defaults=True)
        ingredients = {"base_url": self.base_url, "model": spec.model, "revision": spec.revision, "options": settings}
        return PlannedModel(
            spec=spec.model_copy(update={"chat": self.CHAT}),
            ingredients={**self._identity(), **ingredients, "chat": self.CHAT},
            source=" at ".join(filter(None, (spec.model, self.base_url))),
            reuse="always" if spec.revision else "within_run",
            sees_images=self.CHAT,
            backend_traits=self.traits,
            always_samples=self.always_samples,
        )

    def answer(self, planned: PlannedModel, requests: Iterable[Request], meter: Meter | None = None) -> Answers:
        label = f"{self.label} ({planned.source})"
        with self._session() as (loop, client), Calls(loop, partial(self._attempt, client)) as calls:
            for request, reply in Dispatcher(calls, label, self.spec, meter or Meter(self.spec)).run(requests):
                yield request, reply.model_copy(update={"prompt": self.prompt_of(self._as_sent(request))})

    def models(self) -> list[str]:
        """The names that the server lists. Raises a Fault."""
        with self._session() as (loop, client):
            return loop.submit(self._guarded(self.list_models(client), _PROBE_SECONDS)).result()  # type: ignore[no-any-return]

    def probe(self) -> list[str]:
        if not self.options.check_model:
            return []
        name = self.spec.model
        try:
            listed = self.models()
        except Fault as fault:
            # A key or a server may be mended before the shard runs, and other models need not wait for that.
            return [f"{self.label}: could not check its name at {self.base_url}. {fault}"]
        if name in listed or not listed:
            return []
        problem = f"{self.label}: {self.base_url} lists no model {name!r}. {suggest(name, listed)}"
        # Servers answer to aliases that they do not list, so an unlisted name alone proves nothing.
        is_alias = any(other.startswith((f"{name}-", f"{name}:")) for other in listed)
        if (not is_alias and nearest(name, listed, _LIKELY_A_TYPO)) or self._refuses_name():
            raise InputError(f"{problem} If the name is right, set options: {{check_model: false}}.")
        return [] if is_alias else [problem]

    def generated(
        self, request: Request, text: str | None, reasoning: str | None = None, *, opened: bool = False, **fields: Any
    ) -> Reply:
        """A reply from what the server sent. Stops are applied here, since a server would cut reasoning short."""
        text, reasoning = self._without_secrets(request, text), self._without_secrets(request, reasoning)
        parts = split_reply(text or "", request.decoding.stop, opened=opened)
        fields["cut_off"] = fields.get("cut_off", False) and not parts.stopped
        return Reply(text=parts.answer, reasoning=reasoning or parts.reasoning, **fields)

    def http_fault(self, status: int, body: str, headers: Mapping[str, str]) -> Fault:
        return http_fault(status, self.redact(body), headers)

    def _without_secrets(self, request: Request, text: str | None) -> str | None:
        """A server may echo its key. Only what cannot be an ordinary word is masked, since the text is scored."""
        if not text or not self._unmistakable_secrets:
            return text
        masked = mask(text, self._unmistakable_secrets)
        if masked == text:
            return text
        # What the prompt itself says is data, and may be the right answer.
        prompt = as_text(request)
        return mask(text, [secret for secret in self._unmistakable_secrets if secret not in prompt])

    @cached_property
    def _unmistakable_secrets(self) -> list[str]:
        return [secret for secret in (self.api_key or "", *self.access.credentials) if looks_random(secret)]

    def _as_sent(self, request: Request) -> Request:
        if not self.options.one_message:
            return request
        message = Message(role="user", content=as_text(request))
        if request.images:
            message["images"] = request.images
        return replace(request, preamble=Preamble(), question=[message])

    def _refuses_name(self) -> bool:
        with self._session() as (loop, client):
            try:
                loop.submit(self._guarded(self.knock(client), _PROBE_SECONDS)).result()
            except Fault as fault:
                return fault.kind is Kind.FATAL and self.spec.model in str(fault)
        return False

    @contextlib.contextmanager
    def _session(self) -> Iterator[tuple[BackgroundLoop, Client]]:
        with activity.loading(), _CONNECTING, self.hiding_foreign_variables():
            client = self.connect()
        with contextlib.closing(BackgroundLoop()) as loop:
            try:
                yield loop, client
            finally:
                loop.submit(self.disconnect(client)).result()

    async def _attempt(self, client: Client, job: Job) -> Reply | Fault:
        started, request = time.monotonic(), self._as_sent(job.request)
        try:
            reply: Reply = await self._guarded(self.ask(client, request), self.time_limit(request))
        except Fault as fault:
            return fault
        return reply.model_copy(update={"seconds": round(time.monotonic() - started, 4)})

    async def _guarded(self, call: Any, seconds: float) -> Any:
        """Await an SDK call under a limit on its whole time, and turn whatever it raises into a Fault."""
        try:
            async with asyncio.timeout(seconds):
                return await call
        except TimeoutError:
            raise Fault(Kind.TRANSIENT, f"No reply within {seconds:g} s (options: timeout).") from None
        except Fault as fault:
            fault.args = (self.redact(str(fault)),)
            raise
        except InputError as error:
            raise Fault(Kind.FATAL, str(error)) from None
        except Exception as error:
            unreadable = f"The reply could not be read ({type(error).__name__}: {self.redact(str(error))[:300]})."
            raise self.fault_of(error) or Fault(Kind.TRANSIENT, unreadable) from None

    def connection_fault(self, error: BaseException) -> Fault:
        while (cause := error.__cause__ or error.__context__) and str(cause):
            error = cause
        never_sent = isinstance(error, ConnectionRefusedError | socket.gaierror)
        return Fault(
            Kind.TRANSIENT,
            f"The connection failed ({self.redact(str(error)) or type(error).__name__}).",
            answered=never_sent,
        )

    def redact(self, text: str) -> str:
        return redact(text, [*self.access.secrets, self.api_key or "", *header_values()])
