"""Keeping the vendors' environment variables away from a server that is not the vendor's."""

import contextlib
import os
from collections.abc import Iterable, Iterator

OPENAI_VARIABLES = (
    "OPENAI_CUSTOM_HEADERS",
    "OPENAI_ADMIN_KEY",
    "OPENAI_ORG_ID",
    "OPENAI_ORGANIZATION",
    "OPENAI_PROJECT_ID",
    "OPENAI_PROJECT",
)
VENDOR_VARIABLES = (
    *OPENAI_VARIABLES,
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_AUTH_TOKEN",
    "AZURE_OPENAI_AD_TOKEN",
    "AZURE_AD_TOKEN",
)


@contextlib.contextmanager
def without_variables(names: Iterable[str]) -> Iterator[None]:
    """Unset variables inside the block. An SDK's client sends those it sees when it is made, and has no off switch."""
    hidden = {name: os.environ[name] for name in names if name in os.environ}
    for name in hidden:
        os.environ.pop(name, None)
    try:
        yield
    finally:
        os.environ.update(hidden)


def custom_header_values() -> list[str]:
    """Return the values of the headers that the SDKs take from the environment. Any of them may be a secret."""
    names = ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS")
    return [line.partition(":")[2].strip() for name in names for line in os.environ.get(name, "").splitlines()]
