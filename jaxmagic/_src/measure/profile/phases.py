"""The calling thread's account of the wall time. Every nanosecond goes to exactly one phase."""

import numpy as np

from jaxmagic._src.measure.profile.calling_thread import CallingThread
from jaxmagic._src.measure.profile.spans import Spans, joined, paint
from jaxmagic._src.model.profile import PHASES, Phase
from jaxmagic._src.readers.xspace.trace import Runs

# The runtime lets 32 runs be in flight. One of them may have ended with its slot not yet free.
_QUEUE_FULL = 31


def held_by_own_run(calls: Spans, runs: Spans, launch_ns: np.ndarray) -> Spans:
    """Runs that ended before the call that launched them did: tiny programs run in the call."""
    call = calls.holding(launch_ns)
    return runs.take((call >= 0) & (call == calls.holding(runs.end)))


def held_by_full_queue(calls: Spans, runs: Spans, launch_ns: np.ndarray) -> Spans:
    """The part of each call that waited for an earlier run to end. No event marks it."""
    if not runs.size:
        return runs
    ends = np.sort(runs.end)
    ended = np.searchsorted(ends, calls.start, "right")
    in_flight = np.searchsorted(np.sort(launch_ns), calls.start) - ended
    ended_after = np.searchsorted(ends, calls.end, "right")
    held = (in_flight >= _QUEUE_FULL) & (ended_after > ended)
    return Spans(calls.start[held], ends[ended_after[held] - 1])


def held_in_last_call(runs: Runs, unstarted: int, last_event_ns: int, end_ns: int) -> Spans:
    """The call that was under way at a cut, if its program ran inside it or the queue was full."""
    if unstarted + 1 >= _QUEUE_FULL:
        return Spans.of([(last_event_ns, end_ns)])
    starts = runs.start_ns[(runs.launch_ns < 0) & (runs.start_ns >= last_event_ns)]
    return Spans(starts, np.full(len(starts), end_ns))


def account(
    thread: CallingThread,
    compiling: dict[Phase, Spans],
    held: Spans,
    launch_ns: np.ndarray,
    *,
    start_ns: int,
    code_end_ns: int,
    end_ns: int,
) -> dict[Phase, int]:
    """`held` is the time that calls spent waiting, and `code_end_ns` when the user's code ended."""
    note = np.append(thread.launches.start, 0)[thread.launches.start.searchsorted(launch_ns)]
    first = thread.first_calls.holding(launch_ns)
    launching = Spans(launch_ns, note).take(
        (first >= 0) & (first == thread.first_calls.holding(note))
    )
    layers: list[tuple[Phase, Spans]] = [
        ("wait", thread.final_wait),
        ("other", joined(thread.own_work, thread.launches, Spans.of([(code_end_ns, end_ns)]))),
        *compiling.items(),
        ("wait", joined(thread.waits, thread.unhooked_waits, held)),
        ("dispatch", joined(thread.transfers, launching)),
        # What is left of a first call is bookkeeping that no later call pays for.
        ("other", thread.first_calls),
        ("dispatch", thread.calls),
        ("python", Spans.of([(start_ns, end_ns)])),
    ]
    totals = paint(layers, start_ns, end_ns)
    return {phase: totals[phase] for phase in PHASES}
