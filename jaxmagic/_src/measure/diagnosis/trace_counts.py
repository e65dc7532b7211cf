"""Counts how often JAX runs each of the user's functions to trace it."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from jaxmagic._src.jax_compat import jit_frames, tracers
from jaxmagic._src.jax_compat.landmarks import definition_in
from jaxmagic._src.measure import sources
from jaxmagic._src.measure.compiles.callers import library_frames
from jaxmagic._src.measure.diagnosis.failure import defined_at, name_of
from jaxmagic._src.measure.references import frame_variables
from jaxmagic._src.model.diagnosis import Traced
from jaxmagic._src.model.guard import optional
from jaxmagic._src.model.record import Finding, Location


class TraceCounts:
    def __init__(self, notes: list[Finding]) -> None:
        self._notes = notes
        self._thread = threading.get_ident()
        self._counts: Counter[tuple[str, Location | None]] = Counter()

    @contextmanager
    def counting(self) -> Iterator[None]:
        with tracers.watching_traces(self._see):
            yield

    def _see(self, frame: FrameType, source: str) -> None:
        if threading.get_ident() != self._thread:
            return
        with optional("which function was traced", self._notes):
            call = jit_frames.runs_python(library_frames(frame)[0], frame_variables)
            if call is None or (location := defined_at(call)) is None:
                return
            name = name_of(call)
            # A cond has two functions, and a while loop too.
            if call.style == "loop" and call.functions[1:] and (it := definition_in(source)):
                name, location = it[2], sources.locate(*it)
            self._counts[name, location] += 1

    def functions(self) -> tuple[Traced, ...]:
        rows = self._counts.items()
        return tuple(Traced(function=name, location=at, traces=n) for (name, at), n in rows)
