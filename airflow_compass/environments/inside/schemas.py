"""Reads a method's signature and docstring as a tool: its schema, and the model that checks its arguments."""

import inspect
import re
import textwrap
import typing
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

_ARGUMENTS_SECTIONS = (
    re.compile(r"^(?:Args|Arguments|Parameters):[ \t]*\n((?:[ \t]+.*(?:\n|\Z)|\n)*)", re.MULTILINE),
    # NumPy's, which ends at the next underlined heading.
    re.compile(r"^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", re.MULTILINE | re.DOTALL),
)
_ENTRY = re.compile(r"^(\w+)(?: :.*$|$|(?: ?\(.*?\))?:)(.*(?:\n(?:[ \t]+.*|$))*)", re.MULTILINE)
_SPHINX_ENTRY = re.compile(r"^:param (?:[^:\n]* )?(\w+):(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)


class Signature:
    """What a model is told of one method, and how the arguments that it writes are read.

    Args:
        name: The method's name.
        function: The method, as its class has it.
        takes_self: Whether its first parameter is the instance.
        class_names: The names that its annotations may use besides those of its module.

    Raises:
        Exception: Whatever pydantic or an annotation raises, if the signature has no schema.
    """

    def __init__(self, name: str, function: Callable[..., Any], *, takes_self: bool, class_names: dict[str, Any]):
        description, notes = read_docstring(inspect.getdoc(function) or "")
        parameters = list(inspect.signature(function).parameters.values())[1 if takes_self else 0 :]
        module_names = getattr(inspect.unwrap(function), "__globals__", {})
        fields: dict[str, Any] = {}
        # By number, since a parameter may have a name that pydantic keeps for itself, such as `copy` or `_id`.
        self._names = {f"parameter_{number}": parameter.name for number, parameter in enumerate(parameters)}
        for field, parameter in zip(self._names, parameters, strict=True):
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"a model gives each argument by its name, so {parameter.name} cannot be filled")
            annotation = _annotation(parameter, module_names, class_names)
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (_described(annotation, parameter.name, notes.get(parameter.name)), default)
        self._model: type[BaseModel] = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        self.tool = {"name": name, "description": description, "parameters": _self_contained(schema)}

    def read(self, arguments_json: str) -> dict[str, Any]:
        """Return the arguments as the method's types. Raises pydantic's `ValidationError`."""
        checked = self._model.model_validate_json(arguments_json)
        return {name: getattr(checked, field) for field, name in self._names.items()}


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Split a docstring into what it says of each parameter, in Google's, NumPy's or Sphinx's style, and the rest."""
    entries = _SPHINX_ENTRY.findall(text)
    text = _SPHINX_ENTRY.sub("", text)
    for pattern in _ARGUMENTS_SECTIONS:
        section = pattern.search(text)
        if section and (found := _ENTRY.findall(textwrap.dedent(section[1]))):
            entries += found
            text = text[: section.start()] + text[section.end() :]
    return text.strip(), {name: " ".join(note.split()) for name, note in entries}


def _annotation(parameter: inspect.Parameter, module_names: dict[str, Any], class_names: dict[str, Any]) -> Any:
    if parameter.annotation is parameter.empty:
        return type(parameter.default) if isinstance(parameter.default, bool | str) else Any

    # One at a time, since the return type may name what is imported only for a type checker.
    def holder() -> None: ...

    holder.__annotations__ = {"value": parameter.annotation}
    return typing.get_type_hints(holder, module_names, class_names, include_extras=True)["value"]


def _described(annotation: Any, name: str, note: str | None) -> Any:
    """Add the parameter's name and description. What its own annotation says comes later, and so wins."""
    extras: list[Any] = []
    if typing.get_origin(annotation) is Annotated:
        annotation, *extras = typing.get_args(annotation)
    note = next((extra for extra in extras if isinstance(extra, str)), note)
    described = [Field(description=note)] if note else []
    return Annotated[annotation, *described, *extras, Field(alias=name)]


class _WithoutTitles(GenerateJsonSchema):
    """A title only repeats the name, at a cost in tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _self_contained(schema: dict[str, Any]) -> dict[str, Any]:
    """Put each definition in the place of its references, which most chat templates cannot follow."""
    definitions = schema.get("$defs", {})
    recursive: set[str] = set()

    def expand(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [expand(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        if not isinstance(node.get("$ref"), str):
            # Pydantic's `discriminator` points to definitions too, and says nothing that the choices do not.
            left_out = "discriminator" if "oneOf" in node else None
            return {key: expand(value, within) for key, value in node.items() if key != left_out}
        name = node["$ref"].rpartition("/")[2]
        if name in within:
            recursive.add(name)
            return node
        merged = {key: value for key, value in definitions[name].items() if key != "title"}
        merged.update((key, value) for key, value in node.items() if key != "$ref")
        return expand(merged, (*within, name))

    parameters = {
        "type": "object",
        "properties": expand(schema["properties"], ()),
        "required": schema.get("required", []),
    }
    if recursive:
        parameters["$defs"] = definitions
    return parameters
