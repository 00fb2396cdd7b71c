"""Reading a config's dicts so that no key goes unnoticed."""

from collections.abc import Mapping
from typing import Any

from airflow_compass.errors import InputError, abridged
from airflow_compass.opencompass.configs.values import short_name, to_plain

BRIDGE_ADVICE = "To run it in OpenCompass's own way, name the file as the dataset opencompass:FILE.py."


class ConfigSection:
    """One dict of a config. Each key is taken out as it is translated, and `reject_rest` refuses what is left.

    Args:
        values: The dict. None counts as an empty one.
        where: Its file and place, with which its errors start.
    """

    def __init__(self, values: Any, where: str) -> None:
        if not isinstance(values, Mapping | None):
            raise InputError(f"{where}: expected a dict, not {type(values).__name__}.")
        self._remaining: dict[str, Any] = to_plain(values or {})
        self.where = where

    def take(self, key: str, default: Any = None) -> Any:
        """Remove a key and return its value. A value of None counts as missing."""
        value = self._remaining.pop(key, None)
        return default if value is None else value

    def take_type(self, default: str = "") -> str:
        """Remove the key `type`, and return the name of the class that it names."""
        return short_name(self.take("type", default))

    def take_section(self, key: str) -> "ConfigSection":
        """Remove a key that holds a dict, and return that. It is empty if the key is missing."""
        return ConfigSection(self.take(key), f"{self.where}, {key}")

    def peek_type(self, key: str) -> str:
        """Return the type of the dict under a key, and leave the key in place."""
        return ConfigSection(self._remaining.get(key), f"{self.where}, {key}").take_type()

    def take_rest(self) -> dict[str, Any]:
        """Remove and return all keys that are left."""
        rest, self._remaining = self._remaining, {}
        return rest

    def ignore(self, *keys: str) -> None:
        """Remove keys that change no result here."""
        for key in keys:
            self.take(key)

    def allow_only(self, key: str, *harmless_values: object) -> None:
        """Remove a key, and raise unless it is missing or has one of these values."""
        value = self.take(key)
        if value is not None and value not in harmless_values:
            raise self.error(f"{key}={value!r} is not supported. Remove it.")

    def reject_rest(self, fix: str = "Remove it.") -> None:
        """Raise if a key that says anything has not been taken."""
        if unsupported := [key for key, value in self.take_rest().items() if not _is_blank(value)]:
            raise self.error(f"{abridged(map(repr, unsupported))} is not supported. {fix}")

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")


def _is_blank(value: Any) -> bool:
    if isinstance(value, dict):
        return all(_is_blank(item) for item in value.values())
    return value in (None, [])
