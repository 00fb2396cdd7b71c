"""Carries over to the program what tests change around it: streams, patches, folder, environment and random seed."""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STANDARD = [(sys, "stdin"), (sys, "stdout"), (sys, "stderr"), (builtins, "input"), (builtins, "print")]
_ABSENT = object()


class Watcher:
    """On the side of the tests, finds what they have changed."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._originals = [getattr(module, name) for module, name in _STANDARD]
        self._last_patches: list[tuple[str, str, int]] = []
        self._last_state: dict[str, Any] = {}
        self.patchable_modules: list[str] = []
        self.program_names: tuple[str, ...] = ()
        self.topics: list[str] = []
        """The parts of the process's state that the tests seem to touch. Looking at each call takes time."""

    def changes(self) -> tuple[Any, ...] | None:
        """Return all patches that are in force and the state that has changed, or None if nothing is new."""
        patches = [
            (module.__name__, name, getattr(module, name))
            for (module, name), original in zip(_STANDARD, self._originals, strict=True)
            if getattr(module, name) is not original
        ]
        for module_name in self.patchable_modules:
            members = getattr(sys.modules.get(module_name), "__dict__", {})
            if module_name == "__main__":
                # Tests that share a file with the program patch its names there.
                mocks = [(name, members[name]) for name in self.program_names if _is_mock(members.get(name))]
                patches += [("program", name, value) for name, value in mocks]
            else:
                patches += [(module_name, name, value) for name, value in members.items() if self._is_patch(value)]
        state = [(topic, _STATE[topic][0]()) for topic in self.topics]
        changed = tuple((topic, value) for topic, value in state if self._last_state.get(topic) != value)
        identities = [(module_name, name, id(value)) for module_name, name, value in patches]
        if not changed and identities == self._last_patches:
            return None
        self._last_patches, self._last_state = identities, dict(state)
        return tuple(patches), changed

    def _is_patch(self, value: Any) -> bool:
        if type(value) is type(_set_environment):
            return value.__globals__ is self._namespace
        return _is_mock(value)


def _is_mock(value: Any) -> bool:
    return any(cls.__name__ == "NonCallableMock" for cls in type(value).__mro__)


class Follower:
    """On the side of the program, makes the same changes."""

    def __init__(self) -> None:
        self._originals: list[tuple[Any, str, Any]] = []

    def follow(self, patches: tuple[Any, ...], state: tuple[Any, ...]) -> None:
        while self._originals:
            module, name, original = self._originals.pop()
            if original is _ABSENT:
                delattr(module, name)
            else:
                setattr(module, name, original)
        for topic, value in state:
            _STATE[topic][1](value)
        for module_name, name, value in patches:
            __import__(module_name)
            module = sys.modules[module_name]
            self._originals.append((module, name, getattr(module, name, _ABSENT)))
            setattr(module, name, value)


def _set_environment(variables: tuple[tuple[str, str], ...]) -> None:
    os.environ.clear()
    os.environ.update(variables)


def _numpy_random_state() -> tuple[Any, ...]:
    name, keys, *rest = __import__("numpy").random.get_state()
    return name, tuple(keys.tolist()), *rest


def _warn(message: Any, category: Any = None, *_: Any, **__: Any) -> None:
    __import__("warnings").warn(message, category)


def _log(name: str, level: int, message: str) -> None:
    __import__("logging").getLogger(name).log(level, "%s", message)


def _send_logs_to(log: Any) -> None:
    logging = __import__("logging")
    handler = logging.Handler()
    handler.emit = lambda record: log(record.name, record.levelno, record.getMessage())
    logging.root.addHandler(handler)
    logging.root.setLevel(logging.DEBUG)


_STATE: dict[str, tuple[Any, Any]] = {
    "folder": (os.getcwd, os.chdir),
    "environment": (lambda: tuple(os.environ.items()), _set_environment),
    "arguments": (lambda: tuple(sys.argv), lambda arguments: setattr(sys, "argv", list(arguments))),
    "warnings": (lambda: _warn, lambda warn: setattr(__import__("warnings"), "warn", warn)),
    "logging": (lambda: _log, _send_logs_to),
    "recursion": (sys.getrecursionlimit, sys.setrecursionlimit),
    "random": (lambda: __import__("random").getstate(), lambda state: __import__("random").setstate(state)),
    "numpy.random": (_numpy_random_state, lambda state: __import__("numpy").random.set_state(state)),
}
"""How to read and how to set each part of a process's state."""
