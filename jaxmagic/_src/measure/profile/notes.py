"""What a reader must know about how a profile was taken."""

from collections.abc import Iterator

from jaxmagic._src.advice.wording import note
from jaxmagic._src.jax_compat import waits
from jaxmagic._src.measure.profile.line_tracing import Tracing
from jaxmagic._src.model import units
from jaxmagic._src.model.profile import Profile
from jaxmagic._src.model.record import Finding

# An op that does next to nothing is recorded as 1 to 2 µs, and as more on a busy machine.
_TINY_OP_NS = 4000
_DISTORTING_SHARE = 0.15
# Below this, nobody reads a time closely.
_NOTICEABLE_NS = 1_000_000
_LARGE_BYTES = 50 * 2**20


def tiny_ops(profile: Profile) -> int:
    """How many ops ran, if they are so short that recording them distorts their time, or else 0."""
    calls = sum(op.calls or 0 for op in profile.ops if op.kind == "op")
    # An accelerator times its own ops.
    on_cpu = profile.environment is not None and profile.environment.backend == "cpu"
    distorted = on_cpu and _NOTICEABLE_NS < (profile.compute_ns or 0) < calls * _TINY_OP_NS
    return calls if distorted else 0


def _overhead(profile: Profile, tracing: Tracing, hooks_ns: int, stamps_ns: int) -> Iterator[str]:
    wall_ns, phases = profile.wall_ns or 0, profile.phases or {}
    limit_ns = max(_DISTORTING_SHARE * wall_ns, _NOTICEABLE_NS)
    if calls := tiny_ops(profile):
        yield (
            f"the {calls:,} ops average {units.duration((profile.compute_ns or 0) / calls)} each, "
            "and recording an op that short is most of its time, so the real op time can be many "
            "times lower"
        )
    if hooks_ns > limit_ns:
        yield f"noting each launch and program took {units.duration(hooks_ns)}, shown as other"
    if stamps_ns > limit_ns:
        yield f"timing each line took an estimated {units.duration(stamps_ns)}"
    elif tracing.slows_python and phases.get("python", 0) > max(wall_ns / 3, 5 * _NOTICEABLE_NS):
        yield "following lines makes call-heavy Python up to three times slower"


def about_distortion(
    profile: Profile, tracing: Tracing, *, hooks_ns: int, stamps_ns: int, trace_bytes: int
) -> Iterator[Finding]:
    if causes := list(_overhead(profile, tracing, hooks_ns, stamps_ns)):
        message = f"The profiler inflates these times: {'; '.join(causes)}."
        yield note("profiler-overhead", message, "`%jit_timeit` times the code with no profiler.")
    if trace_bytes > _LARGE_BYTES:
        events = units.plural(len(profile.events or ()), "event")
        yield note(
            "large-trace",
            f"The trace took {units.size(trace_bytes)} for {events}. Besides its events, it holds "
            "every live program with its constants.",
            "Profile fewer steps or a shorter loop.",
        )


def about_cut(covered_ns: int, whole_ns: int) -> Finding:
    return Finding(
        code="large-trace",
        severity="warning",
        message=f"This profile covers only the first {units.duration(covered_ns)} of a run of "
        f"{units.duration(whole_ns)}. Memory grew so fast that the trace was stopped there, and "
        "the rest of the code ran untraced. Only the list of compiles is for the whole run.",
        fix="Profile fewer steps or a shorter loop.",
    )


def about_coverage(
    profile: Profile, *, launched: bool, interrupted: bool, unplaced_wait_ns: int
) -> Iterator[Finding]:
    """`unplaced_wait_ns` is waiting whose line is known only as deep as lines were followed."""
    if interrupted:
        yield note(
            "interrupted",
            "The code was interrupted. Work that was still on the device is not in this profile.",
        )
    elif not (launched or profile.compiles):
        yield note("no-jax-work", "This code ran no JAX program and moved no array.")
    if not waits.SEES_NUMPY and unplaced_wait_ns > max((profile.wall_ns or 0) / 20, _NOTICEABLE_NS):
        yield note(
            "numpy-wait",
            f"NumPy waited {units.duration(unplaced_wait_ns)} for the device. On Python 3.11 that "
            "shows on the line of the cell that led to it.",
            "`--python` finds the line inside your functions.",
        )
