"""The values that a config's variables hold, and turning them into plain data."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from airflow_compass.errors import InputError


class ImportedName:
    """Stands for a name from a package that is never imported, such as a model's class."""

    def __init__(self, dotted_name: str) -> None:
        self._dotted_name = dotted_name

    def __getattr__(self, name: str) -> "ImportedName":
        if name.startswith("__"):
            raise AttributeError(name)
        return ImportedName(f"{self._dotted_name}.{name}")

    def __call__(self, *_: object, **__: object) -> None:
        raise InputError(f"{self} cannot be called: in a config, only the standard library is really imported.")

    def __eq__(self, other: object) -> bool:
        # One class can be imported by several paths.
        return isinstance(other, ImportedName) and short_name(other) == short_name(self)

    def __hash__(self) -> int:
        return hash(short_name(self))

    def __repr__(self) -> str:
        return self._dotted_name


class AttributeDict(dict[Any, Any]):
    """A dict that came through read_base(). As in MMEngine, its keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def deepcopy(self) -> Self:
        return copy.deepcopy(self)

    def merge(self, other: Mapping[Any, Any]) -> None:
        """Update the dict and the dicts inside it. A dict with `_delete_=True` replaces the one that was there."""
        for key, value in other.items():
            if not isinstance(value, Mapping):
                self[key] = value
            elif isinstance(self.get(key), Mapping) and not value.get("_delete_"):
                self[key] = AttributeDict(self[key])
                self[key].merge(value)
            else:
                self[key] = with_attribute_dicts({name: item for name, item in value.items() if name != "_delete_"})


def with_attribute_dicts(value: Any) -> Any:
    """Return a copy of the value in which each dict is an `AttributeDict`."""
    if isinstance(value, dict):
        return AttributeDict({key: with_attribute_dicts(item) for key, item in value.items()})
    if type(value) in (list, tuple):
        return type(value)(with_attribute_dicts(item) for item in value)
    return value


def to_plain(value: Any) -> Any:
    """Return a copy of the value as JSON would hold it. Classes, functions and imported names become their names."""
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_plain(item) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__name__", None) or str(value)


def require_list(value: Any, where: str) -> list[Any]:
    """Return a list or tuple as a list of plain data, and raise for anything else."""
    if not isinstance(value, list | tuple):
        raise InputError(f"{where} must be a list, not {type(value).__name__}.")
    return [to_plain(item) for item in value]


def resolve_path(path: Any, config_folder: Path) -> str:
    """Make a path absolute: from the current folder if it exists there, as in OpenCompass, or else the config's."""
    if "://" in str(path):
        return str(path)
    expanded = Path(str(path)).expanduser()
    return str(expanded.absolute() if expanded.exists() else config_folder / expanded)


def short_name(dotted_name: object) -> str:
    """Return the last part of a name such as opencompass.models.OpenAI."""
    return str(dotted_name).rpartition(".")[2]


def without_blanks(values: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the keys whose value is None, an empty dict or an empty list."""
    return {key: value for key, value in values.items() if value not in (None, {}, [])}
