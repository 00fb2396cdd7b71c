"""Content digests. Stored caches are keyed by them, so their encoding is part of the stored format."""

import hashlib
import json
from pathlib import Path

_HEX_DIGITS = 32
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(*parts: object) -> str:
    """Return 128 bits of the SHA-256 of JSON values, in hex."""
    return hashlib.sha256(_encode(parts).encode()).hexdigest()[:_HEX_DIGITS]


def file_sha256(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
