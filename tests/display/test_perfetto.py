import gzip
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmagic
from jaxmagic._src.display.saving import save
from jaxmagic._src.readers.xspace import build_profile, read_trace
from tests.support.programs import ROOT
from tests.support.xspace import Event, cpu_op, plane, space

pytestmark = pytest.mark.pure

RECORDED = ROOT / "tests/readers/xspace/data/cpu.xplane.pb.gz"
NAME = 'a "quoted"\n</script> é'


def profile_of(spans):
    events = [*(cpu_op("dot", *span) for span in spans), Event(NAME, 10**13 + 1, 7)]
    return build_profile(read_trace(space(plane("/host:CPU", {"python": events}))))


def slices(path):
    entries = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    return [entry for entry in entries if entry["ph"] == "X"]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 20))))
def test_every_event_is_written_and_those_of_a_track_nest(tmp_path_factory, spans):
    save(profile_of(spans), path := tmp_path_factory.getbasetemp() / "a.trace.json.gz")
    found = [
        (e["tid"], e["name"], round(e["ts"] * 1000), round(e["dur"] * 1000)) for e in slices(path)
    ]
    expected = [(NAME, 10**13 + 1, 7), *(("dot", *span) for span in spans)]
    assert Counter(each[1:] for each in found) == Counter(expected)
    ends = [(track, start, start + length) for track, _, start, length in found]
    assert not any(a == b and s < t < e < f for a, s, e in ends for b, t, f in ends)


def test_an_export_names_the_lines_and_loads_as_the_same_report(tmp_path):
    report = jaxmagic.load(RECORDED)
    report.save(path := tmp_path / "a.trace.json.gz")
    matmuls = [e["args"] for e in slices(path) if e["args"].get("category") == "matmul"]
    assert Counter(args["line"] for args in matmuls) == {"model.py:5": 2, "model.py:6": 6}
    assert jaxmagic.load(path).to_dict() == report.to_dict()
