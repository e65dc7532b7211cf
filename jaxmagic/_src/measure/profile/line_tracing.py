"""Drives a line clock from the interpreter, for code that is already compiled."""

import dis
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from jaxmagic._src.measure import sources
from jaxmagic._src.measure.profile.line_clock import LineClock, Site

Tracer = Callable[[FrameType, str, Any], Any]

# Following a tiny function through this many calls would measure little but the following. Its
# later calls count for the line that makes them.
_HOT_CALLS = 1000
_TINY_NS = 10_000


@dataclass(slots=True)
class _Function:
    code: CodeType
    sites: dict[int, int] = field(default_factory=dict)
    calls: int = 0
    followed: bool = True


@dataclass
class Tracing:
    """How the lines were followed, for the report's account of its own overhead."""

    # Why there are no times by line.
    obstacle: str | None = None
    # Whether a trace function was set, which slows all Python code on the thread.
    slows_python: bool = False


def _awaits(frame: FrameType) -> bool:
    """Whether a frame leaves only to await. The time until it is back is its line's."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_COROUTINE:
        return False
    return dis.opname[code.co_code[frame.f_lasti]] in ("YIELD_VALUE", "RESUME")


class _Follower:
    def __init__(self, clock: LineClock) -> None:
        self._clock = clock
        self._functions: dict[int, _Function] = {}

    def function(self, code: CodeType) -> _Function:
        # By identity, because hashing a code object reads all of it.
        if id(code) not in self._functions:
            followed = sources.is_user_file(code.co_filename)
            self._functions[id(code)] = _Function(code, followed=followed)
        return self._functions[id(code)]

    def on_line(self, function: _Function, line: int) -> None:
        site = function.sites.get(line)
        if site is None:
            code = function.code
            site = function.sites[line] = self._clock.index(
                Site(code.co_filename, line, code.co_qualname)
            )
        self._clock.stamp(site)

    def frame_tracer(self, function: _Function) -> Tracer:
        outer = self._clock.current

        def trace(frame: FrameType, event: str, _: Any) -> Tracer:
            if event == "line":
                self.on_line(function, frame.f_lineno)
            elif event == "return" and not _awaits(frame):
                self._clock.stamp(outer)
            return trace

        return trace

    def on_call(self, frame: FrameType, event: str, _: Any) -> Tracer | None:
        function = self._functions.get(id(frame.f_code)) or self.function(frame.f_code)
        if not function.followed:
            return None
        function.calls += 1
        if function.calls == _HOT_CALLS:
            spent_ns = sum(self._clock.totals_ns[site] for site in function.sites.values())
            function.followed = spent_ns > _HOT_CALLS * _TINY_NS
        tracer = self.frame_tracer(function)
        if frame.f_code.co_flags & inspect.CO_COROUTINE and frame.f_lineno:
            # Back from an await, there is no line event.
            self.on_line(function, frame.f_lineno)
        return tracer


@contextmanager
def _with_settrace(follower: _Follower, frame: FrameType | None, deep: bool) -> Iterator[Tracing]:
    if sys.gettrace() is not None:
        yield Tracing(obstacle="a debugger or coverage tool is tracing this thread")
        return
    # `getattr(frame, "call", None)` declines every new frame without running any Python.
    on_call: Tracer = follower.on_call if deep else getattr
    on_line = follower.frame_tracer(follower.function(frame.f_code)) if frame else None
    try:
        if frame is not None:
            frame.f_trace = on_line
        sys.settrace(on_call)
        yield Tracing(slows_python=True)
    finally:
        # The code may have started a debugger, which stays.
        if sys.gettrace() is on_call:
            sys.settrace(None)
        if frame is not None and frame.f_trace is on_line:
            frame.f_trace = None


@contextmanager
def _with_monitoring(follower: _Follower, frame: FrameType, monitoring: Any) -> Iterator[Tracing]:
    tool, function = monitoring.PROFILER_ID, follower.function(frame.f_code)

    def on_line(_: CodeType, line: int) -> None:
        # Other threads and recursive calls share the code object.
        if sys._getframe(1) is frame:
            follower.on_line(function, line)

    try:
        monitoring.use_tool_id(tool, "jaxmagic")
        monitoring.register_callback(tool, monitoring.events.LINE, on_line)
        monitoring.set_local_events(tool, frame.f_code, monitoring.events.LINE)
        yield Tracing()
    finally:
        monitoring.set_local_events(tool, frame.f_code, 0)
        monitoring.register_callback(tool, monitoring.events.LINE, None)
        monitoring.free_tool_id(tool)


@contextmanager
def following(clock: LineClock, frame: FrameType | None, *, deep: bool) -> Iterator[Tracing]:
    """Follow the lines of the running `frame`; with `deep`, of each user function called too."""
    follower, monitoring = _Follower(clock), getattr(sys, "monitoring", None)
    if frame is None and not deep:
        yield Tracing()
    elif frame and not deep and monitoring and monitoring.get_tool(monitoring.PROFILER_ID) is None:
        with _with_monitoring(follower, frame, monitoring) as tracing:
            yield tracing
    else:
        with _with_settrace(follower, frame, deep) as tracing:
            yield tracing
