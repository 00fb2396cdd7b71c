"""The address and credentials of a model."""

import re
from dataclasses import dataclass, field
from typing import Any

_CREDENTIAL = re.compile(r"auth|key|token|secret|passw|cookie|sig|code", re.IGNORECASE)


@dataclass(frozen=True)
class Access:
    """How to reach a model. It may hold secrets, so it is never stored or shown."""

    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    query: dict[str, str] = field(default_factory=dict, repr=False)
    api_version: str | None = None
    identity: dict[str, Any] = field(default_factory=dict, repr=False)
    """Settings for exchanging a workload's identity for access, in place of a key."""

    @property
    def secrets(self) -> list[str]:
        """All that errors and logs must not show."""
        return [secret for secret in (self.api_key, *self.credentials, *self.headers.values()) if secret]

    @property
    def credentials(self) -> list[str]:
        """The key, and the values of the headers and query parameters that are named like one, less any scheme."""
        named = [str(value) for name, value in (self.headers | self.query).items() if _CREDENTIAL.search(name)]
        return [text.split()[-1] for text in (self.api_key or "", *named) if text.strip()]
