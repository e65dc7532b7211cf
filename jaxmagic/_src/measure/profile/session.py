"""Runs a block of code under XLA's profiler and our own hooks."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from time import perf_counter_ns
from types import FrameType

from jaxmagic._src.display.progress import progress
from jaxmagic._src.jax_compat import fence, profiler
from jaxmagic._src.measure import recorder
from jaxmagic._src.measure.capture import Capture
from jaxmagic._src.measure.profile import raw_trace, watchdog
from jaxmagic._src.measure.profile.assembly import Observed, assemble
from jaxmagic._src.measure.profile.calling_thread import mark_clock
from jaxmagic._src.measure.profile.cut import Cut
from jaxmagic._src.measure.profile.host_log import HostLog
from jaxmagic._src.measure.profile.line_clock import LineClock
from jaxmagic._src.measure.profile.line_tracing import following
from jaxmagic._src.measure.summary import ProgramWatch
from jaxmagic._src.model.record import Finding
from jaxmagic._src.readers.garbage import collections_paused

# Stopping a trace of this size takes seconds.
_SLOW_BYTES = 64 << 20


def _finish(seen: Observed) -> None:
    """Stop the clocks, once the work that the code launched is done."""
    seen.clock.stamp(0)
    seen.code_end_ns = perf_counter_ns()
    try:
        if not seen.interrupted:
            fence.prepare()
            with seen.log.own_wait():
                fence.wait()
                done_ns = perf_counter_ns()
                # Looking through the arrays is no part of the run, if it finds none to wait for.
                seen.end_ns = 0 if fence.wait_for_other_threads() else done_ns
    except KeyboardInterrupt:
        seen.interrupted = True
        raise
    finally:
        seen.end_ns = seen.end_ns or perf_counter_ns()


@contextmanager
def _guarding(
    seen: Observed, say: Callable[[str], None], stop: Callable[[], None]
) -> Iterator[None]:
    """Stops the trace early if it threatens memory, and announces a stop that will be slow."""
    __tracebackhide__ = True
    log, resident = seen.log, watchdog.resident_bytes()

    def cut() -> None:
        since_ns, final = log.waiting_since_ns, bool(seen.code_end_ns)
        seen.cut = Cut(clock=seen.clock.snapshot(), waiting_since_ns=since_ns, final=final)
        stop()

    with watchdog.watching(lambda: log.began or bool(log.launches), cut, seen.failures):
        yield
        if seen.cut or watchdog.resident_bytes() - resident > _SLOW_BYTES:
            say("Collecting the trace")


@contextmanager
def _observing(seen: Observed, frame: FrameType | None) -> Iterator[None]:
    __tracebackhide__ = True
    with ExitStack() as stack:
        say = stack.enter_context(progress())
        guard = partial(_guarding, seen, say)
        seen.xspace = stack.enter_context(profiler.tracing(guard, meanwhile=seen.watch.study))
        seen.compiles = stack.enter_context(recorder.recording())
        seen.clock_readings = mark_clock()
        stack.enter_context(seen.log.listening())
        if not seen.deep:
            stack.enter_context(seen.watch.sampling())
        try:
            with following(seen.clock, frame, deep=seen.deep) as seen.tracing:
                seen.start_ns = perf_counter_ns()
                seen.clock.start()
                yield
        except KeyboardInterrupt:
            seen.interrupted = True
            raise
        finally:
            _finish(seen)


@contextmanager
def profiling(
    *,
    clock: LineClock | None = None,
    frame: FrameType | None = None,
    python: bool = False,
    dump: str | os.PathLike[str] | None = None,
    notes: Sequence[Finding] = (),
) -> Iterator[Capture]:
    """Profile a block. Its lines are timed if it stamps `clock`, or if it runs in `frame`.

    With `python`, so are the lines of the user's functions. `dump` is a folder for the raw trace.
    """
    __tracebackhide__ = True
    folder = None if dump is None else raw_trace.check(dump)
    profiler.check_free()
    profiler.start_accelerator()
    # Work that an earlier cell launched is no part of this profile.
    fence.wait()
    fence.wait_for_other_threads()
    clock, watch, capture = clock or LineClock(), ProgramWatch(), Capture()
    seen = Observed(clock=clock, watch=watch, log=HostLog(clock, watch, frame), deep=python)
    try:
        with _observing(seen, frame):
            # The user's frame holds their arrays.
            del frame
            yield capture
    finally:
        if seen.start_ns and seen.end_ns and seen.xspace:
            kept = [raw_trace.keep(seen.xspace[0], folder)] if folder else []
            with progress() as say, collections_paused():
                capture.record = assemble(seen, say).with_findings([*notes, *kept])
