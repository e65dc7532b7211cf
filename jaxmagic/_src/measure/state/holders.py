"""Shallow copies of mutable objects, which can be written back in place.

Reading and writing go through the built-in types, so that a frozen dataclass or a guarded
`__setattr__` is no obstacle, and none of the user's code runs.
"""

import operator
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol

ABSENT: Any = object()

# What follows the holder's name, and a function that reads the entry as it is at that moment.
Entry = tuple[str, Callable[[], object]]


class Holder(Protocol):
    def restore(self) -> None:
        """Write the copy back. It can be called again after it was interrupted."""

    def changes(self) -> Iterator[Entry]:
        """The entries that hold another object than they did."""


def _same(old: Iterable[object], new: Iterable[object]) -> bool:
    old, new = list(old), list(new)
    return len(old) == len(new) and all(map(operator.is_, old, new))


class Items:
    """The entries of a dict, in their order."""

    def __init__(self, owner: dict[Any, Any], step: str = "[{!r}]") -> None:
        self._owner, self._step = owner, step
        self._base: Any = OrderedDict if issubclass(type(owner), OrderedDict) else dict
        self._saved = dict(self._base.items(owner))

    def restore(self) -> None:
        base, owner, saved = self._base, self._owner, self._saved
        if not _same(saved, base.keys(owner)):
            base.clear(owner)
        for key, value in saved.items():
            if dict.get(owner, key, ABSENT) is not value:
                base.__setitem__(owner, key, value)

    def changes(self) -> Iterator[Entry]:
        for key, value in list(dict.items(self._owner)):
            if self._saved.get(key, ABSENT) is not value:
                yield self._step.format(key), partial(dict.get, self._owner, key)


class Members:
    """The members of a list, a deque or a set."""

    def __init__(self, owner: Any, base: Any) -> None:
        self._owner, self._base = owner, base
        self._saved = self._read()

    def _read(self) -> list[Any]:
        return list(self._base.__iter__(self._owner))

    def restore(self) -> None:
        if not _same(self._saved, self._read()):
            self._base.clear(self._owner)
            (set.update if self._base is set else self._base.extend)(self._owner, self._saved)

    def changes(self) -> Iterator[Entry]:
        for index, value in enumerate(self._read() if self._base is not set else ()):
            if index >= len(self._saved) or value is not self._saved[index]:
                yield f"[{index}]", partial(self._base.__getitem__, self._owner, index)


class Slot:
    """One place that may be empty: a slot, a closure cell, a global, an attribute of a class."""

    def __init__(
        self,
        step: str,
        read: Callable[[], object],
        write: Callable[[Any], object],
        empty: Callable[[], object],
    ) -> None:
        self._step, self._read, self._write, self._empty = step, read, write, empty
        self.saved = self._value()

    def _value(self) -> object:
        try:
            return self._read()
        except (AttributeError, KeyError, ValueError):
            return ABSENT

    def restore(self) -> None:
        if self._value() is self.saved:
            return
        if self.saved is ABSENT:
            self._empty()
        else:
            self._write(self.saved)

    def changes(self) -> Iterator[Entry]:
        if self._value() is not self.saved:
            yield self._step, self._value


class ClassAttributes:
    def __init__(self, owner: type) -> None:
        self._owner = owner
        self._saved = dict(vars(owner))

    def restore(self) -> None:
        now = dict(vars(self._owner))
        for name in now.keys() - self._saved.keys():
            type.__delattr__(self._owner, name)
        for name, value in self._saved.items():
            if now.get(name, ABSENT) is not value:
                type.__setattr__(self._owner, name, value)

    def changes(self) -> Iterator[Entry]:
        attributes = vars(self._owner)
        for name, value in list(attributes.items()):
            if self._saved.get(name, ABSENT) is not value:
                yield f".{name}", partial(attributes.get, name)


class RandomState:
    """A random generator of Python's or NumPy's, whose state is a value and no reference."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], object]) -> None:
        self._write = write
        self._saved = read()

    def restore(self) -> None:
        self._write(self._saved)

    def changes(self) -> Iterator[Entry]:
        return iter(())


def variable(namespace: dict[str, Any], name: str) -> Slot:
    return Slot(
        name,
        partial(namespace.__getitem__, name),
        partial(namespace.__setitem__, name),
        partial(namespace.__delitem__, name),
    )


def _described(step: str, descriptor: Any, owner: object) -> Slot:
    methods = descriptor.__get__, descriptor.__set__, descriptor.__delete__
    read, write, empty = (partial(method, owner) for method in methods)
    return Slot(step, read, write, empty)


def closure_variable(name: str, cell: types.CellType) -> Slot:
    return _described(name, vars(types.CellType)["cell_contents"], cell)


def _layout(cls: type) -> tuple[Any, Mapping[str, Any]]:
    """The descriptor of the instance dict, if there is one, and those of the `__slots__`."""
    instance_dict = None
    slots: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        members = vars(base)
        if type(members.get("__dict__")) in (
            types.GetSetDescriptorType,
            types.MemberDescriptorType,
        ):
            instance_dict = members["__dict__"]
        if "__slots__" in members:
            slots |= {n: m for n, m in members.items() if type(m) is types.MemberDescriptorType}
    return instance_dict, slots


def holders_of(value: Any) -> Iterator[Holder]:
    """What it takes to put a container or an instance back as it is now."""
    cls = type(value)
    if issubclass(cls, dict):
        yield Items(value)
    for base in (list, deque, set):
        if issubclass(cls, base):
            yield Members(value, base)
    instance_dict, slots = _layout(cls)
    if instance_dict is not None:
        if type(instance_dict) is types.GetSetDescriptorType:
            yield _described(".__dict__", instance_dict, value)
        yield Items(instance_dict.__get__(value), ".{}")
    for name, descriptor in slots.items():
        yield _described(f".{name}", descriptor, value)
