"""Writing a JSON file that is too large to encode at once. The library's encoder does it a batch at a time."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import IO, Any

from airflow_compass.opencompass.json_files import encode_json
from airflow_compass.store import Location

# Few enough for a batch's text to stay in the processor's cache.
_BATCH_SIZE = 25


class JsonStream:
    """Appends items to the last list or object of a JSON document. In an object, their keys are "0", "1" and so on.

    Each batch is encoded as the whole document with only those items in it. The text before the items is written
    only for the first batch, and the closing brackets only after the last.
    """

    def __init__(self, stream: IO[bytes], start: list[Any] | dict[str, Any], fields: Mapping[str, Any] | None) -> None:
        self._stream = stream
        self._fields = fields
        self._batch = start.copy()
        self._count = 0
        self._opening_length = self._encode([]).rindex(b"[") + 1
        self._closing_length = len("\n}") if fields is None else len("\n    }\n}")
        self._closing: bytes | None = None
        """The brackets that end the document, once its first batch is written."""

    def add(self, item: Any) -> None:
        if isinstance(self._batch, dict):
            self._batch[str(self._count)] = item
        else:
            self._batch.append(item)
        self._count += 1
        if len(self._batch) >= _BATCH_SIZE:
            self._write_batch()

    def finish(self) -> None:
        if self._closing is None:
            self._stream.write(self._encode(self._batch))
            return
        if self._batch:
            self._write_batch()
        self._stream.write(self._closing)

    def _write_batch(self) -> None:
        text = memoryview(self._encode(self._batch))
        if self._closing is None:
            self._closing = bytes(text[-self._closing_length :])
        else:
            self._stream.write(b",")
            text = text[self._opening_length :]
        self._stream.write(text[: -self._closing_length])
        self._batch.clear()

    def _encode(self, items: Any) -> bytes:
        return encode_json(items if self._fields is None else {**self._fields, "details": items})


@contextlib.contextmanager
def streaming_json(
    file: Location, start: list[Any] | dict[str, Any], *, fields: Mapping[str, Any] | None = None
) -> Iterator[JsonStream]:
    """Write a file item by item. It appears only when the block ends without an error.

    Args:
        file: The file to write.
        start: The list or object that the items are added to, with whatever comes before them.
        fields: If given, the file is an object with these fields, and the items follow under the key "details".
    """
    with file.writing() as stream:
        items = JsonStream(stream, start, fields)
        yield items
        items.finish()
