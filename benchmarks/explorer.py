"""What %hlo adds to compiling by hand, and how a program report grows with the program."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxmagic
from benchmarks.harness import Ratio, interleaved, main
from tests.support.browser import Window, chromium

_COLD = """
import sys, time
from tests.support.programs import program
from tests.support.shell import Shell

shell = Shell()
shell.run(program("nnx_transformer").source)
start = time.perf_counter()
shell.run(sys.argv[1])
print(time.perf_counter() - start)
"""
_LINES = 100_000


def _cold(cell: str) -> float:
    """The seconds of a cell in a new process, which has not yet imported the explorer."""
    done = subprocess.run(
        [sys.executable, "-c", _COLD, cell], check=True, capture_output=True, text=True
    )
    return float(done.stdout)


def _against_hand() -> Ratio:
    arguments = "(model, optimizer, batch)"
    cells = f"%hlo train_step{arguments}", f"compiled = train_step.lower{arguments}.compile()"
    samples = [list(map(_cold, cells)) for _ in range(9)]
    ours, hand = map(statistics.median, zip(*samples, strict=True))
    name = "cold %hlo of nnx_transformer against lower().compile()"
    return Ratio(name, ours / hand, high=1.25, detail=f"{ours:.2f} s, {hand:.2f} s")


def _unrolled(equations: int) -> jaxmagic.Report:
    def long(x: jax.Array) -> jax.Array:
        for _ in range(equations // 2):
            x = jax.lax.add(jax.lax.sin(x), x)
        return x

    return jaxmagic.jaxpr(jax.jit(long))(jnp.ones(4))


def _growth(name: str, small: float, large: float) -> Ratio:
    detail = f"{small:.2f} s, {large:.2f} s"
    return Ratio(f"{name}: 100,000 lines against 10,000", large / small, high=12, detail=detail)


def _scaling(folder: Path) -> Iterator[Ratio]:
    pages = {size: folder / f"{size}.html" for size in (_LINES // 10, _LINES)}

    def build(size: int) -> None:
        _unrolled(size).save(pages[size])

    _unrolled(10)
    builds = (partial(build, size) for size in pages)
    yield _growth("trace, describe and save", *interleaved(*builds, rounds=1))
    with chromium() as browser, closing(Window(browser)) as window:
        lines = window.page.locator('[data-pane="jaxpr"] .ir-line')

        def show(page: Path) -> None:
            window.page.goto(page.as_uri())
            lines.first.wait_for()

        shows = (partial(show, page) for page in pages.values())
        yield _growth("open in Chromium", *interleaved(*shows, rounds=3))
        yield Ratio("lines drawn, of 100,000", lines.count(), low=1, high=60)


def measure() -> Iterator[Ratio]:
    yield _against_hand()
    with tempfile.TemporaryDirectory() as folder:
        yield from _scaling(Path(folder))


if __name__ == "__main__":
    main(measure)
