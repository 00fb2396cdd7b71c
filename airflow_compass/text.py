"""Turns a file's bytes into text: UTF-8, what a byte-order mark names, or the encoding that the user names.

Nothing is guessed. The same bytes are valid in many legacy encodings, and a wrong guess would change a score.
"""

import codecs
import contextlib
import io
import re
from collections.abc import Iterator
from typing import IO, TextIO

from airflow_compass.errors import InputError

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NUL_IN_FIRST_LINE = re.compile(rb"[\r\n]*+[^\r\n\0]*+\0")
_HEAD_BYTES = 2**16
DOS_END_OF_FILE = "\x1a"
_SAVE_AS_UTF8 = "Save the file as UTF-8."


def decode(content: bytes, file: str, encoding: str | None = None, *, fix: str = _SAVE_AS_UTF8) -> str:
    """Return a file's whole text. The arguments and errors are those of `open_text`."""
    with open_text(io.BytesIO(content), file, encoding, fix=fix) as stream:
        return stream.read().rstrip(DOS_END_OF_FILE)


@contextlib.contextmanager
def open_text(
    content: IO[bytes], file: str, encoding: str | None = None, *, fix: str = _SAVE_AS_UTF8
) -> Iterator[TextIO]:
    """Open a file's bytes as a stream of text, in which every line ends in a bare newline.

    Args:
        content: The file, which is read from its start.
        file: The file's name, for messages.
        encoding: The encoding that the user named. A byte-order mark overrides it. Default: UTF-8.
        fix: The sentence that tells the user what to do about bytes that do not decode.

    Raises:
        InputError: The encoding is unknown, or the bytes do not decode. The message names the file and the line.
    """
    content.seek(0)
    head = content.read(_HEAD_BYTES)
    content.seek(0)
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), encoding)
    # UTF-16 without a mark can be valid UTF-8, with a NUL beside each Latin letter.
    if encoding is None and _NUL_IN_FIRST_LINE.match(head):
        raise InputError(f"{file}, line 1: this is not utf-8 text. It holds NUL bytes, as utf-16-le does. {fix}")
    encoding = encoding or "utf-8"
    try:
        stream = io.TextIOWrapper(content, encoding)
    except LookupError:
        raise InputError(f"{file}: {encoding!r} is no encoding. Use a name such as cp1252 or gb18030.") from None
    try:
        yield stream
    except UnicodeError:
        bytes_read = content.tell()
        content.seek(0)
        line = _first_undecodable_line(content.read(bytes_read), encoding)
        raise InputError(f"{file}, line {line}: this is not {encoding} text. {fix}") from None
    finally:
        # Closing the file is left to whoever opened it.
        stream.detach()


def mend_text(text: str) -> str:
    """Join the halves of each surrogate pair, as a stream may leave them, and turn a lone half into U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _first_undecodable_line(content: bytes, encoding: str) -> int:
    """Decode the content in one piece, since a stream's error gives a position within its last chunk only."""
    try:
        content.decode(encoding)
    except UnicodeDecodeError as error:
        text_before = error.object[: error.start].decode(encoding, "replace")
        return len(re.findall(r"\r\n?|\n", text_before)) + 1
    return 1
