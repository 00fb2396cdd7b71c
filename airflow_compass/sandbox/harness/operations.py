"""What one side does to its own objects when the other side acts on their stand-ins."""

from __future__ import annotations

import operator

from .values import fields_of, load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _special(target: Any, name: str, *arguments: Any) -> Any:
    # Python looks special methods up on the type, and so does this.
    method = next((vars(cls)[name] for cls in type(target).__mro__ if name in vars(cls)), None)
    if method is None:
        raise TypeError(f"{type(target).__name__!r} object has no {name}")
    bound = method.__get__(target, type(target)) if hasattr(type(method), "__get__") else method
    return bound(*arguments)


def _await(awaitable: Any) -> Any:
    async def wait() -> Any:
        return await awaitable

    if not _RUNNER:
        _RUNNER.append(load("asyncio.Runner")())
    return _RUNNER[0].run(wait())


_RUNNER: list[Any] = []
"""The one event loop in which all awaitables run, once there is one."""


def _equal(first: Any, second: Any) -> bool:
    """Compare two objects by their own `==`, unless that also holds for a twin with other content."""
    if not first == second:  # noqa: SIM201
        return False
    try:
        twin = object.__new__(type(first))
        fields = fields_of(first)
        for name in fields:
            object.__setattr__(twin, name, object())
        is_empty_dataclass = not fields and getattr(first, "__dataclass_fields__", None) == {}
        return is_empty_dataclass or not twin == second  # noqa: SIM201
    except Exception:
        return True


def _plain(value: Any) -> Any:
    """Return the plain value that an object stands for, if it is a number or a collection, or else None."""
    import numbers
    from collections import UserList, UserString, abc

    forms: list[tuple[Any, Any]] = [(abc.Mapping, dict), (abc.Set, set), (UserList, list), (UserString, str)]
    forms += [(numbers.Integral, int), (numbers.Number, float)]
    return next((convert(value) for cls, convert in forms if isinstance(value, cls)), None)


def _parameters(function: Any) -> tuple[Any, ...]:
    """Return the name and the kind of each parameter, and its default if it has one."""
    return tuple(
        (name, int(parameter.kind), () if parameter.default is parameter.empty else (parameter.default,))
        for name, parameter in load("inspect.signature")(function).parameters.items()
    )


OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda target, arguments, keywords: target(*arguments, **dict(keywords)),
    "special": _special,
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "getitem": operator.getitem,
    "dir": dir,
    "vars": vars,
    "copy": lambda value: load("copy.copy")(value),
    "deepcopy": lambda value: load("copy.deepcopy")(value),
    "await": _await,
    "equal": _equal,
    "parameters": _parameters,
    "plain": _plain,
}
