"""The address and credentials of a model."""

import re
from dataclasses import dataclass, field
from typing import Any

_CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|passw|cookie|sig|code", re.IGNORECASE)


@dataclass(frozen=True)
class Access:
    """The address and credentials of a model, from its Connection. It may hold secrets, so it is never stored or shown.

    Attributes:
        base_url: The API's base URL.
        api_key: The API's key, or a local model's Hugging Face token.
        headers: Further headers for each request.
        query: Further query parameters for each request.
        api_version: The version of Azure OpenAI's API.
        identity: The settings for exchanging a workload's identity for access, in place of a key.
    """

    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    query: dict[str, str] = field(default_factory=dict, repr=False)
    api_version: str | None = None
    identity: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def secrets(self) -> list[str]:
        """Every text that errors and logs must not show: the credentials, and the value of each header."""
        return [secret for secret in (self.api_key, *self.credentials, *self.headers.values()) if secret]

    @property
    def credentials(self) -> list[str]:
        """The key, and each header or query parameter that is named like one. A scheme such as Bearer is left out."""
        values = [self.api_key] if self.api_key else []
        values += [str(value) for name, value in (self.headers | self.query).items() if _CREDENTIAL_NAME.search(name)]
        return [value.split()[-1] for value in values if value.strip()]
