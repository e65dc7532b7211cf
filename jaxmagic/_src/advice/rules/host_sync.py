"""A line that waits for the device at every step, so that the host cannot run ahead."""

import re
from collections.abc import Iterator

from jaxmagic._src.advice.evidence import Evidence
from jaxmagic._src.model import units
from jaxmagic._src.model.record import Finding, Location

_FEWEST_WAITS = 5
# A read at every tenth step already lets the host run ahead.
_MOST_STEPS_PER_WAIT = 4
_LEAST_WAIT_NS, _LEAST_WAIT_SHARE = 1_000_000, 0.05
# The share of the run that must be there to win. Blocking is done on purpose, so it takes more.
_LEAST_GAIN, _LEAST_GAIN_IF_BLOCKING = 0.01, 0.25

_BRANCH = re.compile(r"(if|elif|while|assert)\b")
_DEFER = (
    "Keep the values on the device, and read them after the loop with one `jax.device_get`, or "
    "only every so many steps."
)
_TEST_LESS = (
    "Make the test only every so many steps, or move the loop into `jax.lax.while_loop`, which "
    "makes it on the device."
)
_BLOCK_ONCE = "Call `block_until_ready` once, after the loop."


def findings(evidence: Evidence) -> Iterator[Finding]:
    profile, run_ns = evidence.profile, evidence.run_ns
    if profile is None or not run_ns:
        return
    idle_ns = max(run_ns - (profile.device_busy_ns or 0), 0)
    for line in profile.lines:
        waits, wait_ns = line.waits or 0, line.wait_ns or 0
        if line.location is None or waits < _FEWEST_WAITS:
            continue
        if wait_ns < max(_LEAST_WAIT_NS, _LEAST_WAIT_SHARE * run_ns):
            continue
        if waits * _MOST_STEPS_PER_WAIT < _steps(evidence):
            continue
        fix, gain_ns = _fix(line.location), min(wait_ns, idle_ns)
        least = _LEAST_GAIN_IF_BLOCKING if fix == _BLOCK_ONCE else _LEAST_GAIN
        yield Finding(
            code="host-sync",
            severity="warning" if gain_ns >= least * run_ns else "note",
            message=f"This line waits for the device {waits:,} times, for "
            f"{evidence.share(wait_ns)}. Meanwhile Python cannot prepare the next step, "
            f"and the device idles for {units.duration(idle_ns)} in all.",
            fix=fix,
            locations=(line.location,),
            cost_ns=gain_ns,
        )


def _steps(evidence: Evidence) -> int:
    """The calls of the jitted function that took the most time."""
    ops = ((evidence.ops(program), program) for program in evidence.own_programs)
    main = max(ops, key=lambda pair: sum(op.compute_ns or 0 for op in pair[0]), default=None)
    return evidence.calls(main[1]) if main else 0


def _fix(location: Location) -> str:
    text = location.text or ""
    if "block_until_ready" in text:
        return _BLOCK_ONCE
    return _TEST_LESS if _BRANCH.match(text) else _DEFER
