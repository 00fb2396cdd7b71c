"""The line between the tests and the program. Each side asks the other to act on the objects that it has lent."""

from __future__ import annotations

import io
import os
from _pickle import Unpickler, dumps
from _thread import RLock

from .codec import Codec
from .stand_ins import Factory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_SIZE_BYTES = 8


class _DataUnpickler(Unpickler):
    """Builds only atoms and built-in containers, and so runs nothing."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise TypeError("not data")


class Link:
    """One end of the line. While it waits for an answer, it serves the other end's requests, such as callbacks."""

    def __init__(self, incoming: int, outgoing: int, namespace: dict[str, Any], *, is_tests: bool) -> None:
        self._incoming, self._outgoing = os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb")
        self._lock = RLock()
        self.factory = Factory(self.ask, is_tests=is_tests)
        self.codec = Codec(namespace, self.factory, first_handle=int(is_tests))

    def ask(self, operation: str, *arguments: Any) -> Any:
        """Have the other side perform an operation. Returns its result, or raises its error."""
        with self._lock:
            self._send(operation, list(arguments))
            outcome, (value,) = self.serve()
        if outcome == "raised":
            raise self.screen(value, operation, arguments)
        return value

    def serve(self) -> tuple[str, list[Any]]:
        """Serve requests until an answer comes."""
        while True:
            operation, items = self._receive()
            if operation in ("returned", "raised"):
                return operation, items
            try:
                outcome, items = "returned", [self.perform(operation, items)]
            except BaseException as error:
                outcome, items = "raised", [error]
            self._send(outcome, items)

    def perform(self, operation: str, arguments: list[Any]) -> Any:
        """Do what the other side asks."""
        raise NotImplementedError

    def screen(self, error: Any, operation: str, arguments: tuple[Any, ...]) -> BaseException:
        """Return the error to raise for one that the other side has raised."""
        return error  # type: ignore[no-any-return]

    def surroundings(self) -> tuple[Any, ...] | None:
        """Return what the other side should know of this process's state, if that has changed."""
        return None

    def adopt(self, surroundings: tuple[Any, ...]) -> None:
        """Take on the state of the other side."""

    def give_up(self, error: BaseException | None) -> NoReturn:
        """End the process, because the line is closed (None) or a message could not be made or read."""
        raise NotImplementedError

    def _send(self, operation: str, items: list[Any]) -> None:
        try:
            items.append(self.surroundings())
            data = dumps((operation, self.codec.pack(items)))
            self._outgoing.write(len(data).to_bytes(_SIZE_BYTES) + data)
            self._outgoing.flush()
        except BrokenPipeError:
            self.give_up(None)
        except Exception as error:
            self.give_up(error)

    def _receive(self) -> tuple[str, list[Any]]:
        header = self._incoming.read(_SIZE_BYTES)
        if not header:
            self.give_up(None)
        try:
            operation, message = _DataUnpickler(io.BytesIO(self._incoming.read(int.from_bytes(header)))).load()
            *items, surroundings = self.codec.unpack(message)
            if surroundings is not None:
                self.adopt(surroundings)
            if type(operation) is not str or (operation in ("returned", "raised") and len(items) != 1):
                raise TypeError("not a message")
        except BaseException as error:
            # Raising it would let a test that expects an error pass.
            self.give_up(error)
        return operation, items
