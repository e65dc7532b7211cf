"""What the thread that ran the user's code did, read from the trace and on the trace's clock."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter_ns

import numpy as np
from jax.profiler import TraceAnnotation

from jaxmagic._src.measure.profile import host_log
from jaxmagic._src.measure.profile.cut import Cut
from jaxmagic._src.measure.profile.line_clock import LineClock
from jaxmagic._src.measure.profile.spans import Spans, joined
from jaxmagic._src.readers.xspace import Trace
from jaxmagic._src.readers.xspace.host import name_kind

_CLOCK = "jaxmagic:clock"
# XLA writes this instant twice for each wait on a CPU: as it begins, and as it ends.
_AWAIT = "CommonPjRtBuffer::Await"


def mark_clock() -> list[int]:
    """Write events that tie `perf_counter_ns` to the trace. Several, as one may be held up."""
    readings = []
    for _ in range(5):
        with TraceAnnotation(_CLOCK):
            readings.append(perf_counter_ns())
    return readings


@dataclass(frozen=True)
class CallingThread:
    index: int
    name: str
    # Added to a reading of `perf_counter_ns`, this gives the trace's time.
    offset_ns: int
    # The k-th of these belongs to the k-th record of the host log.
    launches: Spans
    waits: Spans
    # Waits that no hook of ours saw, such as NumPy's on Python 3.11.
    unhooked_waits: Spans
    final_wait: Spans
    own_work: Spans
    # The calls of jitted functions. Under `grad` or `disable_jit` one may hold others, and Python.
    outer_calls: Spans
    calls: Spans
    # Each program's first call, which goes through Python: to compile, or for us to see it.
    first_calls: Spans
    transfers: Spans

    @classmethod
    def read(cls, trace: Trace, clock_readings: list[int], cut: Cut | None) -> "CallingThread":
        marks = trace.host.where(_CLOCK.__eq__)
        best, thread = int(np.argmin(marks.duration_ns)), int(marks.thread[0])
        middle_ns = int(marks.start_ns[best] + marks.duration_ns[best] // 2)

        def spans(wanted: Callable[[str], bool]) -> Spans:
            events = trace.host.where(wanted)
            return Spans(events.start_ns, events.end_ns).take(events.thread == thread)

        waits, final_wait = spans(host_log.WAIT.__eq__), spans(host_log.FINAL_WAIT.__eq__)
        offset_ns, awaits = middle_ns - clock_readings[best], spans(_AWAIT.__eq__)
        if cut:
            end_ns = cut.clock.end_ns + offset_ns
            # This ends a wait of NumPy's that was under way.
            awaits = joined(awaits.take(awaits.start < end_ns), Spans.of([(end_ns, end_ns)]))
            if cut.waiting_since_ns and cut.final:
                final_wait = _with_last(final_wait, cut.waiting_since_ns + offset_ns, end_ns)
            elif cut.waiting_since_ns:
                waits = _with_last(waits, cut.waiting_since_ns + offset_ns, end_ns)
        calls = spans(lambda name: name.startswith(("PjitFunction(", "JaxPmapFunction(")))
        return cls(
            index=thread,
            name=trace.host.threads[thread],
            offset_ns=offset_ns,
            launches=spans(host_log.LAUNCH.__eq__),
            waits=waits,
            unhooked_waits=_paired(awaits, joined(waits, final_wait).merged()),
            final_wait=final_wait,
            own_work=spans(host_log.OWN_WORK.__eq__),
            outer_calls=calls.merged(),
            calls=calls.leaves(),
            first_calls=calls.innermost(spans(host_log.FIRST_CALL.__eq__).start).merged(),
            transfers=spans(lambda name: name_kind(name) == "transfer").merged(),
        )

    def stays(self, clock: LineClock) -> Spans:
        """The clock's stays on the user's lines, in the trace's time."""
        return Spans.of(((stay.start_ns, stay.end_ns) for stay in clock.stays), self.offset_ns)


def _with_last(waits: Spans, start_ns: int, end_ns: int) -> Spans:
    """A wait that ended just after the cut may be in the trace already."""
    return joined(waits.take(waits.end < start_ns), Spans.of([(start_ns, end_ns)]))


def _paired(instants: Spans, known: Spans) -> Spans:
    rest = instants.take(known.holding(instants.start) < 0)
    ends = rest.end[1::2]
    return Spans(rest.start[::2][: len(ends)], ends)
