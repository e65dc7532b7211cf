"""The arrays that traced functions have captured, which JAX's caches keep alive."""

import gc
import types
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import jax
from jax.extend import core

from jaxmagic._src.jax_compat import origins

# A function's file, first line and name.
Definition = tuple[str, int, str]


class Capture(NamedTuple):
    array: int
    # The function that read the array, then those whose traces hold that function's.
    functions: tuple[Definition, ...]
    # That of the first equation that uses the array.
    traceback: Any


def captures(arrays: Collection[int]) -> list[Capture]:
    """Where the arrays with these ids are constants of a jaxpr that is still alive."""
    traces = [value for value in gc.get_objects() if type(value) is core.ClosedJaxpr]
    found = [
        (trace, key, equation) for trace in traces for key, equation in _constants(trace, arrays)
    ]
    callers = _callers(traces) if found else {}
    return [
        Capture(key, _functions(trace, callers), equation and equation.source_info.traceback)
        for trace, key, equation in found
    ]


def _constants(trace: Any, arrays: Collection[int]) -> Iterator[tuple[int, Any]]:
    equations = trace.jaxpr.eqns
    for variable, value in zip(trace.jaxpr.constvars, trace.consts, strict=False):
        if (key := _buffer_id(value)) in arrays:
            yield key, next((e for e in equations if any(v is variable for v in e.invars)), None)
    for equation in () if origins.embeds_constants() else equations:
        for variable in equation.invars:
            if (key := _buffer_id(getattr(variable, "val", None))) in arrays:
                yield key, equation


def _buffer_id(value: object) -> int:
    """A typed key wraps the array that has the buffers."""
    return id(getattr(value, "_base_array", value))


def _callers(traces: list[Any]) -> Mapping[int, list[Any]]:
    """By the id of a trace, the traces that call it."""
    callers = defaultdict(list)
    for trace in traces:
        pending = [trace.jaxpr]
        for jaxpr in pending:
            for equation in jaxpr.eqns:
                for value in equation.params.values():
                    for inner in value if type(value) is tuple else (value,):
                        if type(inner) is core.ClosedJaxpr:
                            callers[id(inner)].append(trace)
                        elif type(inner) is core.Jaxpr:
                            pending.append(inner)
    return callers


def _functions(trace: Any, callers: Mapping[int, list[Any]]) -> tuple[Definition, ...]:
    chain, seen = [trace], {id(trace)}
    for link in chain:
        for caller in callers.get(id(link), ()):
            if id(caller) not in seen:
                seen.add(id(caller))
                chain.append(caller)
    definitions = (origins.definition_of(link.jaxpr.debug_info) for link in chain)
    return tuple(dict.fromkeys(filter(None, definitions)))


def jitted_variables(variables: Mapping[str, object]) -> dict[tuple[str, int], list[str]]:
    """The variables that are `jax.jit` functions, by the file and first line of their code."""
    jitted = type(jax.numpy.matmul)
    found = defaultdict(list)
    for name, value in variables.items():
        function = vars(value).get("__wrapped__") if type(value) is jitted else None
        if type(function) is types.FunctionType:
            found[function.__code__.co_filename, function.__code__.co_firstlineno].append(name)
    return found
