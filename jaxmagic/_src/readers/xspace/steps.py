"""The steps of a loop: from step annotations, or else from a jitted function that repeats."""

import numpy as np
from numpy.typing import NDArray

from jaxmagic._src.model.profile import Step
from jaxmagic._src.readers.intervals import Ints, groups
from jaxmagic._src.readers.steps import steps_of
from jaxmagic._src.readers.xspace.host import Host
from jaxmagic._src.readers.xspace.trace import Runs, Trace

# A function with less of the op time than this does not set the pace.
_SIGNIFICANT_SHARE = 0.1
# With no frames to tell the user's functions from eager ops, a step must be most of the work.
_DOMINANT_SHARE = 0.8


def find_steps(
    trace: Trace, marked: Host, compute_ns: Ints, jitted: NDArray[np.bool_]
) -> tuple[Step, ...]:
    """`marked` has the step annotations; `compute_ns` and `jitted` are by run.

    A step lasts until the work that it launched is done, and begins no earlier than the end of the
    step before. So steps that were all launched at once still get their own times.
    """
    if len(marked):
        start, end, numbers = _annotated(marked, trace.runs)
    else:
        start, end = _repeating(trace, compute_ns, jitted)
        numbers = [None] * len(start)
    if not len(start):
        return ()
    end = np.maximum.accumulate(end)
    start[1:] = np.maximum(start[1:], end[:-1])
    return steps_of(start, np.maximum(end - start, 0), numbers)


def _annotated(marked: Host, runs: Runs) -> tuple[Ints, Ints, list[int | None]]:
    # Of "train" and "eval" steps, take those that fill the most time.
    rows = max((rows for _, rows in groups(marked.name)), key=lambda r: marked.duration_ns[r].sum())
    rows = rows[np.argsort(marked.start_ns[rows], kind="stable")]
    start, end = marked.start_ns[rows], marked.end_ns[rows]
    step = np.searchsorted(start, runs.launch_ns, "right") - 1
    inside = (step >= 0) & (runs.launch_ns <= end[step])
    np.maximum.at(end, step[inside], runs.end_ns[inside])
    return start, end, marked.step[rows].tolist()


def _repeating(trace: Trace, compute_ns: Ints, jitted: NDArray[np.bool_]) -> tuple[Ints, Ints]:
    runs, has_hlo = trace.runs, any(program.hlo for program in trace.programs)
    numbers: dict[str, int] = {}
    # By name, since a function that compiles again is still the same step.
    function = np.array(
        [numbers.setdefault(p.name, len(numbers)) for p in trace.programs], np.int64
    )
    candidates = np.flatnonzero(jitted if has_hlo else compute_ns > 0)
    repeated = [candidates[some] for _, some in groups(function[runs.program[candidates]])]
    enough = (_SIGNIFICANT_SHARE if has_hlo else _DOMINANT_SHARE) * compute_ns.sum()
    repeated = [rows for rows in repeated if len(rows) > 1 and compute_ns[rows].sum() >= enough]
    if not repeated:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    rows = min(repeated, key=lambda rows: (len(rows), -runs.end_ns[rows].max()))
    rows = rows[np.argsort(runs.start_ns[rows], kind="stable")]
    # The first step takes in the first run of each of the loop's functions.
    began = np.where(runs.call_ns >= 0, runs.call_ns, runs.start_ns)
    return np.full(len(rows), min(began[each].min() for each in repeated)), runs.end_ns[rows]
