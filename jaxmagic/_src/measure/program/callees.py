"""What kind of thing a call calls, and a jit around one that has none."""

import functools
import inspect
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxmagic._src.jax_compat import stages
from jaxmagic._src.jax_compat.jit_frames import layers
from jaxmagic._src.measure.state.reach import Reach
from jaxmagic._src.model.errors import Error


class NotACall(Error):
    """The statement has no call to trace."""


class BuildsAStage(BaseException):
    """The function returns a `Lowered` or the like, so it is not itself to be traced."""


@dataclass(frozen=True, eq=False)
class Call:
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> object:
        __tracebackhide__ = True
        return self.function(*self.args, **self.kwargs)

    @property
    def name(self) -> str:
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        return str(getattr(function, "__name__", type(function).__name__))

    def unbound(self) -> "Call":
        """The same call with all that a method, a partial or a model holds as plain arguments."""
        function, args = self.function, self.args
        if isinstance(function, functools.partial):
            keywords = function.keywords | self.kwargs
            return Call(function.func, (*function.args, *args), keywords).unbound()
        if hasattr(function, "__func__") and hasattr(function, "__self__"):
            return Call(function.__func__, (function.__self__, *args), self.kwargs)
        method = inspect.getattr_static(type(function), "__call__", None)
        holds_arrays = not stages.is_jitted(function) and not _is_leaf(function)
        if stages.is_jitted(method) or (holds_arrays and isinstance(method, types.FunctionType)):
            return Call(method, (function, *args), self.kwargs)
        return self

    @property
    def is_jitted(self) -> bool:
        """Whether the function is a jit, or a transformation or decoration of one."""
        return any(map(stages.is_jitted, layers(self.unbound().function)))

    @property
    def builds_a_stage(self) -> bool:
        """Whether this is `f.trace(...)`, `f.lower(...)` or `lowered.compile()`."""
        owner = getattr(self.function, "__self__", None)
        return (stages.is_jitted(owner) or stages.ahead_of_time(owner) is not None) and (
            self.name.endswith(("trace", "lower", "compile"))
        )

    @property
    def only_reads(self) -> bool:
        """Whether this is such as `float(loss)`, `loss.item()` or `np.array(loss)`."""
        of_array = isinstance(getattr(self.function, "__self__", None), jax.Array)
        return of_array or getattr(self.function, "__module__", None) in ("builtins", "numpy")

    def parameters(self) -> dict[str, object]:
        """The arguments under the names that the function gives them."""
        call = self.unbound()
        with suppress(TypeError, ValueError):
            return dict(inspect.signature(call.function).bind(*call.args, **call.kwargs).arguments)
        return {"args": call.args, **call.kwargs}

    def structs(self) -> list[jax.ShapeDtypeStruct]:
        leaves = _leaves((self.args, self.kwargs))
        return [leaf for leaf in leaves if isinstance(leaf, jax.ShapeDtypeStruct)]

    def with_arrays(self, make: Callable[[jax.ShapeDtypeStruct], object]) -> "Call":
        """The call with `make(struct)` for each `ShapeDtypeStruct`. Other arguments stay as is."""

        def replaced(value: object) -> object:
            if not any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in _leaves(value)):
                return value
            return jax.tree.map(
                lambda leaf: make(leaf) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf, value
            )

        kwargs = {key: replaced(value) for key, value in self.kwargs.items()}
        return Call(self.function, tuple(map(replaced, self.args)), kwargs)

    def under_jit(self) -> Iterator["Call"]:
        """Ways to jit the call: with Python's floats as inputs, and then with arrays alone."""
        call = self.unbound()
        leaves = _leaves((call.args, call.kwargs))
        arrays = list(map(_is_array, leaves))
        kinds = (float, complex) if any(arrays) else (float, complex, int)
        numbers = [array or type(leaf) in kinds for array, leaf in zip(arrays, leaves, strict=True)]
        if numbers != arrays:
            yield _jitted(call, self.name, numbers)
        yield _jitted(call, self.name, arrays)


# Evaluates a call's parts and hands them to its argument, or returns a value that is no call.
Evaluator = Callable[[Callable[[Call], object]], object]


def _leaves(tree: object) -> list[Any]:
    """A static argument may be anything, such as a dict whose keys do not sort."""
    with suppress(TypeError, ValueError):
        return jax.tree.leaves(tree)
    return []


def _is_leaf(value: object) -> bool:
    return all(leaf is value for leaf in _leaves(value))


def _is_array(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "OSUMm"
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct) or type(leaf).__name__ == "Ref"


def _stored(call: Call, known: list[Any]) -> list[Any]:
    """What a traced call left on its objects. If that were no output, XLA would drop the work."""
    roots = {"call": (call.function, call.args, call.kwargs)}
    old = set(map(id, known))
    return stages.live(t for _, t in Reach([(roots, "call")]).tracers if id(t) not in old)


def _jitted(call: Call, name: str, traced: list[bool]) -> Call:
    """A new function each time, so that JAX's caches neither answer for it nor keep it."""
    leaves, structure = jax.tree.flatten((call.args, call.kwargs))
    rebuilt = functools.partial(jax.tree.unflatten, structure)
    marked = list(zip(leaves, traced, strict=True))

    def function(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        given = jax.tree.leaves((args, kwargs))
        inputs = iter(given)
        args, kwargs = rebuilt([next(inputs) if t else leaf for leaf, t in marked])
        result = call.function(*args, **kwargs)
        if stages.ahead_of_time(result) is not None:
            raise BuildsAStage
        results = jax.tree.leaves(result)
        kept = [r for r in results if _is_array(r) or isinstance(r, int | float | complex)]
        result = result if len(kept) == len(results) else kept
        stored = _stored(Call(call.function, args, kwargs), known=[*given, *results])
        return (result, stored) if stored else result

    functools.update_wrapper(function, call.function, updated=())
    function.__name__ = name
    args, kwargs = rebuilt([leaf if t else None for leaf, t in marked])
    return Call(jax.jit(function), args, kwargs)
