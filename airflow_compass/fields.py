"""The {column} fields of a prompt, which a dataset's and a judge's have in common."""

import json
import re
from typing import Any

FIELD = re.compile(r"\{([^{}\n]+)\}")
LOOKS_LIKE_A_COLUMN = re.compile(r"[^\W\d]\w+")


def as_text(value: Any) -> str:
    """Return a column's value as it is filled into a prompt: text as it is, other values as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)
