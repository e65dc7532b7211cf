"""Format 1. The fixtures were saved by jaxmagic 0.1.0, and every later release must open them."""

import csv
import json
import pickle
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmagic
from jaxmagic._src.model import codec
from jaxmagic._src.model.profile import Op, Profile
from tests.support.programs import ROOT

pytestmark = pytest.mark.pure

FIXTURES = ROOT / "tests" / "fixtures" / "format1"


def holds(whole, part):
    """Whether nothing of `part` is lost or changed in `whole`, which may have more fields."""
    if isinstance(part, dict):
        if "zlib_base64" in part:
            return codec._unpack(codec.np.ndarray, whole).tolist() == (
                codec._unpack(codec.np.ndarray, part).tolist()
            )
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("kind", codec.KINDS)
def test_a_saved_report_opens_whole_and_saves_in_every_form(kind, tmp_path):
    path = FIXTURES / f"{kind}.json"
    report = jaxmagic.load(path)
    assert (report.format, report.kind) == (1, kind)
    assert holds(report.to_dict(), json.loads(path.read_text("utf-8")))
    for suffix in ("json", "html", "txt", "csv"):
        report.save(tmp_path / f"again.{suffix}")
    assert jaxmagic.load(tmp_path / "again.json") == report == pickle.loads(pickle.dumps(report))
    with pytest.raises(jaxmagic.Error, match="open it in a browser"):
        jaxmagic.load(tmp_path / "again.html")
    assert (tmp_path / "again.txt").read_text("utf-8").strip()
    with (tmp_path / "again.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    table = report.to_pandas()
    assert (header, len(rows)) == (list(table.columns), len(table))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has format 2.*upgrade jaxmagic"),
        ({"format": "1"}, "not a jaxmagic report"),
        ({"kind": "poem"}, "no report of kind 'poem'"),
        ({"wall_ns": "long"}, "damaged.*wall_ns"),
        ({"ops": []}, "damaged"),
        ({"lines": []}, "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, change, message):
    document = json.loads((FIXTURES / "profile.json").read_text("utf-8")) | change
    (tmp_path / "a.json").write_text(json.dumps(document))
    with pytest.raises(jaxmagic.Error, match=message):
        jaxmagic.load(tmp_path / "a.json")


@given(st.data())
def test_a_cut_off_file_is_an_error_of_ours(tmp_path_factory, data):
    whole = (FIXTURES / "timing.json").read_bytes().strip()
    path = tmp_path_factory.getbasetemp() / "cut.json"
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with pytest.raises(jaxmagic.Error):
        jaxmagic.load(path)


def test_a_failed_save_leaves_the_old_file_whole(tmp_path):
    report = jaxmagic.load(FIXTURES / "profile.json")
    path = tmp_path / "a.trace.json.gz"
    report.save(path)
    before = path.read_bytes()
    with pytest.raises(jaxmagic.Error, match="timeline"):
        jaxmagic.Report(replace(report._record, events=None)).save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@given(name=st.text(min_size=1).filter(lambda text: "\0" not in text))
def test_any_name_survives_json_and_is_never_a_formula_in_csv(tmp_path_factory, name):
    folder = tmp_path_factory.getbasetemp()
    names = [name, f"={name}", f"@{name}", "ph", "traceEvents"]
    report = jaxmagic.Report(Profile(framework="jax", ops=tuple(Op(name=n) for n in names)))
    report.save(folder / "names.json")
    assert jaxmagic.load(folder / "names.json") == report
    report.save(folder / "names.csv")
    with (folder / "names.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [row["name"] for row in csv.DictReader(file)]
    assert cells[0] in (name, f"'{name}")
    assert cells[1:3] == [f"'={name}", f"'@{name}"]
