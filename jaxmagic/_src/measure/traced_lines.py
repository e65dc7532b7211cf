"""The lines of the jaxprs that ran, which correct those of programs from the persistent cache."""

from collections.abc import Iterable
from typing import Any

import jax

from jaxmagic._src.jax_compat.graphs import Body, open_jaxpr
from jaxmagic._src.readers.xspace.attribution import Locate, Traced
from jaxmagic._src.readers.xspace.launches import bare_name
from jaxmagic._src.readers.xspace.moved_lines import Step


def traced_lines(programs: Iterable[tuple[str, Any]], locate: Locate) -> Traced | None:
    """Given each function's name and closed jaxpr. None if there is no persistent cache."""
    if not jax.config.jax_compilation_cache_dir:
        return None
    jaxprs: dict[str, dict[int, Any]] = {}
    for name, jaxpr in programs:
        jaxprs.setdefault(bare_name(name), {})[id(jaxpr)] = jaxpr
    known: dict[str, list[list[Step]]] = {}

    def steps(jaxpr: Any) -> frozenset[Step]:
        graph, _ = open_jaxpr(Body.of(jaxpr), locate)
        return frozenset((node.primitive, graph.stacks[node.stack]) for node in graph.nodes)

    def of_function(name: str) -> list[list[Step]]:
        if name not in known:
            distinct = dict.fromkeys(map(steps, jaxprs.get(name, {}).values()))
            known[name] = [list(each) for each in distinct if any(stack for _, stack in each)]
        return known[name]

    return of_function
