"""What a config's variables hold, and reading them so that no key goes unnoticed."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from airflow_compass.errors import InputError, abridged


class Imported:
    """A name from a package that is never imported, such as a model's class."""

    def __init__(self, dotted: str) -> None:
        self._dotted = dotted

    def __getattr__(self, name: str) -> "Imported":
        if name.startswith("__"):
            raise AttributeError(name)
        return Imported(f"{self._dotted}.{name}")

    def __call__(self, *_: object, **__: object) -> None:
        raise InputError(f"{self} cannot be called: in a config, only the standard library is really imported.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Imported) and short_name(other) == short_name(self)

    def __hash__(self) -> int:
        return hash(short_name(self))

    def __repr__(self) -> str:
        return self._dotted


class Settings(dict[Any, Any]):
    """A dict that came through read_base(), whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def deepcopy(self) -> Self:
        return copy.deepcopy(self)

    def merge(self, other: Mapping[Any, Any]) -> None:
        for key, value in other.items():
            if not isinstance(value, Mapping):
                self[key] = value
            elif isinstance(self.get(key), Mapping) and not value.get("_delete_"):
                self[key] = Settings(self[key])
                self[key].merge(value)
            else:
                self[key] = inherited({name: own for name, own in value.items() if name != "_delete_"})


def inherited(value: Any) -> Any:
    if isinstance(value, dict):
        return Settings({key: inherited(item) for key, item in value.items()})
    return type(value)(map(inherited, value)) if type(value) in (list, tuple) else value


def plain(value: Any) -> Any:
    """As JSON would hold it, with imported names as dotted text."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__name__", None) or str(value)


def require_list(value: Any, where: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise InputError(f"{where} must be a list, not {type(value).__name__}.")
    return list(plain(value))


def located(path: Any, folder: Path) -> str:
    """A relative path starts at the current folder, as in OpenCompass, if it is found there. Otherwise at `folder`."""
    if "://" in str(path):
        return str(path)
    given = Path(str(path)).expanduser()
    return str(given.absolute() if given.exists() else folder / given)


def short_name(kind: object) -> str:
    return str(kind).rpartition(".")[2]


def without_blanks(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, {}, [])}


@dataclass
class Context:
    """What translating a config's datasets needs, and what it finds beside them."""

    folder: Path
    notices: list[str] = field(default_factory=list)
    judge: Mapping[str, Any] | None = field(default=None, repr=False)
    """As the config has it."""
    raw: list[str] = field(default_factory=list)
    """The datasets whose messages OpenCompass sends as they are, whatever the model's meta_template."""


class Keys:
    """One dict of a config. Each key is taken out as it is translated, and `finish` refuses what is left."""

    def __init__(self, values: Any, where: str) -> None:
        if not isinstance(values, Mapping | None):
            raise InputError(f"{where}: expected a dict, not {type(values).__name__}.")
        self._left: dict[str, Any] = plain(values or {})
        self.where = where

    def take(self, key: str, default: Any = None) -> Any:
        value = self._left.pop(key, None)
        return default if value is None else value

    def peek(self, key: str) -> "Keys":
        return Keys(self._left.get(key), f"{self.where}, {key}")

    def part(self, key: str) -> "Keys":
        return Keys(self.take(key), f"{self.where}, {key}")

    def kind(self, default: str = "") -> str:
        return short_name(self.take("type", default))

    def skip(self, *keys: str) -> None:
        """For keys that change no result here."""
        for key in keys:
            self.take(key)

    def only(self, key: str, *harmless: object, fix: str = "Remove it.") -> None:
        if (value := self.take(key)) not in (None, *harmless):
            raise self.error(f"{key}={value!r} is not supported. {fix}")

    def rest(self) -> dict[str, Any]:
        rest, self._left = self._left, {}
        return rest

    def finish(self, fix: str = "Remove it.") -> None:
        if left := [key for key, value in self.rest().items() if not _is_blank(value)]:
            raise self.error(f"{abridged(map(repr, left))} is not supported. {fix}")

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")


def _is_blank(value: Any) -> bool:
    return all(map(_is_blank, value.values())) if isinstance(value, dict) else value in (None, [])
