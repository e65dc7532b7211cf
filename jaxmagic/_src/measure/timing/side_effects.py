"""What running a statement many times does that cannot be undone, and how we tell the user."""

import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

from jaxmagic._src.advice.wording import listed, note
from jaxmagic._src.measure.snapshot import Snapshot
from jaxmagic._src.measure.state import reach
from jaxmagic._src.measure.timing.arm import Arm
from jaxmagic._src.model import units
from jaxmagic._src.model.record import Finding


class Printed:
    """Stands in for stdout, and counts the lines. The user's other threads still print."""

    def __init__(self) -> None:
        self.lines = 0
        self._stream = sys.stdout
        # XLA's threads, which run `jax.debug.print`, are known to Python only as dummies.
        self._others = {t.ident for t in threading.enumerate() if "Dummy" not in type(t).__name__}
        self._others.discard(threading.get_ident())

    def write(self, text: str) -> int:
        if threading.get_ident() in self._others:
            return self._stream.write(text)
        self.lines += text.count("\n")
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def muted() -> Iterator[Printed]:
    """Hide what the repeats print. A `print` under jit runs once, and without it on every call."""
    printed = Printed()
    with redirect_stdout(printed):
        yield printed


def total_runs(arms: Sequence[Arm]) -> int:
    return sum(arm.runs if arm.runs_python else 1 for arm in arms)


def on_new_state(arm: Arm) -> Finding:
    ops = listed([f"`{name}`" for name in arm.compiled_ops]) if arm.compiled_ops else "ops"
    return note(
        "restored-each-call",
        f"Outside jit, calls in a row kept compiling JAX's own {ops} as the state moved on, and "
        f"took about {units.duration(arm.new_state_ns or 0)} each. The timed calls all start from "
        "your present state, and compile nothing.",
    )


def side_effect_findings(
    snapshot: Snapshot,
    arms: Sequence[Arm],
    printed: Printed | None = None,
    stored: Sequence[str] = (),
) -> Iterator[Finding]:
    """Call this before the snapshot closes. `stored` names the new arrays that will outlast it."""
    runs = units.plural(total_runs(arms), "time")
    places = dict.fromkeys(re.sub(r"\[[^\[]*\]$", "", name) for name in stored if "<" not in name)
    if repeats := [*snapshot.repeats(), *(f"what was stored in `{name}`" for name in places)]:
        yield note(
            "repeated-side-effect",
            f"The statement ran {runs}, and jaxmagic cannot put back {listed(repeats)}.",
            "Take that part out of the timed statement.",
        )
    if printed and printed.lines:
        hidden = units.plural(printed.lines, "line")
        yield note("output-hidden", f"The repeats printed {hidden}, which are not shown.")
    if not snapshot.reach.complete:
        yield note(
            "state-too-large",
            f"The statement ran {runs} and reaches over {reach.MOST_OBJECTS:,} objects. Changes to "
            "those beyond that number were not undone.",
            "Name only the data that the statement needs, such as one batch.",
        )
    if donated := list(dict.fromkeys(f"`{name}`" for arm in arms for name in arm.donated)):
        yield note(
            "donated-argument",
            f"The statement donates {listed(donated)} and does not rebind the name, so it can run "
            "only once. Each call was timed on a fresh copy, made outside the timer, and your data "
            "is intact.",
            "Assign the result to the donated name, as in `x = f(x)`.",
        )
    yield from (on_new_state(arm) for arm in arms if arm.new_state_ns)
    failed = (arm for arm in arms if arm.from_scratch and not arm.new_state_ns)
    if error := next((arm.from_scratch for arm in failed), None):
        yield note(
            "restored-each-call",
            f"The statement raised {error} when run on the state that it had left, so the state "
            "was restored before each call, outside the timer. That can slow a short call.",
        )
