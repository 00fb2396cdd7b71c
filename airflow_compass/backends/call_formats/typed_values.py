"""Giving a value that was written as bare text the type that its JSON Schema asks for."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from airflow_compass.backends.call_formats.literal_calls import parse_literal
from airflow_compass.records import Tool

_TYPE_NAMES: dict[type, set[str]] = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"integer", "number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


class Schema(NamedTuple):
    """A part of a tool's schema. It may be missing, or be no valid schema."""

    part: Any
    root: Any

    @classmethod
    def of_tool(cls, name: str, tools: Sequence[Tool]) -> "Schema":
        parameters = next((tool["parameters"] for tool in tools if tool["name"] == name), None)
        return cls(parameters, parameters)

    @property
    def types(self) -> set[str]:
        """The JSON types that it names, if any."""
        types: set[str] = set()
        for schema in self._alternatives(self.part):
            declared = schema.get("type")
            types.update(map(str, _as_list(declared) or filter(None, [declared])))
            for value in [schema["const"]] if "const" in schema else _as_list(schema.get("enum")):
                types |= _TYPE_NAMES.get(type(value), {"string"})
            if schema.get("nullable"):
                types.add("null")
        return types

    def of_property(self, key: str) -> "Schema":
        schemas = list(self._alternatives(self.part))
        named = [_child(schema.get("properties"), key) for schema in schemas]
        others = [schema.get("additionalProperties") for schema in schemas]
        return Schema({"anyOf": named if any(named) else others}, self.root)

    def of_items(self) -> "Schema":
        return Schema({"anyOf": [schema.get("items") for schema in self._alternatives(self.part)]}, self.root)

    def read(self, written: str) -> Any:
        """Return the value that a text stands for. Where a string is allowed, it is one unless another type fits."""
        types = self.types
        value = written if types == {"string"} else literal_or_text(written)
        return written if "string" in types and not types & _TYPE_NAMES.get(type(value), set()) else value

    def _alternatives(self, schema: Any, followed: tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
        """Yield a schema, and all that it combines or refers to."""
        if not isinstance(schema, dict):
            return
        yield schema
        for key in ("anyOf", "oneOf", "allOf"):
            for alternative in _as_list(schema.get(key)):
                yield from self._alternatives(alternative, followed)
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in followed:
            target = self.root
            for key in reference.split("/")[1:]:
                target = _child(target, key)
            yield from self._alternatives(target, (*followed, reference))


def literal_or_text(written: str) -> Any:
    """Return the value of a literal in JSON or Python, or else the text itself."""
    try:
        return parse_literal(written)
    except ValueError:
        return written


def _child(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
