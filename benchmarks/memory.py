"""The cost of a memory report with many live arrays, against summing `jax.live_arrays()`."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp

import jaxmagic
from benchmarks.harness import Ratio, interleaved, main
from jaxmagic._src.display import wire
from jaxmagic._src.display.document import document

FEW, MANY = 10_000, 100_000


def naive_sum() -> int:
    return sum(array.nbytes for array in jax.live_arrays())


def for_the_widget() -> bytes:
    return wire.pack(document(jaxmagic.memory()._record))


def layers(count: int) -> list[dict[str, jax.Array]]:
    """As a model's parameters are kept: small dictionaries in a list."""
    make, seed = jax.jit(lambda x: {name: x + n for n, name in enumerate("qkvo")}), jnp.ones(4)
    return [make(seed) for _ in range(count // 4)]


def measure() -> Iterator[Ratio]:
    seconds = {}
    for count in (FEW, MANY):
        params = layers(count)
        report = jaxmagic.memory()
        assert report.total_bytes == naive_sum() == 16 * count
        assert all(row.names[0].startswith("params[") for row in report.arrays)
        seconds[count] = interleaved(naive_sum, jaxmagic.memory, for_the_widget, rounds=5)
        del params, report
    naive, built, packed = seconds[MANY]
    for name, cost in (("report", built), ("report and widget data", packed)):
        detail = f"{cost:.2f} s against {naive:.3f} s"
        yield Ratio(f"100,000 arrays: {name} / naive sum", cost / naive, high=20, detail=detail)
    few = seconds[FEW][2]
    detail = f"{packed:.2f} s against {few:.2f} s"
    yield Ratio("time per array, 100,000 / 10,000", packed / few / 10, high=1.5, detail=detail)


if __name__ == "__main__":
    main(measure)
