"""Notes the user's stack at each launch and each wait, while a trace runs.

Each note comes with an annotation in the trace, the k-th with the k-th, so its times are on the
trace's own clock. These hooks run for every eager op: they must stay within a few microseconds.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any

from jax.profiler import TraceAnnotation

from jaxmagic._src.jax_compat import dispatch, waits, warm_calls
from jaxmagic._src.jax_compat.landmarks import JAX_FOLDER
from jaxmagic._src.measure import sources, statement
from jaxmagic._src.measure.profile.line_clock import LineClock, Site
from jaxmagic._src.measure.summary import ProgramWatch

LAUNCH = "jaxmagic:launch"
WAIT = "jaxmagic:wait"
FINAL_WAIT = "jaxmagic:final"
OWN_WORK = "jaxmagic:own"
FIRST_CALL = "jaxmagic:first"

_LIBRARY, _USER, _AUTODIFF, _RUNNER = range(4)


@dataclass(frozen=True, slots=True)
class CallSite:
    """The user's frames, outermost first, and whether `grad` was in its backward pass."""

    frames: tuple[Site, ...]
    backward: bool


@dataclass(frozen=True, slots=True)
class Wait:
    # An index into `call_sites`; None when a library blocked of its own accord.
    call_site: int | None
    # The line that the line clock was charging.
    clock_site: int
    launches_before: int


class _FileKinds(dict[str, int]):
    def __missing__(self, file: str) -> int:
        autodiff = file.startswith(JAX_FOLDER) and Path(file).name == "ad.py"
        self[file] = _USER if sources.is_user_file(file) else _AUTODIFF if autodiff else _LIBRARY
        return self[file]


class HostLog:
    """Stacks end at the code that is profiled: a magic's, or the `with` block in `frame`."""

    def __init__(self, clock: LineClock, watch: ProgramWatch, frame: FrameType | None) -> None:
        self.call_sites: list[CallSite] = []
        # Indexes into `call_sites`, in order.
        self.launches: list[int] = []
        self.waits: list[Wait] = []
        # The name, jaxpr and first call site of each program that ran.
        self.programs: list[tuple[str, Any, int]] = []
        self._clock, self._watch = clock, watch
        self._thread = threading.get_ident()
        # Whether a program has begun to run, which may be long before its launch is noted.
        self.began = False
        # When the wait that is under way began.
        self.waiting_since_ns: int | None = None
        self._file_kinds = _FileKinds({statement.__file__: _RUNNER})
        self._outside = frame and frame.f_back
        self._seen: set[int] = set()
        self._indexes: dict[tuple[int, ...], int] = {}
        self._codes: list[CodeType] = []

    def _call_site(self, innermost: FrameType) -> int:
        kinds, backward = self._file_kinds, False
        key: list[int] = []
        frame: FrameType | None = innermost
        while frame is not None and frame is not self._outside:
            code = frame.f_code
            kind = kinds[code.co_filename]
            if kind == _USER:
                key += (id(code), frame.f_lasti)
            elif kind == _RUNNER:
                break
            elif kind and code.co_name.startswith("backward_pass"):
                backward = True
            frame = frame.f_back
        known = self._indexes.get(found := (backward, *key))
        return self._add_call_site(found, innermost) if known is None else known

    def _add_call_site(self, key: tuple[int, ...], frame: FrameType | None) -> int:
        sites: list[Site] = []
        while frame is not None and len(sites) < len(key) // 2:
            code = frame.f_code
            if self._file_kinds[code.co_filename] == _USER:
                # Kept alive, so that no other code takes its id.
                self._codes.append(code)
                sites.append(Site(code.co_filename, frame.f_lineno or 0, code.co_qualname))
            frame = frame.f_back
        self.call_sites.append(CallSite(tuple(reversed(sites)), backward=bool(key[0])))
        self._indexes[key] = len(self.call_sites) - 1
        return self._indexes[key]

    def _after_launch(self) -> None:
        with TraceAnnotation(LAUNCH):
            self.launches.append(self._call_site(sys._getframe(2)))

    def _on_program(self, call: dispatch.ProgramCall) -> None:
        __tracebackhide__ = True
        self.began = True
        call.run()
        self._after_launch()
        with TraceAnnotation(OWN_WORK):
            if id(call.jaxpr) not in self._seen:
                with TraceAnnotation(FIRST_CALL):
                    self._seen.add(id(call.jaxpr))
                    self.programs.append((call.name, call.jaxpr, self.launches[-1]))
            self._watch.see(call)

    def _blocked_by_user(self, frame: FrameType | None) -> bool:
        while frame and frame.f_code.co_filename.startswith((JAX_FOLDER, sources.OWN_FOLDER)):
            frame = frame.f_back
        return frame is not None and self._file_kinds[frame.f_code.co_filename] == _USER

    def _around_wait(self, wait: Callable[[], Any], reads: bool) -> Any:
        __tracebackhide__ = True
        if self.waiting_since_ns or threading.get_ident() != self._thread:
            return wait()
        frame = sys._getframe(1)
        # Handing a value to a library that reads it is the user's doing. A library's own
        # `block_until_ready`, as in `eqx.filter_jit`, is not.
        call_site = self._call_site(frame) if reads or self._blocked_by_user(frame) else None
        try:
            self.waiting_since_ns = perf_counter_ns()
            with TraceAnnotation(WAIT):
                self.waits.append(Wait(call_site, self._clock.current, len(self.launches)))
                return wait()
        finally:
            self.waiting_since_ns = None

    @contextmanager
    def own_wait(self) -> Iterator[None]:
        """Around our wait for the work that is left, which is no line's."""
        try:
            self.waiting_since_ns = perf_counter_ns()
            with TraceAnnotation(FINAL_WAIT):
                yield
        finally:
            self.waiting_since_ns = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        with (
            dispatch.intercept(self._on_program),
            warm_calls.after_each(self._after_launch),
            waits.wrapped(self._around_wait),
        ):
            yield
