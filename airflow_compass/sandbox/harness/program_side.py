"""The process that runs the program. It never holds the tests, nor the descriptor on which the verdict is given."""

from __future__ import annotations

import os
import sys

from .link import Link
from .operations import OPERATIONS
from .surroundings import Follower

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


class ProgramLink(Link):
    """Does whatever the tests ask."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._module = sys.modules["program"] = type(sys)("program")
        super().__init__(incoming, outgoing, vars(self._module), is_tests=False)
        self._follower = Follower()

    def perform(self, operation: str, arguments: list[Any]) -> Any:
        if operation in OPERATIONS:
            return OPERATIONS[operation](*arguments)
        return getattr(self, f"_{operation}")(*arguments)

    def adopt(self, surroundings: tuple[Any, ...]) -> None:
        self._follower.follow(*surroundings)

    def give_up(self, error: BaseException | None) -> NoReturn:
        if error is not None:
            os.write(2, f"\n{type(error).__name__}: {error}\n".encode(errors="replace"))
        os._exit(1)

    def _define(self, definitions: tuple[str, ...], shared_classes: tuple[str, ...]) -> None:
        """Run imports and definitions of the row. Those that need something that only the tests have are left out."""
        self.codec.shared_classes = shared_classes
        for definition in definitions:
            try:
                exec(compile(definition, "program", "exec", dont_inherit=True), vars(self._module))
            except Exception:
                continue

    def _run(self, variables: tuple[tuple[str, Any], ...], parts: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
        """Run the program. Returns its module, and the names in it."""
        vars(self._module).update(variables)
        for part in parts:
            exec(compile(part, "program", "exec", dont_inherit=True), vars(self._module))
        return self._module, tuple(vars(self._module))
