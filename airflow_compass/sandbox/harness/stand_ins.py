"""Stand-ins for the other side's objects and classes, which pass on to it what is done with them.

On the side of the tests, a stand-in never lets the program compare itself with a plain value, since it could say
that it is equal, or close, to anything.
"""

from __future__ import annotations

import operator

from . import values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Ask = Callable[..., Any]

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
)
_BINARY = {f"__{prefix}{name}__" for name in _ARITHMETIC for prefix in ("", "r", "i")}
_BINARY |= {f"__{name}__" for name in _COMPARISONS}
_OTHERS = (
    "call repr str format bytes hash bool len iter next reversed getitem setitem delitem contains enter exit "
    "int float complex index round trunc floor ceil abs neg pos invert fspath copy aiter anext aenter aexit await"
)
SPECIAL_METHODS = frozenset({*_BINARY, *(f"__{name}__" for name in _OTHERS.split())})
READABLE_SPECIALS = ("__name__", "__qualname__", "__doc__")
# With these, tests hand a result the value that they expect of it.
_PREDICATES = ("__contains__", "startswith", "endswith", "issubset", "issuperset", "isdisjoint", "equals")
# Classes that tests ask about with isinstance, and that cannot be subclassed.
_SEALED = {"builtins.generator": "types.GeneratorType", "re.Match": "re.Match"}
# What leads from an object of the tests to their variables.
_INTERNALS = ("builtins.frame", "builtins.code", "builtins.traceback", "builtins.module", "builtins.cell")


def describe(cls: type) -> tuple[list[str], list[str] | None]:
    """Return the names that a class defines itself, and its fields if it is a dataclass."""
    names = [name for name, member in vars(cls).items() if isinstance(name, str) and member is not None]
    fields = getattr(cls, "__dataclass_fields__", None)
    return names, None if fields is None else list(fields)


def make_error(cls: type[BaseException], arguments: tuple[Any, ...], fields: list[tuple[str, Any]]) -> BaseException:
    if cls.__module__ == "builtins":
        error = cls(*arguments)
    else:
        error = cls.__new__(cls)
        error.args = arguments
    if type(cls) is not ClassStandIn:
        vars(error).update(field for field in fields if not field[0].startswith("_"))
    return error


class ClassStandIn(type):
    """The type of the stand-in for a class."""

    _ask: Ask

    def __call__(cls, /, *arguments: Any, **keywords: Any) -> Any:
        return cls._ask("call", cls, arguments, tuple(keywords.items()))

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") and name != "__members__":
            raise AttributeError(name)
        return cls._ask("getattr", cls, name)

    def __setattr__(cls, name: str, value: Any) -> None:
        cls._ask("setattr", cls, name, value)

    def __delattr__(cls, name: str) -> None:
        cls._ask("delattr", cls, name)

    def __iter__(cls) -> Any:
        return iter(cls._ask("special", cls, "__iter__"))

    def __len__(cls) -> Any:
        return cls._ask("special", cls, "__len__")

    def __bool__(cls) -> bool:
        return True

    def __getitem__(cls, key: Any) -> Any:
        return cls._ask("getitem", cls, key)


class _Forwarded:
    """An attribute that a subclass of a plain type overrides."""

    def __init__(self, ask: Ask, name: str) -> None:
        self._ask, self._name = ask, name

    def __get__(self, instance: Any, owner: type) -> Any:
        return self._ask("getattr", owner if instance is None else instance, self._name)


