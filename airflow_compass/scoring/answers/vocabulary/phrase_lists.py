"""Turning a list of phrases into a pattern."""

import re

_SPACED_LETTER = re.compile(r"(?<!\\)[a-zа-я]")


def any_of(phrases: str) -> str:
    """Return a pattern for any of some phrases, which " | " or line breaks part. Each is a small pattern itself.

    A phrase matches only as whole words, unless it is a sign or in a script that puts no spaces between words.
    """
    whole_words: list[str] = []
    others: list[str] = []
    for line in phrases.strip().splitlines():
        for phrase in line.strip().split(" | "):
            (whole_words if _SPACED_LETTER.search(phrase) else others).append(phrase)
    if whole_words:
        others.insert(0, f"(?<![a-z])(?:{'|'.join(whole_words)})(?![a-z])")
    return f"(?:{'|'.join(others)})"


def compile_any(phrases: str) -> re.Pattern[str]:
    """Compile `any_of` these phrases."""
    return re.compile(any_of(phrases))
