"""What the benchmarks share. Each file yields ratios against a peer or baseline of the same run.

A file ends with `if __name__ == "__main__": main(measure)`, and runs from the repository's root
as `python -m benchmarks.NAME`. `python dev.py bench` runs them all, each in its own process.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    """A measured ratio and its target: `low` at least, `high` at most."""

    name: str
    value: float
    low: float | None = None
    high: float | None = None
    # The raw figures behind the ratio.
    detail: str = ""

    @property
    def holds(self) -> bool:
        above = self.low is None or self.value >= self.low
        return above and (self.high is None or self.value <= self.high)

    @property
    def target(self) -> str:
        if self.low is not None and self.high is not None:
            return f"{self.low:.3g} to {self.high:.3g}"
        return f">= {self.low:.3g}" if self.high is None else f"<= {self.high:.3g}"


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def interleaved(*actions: Callable[[], object], rounds: int) -> list[float]:
    """Each action's median seconds, taking turns so that a slow spell of the machine hits all."""
    samples = [[seconds(action) for action in actions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def main(measure: Callable[[], Iterable[Ratio]]) -> None:
    """Print each ratio beside its target, and exit with 1 if any misses."""
    missed = False
    for ratio in measure():
        missed |= not ratio.holds
        verdict = "ok" if ratio.holds else "MISSED"
        figures = f"{ratio.value:8.3g}  {ratio.target:<12}"
        print(f"{verdict:<7}{ratio.name:<64}{figures} {ratio.detail}", flush=True)
    sys.exit(missed)
