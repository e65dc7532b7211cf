"""The recipe in the docs: two real processes, a real all-reduce, and one slowed on purpose."""

import pytest

import jaxmagic
from tests.support.docs import examples
from tests.support.programs import ROOT

pytestmark = pytest.mark.slow


def test_the_slow_engine_is_named_with_what_it_was_doing(kernel, tmp_path):
    pytest.importorskip("ipyparallel")
    *cells, stop = examples(ROOT / "docs" / "hosts.md")
    try:
        for cell in cells:
            kernel.run(cell)
        merged = kernel.last_report()
        shown = kernel.run(f"%%px\n%%jaxprof -D {tmp_path}/logs{{rank}}\nstep(x)")
        others = kernel.run("%%px\n%jaxinfo\n%jaxmem\n%hlo step(x)")
    finally:
        kernel.attempt(stop)

    (finding,) = [finding for finding in merged.findings if finding.code == "straggler"]
    assert "(process 1)" in finding.message
    assert "time.sleep" in finding.locations[0].text
    assert 0.2e9 < finding.cost_ns < 2e9
    waiting, late = merged.devices
    assert waiting.host != late.host
    assert waiting.communication_ns > 2 * late.communication_ns
    assert sum(op.calls for op in merged.ops if op.category == "collective") == 10
    for reply, reports in ((shown, 2), (others, 6)):
        assert sum("jm-" in bundle.get("text/html", "") for bundle in reply.displays) >= reports

    run = tmp_path / "cluster" / "plugins" / "profile" / "run"
    run.mkdir(parents=True)
    for rank in (0, 1):
        (trace,) = (tmp_path / f"logs{rank}").rglob("*.xplane.pb")
        trace.rename(run / f"worker{rank}.xplane.pb")
    assert len(jaxmagic.load(tmp_path / "cluster").hosts) == 2
