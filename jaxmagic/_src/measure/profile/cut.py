"""A trace that was stopped while the code ran. It lacks each event that had not ended by then."""

from dataclasses import dataclass

from jaxmagic._src.measure.profile.line_clock import Snapshot


@dataclass(frozen=True, kw_only=True)
class Cut:
    """The calling thread's state. Times are readings of `perf_counter_ns`."""

    clock: Snapshot
    # When the wait that was under way began, if there was one.
    waiting_since_ns: int | None
    # Whether that was our wait at the end.
    final: bool
