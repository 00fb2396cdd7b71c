"""How the tests tell the supervisor their verdict: one byte and a text, on a descriptor that only they hold."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

DESCRIPTOR = 3

PASSED = b"+"
FAILED = b"-"
ENDED = b"="
"""The program's process has ended. The text is its status."""
NONE_RAN = b"0"
"""All tests were skipped."""
UNUSED = b"?"
"""The tests ran to their end without using the program."""
BROKEN = b"!"
"""The tests cannot run, whatever the program."""

_LONGEST_TEXT = 300


def give(verdict: bytes, text: str = "") -> NoReturn:
    """Give the verdict, and end the process."""
    os.write(DESCRIPTOR, verdict + text[:_LONGEST_TEXT].encode(errors="replace"))
    os._exit(0)


def describe(error: BaseException) -> str:
    """Return the first line of what Python prints for an error."""
    try:
        message = str(error).strip().partition("\n")[0]
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
