"""How much of this process's cores other processes take. Only Linux tells."""

import os
import time
from pathlib import Path

# The kernel counts in ticks of 10 ms.
_SHORTEST_S = 0.3


def _busy_seconds(cores: set[int]) -> float | None:
    try:
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    except OSError:
        return None
    wanted = {f"cpu{core}" for core in cores}
    # user, nice and system
    ticks = sum(int(count) for row in rows if row and row[0] in wanted for count in row[1:4])
    return ticks / os.sysconf("SC_CLK_TCK")


class LoadMeter:
    """Measures from the moment that it is made."""

    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
        self._start = self._read()

    def _read(self) -> tuple[float, float] | None:
        busy = _busy_seconds(self._cores) if self._cores else None
        return None if busy is None else (time.perf_counter(), busy - time.process_time())

    def others_share(self) -> float | None:
        start, now = self._start, self._read()
        if start is None or now is None or now[0] - start[0] < _SHORTEST_S:
            return None
        return min(max((now[1] - start[1]) / (now[0] - start[0]) / len(self._cores), 0), 1)
