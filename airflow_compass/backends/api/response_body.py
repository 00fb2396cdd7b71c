"""Watching a response's bytes on their way to an SDK: their size is limited, and their end is kept."""

import codecs
import contextlib
import functools
import json
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from airflow_compass.backends.api.errors import ApiError, ErrorKind
from airflow_compass.backends.api.usage import with_readable_counts
from airflow_compass.records import Request

_MIB = 2**20
# A model that repeats its longest token must still end as a reply that was cut off.
_BYTES_PER_TOKEN = 512
# In a stream each token may come in an event of its own.
_STREAMED_BYTES_PER_TOKEN = 1536
# Some vendors do not count reasoning against max_tokens. These hold about 30,000 tokens of it.
_SPARE_BYTES = _MIB
_SPARE_STREAMED_BYTES = 8 * _MIB
_GROWTH_WITH_LOGPROBS = 16
_TOKENS_WITHOUT_A_LIMIT = 2**17
_KEPT_BYTES = 2**16
_STREAM_TYPE = re.compile(r"event-?stream|ndjson")
_UTF8_TYPE = re.compile(r"(application/json|text/event-stream)(; ?charset=utf-8)?", re.I)
_TOKEN_SETTING = re.compile(r'"\w*(?:tokens|budget)": (\d+|null)', re.I)

_watched: ContextVar["ResponseWatch | None"] = ContextVar("response_watch", default=None)


class ResponseWatch:
    """The limit on the responses of one attempt, and what the latest of them held.

    Args:
        tokens: The most tokens that a response can rightly hold.

    Attributes:
        body: The end of the latest response, if its status was a success. All of it under `keeps_whole_body`.
        mends_counts: Set it for an SDK that discards a response over a count of tokens that is no number. It
            would also change a call's argument of such a name, so it is not for requests with tools.
        overflow: Set once a response has passed the limit. The SDKs disguise the exception itself.
    """

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens
        self.keeps_whole_body = False
        self.mends_counts = False
        self.body = bytearray()
        self.overflow: ApiError | None = None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Watch the responses that the running task receives."""
        token = _watched.set(self)
        try:
            yield
        finally:
            _watched.reset(token)

    async def pass_on(self, response: Any, chunks: Any) -> AsyncIterator[bytes]:
        """Yield a response's decompressed chunks up to the limit. An error's body just ends early."""
        if _STREAM_TYPE.search(response.headers.get("content-type", "")):
            limit = _SPARE_STREAMED_BYTES + self.tokens * _STREAMED_BYTES_PER_TOKEN
        else:
            limit = _SPARE_BYTES + self.tokens * _BYTES_PER_TOKEN
        is_success = response.is_success
        is_utf8 = _UTF8_TYPE.fullmatch(response.headers.get("content-type", ""))
        # A reply that ends inside a character would be unreadable as a whole, and would be paid for at every try.
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        if self.mends_counts and is_success:
            chunks = with_readable_counts(chunks)
        self.body.clear()
        size = 0
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                if not is_success and size + len(chunk) > _KEPT_BYTES:
                    yield chunk[: _KEPT_BYTES - size]
                    return
                size += len(chunk)
                if size > limit:
                    raise self.too_large(f"{limit / _MIB:.1f} MiB")
                if is_success:
                    self._keep(chunk)
                yield decoder.decode(chunk).encode() if is_utf8 else chunk

    def too_large(self, limit: str) -> ApiError:
        """Note that the response has passed a limit, and return the error to raise."""
        self.overflow = ApiError(
            ErrorKind.TRANSIENT,
            f"The response passed {limit}, which is too large for what was asked. "
            "Check that the server honours max_tokens.",
        )
        return self.overflow

    def _keep(self, chunk: bytes) -> None:
        self.body += chunk
        if not self.keeps_whole_body:
            del self.body[:-_KEPT_BYTES]


def current_watch() -> ResponseWatch:
    """Return the watch of the attempt that is running."""
    watch = _watched.get()
    assert watch, "Only an attempt has a watch."
    return watch


def most_response_tokens(request: Request, extra_body: Mapping[str, Any]) -> int:
    """Return the most tokens that the response to a request can rightly hold."""
    if request.method != "gen":
        # The prompt is echoed for each continuation, and once alone. A character stands for a token.
        longest_context = max(map(len, request.contexts), default=0)
        prompts = len(request.continuations) + 1
        return prompts * (request.length + longest_context) + sum(map(len, request.continuations))
    tokens = request.decoding.max_tokens
    if not extra_body:
        return tokens
    fields = json.dumps(extra_body).lower()
    for value in _TOKEN_SETTING.findall(fields):
        tokens += _TOKENS_WITHOUT_A_LIMIT if value == "null" else int(value)
    if "logprobs" in fields:
        return (tokens + request.length) * _GROWTH_WITH_LOGPROBS
    return tokens


async def watch_response(response: Any) -> None:
    """An httpx response hook that puts the body under the attempt's watch, however the SDK goes on to read it."""
    if watch := _watched.get():

        def read_watched(chunk_size: int | None = None) -> AsyncIterator[bytes]:
            # A body is read once. Left in place, this would tie the response into a cycle and keep it in memory.
            del response.aiter_bytes
            if type(response).__module__ == "httpx" and not response.is_stream_consumed:
                return watch.pass_on(response, _inflated_in_pieces(response, chunk_size))
            return watch.pass_on(response, response.aiter_bytes(chunk_size))

        response.aiter_bytes = read_watched


@functools.cache
def watch_every_httpx_client() -> None:
    """Do what `watch_response` does for each client of the older httpx. Outside an attempt, nothing changes.

    LiteLLM's library makes its own clients, one for each provider, and takes no hook for them.
    """
    import httpx

    read = httpx.Response.aiter_bytes

    def read_watched(response: httpx.Response, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        watch = _watched.get()
        if watch is None or response.is_stream_consumed:
            return read(response, chunk_size)
        return watch.pass_on(response, _inflated_in_pieces(response, chunk_size))

    httpx.Response.aiter_bytes = read_watched  # type: ignore[method-assign,assignment]


def _inflated_in_pieces(response: Any, chunk_size: int | None) -> AsyncIterator[bytes]:
    """Read a response of the older httpx through httpx2, since httpx inflates a compressed chunk all at once."""
    import httpx2

    decoder = httpx2.Response(response.status_code, headers=response.headers.raw, content=response.aiter_raw())
    return decoder.aiter_bytes(chunk_size)
