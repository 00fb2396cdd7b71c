"""JSON Lines, and JSON files that hold a list of objects."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from airflow_compass.datasets.rows import MOST_ROWS, Row, too_many_rows
from airflow_compass.errors import InputError

DEEPEST = 100

_BLANKS = re.compile(r"[\s\ufeff]*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def json_rows(text: str, file: str) -> list[Row]:
    """Endings mislead, so the content decides: one list, or objects one after another."""
    values = list(itertools.islice(_values(text, file), MOST_ROWS + 1))
    if len(values) == 1 and (items := _items(values[0][1], file)) is not None:
        values = [(f"item {number}", item) for number, item in enumerate(items, 1)]
    if len(values) > MOST_ROWS:
        raise too_many_rows(file)
    rows = []
    for place, value in values:
        if not isinstance(value, dict):
            raise InputError(f"{file}, {place}: expected an object with a key for each column, not {value!r:.60}.")
        rows.append(Row(value, file, place))
    return rows


def _items(whole: Any, file: str) -> list[Any] | None:
    """The rows in a file's only value, in the shapes that people and pandas write. None if it is itself a row."""
    if isinstance(whole, list):
        return whole
    if not isinstance(whole, dict) or not whole or not file.lower().removesuffix(".gz").endswith(".json"):
        return None
    parts = list(whole.values())
    if len(lists := [key for key, part in whole.items() if _is_rows(part) and len(part) > 1]) > 1:
        raise InputError(f"{file}: {lists[0]!r} and {lists[1]!r} both hold rows. Give each a file of its own.")
    if lists or (len(parts) == 1 and _is_rows(parts[0])):
        return list(whole[lists[0]] if lists else parts[0])
    if all(isinstance(part, dict) for part in parts):
        by_column = not all(map(str.isdigit, whole)) and all(key.isdigit() for part in parts for key in part)
        numbers = dict.fromkeys(key for part in parts for key in part)
        return [{name: part.get(key) for name, part in whole.items()} for key in numbers] if by_column else parts
    if not all(isinstance(part, list) for part in parts):
        return None
    try:
        if whole.keys() - {"index"} == {"columns", "data"}:
            return [_object(list(zip(whole["columns"], cells, strict=True))) for cells in whole["data"]]
        return [dict(zip(whole, cells, strict=True)) for cells in zip(*parts, strict=True)]
    except (ValueError, TypeError):
        raise InputError(f"{file}: its lists do not make a table. Write one object for each row.") from None


def _is_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _values(text: str, file: str) -> Iterator[tuple[str, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=lambda name: None if name == "NaN" else name)
    start, line = 0, 1
    while (after_blanks := _skip_blanks(text, start)) < len(text):
        line += text.count("\n", start, after_blanks)
        try:
            value, start = decoder.raw_decode(text, after_blanks)
            if text.count("[", after_blanks, start) + text.count("{", after_blanks, start) > DEEPEST:
                _check_depth(value, DEEPEST)
            if _SURROGATE_ESCAPE.search(text, after_blanks, start):
                json.dumps(value, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            raise InputError(
                f"{file}, line {error.lineno}: not valid JSON: {error.msg} (column {error.colno})."
            ) from None
        except RecursionError:
            raise InputError(f"{file}, line {line}: values are nested more than {DEEPEST} deep.") from None
        except UnicodeEncodeError:
            raise InputError(f"{file}, line {line}: a \\u escape is half of a character. Mend or remove it.") from None
        except ValueError as error:
            raise InputError(f"{file}, line {line}: {error}") from None
        yield f"line {line}", value
        line += text.count("\n", after_blanks, start)


def _skip_blanks(text: str, start: int) -> int:
    blanks = _BLANKS.match(text, start)
    return blanks.end() if blanks else start


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(keys, key=keys.count)!r} appears twice. Keep one.")
    return values


def _check_depth(value: Any, left: int) -> None:
    if left < 0:
        raise RecursionError
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_depth(item, left - 1)
