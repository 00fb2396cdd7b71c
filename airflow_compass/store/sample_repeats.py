"""Storing a long sample's text once, although its row, rotations, wordings and contexts repeat its question."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import from_json, to_json

from airflow_compass.records.requests import TextPiece
from airflow_compass.store.text_pieces import cut_into_pieces, join_pieces

_MIN_LINE_BYTES = 2**13
"""Within a shorter line, gzip finds the repeats."""
_MIN_TEXT_CHARACTERS = 256
_FIELDS_THAT_REPEAT = ("contexts", "row", "rotations", "wordings")
_REPEATS = "repeats"
"""The field that lists the path and the pieces of each text that was taken out."""

_Path = tuple[str | int, ...]


def without_repeats(line: bytes) -> bytes:
    """Return a sample's line with references in place of the long texts that its messages hold already."""
    if len(line) < _MIN_LINE_BYTES:
        return line
    fields = from_json(line)
    sources = _message_texts(fields)
    repeats = []
    for name in _FIELDS_THAT_REPEAT:
        for path, text in _long_texts(fields.get(name), (name,)):
            pieces = _as_slice(text, sources) or cut_into_pieces(text, sources)
            if pieces != [text]:
                repeats.append((path, pieces))
    if not repeats:
        return line
    for path, _ in repeats:
        _put(fields, path, None)
    return to_json(fields | {_REPEATS: repeats})


def restore_repeats(fields: dict[str, Any]) -> None:
    """Put back into a parsed line what `without_repeats` took out."""
    if _REPEATS in fields:
        sources = _message_texts(fields)
        for path, pieces in fields.pop(_REPEATS):
            _put(fields, path, join_pieces(pieces, sources))


def _message_texts(fields: dict[str, Any]) -> list[str]:
    return [message["content"] for turn in (fields["question"], *fields.get("later_turns", ())) for message in turn]


def _long_texts(value: Any, path: _Path) -> Iterator[tuple[_Path, str]]:
    if isinstance(value, str) and len(value) >= _MIN_TEXT_CHARACTERS:
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _long_texts(item, (*path, key))


def _as_slice(text: str, sources: Sequence[str]) -> list[TextPiece] | None:
    """Find a cell in the message that was made of it, where it may have lost the white space around it."""
    stripped = text.strip()
    before = text[: len(text) - len(text.lstrip())]
    for number, source in enumerate(sources):
        if stripped and (start := source.find(stripped)) >= 0:
            return [before, (number, start, start + len(stripped)), text[len(before) + len(stripped) :]]
    return None


def _put(fields: Any, path: Sequence[str | int], value: str | None) -> None:
    for key in path[:-1]:
        fields = fields[key]
    fields[path[-1]] = value
