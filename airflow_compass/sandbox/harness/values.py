"""The types whose values are copied between the tests and the program, and how each is taken apart and rebuilt.

Types are listed by name, so that none is imported until a value of it comes by.
"""

from __future__ import annotations

import sys
from _pickle import dumps
from operator import is_

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

ATOMS = frozenset({type(None), bool, int, float, str, bytes})
SUBCLASSABLE = (int, float, complex, str, bytes, tuple, frozenset)


def name_of(cls: type) -> str:
    """Return a class's name after that of its top-level package, which moves less between versions than its module."""
    return f"{str(cls.__module__).partition('.')[0]}.{cls.__name__}"


def load(name: str) -> Any:
    """Import a name of the form that `name_of` gives."""
    package, _, attribute = name.partition(".")
    return getattr(__import__(package), attribute)


def _fields(names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names.split()]


def _as_text(value: object) -> list[str]:
    return [str(value)]


def _split_index(index: Any) -> list[Any]:
    return [tuple(index), str(index.dtype), tuple(index.names)]


def _build_index(labels: tuple[Any, ...], dtype: str, names: tuple[Any, ...]) -> Any:
    if len(names) > 1:
        return load("pandas.MultiIndex").from_tuples(labels, names=names)
    return load("pandas.Index")(list(labels), dtype=dtype, name=names[0])


FIXED: dict[str, Callable[[Any], list[Any]]] = {
    "builtins.int": lambda value: [int.__int__(value)],
    "builtins.float": lambda value: [float.__float__(value)],
    "builtins.str": lambda value: [str.__str__(value)],
    "builtins.bytes": lambda value: [bytes.__bytes__(value)],
    "builtins.complex": _fields("real imag"),
    "builtins.tuple": lambda value: list(tuple.__iter__(value)),
    "builtins.frozenset": lambda value: list(frozenset.__iter__(value)),
    "builtins.range": _fields("start stop step"),
    "builtins.slice": _fields("start stop step"),
    "builtins.ellipsis": lambda _: [],
    "builtins.NotImplementedType": lambda _: [],
    "builtins.dict_keys": list,
    "builtins.dict_values": list,
    "builtins.dict_items": list,
    "decimal.Decimal": _as_text,
    "fractions.Fraction": _fields("numerator denominator"),
    "datetime.date": _fields("year month day"),
    "datetime.time": _fields("hour minute second microsecond tzinfo"),
    "datetime.datetime": _fields("year month day hour minute second microsecond tzinfo"),
    "datetime.timedelta": _fields("days seconds microseconds"),
    "datetime.timezone": lambda zone: list(zone.__getinitargs__()),
    "zoneinfo.ZoneInfo": _fields("key"),
    "pathlib.PosixPath": _as_text,
    "pathlib.PurePosixPath": _as_text,
    "uuid.UUID": _as_text,
    "ipaddress.IPv4Address": _as_text,
    "ipaddress.IPv6Address": _as_text,
    "re.Pattern": _fields("pattern flags"),
    "numpy.generic": lambda value: [value.dtype.str, value.tobytes()],
    "pandas.Index": _split_index,
    "pandas.Timestamp": _as_text,
    "pandas.Timedelta": _as_text,
    "pandas.NAType": lambda _: [],
    "pandas.NaTType": lambda _: [],
}
"""For each immutable type, what gives the parts of a value. They are its constructor's arguments, except as below."""

_BUILDERS: dict[str, Callable[..., Any]] = {
    "builtins.tuple": lambda *items: items,
    "builtins.frozenset": lambda *items: frozenset(items),
    "builtins.ellipsis": lambda: ...,
    "builtins.NotImplementedType": lambda: NotImplemented,
    "builtins.dict_keys": lambda *keys: dict.fromkeys(keys).keys(),
    "builtins.dict_values": lambda *items: dict(enumerate(items)).values(),
    "builtins.dict_items": lambda *pairs: dict(pairs).items(),
    "re.Pattern": lambda pattern, flags: load("re.compile")(pattern, flags),
    "numpy.generic": lambda dtype, content: load("numpy.frombuffer")(content, dtype)[0],
    "pandas.Index": _build_index,
    "pandas.NAType": lambda: load("pandas.NA"),
    "pandas.NaTType": lambda: load("pandas.NaT"),
}


