"""Notices a trace that is about to take too much memory, while the code that fills it runs.

XLA gives no count of its events. It keeps them in small blocks of the heap, so their size is taken
to be the growth of those blocks that neither JAX's arrays nor a compile explain.
"""

import ctypes
import mmap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter

import jax

from jaxmagic._src.jax_compat import monitoring
from jaxmagic._src.measure.memory import heap
from jaxmagic._src.model.guard import optional
from jaxmagic._src.model.record import Finding

# Stopping a trace takes about six times the memory that its events do.
_SHARE_OF_AVAILABLE = 1 / 20
_LEAST_BUDGET_BYTES = 30 << 20
_LEAST_POLL_S = 0.02
# Reading a fragmented heap is slow, so it gets this share of the time unless the process grows.
_DUTY = 0.005
# About the fastest that one thread fills a trace.
_BYTES_PER_S = 500 << 20
# glibc maps any larger block by itself, outside the heap of small blocks.
_LARGEST_SMALL_BYTES = 32 << 20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def resident_bytes() -> int:
    """The process's memory, or 0 where the system does not say."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


def budget_bytes() -> int | None:
    """How much memory the events may take, or None where the system does not say what is left."""
    try:
        after = Path("/proc/meminfo").read_bytes().partition(b"MemAvailable:")[2]
        available = int(after.split()[0]) * 1024
    except (OSError, IndexError):
        return None
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # With no limit, the file says "max".
            available = min(available, int(Path(limit).read_bytes()) - resident_bytes())
    return max(int(available * _SHARE_OF_AVAILABLE), _LEAST_BUDGET_BYTES)


def _small_block_bytes() -> int:
    mallinfo2 = ctypes.PyDLL(None).mallinfo2
    mallinfo2.restype = heap._MallocInfo
    return int(mallinfo2().uordblks)


def _small_array_bytes() -> int:
    if jax.default_backend() != "cpu":
        return 0
    sizes = (array.nbytes for array in jax.live_arrays())
    return sum(size for size in sizes if size <= _LARGEST_SMALL_BYTES)


class _Growth:
    """The heap's growth over the stretches between readings in which nothing compiled."""

    def __init__(self) -> None:
        self.compiling: set[tuple[str, float]] = set()
        self._compiles = self._blocks = self._arrays = 0
        self._last: tuple[int, int, int] | None = None

    def enter(self, phase: str, _: str, token: float) -> None:
        if phase != "trace":
            self.compiling.add((phase, token))

    def leave(self, phase: str, token: float) -> None:
        if phase != "trace":
            self._compiles += 1
            self.compiling.discard((phase, token))

    def read(self) -> int:
        compiles, blocks, arrays = self._compiles, _small_block_bytes(), _small_array_bytes()
        if self._last and not self.compiling and self._last[0] == self._compiles:
            self._blocks += blocks - self._last[1]
            self._arrays += arrays - self._last[2]
        self._last = compiles, blocks, arrays
        return self._blocks - max(self._arrays, 0)


def _passes(budget: int, growth: _Growth, began: Callable[[], bool], done: threading.Event) -> bool:
    """Wait until the trace passes its budget, or else until the code is done."""
    filled_s = budget / _BYTES_PER_S
    # Readings fall due with time too: a trace may fill memory that the process already holds.
    resident, due = resident_bytes(), perf_counter() + filled_s / 4
    while not done.wait(max(filled_s / 16, _LEAST_POLL_S)):
        if growth.compiling or not began():
            continue
        now, resident_now = perf_counter(), resident_bytes()
        if now >= due or resident_now - resident > budget / 8:
            if growth.read() > budget:
                return True
            resident, due = resident_now, now + (perf_counter() - now) / _DUTY
    return False


@contextmanager
def watching(
    began: Callable[[], bool], cut: Callable[[], None], failures: list[Finding]
) -> Iterator[None]:
    """Call `cut` on another thread if the trace grows too large, once a program `began` to run."""
    budget = budget_bytes()
    if budget is None or heap.gauge() is None:
        yield
        return
    growth, done = _Growth(), threading.Event()

    def watch() -> None:
        with optional("whether the trace fits in memory", failures):
            if _passes(budget, growth, began, done):
                cut()

    thread = threading.Thread(target=watch, name="jaxmagic-watchdog", daemon=True)
    stop_listening = monitoring.listen(growth.enter, growth.leave, lambda: None)
    try:
        thread.start()
        yield
    finally:
        done.set()
        stop_listening()
        if thread.is_alive():
            thread.join()
