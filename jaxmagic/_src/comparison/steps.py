"""How many steps a profile holds, where it does not say."""

import math
from dataclasses import dataclass

from jaxmagic._src.model.profile import Profile
from jaxmagic._src.model.record import Finding

# The ops of a loop, in a cell that has some set-up too, hold this much of the time.
_LOOP_SHARE = 0.9


@dataclass(frozen=True)
class StepCount:
    """`used` divides the times, and `possible` is another count that fits the ops' calls."""

    used: int | None
    possible: int
    guessed: bool = False


def count_steps(profile: Profile, known: int | None, other_side: int | None) -> StepCount:
    if known:
        return StepCount(known, known)
    ops = [(op.calls, op.compute_ns) for op in profile.ops if op.calls and op.compute_ns]
    factor = math.gcd(*(calls for calls, _ in ops)) or 1
    if other_side and other_side > 1:
        if factor == other_side:
            return StepCount(factor, factor, guessed=True)
        looped_ns = sum(ns for calls, ns in ops if calls % other_side == 0)
        if looped_ns > _LOOP_SHARE * sum(ns for _, ns in ops):
            return StepCount(None, other_side)
    return StepCount(None, factor)


def step_findings(name: str, count: StepCount, other: StepCount) -> list[Finding]:
    """Two sides with no count and the same factor are taken to hold the same work."""
    start = f"{name} does not say how many steps it holds, and counts as {count.used or 'one'}"
    fix = "Give the steps of each side: `--steps N,M` or `steps=(n, m)`."
    if count.guessed:
        message = f"{start}, as the other side does: each of its ops ran a multiple of that."
    elif not count.used and count.possible > 1 and count != other:
        message = f"{start}, but its main ops each ran a multiple of {count.possible} times."
        return [Finding(code="steps-unknown", severity="warning", message=message, fix=fix)]
    elif not count.used and (other.used or 1) > 1:
        message = f"{start}."
    else:
        return []
    return [Finding(code="steps-unknown", severity="note", message=message, fix=fix)]
