"""Whether an argument is one that BFCL accepts for its parameter."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from airflow_compass.scoring.bfcl.literals import read_java, read_javascript

Language = Literal["python", "java", "javascript"]

OMITTED = ""
"""Among the accepted values, it says that the parameter or the key may be left out."""

_NAMES_BY_TYPE = {
    str: "string String char any",
    int: "integer byte short long Bigint",
    float: "float double",
    bool: "boolean Boolean",
    list: "array tuple Array ArrayList",
    dict: "dict HashMap",
}
_TYPES = {name: python_type for python_type, names in _NAMES_BY_TYPE.items() for name in names.split()}
_IGNORED_CHARACTERS = re.compile(r"[ ,./\-_*^]")


@dataclass(frozen=True)
class Parameter:
    """A parameter as BFCL declares it, with the values that it accepts in one call."""

    language: Language
    type_name: str
    item_type_name: str | None
    accepted: Sequence[Any]

    def fault(self, argument: Any) -> str | None:
        """Return what is wrong with an argument, as words that follow the parameter's name, or None if it is right."""
        if self.language != "python" and not isinstance(argument, str):
            return f"is {shown(argument)}, but must be a string that holds the value"
        value = self._read(argument)
        declared, written = _TYPES[self.type_name], _type_of_values(self.accepted)
        if type(value) is declared:
            if not self._items_fit(value):
                return f"is {shown(argument)}, whose items are not all of the type {self.item_type_name}"
            # Where the accepted values are not of the declared type, they mostly name a variable.
            is_right = self._matches(value) if written in (None, declared) else value in self.accepted
        elif type(value) is written:
            is_right = value in self.accepted
        else:
            return f"is {shown(argument)}, which is not of the type {self.type_name}"
        if is_right:
            return None
        values = [option for option in self.accepted if option != OMITTED]
        if not values:
            return f"is {shown(argument)}, but should be left out"
        reading = "" if self.language == "python" or value == argument else f" (read as {shown(value)})"
        return f"is {shown(argument)}{reading}, but should be {' or '.join(map(shown, values[:3]))}"

    def _read(self, argument: Any) -> Any:
        if self.language == "java":
            return read_java(argument, self.type_name, self.item_type_name or "any")
        if self.language == "javascript":
            return read_javascript(argument, self.type_name, self.item_type_name)
        if self.type_name == "float" and type(argument) is int and abs(argument) <= sys.float_info.max:
            return float(argument)
        return argument

    def _items_fit(self, value: Any) -> bool:
        """Whether a list's items have the declared type, or that of an accepted list's items."""
        if self.item_type_name is None:
            return True
        for option in self.accepted:
            if not isinstance(option, list):
                return True
            item_types = (_TYPES[self.item_type_name], _type_of_values(option))
            if all(type(item) in item_types for item in value):
                return True
        return False

    def _matches(self, value: Any) -> bool:
        if isinstance(value, dict):
            return any(_matches_object(value, option) for option in self.accepted)
        if not isinstance(value, list):
            return _is_among(value, self.accepted)
        # As a list, OMITTED is the empty one, so an optional list may also be given as [].
        lists = [list(option) for option in self.accepted if isinstance(option, list | str)]
        if self.item_type_name == "dict":
            return any(len(value) == len(option) and all(map(_matches_object, value, option)) for option in lists)
        return list(map(_loosened, value)) in [list(map(_loosened, option)) for option in lists]


def shown(value: Any) -> str:
    """Return a value as JSON that is short enough for a note."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:79]}…"


def _type_of_values(accepted: Sequence[Any]) -> type | None:
    return next((type(option) for option in accepted if option != OMITTED), None)


def _matches_object(value: Any, accepted_by_key: Any) -> bool:
    """Whether an object has an accepted value under each of its keys, and lacks only keys that may be left out."""
    if not (isinstance(value, dict) and isinstance(accepted_by_key, dict)):
        return False
    if any(key not in accepted_by_key or not _is_among(item, accepted_by_key[key]) for key, item in value.items()):
        return False
    return all(OMITTED in accepted for key, accepted in accepted_by_key.items() if key not in value)


def _is_among(value: Any, accepted: Sequence[Any]) -> bool:
    return _loosened(value) in map(_loosened, accepted)


def _loosened(value: Any) -> Any:
    """Return a string without case, spaces and some punctuation, so that "April 1, 2024" equals "april 1 2024"."""
    if not isinstance(value, str):
        return value
    return _IGNORED_CHARACTERS.sub("", value).lower().replace("'", '"')
