"""Refuses a spec that is too large, also once its aliases are written out."""

from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from airflow_compass import limits
from airflow_compass.errors import InputError


class BoundedLoader(yaml.SafeLoader):
    """Reads YAML that is within a spec's limits, also once its aliases are written out."""

    def __init__(self, text: str | bytes, file: str) -> None:
        super().__init__(text)
        self._file = file
        self._values_read = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_key = isinstance(parent, yaml.MappingNode) and index is None
        self._values_read += not is_key
        if self._values_read > limits.MAX_SPEC_VALUES:
            raise _too_large(self._file)
        return super().compose_node(parent, index)

    def get_single_node(self) -> Any:
        root = super().get_single_node()
        check_size(root, self._file)
        return root


def check_size(root: Any, file: str) -> None:
    """Raise if plain data, or a YAML node, is too large. A part that is used many times counts each time."""
    values = characters = 0
    pending = [(root, 0)]
    while pending:
        value, depth = pending.pop()
        keys, children = _parts(value)
        texts = [part.value if isinstance(part, yaml.Node) else part for part in (value, *keys)]
        values += len(children)
        characters += sum(len(text) for text in texts if isinstance(text, str))
        if (
            values > limits.MAX_SPEC_VALUES
            or characters > limits.MAX_SPEC_CHARACTERS
            or depth > limits.MAX_SPEC_NESTING
        ):
            raise _too_large(file)
        pending += [(child, depth + 1) for child in children]


def _parts(value: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    """Return the keys and the values that a value holds."""
    if isinstance(value, yaml.MappingNode):
        return [key for key, _ in value.value], [item for _, item in value.value]
    if isinstance(value, yaml.SequenceNode):
        return (), value.value
    if isinstance(value, Mapping):
        return list(value), list(value.values())
    return (), value if isinstance(value, list | tuple) else ()


def _too_large(file: str) -> InputError:
    return InputError(
        f"{file}: a spec holds at most {limits.MAX_SPEC_VALUES:,} values, nested {limits.MAX_SPEC_NESTING} deep, and "
        f"{limits.MAX_SPEC_CHARACTERS:,} characters, with each alias written out. Move data into a dataset's file."
    )
