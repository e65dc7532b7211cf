"""What the extension and `%jaxwatch on` add to warm calls and to compiles.

Cells run in one real shell, with the extension loaded and unloaded in turn.
"""

import io
import statistics
from collections.abc import Iterator
from contextlib import redirect_stdout

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from benchmarks.harness import Ratio, main, seconds

SETUP = """
import itertools, jax, jax.numpy as jnp, numpy as np
sizes = itertools.count(1000)
x = jnp.ones(8)
def make():
    return jax.jit(lambda v: v * 2 + 1)
warm, few, many = make(), make(), make()
warm(x)
def fresh(f):
    return f(np.ones(next(sizes), np.float32)).block_until_ready()
"""


def measure() -> Iterator[Ratio]:
    config = Config()
    config.HistoryManager.enabled = False
    shell = InteractiveShell.instance(config=config)

    output = io.StringIO()

    def run(cell: str) -> None:
        output.truncate(output.seek(0))
        with redirect_stdout(output):
            shell.run_cell(cell, store_history=True).raise_error()

    def timed(cell: str, *, watched: bool, prime: str) -> float:
        """`prime` runs first, so that a watched compile has an earlier one to be compared with."""
        if watched:
            run("%load_ext jaxmagic\n%jaxwatch on")
        run(prime)
        taken = seconds(lambda: run(cell))
        assert ("went from" in output.getvalue()) == (watched and "fresh" in cell)
        if watched:
            run("%unload_ext jaxmagic")
        return taken

    def ratio(name: str, cell: str, prime: str, rounds: int, high: float) -> Ratio:
        pairs = []
        for turn in range(rounds):
            order = (True, False) if turn % 2 else (False, True)
            taken = {watched: timed(cell, watched=watched, prime=prime) for watched in order}
            pairs.append((taken[True], taken[False]))
        on, off = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
        value = statistics.median(a / b for a, b in pairs)
        return Ratio(name, value, high=high, detail=f"{on:.1f} ms against {off:.1f} ms a cell")

    run(SETUP)
    calls = "for _ in range(2000): y = warm(x)"
    yield ratio("2,000 warm calls, watched / no extension", calls, "y = warm(x)", 150, 1.02)
    name = "a small recompile with its line, watched / no extension"
    yield ratio(name, "y = fresh(few)", "y = fresh(few)", 40, 1.05)
    run("%load_ext jaxmagic\nfor _ in range(400): fresh(many)\n%unload_ext jaxmagic")
    yield ratio("the same at 400 cached signatures", "y = fresh(many)", "y = fresh(many)", 40, 1.05)


if __name__ == "__main__":
    main(measure)