class _Signature:
    """The `__signature__` of a function's stand-in, which `inspect` reads."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return None
        parameter = values.load("inspect.Parameter")
        parameters = [
            parameter(name, kind, default=default[0] if default else parameter.empty)
            for name, kind, default in self._ask("parameters", instance)
        ]
        return values.load("inspect.Signature")(parameters)


class Factory:
    """Makes the stand-ins of one side.

    Attributes:
        is_tests: Whether this is the side of the tests.
        tested_classes: The names of the classes that the tests use by name, and so mean to test.
    """

    def __init__(self, ask: Ask, *, is_tests: bool) -> None:
        self._ask, self.is_tests = ask, is_tests
        self.tested_classes: Iterable[str] = ()

    def check_lendable(self, value: Any) -> None:
        if self.is_tests and values.name_of(type(value)) in _INTERNALS:
            raise TypeError(f"the tests cannot hand a {type(value).__name__} to the program")

    def make_object(self, cls: Any) -> Any:
        if type(cls) is not ClassStandIn:
            # A bare object(), as is used for a sentinel.
            return object()
        return object.__new__(cls)  # type: ignore[arg-type]

    def make_class(self, module: str, name: str, bases: list[type], names: list[str], fields: list[str] | None) -> type:
        bases = [base for base in bases if base is not object]
        is_trusted = not self.is_tests or name in self.tested_classes
        plain_base = next((cls for base in bases for cls in base.__mro__ if _is_plain_class(cls)), None)
        members = self._common_members(is_trusted)
        members |= {"__module__": module, "_ask": staticmethod(self._ask)}
        for member in names:
            if plain_base is None or (
                member in ("__repr__", "__str__", "__format__") or not hasattr(plain_base, member)
            ):
                is_forwarded = is_trusted or member not in _PREDICATES
            else:
                # Otherwise a subclass of a plain type behaves as that type does.
                is_forwarded = is_trusted and member.strip("_") not in _COMPARISONS and member != "__hash__"
                if is_forwarded and not member.startswith("_"):
                    members[member] = _Forwarded(self._ask, member)
            if is_forwarded and member in SPECIAL_METHODS:
                members[member] = self._special_method(member)
        if "__eq__" in members and "__hash__" not in members:
            members["__hash__"] = None
        if sealed := _SEALED.get(f"{module}.{name}"):
            members["__class__"] = property(lambda _: values.load(sealed))
        if fields is not None:
            members["__dataclass_fields__"] = values.load("dataclasses.make_dataclass")(
                name, fields
            ).__dataclass_fields__
        if "__call__" in members and self.is_tests:
            members["__signature__"] = _Signature(self._ask)
        if "__await__" in members:
            members |= self._coroutine_members()
        return ClassStandIn(name, tuple(bases), members)

    def _common_members(self, is_trusted: bool) -> dict[str, Any]:
        ask = self._ask

        def get(stand_in: Any, name: str) -> Any:
            is_special = name.startswith("__") and name.endswith("__") and name not in READABLE_SPECIALS
            if is_special or (name in _PREDICATES and not is_trusted):
                raise AttributeError(f"{type(stand_in).__name__!r} object has no attribute {name!r}")
            return ask("getattr", stand_in, name)

        def put(stand_in: Any, name: str, value: Any) -> None:
            if isinstance(stand_in, BaseException) and hasattr(BaseException, name):
                BaseException.__setattr__(stand_in, name, value)
            else:
                ask("setattr", stand_in, name, value)

        return {
            "__getattr__": get,
            "__setattr__": put,
            "__delattr__": lambda stand_in, name: ask("delattr", stand_in, name),
            "__dir__": lambda stand_in: ask("dir", stand_in),
            "__dict__": property(lambda stand_in: ask("vars", stand_in)),
            "__doc__": property(lambda stand_in: ask("getattr", stand_in, "__doc__")),
            "__copy__": lambda stand_in: ask("copy", stand_in),
            "__deepcopy__": lambda stand_in, _: ask("deepcopy", stand_in),
        }

    def _special_method(self, name: str) -> Callable[..., Any]:
        ask = self._ask
        if name == "__call__":
            return lambda stand_in, /, *arguments, **keywords: ask("call", stand_in, arguments, tuple(keywords.items()))
        if name in ("__exit__", "__aexit__"):
            return lambda stand_in, cls, error, _: ask("special", stand_in, name, cls, error, None)
        if name == "__await__":
            return lambda stand_in: self._await(stand_in)
        if name in _BINARY and self.is_tests:
            return lambda stand_in, other: self._operate(name, stand_in, other)
        return lambda stand_in, *arguments: ask("special", stand_in, name, *arguments)

    def _await(self, stand_in: Any) -> Any:
        yield from ()
        return self._ask("await", stand_in)

    def _coroutine_members(self) -> dict[str, Any]:
        """Return the methods by which asyncio knows a coroutine. The other side runs it to its end in one step."""

        def send(stand_in: Any, _: Any) -> None:
            raise StopIteration(self._ask("await", stand_in))

        def throw(_: Any, error: BaseException) -> None:
            raise error

        return {"send": send, "throw": throw, "close": lambda _: None}

    def _operate(self, name: str, stand_in: Any, other: Any) -> Any:
        """Apply an operator to one of the program's objects, for the tests."""
        if is_stand_in(other) and values.kind_of(type(other)) is None:
            if name in ("__eq__", "__ne__"):
                is_equal = stand_in is other or self._ask("equal", stand_in, other) is True
                return is_equal == (name == "__eq__")
            return self._ask("special", stand_in, name, other)
        operation = name.strip("_")
        if operation not in (*_COMPARISONS, "sub", "rsub", "isub", "xor", "rxor", "ixor"):
            result = self._ask("special", stand_in, name, other)
            if is_stand_in(result) or type(stand_in).__name__ in self.tested_classes:
                return result
        plain = self._ask("plain", stand_in)
        if is_stand_in(plain) or plain is None:
            return NotImplemented
        if operation in (*_COMPARISONS, *_ARITHMETIC):
            return getattr(operator, name)(plain, other)
        operands = (other, plain) if operation.startswith("r") else (plain, other)
        return getattr(operator, f"__{operation[1:]}__")(*operands)


def is_stand_in(value: Any) -> bool:
    return type(type(value)) is ClassStandIn


def _is_plain_class(cls: type) -> bool:
    return type(cls) is not ClassStandIn and cls is not object and not issubclass(cls, BaseException)
