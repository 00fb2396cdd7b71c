"""Keeping what the environment holds for a vendor from a server that is not that vendor's."""

import contextlib
import os
from collections.abc import Iterable, Iterator

OPENAI_VARIABLES = (
    *("OPENAI_CUSTOM_HEADERS", "OPENAI_ADMIN_KEY"),
    *("OPENAI_ORG_ID", "OPENAI_ORGANIZATION", "OPENAI_PROJECT_ID", "OPENAI_PROJECT"),
)
VENDOR_VARIABLES = (
    *OPENAI_VARIABLES,
    *("ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN", "AZURE_AD_TOKEN"),
)


@contextlib.contextmanager
def without_variables(names: Iterable[str]) -> Iterator[None]:
    """The SDKs add these to each request of a client that is made while they are set, and have no switch for that."""
    hidden = {name: value for name in names if (value := os.environ.pop(name, None)) is not None}
    try:
        yield
    finally:
        os.environ.update(hidden)


def header_values() -> list[str]:
    """Those of the headers that the SDKs take from the environment, any of which may be a secret."""
    names = ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS")
    return [line.partition(":")[2].strip() for name in names for line in os.environ.get(name, "").splitlines()]