def build(kind: str, parts: list[Any]) -> Any:
    """Rebuild an immutable value."""
    if kind not in FIXED:
        raise TypeError(f"{kind} cannot be copied")
    return (_BUILDERS.get(kind) or load(kind))(*parts)


class Mutable:
    """How to copy a type whose values can change. A copy is made empty and then filled, which allows for cycles."""

    fill_order = 1
    """Instances are filled first, since their hashes may depend on their fields, and sets and dicts last."""

    def __init__(self, name: str) -> None:
        self.name = name

    def make(self, cls: type | None, parts: list[Any]) -> Any:
        """Return an empty value of this type or of its subclass `cls`. Of the parts, only atoms are usable yet."""
        base = load(self.name)
        return base.__new__(cls or base)

    def read(self, value: Any) -> list[Any]:
        return list(load(self.name).__iter__(value))

    def write(self, value: Any, parts: list[Any]) -> None:
        load(self.name).__init__(value, parts)

    def snapshot(self, value: Any) -> Any:
        return self.read(value)

    def is_unchanged(self, value: Any, snapshot: Any) -> bool:
        parts = self.read(value)
        return len(parts) == len(snapshot) and all(map(is_, parts, snapshot))


class _List(Mutable):
    def read(self, value: Any) -> list[Any]:
        return list.copy(value)

    def write(self, value: Any, parts: list[Any]) -> None:
        list.__init__(value, parts)


class _Set(Mutable):
    fill_order = 2


class _Deque(Mutable):
    def read(self, value: Any) -> list[Any]:
        return [value.maxlen, *super().read(value)]

    def write(self, value: Any, parts: list[Any]) -> None:
        load(self.name).__init__(value, parts[1:], parts[0])


class _Dict(Mutable):
    fill_order = 2

    def read(self, value: Any) -> list[Any]:
        return [part for pair in load(self.name).items(value) for part in pair]

    def write(self, value: Any, parts: list[Any]) -> None:
        base = load(self.name)
        base.clear(value)
        for key, item in zip(parts[::2], parts[1::2], strict=True):
            base.__setitem__(value, key, item)


class _DefaultDict(_Dict):
    def read(self, value: Any) -> list[Any]:
        return [value.default_factory, *super().read(value)]

    def write(self, value: Any, parts: list[Any]) -> None:
        load(self.name).default_factory.__set__(value, parts[0])
        super().write(value, parts[1:])


class _Instance(Mutable):
    """An instance of a class that both sides define."""

    fill_order = 0

    def read(self, value: Any) -> list[Any]:
        return [part for pair in fields_of(value).items() for part in pair]

    def write(self, value: Any, parts: list[Any]) -> None:
        getattr(value, "__dict__", {}).clear()
        for name, item in zip(parts[::2], parts[1::2], strict=True):
            # A field must not take the place of one of the class's methods.
            if not name.startswith("__") and not callable(getattr(type(value), name, None)):
                object.__setattr__(value, name, item)


class _Packed(Mutable):
    """A type whose parts are made anew at each reading, so that their identity does not show a change."""

    def snapshot(self, value: Any) -> Any:
        return self.read(value)

    def is_unchanged(self, value: Any, snapshot: Any) -> bool:
        return bool(self.snapshot(value) == snapshot)


class _ByteArray(_Packed):
    def read(self, value: Any) -> list[Any]:
        return [bytes(value)]

    def write(self, value: Any, parts: list[Any]) -> None:
        value[:] = parts[0]


class _Array(_Packed):
    def make(self, cls: type | None, parts: list[Any]) -> Any:
        return load(self.name)(parts[0])

    def read(self, value: Any) -> list[Any]:
        return [value.typecode, value.tobytes()]

    def write(self, value: Any, parts: list[Any]) -> None:
        value[:] = load(self.name)(*parts)


