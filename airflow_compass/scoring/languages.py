"""Telling which language a text is in."""

from functools import cache
from typing import Any


def detect_language(text: str) -> str | None:
    """Return a code such as de or zh-cn, or None if the language cannot be told."""
    from langdetect import LangDetectException  # type: ignore[import-untyped]

    detector = _detector_factory().create()
    detector.append(text)
    try:
        return str(detector.detect())
    except LangDetectException:
        return None


@cache
def _detector_factory() -> Any:
    from langdetect import PROFILES_DIRECTORY, DetectorFactory

    factory = DetectorFactory()
    factory.load_profile(PROFILES_DIRECTORY)
    # The detector samples at random.
    factory.set_seed(0)
    return factory
