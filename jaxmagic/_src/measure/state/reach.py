"""Everything that a statement can reach, and a shallow copy of the part that is the user's state.

The walk follows the globals that the user's functions name. It also passes through objects that
are not ours to rewind, such as an open file, a queue or a library's cache, to find what they hold.
"""

import argparse
import collections
import dis
import io
import random
import sys
import threading
import types
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Literal

import numpy as np

from jaxmagic._src.measure import names, references, sources
from jaxmagic._src.measure.state import holders
from jaxmagic._src.measure.state.holders import Holder

MOST_OBJECTS = 200_000
# A container this long is data, and waits until the rest has been seen.
_LONG = 2_000

# An object that "follows" is restored if its owner is.
_Role = Literal["restored", "follows", "left"]
_CONTAINERS = (dict, list, tuple, set, frozenset, deque, collections.OrderedDict)
_PLAIN_HOLDERS = (
    *(types.SimpleNamespace, argparse.Namespace, partial, types.MethodType),
    *(collections.UserDict, collections.UserList, collections.ChainMap),
)
_GLOBAL_OPS = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"}
_HEAP_TYPE = 1 << 9


def global_names(code: types.CodeType) -> Iterator[str]:
    """The globals that a function, or anything defined in it, reads or writes."""
    yield from (op.argval for op in dis.get_instructions(code) if op.opname in _GLOBAL_OPS)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from global_names(constant)


def _is_user_module(module: object) -> bool:
    file = vars(module).get("__file__")
    return isinstance(file, str) and sources.is_user_file(file)


def _is_user_class(cls: type) -> bool:
    name = str(vars(cls).get("__module__", "builtins"))
    if name in ("__main__", "builtins") or name not in sys.modules:
        return bool(cls.__flags__ & _HEAP_TYPE) and "__module__" in vars(cls)
    return _is_user_module(sys.modules[name])


def _is_model_class(cls: type) -> bool:
    """Whether a library's class is written for JAX, or is a torch module."""
    name = str(cls.__module__)
    if name.partition(".")[0] in ("jax", "jaxlib"):
        return False
    imported = list(getattr(sys.modules.get(name), "__dict__", {}).values())
    return name.startswith(("torch.nn.", "flax.", "equinox.")) or any(
        type(value) is types.ModuleType and value.__name__ in ("jax", "jax.numpy")
        for value in imported
    )


def _is_iterator(cls: type) -> bool:
    return any("__next__" in vars(base) for base in cls.__mro__)


def _role(cls: type) -> _Role:
    if _is_iterator(cls) or issubclass(cls, threading.Thread | np.ndarray):
        return "left"
    if issubclass(cls, _PLAIN_HOLDERS) or _is_user_class(cls) or _is_model_class(cls):
        return "restored"
    return "follows" if issubclass(cls, _CONTAINERS) else "left"


def _random_state(value: Any) -> Holder | None:
    cls = type(value)
    if issubclass(cls, np.random.Generator):
        value, cls = value.bit_generator, np.random.BitGenerator
    if issubclass(cls, np.random.BitGenerator):
        return holders.RandomState(lambda: value.state, partial(setattr, value, "state"))
    if issubclass(cls, np.random.RandomState):
        return holders.RandomState(partial(value.get_state, legacy=False), value.set_state)
    return holders.RandomState(value.getstate, value.setstate) if cls is random.Random else None


def _derives_from(cls: type, package: str, name: str) -> bool:
    return any(b.__name__ == name and str(b.__module__).startswith(package) for b in cls.__mro__)


def _is_pmapped(value: Any) -> bool:
    if type(value) is types.FunctionType:
        return value.__globals__.get("__name__") == "jax._src.pmap" and "lower" in vars(value)
    return references.class_name(type(value)) == "PmapFunction"