class _NumpyArray(_Packed):
    def make(self, cls: type | None, parts: list[Any]) -> Any:
        return load("numpy.empty")([int(size) for size in parts[1].split()], parts[0])

    def read(self, value: Any) -> list[Any]:
        array = load("numpy.asarray")(value)
        content = list(array.flat) if array.dtype.hasobject else [array.tobytes()]
        return [array.dtype.str, " ".join(map(str, array.shape)), *content]

    def snapshot(self, value: Any) -> Any:
        return value.tobytes()

    def write(self, value: Any, parts: list[Any]) -> None:
        if value.dtype.hasobject:
            for position, item in enumerate(parts[2:]):
                value.flat[position] = item
        elif value.size:
            value[...] = load("numpy.frombuffer")(parts[2], value.dtype).reshape(value.shape)


class _Series(_Packed):
    def make(self, cls: type | None, parts: list[Any]) -> Any:
        return load(self.name)()

    def read(self, value: Any) -> list[Any]:
        return [value.index, tuple(value), str(value.dtype), value.name]

    def snapshot(self, value: Any) -> Any:
        return dumps(self.read(value))

    def write(self, value: Any, parts: list[Any]) -> None:
        index, cells, dtype, name = parts
        value.__init__(list(cells), index, dtype, name)


class _DataFrame(_Series):
    def read(self, value: Any) -> list[Any]:
        return [value.index, value.columns, *((tuple(column), str(column.dtype)) for _, column in value.items())]

    def write(self, value: Any, parts: list[Any]) -> None:
        index, labels, *columns = parts
        series = [load("pandas.Series")(list(cells), dtype=dtype) for cells, dtype in columns]
        value.__init__(dict(enumerate(series)), index=range(len(index)))
        value.index, value.columns = index, labels


INSTANCE = _Instance("builtins.object")
MUTABLE = {
    kind.name: kind
    for kind in (
        _List("builtins.list"),
        _Set("builtins.set"),
        _Dict("builtins.dict"),
        _Dict("collections.OrderedDict"),
        _Dict("collections.Counter"),
        _DefaultDict("collections.defaultdict"),
        _Deque("collections.deque"),
        _ByteArray("builtins.bytearray"),
        _Array("array.array"),
        _NumpyArray("numpy.ndarray"),
        _Series("pandas.Series"),
        _DataFrame("pandas.DataFrame"),
        _Instance("types.SimpleNamespace"),
    )
}


def kind_of(cls: type) -> str | None:
    """Return the name of the nearest of a class's ancestors whose values are copied, if there is one."""
    return next((name for name in map(name_of, cls.__mro__) if name in FIXED or name in MUTABLE), None)


def known_class(module: str, name: str) -> type | None:
    """Return this process's own class of that name, if it is a class of plain values or a harmless error."""
    package = module.partition(".")[0]
    full_name = f"{package}.{name}"
    if full_name == "builtins.NoneType":
        return type(None)
    if (full_name in FIXED or full_name in MUTABLE) and full_name not in ("numpy.generic", "pandas.Index"):
        found = getattr(__import__(package), name, None)
    else:
        found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        is_error = isinstance(found, type) and issubclass(found, BaseException)
        # The test runners' own errors would skip or end a test.
        is_harmless_error = is_error and found.__module__.partition(".")[0] not in _RUNNERS
        if not is_harmless_error and full_name not in ("builtins.bool", "builtins.object"):
            return None
    return found if isinstance(found, type) else None


_RUNNERS = ("unittest", "pytest", "_pytest", "bdb", "harness", "__main__", "program")


def fields_of(value: Any) -> dict[str, Any]:
    """Return an instance's fields, whether they are in slots or not."""
    state = object.__getstate__(value)
    if isinstance(state, tuple):
        return {**(state[0] or {}), **state[1]}
    return state or {}  # type: ignore[return-value]
