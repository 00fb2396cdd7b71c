"""A spec file as plain data, with the line of each value."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from airflow_compass.errors import InputError, no_such_file
from airflow_compass.spec.validation import Place
from airflow_compass.text import decode

_MOST_VALUES = 200_000
_DEEPEST = 50
_FALSE_SPACE = re.compile(r"^[ -]*(?:\w+:)?[\xa0\u3000]", re.M)
# No schema types what stands under these keys, so YAML does.
_UNTYPED = ("options", "scorer", "pod")


@dataclass
class Document:
    name: str
    data: Any = None
    lines: dict[Place, int] = field(default_factory=dict)

    def where(self, place: Place) -> str:
        while place and place not in self.lines:
            place = place[:-1]
        return f"{self.name}, line {self.lines[place]}" if place else self.name


def read_document(path: Path) -> Document:
    document = Document(str(path))
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise no_such_file("The spec", path) from None
    except OSError as error:
        raise InputError(f"Cannot read the spec {path}: {error.strerror}.") from None
    text = decode(content, str(path))
    try:
        document.data = (_parse_json if path.suffix.lower() == ".json" else _parse_yaml)(text, document)
    except RecursionError:
        raise InputError(f"{path}: values are nested more than {_DEEPEST} deep.") from None
    return document


def _parse_json(content: str, document: Document) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys = [key for key, _ in pairs]
        if len(set(keys)) < len(keys):
            raise InputError(f"{document.name}: the key {max(keys, key=keys.count)!r} appears twice. Keep one.")
        return dict(pairs)

    try:
        return json.loads(content, object_pairs_hook=mapping)
    except ValueError as error:
        raise InputError(f"{document.name}: not valid JSON: {error}") from None


def _parse_yaml(content: str, document: Document) -> Any:
    hint = "Indent with spaces, and quote text that starts with a brace or holds ': '."
    if found := _FALSE_SPACE.search(content):
        number = content.count("\n", 0, found.end()) + 1
        hint = f"Line {number} has a no-break or full-width space. Type an ordinary one."
    try:
        loader = yaml.SafeLoader(content)
        root = loader.get_single_node()
        return None if root is None else _convert(loader, root, (), document)
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{document.name}{line}: not valid YAML: {error.problem}. {hint}") from None
    except yaml.reader.ReaderError as error:
        line = f", line {len(content[: error.position + 1].splitlines())}"
        raise InputError(f"{document.name}{line}: remove the control character U+{error.character:04X}.") from None


def _convert(loader: yaml.SafeLoader, node: yaml.Node, place: Place, document: Document) -> Any:
    document.lines.setdefault(place, node.start_mark.line + 1)
    if len(document.lines) > _MOST_VALUES or len(place) > _DEEPEST:
        raise InputError(f"{document.name}: a spec holds at most {_MOST_VALUES:,} values, nested {_DEEPEST} deep.")
    if isinstance(node, yaml.SequenceNode):
        return [_convert(loader, item, (*place, position), document) for position, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        return _convert_mapping(loader, node, place, document)
    kind = node.tag.rpartition(":")[2]
    if kind == "null" or (kind in ("bool", "int", "float") and any(key in _UNTYPED for key in place)):
        return loader.construct_object(node)
    # Left as written for the schema to type: YAML would make `revision: 1.10` and `1.1` one revision.
    return node.value


def _convert_mapping(loader: yaml.SafeLoader, node: yaml.MappingNode, place: Place, document: Document) -> Any:
    seen = set()
    for key, _ in node.value:
        where = f"{document.name}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{where}: a key must be a word. Quote text that starts with a brace.")
        if key.value in seen:
            raise InputError(f"{where}: the key {key.value!r} appears twice. Keep one.")
        seen.add(key.value)
    merged = yaml.MappingNode(node.tag, list(node.value))
    loader.flatten_mapping(merged)
    mapping = {}
    for key, value in merged.value:
        document.lines[(*place, key.value)] = key.start_mark.line + 1
        mapping[key.value] = _convert(loader, value, (*place, key.value), document)
    return mapping
