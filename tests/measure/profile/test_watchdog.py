"""A trace that threatens memory is cut short, and nothing else is."""

import threading

import pytest

from jaxmagic._src.measure.memory import heap
from jaxmagic._src.measure.profile import watchdog
from jaxmagic._src.measure.profile.line_clock import LineClock, Site
from tests.measure.profile.test_session import assert_adds_up, codes, line
from tests.support.programs import in_fresh_process

# All of `count(x, 150_000)` would make about 250 MB of events. Without the sort, or with a
# smaller array, some versions of XLA compile the whole loop into one op.
SETUP = """
import time, jax, jax.numpy as jnp, numpy as np
@jax.jit
def count(x, n):
    return jax.lax.fori_loop(0, n, lambda _, x: x[::-1] + jnp.sort(x[:2])[0] * 0 + 1, x)
x = jnp.zeros(512)
count(x, 1).block_until_ready();
"""


@pytest.fixture
def tight(shell, monkeypatch):
    if watchdog.budget_bytes() is None or heap.gauge() is None:
        pytest.skip("the system gives no figures on memory")
    monkeypatch.setattr(watchdog, "budget_bytes", lambda: 30 << 20)
    shell.run(SETUP)
    return shell


def test_a_long_loop_of_tiny_ops_is_cut_and_runs_on(tight):
    threads = set(threading.enumerate())
    report = tight.report(
        "%%jaxprof -q\ny = count(x, 150_000).block_until_ready()\nz = float(y[0])"
    )
    assert tight.ns["z"] == 150_000
    (finding,) = [each for each in report.findings if each.code == "large-trace"]
    assert "covers only the first" in finding.message
    assert 0 < max(op.calls for op in report.ops) < 150_000
    assert_adds_up(report)
    assert line(report, "y = count").host_ns > 0.9 * report.wall_ns
    assert report.phases["wait"] > report.wall_ns / 2
    assert set(threading.enumerate()) <= threads
    assert "large-trace" not in codes(tight.report("%jaxprof -q count(x, 9);"))


def test_a_cell_that_only_allocates_is_not_cut(tight, tmp_path):
    """In a new process: malloc may serve even a big array from heap that other tests freed."""
    script = """
        from tests.measure.profile.test_watchdog import SETUP, only_allocate, watchdog
        from tests.support.shell import Shell
        watchdog.budget_bytes = lambda: 30 << 20
        shell = Shell()
        shell.run(SETUP)
        only_allocate(shell)
    """
    in_fresh_process(script, tmp_path)


def only_allocate(tight):
    tight.run("grow = jax.jit(lambda x: jnp.tile(x, 128)); grow(x);")
    report = tight.report(
        "%%jaxprof -q\nkept = []\nfor _ in range(4):\n"
        "    kept += [grow(x) for _ in range(100)] + [np.ones(5_000_000)]\n    time.sleep(0.05)"
    )
    del tight.ns["kept"]
    assert "large-trace" not in codes(report)


def test_a_rewound_clock_has_the_time_up_to_the_snapshot():
    clock = LineClock()
    clock.start()
    clock.stamp(clock.index(Site("cell", 1, "f")))
    snapshot = clock.snapshot()
    clock.stamp(clock.index(Site("cell", 2, "f")))
    clock.stamp(0)
    clock.rewind(snapshot)
    last = clock.stays[-1]
    assert (last.site, last.end_ns) == (1, snapshot.end_ns)
    assert clock.totals_ns[1:] == [last.end_ns - last.start_ns, 0]
