"""Writing a text as references to other texts, and what lies between them."""

import re
from collections.abc import Iterable, Sequence

from airflow_compass.records import IMAGE_MARK
from airflow_compass.records.requests import TextPiece

_MIN_MATCH_CHARACTERS = 16
_MAX_MISSES = 8
"""Each search that fails reads the whole text. So a source is given up after this many of its lines in a row."""
_LINE = re.compile(rf"[^\s{IMAGE_MARK}](?:[^\r\n{IMAGE_MARK}]*[^\s{IMAGE_MARK}])?")

_Match = tuple[int, int, int, int]
"""Where a match starts and ends in the text, the number of its source, and where it starts in that."""


def cut_into_pieces(text: str, sources: Sequence[str]) -> list[TextPiece]:
    """Return pieces from which `join_pieces` makes the text again. It is quickest if the sources come in its order."""
    pieces: list[TextPiece] = []
    covered = 0
    for position, end, number, offset in sorted(_matches(text, sources)):
        if end <= covered:
            continue
        if position > covered:
            pieces.append(text[covered:position])
        start, stop = offset + max(covered - position, 0), offset + end - position
        pieces.append(number if stop - start == len(sources[number]) else (number, start, stop))
        covered = end
    if covered < len(text):
        pieces.append(text[covered:])
    return pieces


def join_pieces(pieces: Iterable[TextPiece], sources: Sequence[str]) -> str:
    """Put a text together. Raises `IndexError` if a piece refers to a source that is not there."""
    texts = []
    for piece in pieces:
        if isinstance(piece, str):
            texts.append(piece)
        elif isinstance(piece, int):
            texts.append(sources[piece])
        else:
            number, start, stop = piece
            texts.append(sources[number][start:stop])
    return "".join(texts)


def _matches(text: str, sources: Sequence[str]) -> list[_Match]:
    matches: list[_Match] = []
    cursor = 0
    for number, source in enumerate(sources):
        if len(source) < _MIN_MATCH_CHARACTERS:
            continue
        position = _find(text, source, cursor)
        if position >= 0:
            cursor = position + len(source)
            matches.append((position, cursor, number, 0))
        elif parts := _matches_in_part(text, source, number, cursor):
            matches += parts
            cursor = parts[-1][1]
    return matches


def _matches_in_part(text: str, source: str, number: int, cursor: int) -> list[_Match]:
    """Find what is left of a source that a chat template has stripped, or changed at its line breaks or images."""
    stripped = source.strip()
    if _MIN_MATCH_CHARACTERS <= len(stripped) < len(source) and (position := _find(text, stripped, cursor)) >= 0:
        return [(position, position + len(stripped), number, len(source) - len(source.lstrip()))]
    matches = []
    misses = 0
    for line in _LINE.finditer(source):
        if not _MIN_MATCH_CHARACTERS <= len(line[0]) < len(stripped):
            continue
        position = _find(text, line[0], cursor)
        if position >= 0:
            cursor, misses = position + len(line[0]), 0
            matches.append((position, cursor, number, line.start()))
        elif (misses := misses + 1) == _MAX_MISSES:
            break
    return matches


def _find(text: str, part: str, cursor: int) -> int:
    # Most parts follow the last one at once, and `find` takes long to prepare for a long one.
    position = text.find(part[:_MIN_MATCH_CHARACTERS], cursor)
    if position >= 0 and text.startswith(part, position):
        return position
    if position >= 0:
        position = text.find(part, position)
    return position if position >= 0 else text.find(part, 0, cursor + len(part))
