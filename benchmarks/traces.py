"""From trace bytes to a finished report, against a plain loop over `jax.profiler.ProfileData`."""

import gc
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp

from benchmarks.harness import Ratio, main
from jaxmagic._src.jax_compat import profiler
from jaxmagic._src.readers.xspace import build_profile, read_trace

MATRIX = jnp.eye(24) + 0.1


@jax.jit
def iterate(x: jax.Array, count: int) -> jax.Array:
    def body(_: jax.Array, h: jax.Array) -> jax.Array:
        h = jnp.tanh(h @ x)
        return h / jnp.abs(h).max(axis=0)

    return jax.lax.fori_loop(0, count, body, x)


def count_events(data: bytes) -> int:
    planes = jax.profiler.ProfileData.from_serialized_xspace(data).planes
    return sum(1 for plane in planes for line in plane.lines for _ in line.events)


def looping(count: int) -> None:
    """Twenty calls of a loop over small ops: nearly all events are ops."""
    for _ in range(20):
        iterate(MATRIX, count).block_until_ready()


def eager(count: int) -> None:
    """Small eager ops: nearly all events are the runtime's, and less than half the size."""
    x = MATRIX
    for _ in range(count):
        x = jnp.sin(x + x)
    x.block_until_ready()


def record(workload: Callable[[int], None], events: int) -> bytes:
    """A real trace of about this many events."""

    def run(count: int) -> bytes:
        with profiler.tracing() as result:
            workload(count)
        return result[0]

    workload(1)
    return run(round(events / count_events(run(100)) * 100))


def plain_loop(data: bytes) -> dict[tuple[int, str], tuple[int, float]]:
    totals: dict[tuple[int, str], tuple[int, float]] = {}
    for plane in jax.profiler.ProfileData.from_serialized_xspace(data).planes:
        for line in plane.lines:
            for event in line.events:
                stats = dict(event.stats)
                if "hlo_op" in stats:
                    key = stats["program_id"], stats["hlo_op"]
                    calls, ns = totals.get(key, (0, 0.0))
                    totals[key] = calls + 1, ns + event.duration_ns
    return totals


def report(data: bytes) -> int:
    profile = build_profile(read_trace(data), hlo_text=profiler.hlo_text)
    return sum(op.calls or 0 for op in profile.ops if op.kind == "op")


def cpu_seconds(action: Callable[[bytes], object], data: bytes) -> float:
    """Both sides run on one thread, so this is their wall time on an idle machine."""
    start = time.process_time()
    action(data)
    return time.process_time() - start


def peak_bytes(data: bytes) -> int:
    """NumPy reports its arrays to tracemalloc."""
    gc.collect()
    tracemalloc.start()
    report(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(workloads: Sequence[Callable[[int], None]] = (looping, eager)) -> Iterator[Ratio]:
    for workload in workloads:
        per_event = []
        for size, rounds in ((100_000, 9), (1_000_000, 3)):
            data, name = record(workload, size), f"{workload.__name__}, {size:,} events"
            if report(data) != sum(calls for calls, _ in plain_loop(data).values()):
                raise SystemExit("the report and the plain loop count different calls")
            samples = [[cpu_seconds(f, data) for f in (report, plain_loop)] for _ in range(rounds)]
            ours, plain = map(statistics.median, zip(*samples, strict=True))
            detail = f"{ours * 1e3:.0f} ms against {plain * 1e3:.0f} ms"
            yield Ratio(f"{name}: speed-up over ProfileData", plain / ours, low=5, detail=detail)
            peak = peak_bytes(data)
            detail = f"{peak / 1e6:.1f} MB for {len(data) / 1e6:.1f} MB"
            yield Ratio(f"{name}: memory over size", peak / len(data), high=4, detail=detail)
            per_event.append(ours / count_events(data))
        growth = per_event[1] / per_event[0]
        yield Ratio(f"{workload.__name__}: time per event, large over small", growth, high=1.3)


if __name__ == "__main__":
    main(measure)
