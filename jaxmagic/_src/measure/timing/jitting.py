"""Jits a statement that has no jit, with its arrays as arguments and all that it stores as outputs.

Arrays that were constants would be folded away, and so would work whose result is only stored on
an object. Either would flatter jit.
"""

import ast
import copy
import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxmagic._src.measure.snapshot import Snapshot, mentioned
from jaxmagic._src.measure.statement import Statement
from jaxmagic._src.measure.timing import results


class _WithoutBlocking(ast.NodeTransformer):
    """A tracer has no `block_until_ready`, which people add out of good habit."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        called = node.func
        if isinstance(called, ast.Attribute) and called.attr == "block_until_ready":
            return node if node.args or node.keywords else called.value
        return node


@dataclass(frozen=True)
class _Variable:
    namespace: dict[str, Any]
    name: str
    # The leaves that become arguments.
    arrays: list[Any]


def _with_tracers(node: Any, tracers: dict[int, Any], built: dict[int, tuple[Any, Any]]) -> Any:
    """A copy of a pytree with a tracer for each array whose id is in `tracers`.

    Unlike `jax.tree.map`, it keeps the order of dicts, and a node with two names stays one node.
    `built` holds the originals too, so that their ids are not used again.
    """
    if id(node) in tracers:
        return tracers[id(node)]
    if id(node) not in built:
        children, structure = jax.tree.flatten(node, is_leaf=lambda child: child is not node)
        if children and children[0] is node:
            return node
        new = [_with_tracers(child, tracers, built) for child in children]
        # An NNX object must be made anew even if it has no array: it belongs to one trace.
        same = type(node) in (dict, list) and all(map(operator.is_, new, children))
        result = node if same else jax.tree.unflatten(structure, new)
        if not same and type(node) in (dict, defaultdict):
            for key in node:
                result[key] = result.pop(key)
        built[id(node)] = node, result
    return built[id(node)][1]


def _is_argument(leaf: object, *, numpy: bool) -> bool:
    if isinstance(leaf, np.ndarray):
        return numpy and leaf.dtype.kind in "biufc"
    return isinstance(leaf, jax.Array) and not leaf.is_deleted()


def _variables(statement: Statement, snapshot: Snapshot) -> list[_Variable]:
    """The pytrees of arrays. A NumPy array that only a function reads stays a plain value."""
    named, found = set(mentioned(statement)), []
    for namespace, name in snapshot.reach.variables:
        try:
            leaves = jax.tree.leaves(namespace[name])
        except (KeyError, TypeError, ValueError):  # Unbound, or a dict whose keys do not sort.
            continue
        numpy = name in named and namespace is statement.namespace
        if arrays := [leaf for leaf in leaves if _is_argument(leaf, numpy=numpy)]:
            found.append(_Variable(namespace, name, arrays))
    return found


@dataclass(frozen=True)
class Traced:
    """A statement as a jaxpr, with the names of its outputs."""

    closed: Any
    arguments: list[Any]
    names: list[str]

    @property
    def size(self) -> int:
        return len(self.closed.jaxpr.eqns)

    def _used(self) -> list[int]:
        jaxpr = self.closed.jaxpr
        used = {id(variable) for eqn in jaxpr.eqns for variable in eqn.invars}
        return [index for index, variable in enumerate(jaxpr.invars) if id(variable) in used]

    @property
    def has_inputs(self) -> bool:
        return bool(self._used() or self.closed.consts)

    def jitted(self, name: str) -> Callable[[], Any]:
        """A call of the jitted statement, which is given only the arrays that it needs."""
        jaxpr, used, count = self.closed.jaxpr, self._used(), len(self.closed.consts)
        unused: list[Any] = [None] * len(self.arguments)

        def function(*given: Any) -> Any:
            arguments = list(unused)
            for index, value in zip(used, given[count:], strict=True):
                arguments[index] = value
            return jax.core.eval_jaxpr(jaxpr, given[:count], *arguments)

        function.__name__ = function.__qualname__ = name
        consts = [
            jax.device_put(c) if hasattr(c, "__array__") and not isinstance(c, jax.Array) else c
            for c in self.closed.consts
        ]
        return partial(jax.jit(function), *consts, *(self.arguments[index] for index in used))

    def results(self, outputs: list[Any]) -> dict[str, np.ndarray]:
        keys = jax.dtypes.prng_key
        plain = (
            jax.random.key_data(o) if jax.numpy.issubdtype(o.dtype, keys) else o for o in outputs
        )
        named = zip(self.names, map(results.on_host, plain), strict=True)
        return {name: values for name, values in named if values is not None}


def trace(statement: Statement, snapshot: Snapshot) -> Traced:
    """Run the statement on tracers. Whatever happens, the state is restored afterwards."""
    tree = ast.fix_missing_locations(_WithoutBlocking().visit(copy.deepcopy(statement.tree)))
    run = replace(statement, tree=tree).runner()
    snapshot.restore()
    variables = _variables(statement, snapshot)
    names: list[str] = []

    def whole_statement(given: list[list[Any]]) -> list[Any]:
        built: dict[int, tuple[Any, Any]] = {}
        for v, tracers in zip(variables, given, strict=True):
            by_id = dict(zip(map(id, v.arrays), tracers, strict=True))
            v.namespace[v.name] = _with_tracers(v.namespace[v.name], by_id, built)
        value = run()
        inputs = {id(tracer) for tracers in given for tracer in tracers}
        found = results.reach_after(snapshot, value).tracers
        outputs = [(name, tracer) for name, tracer in found if id(tracer) not in inputs]
        names.extend(name for name, _ in outputs)
        return [tracer for _, tracer in outputs]

    arguments = [variable.arrays for variable in variables]
    try:
        closed = jax.make_jaxpr(whole_statement)(arguments)
    finally:
        snapshot.restore()
    return Traced(closed, [leaf for leaves in arguments for leaf in leaves], names)


def name_of(statement: Statement) -> str:
    """What the statement calls, for the name of its program."""
    value = getattr(statement.tree.body[-1], "value", None)
    called = value.func if isinstance(value, ast.Call) else None
    return called.id if isinstance(called, ast.Name) else "statement"
