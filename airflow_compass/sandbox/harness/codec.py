"""Turns values into messages of nothing but atoms, lists and tuples, and back.

Plain values are copied. A mutable one stays paired with its copy while both sides hold it, and each message carries
what has changed. Any other object stays where it is, and the other side gets a stand-in.
"""

from __future__ import annotations

import sys

from . import stand_ins, values
from .values import ATOMS, FIXED, INSTANCE, MUTABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_MOST_PAIRS = 20_000
_OWN_MODULES = ("program", "__main__")


class _Pair:
    """A mutable value of which the other side has a copy, with what it held when the two last agreed."""

    __slots__ = ("kind", "snapshot", "value")

    def __init__(self, value: Any, kind: values.Mutable) -> None:
        self.value, self.kind = value, kind
        self.snapshot: Any = None

    def has_changed(self) -> bool:
        return not self.kind.is_unchanged(self.value, self.snapshot)


def _references(pair: _Pair) -> int:
    return sys.getrefcount(pair.value)


_UNHELD = _references(_Pair([], INSTANCE))


class Codec:
    """One side's view of the values that have crossed.

    Attributes:
        namespace: The globals of this side's code.
        shared_classes: The names of the classes that both sides define. Their instances are copied.
        lent: The objects for which the other side has a stand-in, by handle.
    """

    def __init__(self, namespace: dict[str, Any], factory: stand_ins.Factory, *, first_handle: int) -> None:
        self.namespace = namespace
        self.shared_classes: Iterable[str] = ()
        self.lent: dict[int, Any] = {}
        self._factory = factory
        # One side's numbers are odd, and the other's even.
        self._next_number = first_handle
        self._handles: dict[int, int] = {}
        self._borrowed: dict[int, Any] = {}
        self._pairs: dict[int, _Pair] = {}
        self._pair_numbers: dict[int, int] = {}
        self._kinds: dict[type, str | None] = {}
        self._unsent: list[tuple[int, Any]] = []
        self._new_classes: list[tuple[Any, ...]] = []
        self._new_objects: list[tuple[int, Any]] = []

    def pack(self, items: list[Any]) -> tuple[Any, ...]:
        """Return a message with the items, and with the changes to paired values. It empties `items`."""
        self._unsent += [(number, None) for number, pair in self._pairs.items() if pair.has_changed()]
        stale = list(self._pairs) if len(self._pairs) > _MOST_PAIRS and self._factory.is_tests else []
        encoded = self._encode_all(items[:])
        items.clear()
        contents = []
        while self._unsent:
            contents.append(self._encode_content(*self._unsent.pop()))
        classes, self._new_classes = self._new_classes, []
        objects, self._new_objects = self._new_objects, []
        # Values that hold each other are never seen to be unheld, so they go once there are too many.
        released = [self._unpair(number) for number in stale]
        # A container comes before its items, so one pass frees both.
        for number in list(self._pairs):
            if _references(self._pairs[number]) <= _UNHELD:
                released.append(self._unpair(number))
        return classes, objects, contents, encoded, released

    def unpack(self, message: tuple[Any, ...]) -> list[Any]:
        """Apply a message's changes, and return its items. Whatever it says, only plain values and stand-ins result."""
        classes, objects, contents, encoded, released = message
        for handle, *description in classes:
            self._borrow(handle, self._decode_class(*description))
        for number, kind_name, subclass, parts in contents:
            if number not in self._pairs:
                self._make_copy(number, kind_name, subclass, parts)
        for handle, description in objects:
            self._borrow(handle, self._decode(description))
        if len(contents) > 1:
            contents.sort(key=lambda content: self._pairs[content[0]].kind.fill_order)
        for number, _, _, parts in contents:
            pair = self._pairs[number]
            pair.kind.write(pair.value, self._decode_all(parts))
            pair.snapshot = pair.kind.snapshot(pair.value)
        items = self._decode_all(encoded)
        for number in released:
            self._unpair(number)
        return items

    def is_lent(self, value: Any) -> bool:
        return value is not None and self.lent.get(self._handles.get(id(value), 0)) is value

    def _encode_content(self, number: int, subclass: Any) -> tuple[Any, ...]:
        pair = self._pairs[number]
        pair.snapshot = pair.kind.snapshot(pair.value)
        return number, pair.kind.name, subclass, self._encode_all(pair.kind.read(pair.value))

    def _encode_all(self, items: list[Any]) -> list[Any]:
        if ATOMS.issuperset(map(type, items)):
            return items
        return [item if type(item) in ATOMS else self._encode(item) for item in items]

    def _encode(self, value: Any) -> tuple[Any, ...]:
        cls = type(value)
        if cls is tuple:
            return "tuple", self._encode_all(list(value))
        if id(value) in self._pair_numbers:
            return "pair", self._pair_numbers[id(value)]
        if id(value) in self._handles:
            return "handle", self._handles[id(value)]
        if issubclass(cls, type):
            return "handle", self._lend_class(value)
        if issubclass(cls, BaseException):
            fields = [field for field in vars(value).items() if not field[0].startswith("_")]
            arguments = value.__reduce__()[1] if cls.__module__ == "builtins" else value.args
            return self._declare(value, "error", self._lend_class(cls), self._encode_all([arguments, *fields]))
        is_shared = self._is_shared(cls)
        if is_shared and hasattr(cls, "__members__"):
            return "member", self._lend_class(cls), value.name
        if cls not in self._kinds:
            self._kinds[cls] = values.kind_of(cls)
        kind = self._kinds[cls]
        if kind is None and not is_shared:
            return self._declare(value, "object", self._lend_class(cls))
        is_subclass = kind != values.name_of(cls) and not (kind or "").startswith(("numpy.", "pandas."))
        class_handle = self._lend_class(cls) if is_subclass else None
        if kind in FIXED:
            fixed = ("fixed", kind, self._encode_all(FIXED[kind](value)), class_handle)
            has_stand_in = is_subclass and not is_shared and issubclass(cls, values.SUBCLASSABLE)
            return self._declare(value, *fixed) if has_stand_in else fixed
        subclass = (class_handle, None if is_shared else self._lend(value)) if is_subclass else None
        number = self._new_number()
        self._pair(number, value, MUTABLE[kind] if kind else INSTANCE)
        self._unsent.append((number, subclass))
        return "pair", number

    def _declare(self, value: Any, *description: Any) -> tuple[str, int]:
        """Lend an object. It is described apart from its uses, which are not decoded in the order of encoding."""
        handle = self._lend(value)
        self._new_objects.append((handle, description))
        return "handle", handle

    def _decode_all(self, items: list[Any]) -> list[Any]:
        if ATOMS.issuperset(map(type, items)):
            return list(items)
        return [item if type(item) in ATOMS else self._decode(item) for item in items]

    def _decode(self, item: Any) -> Any:
        match item:
            case "pair", number:
                return self._pairs[number].value
            case "tuple", parts:
                return tuple(self._decode_all(parts))
            case "handle", handle:
                return self.lent[handle] if handle in self.lent else self._borrowed[handle]
            case "object", class_handle:
                return self._factory.make_object(self._class(class_handle))
            case "member", class_handle, name:
                return self._class(class_handle).__members__[name]
            case "error", class_handle, parts:
                arguments, *fields = self._decode_all(parts)
                return stand_ins.make_error(self._class(class_handle), arguments, fields)
            case "fixed", kind, parts, class_handle:
                value = values.build(kind, self._decode_all(parts))
                if class_handle is None or type(value) not in values.SUBCLASSABLE:
                    return value
                return type(value).__new__(self._class(class_handle), value)
        raise TypeError("not a value")

    def _class(self, handle: int) -> Any:
        """Return a class that the other side has described. It cannot make instances of the classes lent to it."""
        return self._borrowed[handle]

    def _make_copy(self, number: int, kind_name: str, subclass: Any, parts: list[Any]) -> None:
        kind = INSTANCE if kind_name == INSTANCE.name else MUTABLE[kind_name]
        value = kind.make(subclass and self._class(subclass[0]), parts)
        if subclass:
            self._borrow(subclass[1], value)
        self._pair(number, value, kind)

    def _is_shared(self, cls: type) -> bool:
        return cls.__name__ in self.shared_classes and cls.__module__ in _OWN_MODULES

    def _lend_class(self, cls: type) -> int:
        if id(cls) in self._handles:
            return self._handles[id(cls)]
        bases = [self._lend_class(base) for base in cls.__bases__]
        handle = self._lend(cls)
        self._new_classes.append((handle, str(cls.__module__), cls.__name__, bases, *stand_ins.describe(cls)))
        return handle

    def _decode_class(self, module: str, name: str, bases: list[int], *description: Any) -> Any:
        if name in self.shared_classes and module in _OWN_MODULES and name in self.namespace:
            return self.namespace[name]
        base_classes = [self._decode(("handle", base)) for base in bases]
        return values.known_class(module, name) or self._factory.make_class(module, name, base_classes, *description)

    def _lend(self, value: Any) -> int:
        self._factory.check_lendable(value)
        handle = self._handles[id(value)] = self._new_number()
        self.lent[handle] = value
        return handle

    def _borrow(self, handle: int | None, value: Any) -> Any:
        if handle is None:
            return value
        value = self._borrowed.setdefault(handle, value)
        # A class that this side has of its own must still be described when it is sent.
        if type(value) is stand_ins.ClassStandIn or not issubclass(type(value), type):
            self._handles[id(value)] = handle
        return value

    def _pair(self, number: int, value: Any, kind: values.Mutable) -> None:
        self._pairs[number] = _Pair(value, kind)
        self._pair_numbers[id(value)] = number

    def _unpair(self, number: int) -> int:
        del self._pair_numbers[id(self._pairs.pop(number).value)]
        return number

    def _new_number(self) -> int:
        self._next_number += 2
        return self._next_number