class Reach:
    """The result of the walk. Each list has objects after the name that leads to them."""

    def __init__(self, variables: Iterable[tuple[dict[str, Any], str]]) -> None:
        self.holders: list[tuple[str, Holder]] = []
        self.arrays: list[tuple[str, Any]] = []
        # The arrays inside refs, which change in place.
        self.buffers: list[Any] = []
        self.host_arrays: list[tuple[str, Any]] = []
        self.tracers: list[tuple[str, Any]] = []
        # The variables that the walk began with, and the globals of the functions that it met.
        self.variables: list[tuple[dict[str, Any], str]] = []
        self.iterators: list[str] = []
        self.files: list[str] = []
        # Programs that were compiled ahead of time.
        self.compiled: list[Any] = []
        self.pmapped = False
        self.complete = True
        self._seen: dict[int, tuple[object, bool]] = {}
        self._variables: set[tuple[int, str]] = set()
        self._kinds: dict[type, tuple[_Role, tuple[references.Reader, ...]]] = {}
        self._queue: deque[tuple[str, Any, bool]] = deque()
        self._later: deque[Iterator[tuple[str, Any, bool]]] = deque()
        for namespace, name in variables:
            self._variable("", namespace, name)
        self._walk()

    def _walk(self) -> None:
        while self._queue or self._later:
            if len(self._seen) > MOST_OBJECTS:
                self.complete = False
                return
            if self._queue:
                self._visit(*self._queue.popleft())
            elif item := next(self._later[0], None):
                self._visit(*item)
            else:
                self._later.popleft()

    def _variable(self, prefix: str, namespace: dict[str, Any], name: str) -> None:
        if (id(namespace), name) not in self._variables:
            self._variables.add((id(namespace), name))
            if not prefix:
                self.variables.append((namespace, name))
            self._slot(prefix, name, holders.variable(namespace, name))

    def _slot(self, prefix: str, name: str, slot: holders.Slot) -> None:
        self.holders.append((prefix, slot))
        self._queue.append((prefix + name, slot.saved, True))

    def _kind(self, cls: type) -> tuple[_Role, tuple[references.Reader, ...]]:
        if cls not in self._kinds:
            self._kinds[cls] = _role(cls), references.readers(cls)
            self._queue.append((cls.__name__, cls, True))
        return self._kinds[cls]

    def _visit(self, name: str, value: Any, owned: bool) -> None:
        cls = type(value)
        role, readers = self._kind(cls)
        restored = role == "restored" or (role == "follows" and owned)
        first = id(value) not in self._seen
        if not first and (self._seen[id(value)][1] or not restored):
            return
        self._seen[id(value)] = value, restored
        self.pmapped |= _is_pmapped(value)
        if cls is types.FunctionType and self._function(name, value):
            return
        if issubclass(cls, type | types.ModuleType):
            self._definition(name, value)
        elif state := _random_state(value):
            self.holders.append((name, state))
        elif not (cls is dict and "__builtins__" in value) and self._sort(name, value, first):
            if restored and readers:
                self.holders += [(name, holder) for holder in holders.holders_of(value)]
            for reader in readers:
                for group in reader(value):
                    self._children(name, group, restored)

    def _children(self, name: str, group: references.Group, owned: bool) -> None:
        label, keys, values = group
        pairs = zip(keys, values, strict=False)
        children = ((name + label(key), value, owned) for key, value in pairs)
        if len(values) <= _LONG:
            self._queue.extend(children)
        elif not set(map(type, values)) <= {int, float, str, bytes, bool, type(None)}:
            self._later.append(children)

    def _sort(self, name: str, value: Any, first: bool) -> bool:
        """Put an object on the list that it belongs on. Returns whether to look inside it."""
        cls = type(value)
        if not first or cls in _CONTAINERS:
            return True
        if references.is_array_type(cls):
            self.arrays.append((name, value))
        elif issubclass(cls, np.ndarray) or _derives_from(cls, "torch", "Tensor"):
            self.host_arrays.append((name, value))
        elif _derives_from(cls, "jax.", "Tracer"):
            self.tracers.append((name, value))
        elif issubclass(cls, io.IOBase):
            self.files.append(name)
        elif _derives_from(cls, "jax.", "Compiled"):
            self.compiled.append(value)
        elif _derives_from(cls, "jax.", "Ref"):
            self.buffers += [array for _, array in names.arrays_in({name: value})]
        else:
            if _is_iterator(cls):
                self.iterators.append(name)
            # JAX's own objects lead to its caches, unless they wrap something of the user's.
            internal = str(cls.__module__).partition(".")[0] in ("jax", "jaxlib")
            return not internal or callable(value) or _derives_from(cls, "jax.", "PRNGKeyArray")
        return False

    def _function(self, name: str, function: types.FunctionType) -> bool:
        """Take in what a function of the user's can change. Returns False for a library's."""
        code = function.__code__
        if not (sources.is_user_file(code.co_filename) or code.co_filename == "<string>"):
            return False
        for variable in dict.fromkeys(global_names(code)):
            self._variable("", function.__globals__, variable)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._slot("", variable, holders.closure_variable(variable, cell))
        self.holders.append((name, holders.Items(vars(function), ".{}")))
        members = {"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}
        self._queue += [(f"{name}.{k}", v, True) for k, v in (members | vars(function)).items()]
        return True

    def _definition(self, name: str, value: Any) -> None:
        """Take in a class or a module, if it is the user's."""
        if issubclass(type(value), type):
            if _is_user_class(value):
                self.holders.append((name, holders.ClassAttributes(value)))
                self._queue += [(f"{name}.{k}", v, True) for k, v in vars(value).items()]
                self._queue += [(base.__name__, base, True) for base in value.__bases__]
        elif value is random:
            self.holders.append((name, holders.RandomState(random.getstate, random.setstate)))
        elif value is np or value is np.random:
            state = partial(np.random.get_state, legacy=False)
            self.holders.append((name, holders.RandomState(state, np.random.set_state)))
        elif _is_user_module(value):
            for variable in list(vars(value)):
                if not variable.startswith("__"):
                    self._variable(f"{name}.", vars(value), variable)
