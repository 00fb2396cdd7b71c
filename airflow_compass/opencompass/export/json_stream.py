"""JSON indented by four, written a batch at a time. The standard library would indent in Python, ten times slower."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic_core import to_json

from airflow_compass.store import Location

_BATCH = 100

Add = Callable[[Any], None]


def write_json(file: Location, content: Any) -> None:
    with file.writing() as stream:
        stream.write(to_json(content, indent=4))


@contextlib.contextmanager
def json_items(
    file: Location, *, head: Mapping[str, Any] | None = None, numbered: Mapping[str, Any] | None = None
) -> Iterator[Add]:
    """Yields what adds an item to a list, or under its number to the object `numbered`.

    That is the whole file, or its key "details" after those of `head`.
    """

    def dumped(items: Any, before: Mapping[str, Any] | None) -> bytes:
        return to_json(items if before is None else {**before, "details": items}, indent=4)

    opening, closing = (1, 2) if head is None else (len('{\n    "details": ['), len("\n    ]\n}"))
    batch: list[Any] = []
    written = 0
    end = b""

    def flush() -> None:
        nonlocal written, end
        items = batch if numbered is None else {str(written + at): item for at, item in enumerate(batch)}
        if written:
            text = dumped(items, None if head is None else {})
            stream.write(b",")
        else:
            text = dumped({**numbered, **items} if isinstance(items, dict) and numbered else items, head)
        stream.write(memoryview(text)[opening * bool(written) : -closing])
        written, end = written + len(batch), text[-closing:]
        batch.clear()

    def add(item: Any) -> None:
        batch.append(item)
        if len(batch) == _BATCH:
            flush()

    with file.writing() as stream:
        yield add
        if batch or not written:
            flush()
        stream.write(end)
