"""Opening files and folders: whole, damaged and foreign."""

import contextlib
import gzip
import json
import random
from pathlib import Path

import pytest

import jaxmagic
from jaxmagic._src.model import codec
from jaxmagic._src.readers.xspace import read_path, read_trace, trace_json
from tests.support.programs import in_fresh_process
from tests.support.xspace import Event, hlo_plane, launch, ops_by_name, plane, space

pytestmark = pytest.mark.pure

DATA = Path(__file__).parent / "data"
XPLANE, JSON = DATA / "cpu.xplane.pb.gz", DATA / "cpu.trace.json.gz"


def unpacked(path):
    return gzip.decompress(path.read_bytes())


def times(report):
    return {
        op.name: (op.calls, op.cpu_self_ns) for op in report.ops if op.category != "control-flow"
    }


def test_a_recorded_trace_has_its_lines_scopes_and_steps():
    report = jaxmagic.load(XPLANE)
    matmuls = {op.location.line: op for op in report.ops if op.category == "matmul"}
    assert {line: (op.calls, op.scope) for line, op in matmuls.items()} == {
        5: (2, "gram"),
        6: (6, None),
    }
    assert matmuls[6].flops == 6 * 2 * 300**3
    assert (report.steps, ops_by_name(report)["train"].calls, report.phases) == (2, 2, None)
    runs = read_trace(unpacked(XPLANE)).runs
    assert 0.95 < report.compute_ns / (runs.end_ns - runs.start_ns).sum() < 1.001


def test_the_json_of_a_trace_has_the_same_op_times_and_says_that_it_has_no_lines():
    report = jaxmagic.load(JSON)
    assert times(report) == times(jaxmagic.load(XPLANE))
    assert ".xplane.pb" in report.unknown["lines"]


def test_a_json_at_jaxs_limit_is_called_cut(monkeypatch):
    assert not jaxmagic.load(JSON).findings
    monkeypatch.setattr(trace_json, "EVENT_LIMIT", 20)
    assert [f.code for f in jaxmagic.load(JSON).findings] == ["trace-cut"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_json_that_another_tool_saved_again(tmp_path, encoding):
    document = json.loads(unpacked(JSON))
    (tmp_path / "copy").write_text(json.dumps(document, indent=2, sort_keys=True), encoding)
    assert times(jaxmagic.load(tmp_path / "copy")) == times(jaxmagic.load(JSON))


@pytest.mark.parametrize("level", ["", "logs", "logs/plugins", "logs/plugins/profile"])
def test_a_log_directory_gives_its_latest_run_with_a_profile_for_each_host(tmp_path, level):
    for run, hosts in {"2026_01_02_00_00_00": "ab", "2026_01_01_00_00_00": "c"}.items():
        folder = tmp_path / "logs/plugins/profile" / run
        folder.mkdir(parents=True)
        for host in hosts:
            data = space(plane("/host:CPU", {"python": [Event(f"on {host}", 0, 5)]}))
            (folder / f"{host}.xplane.pb").write_bytes(data)
            (folder / f"{host}.trace.json.gz").write_bytes(JSON.read_bytes())
    profiles = read_path(tmp_path / level)
    assert [(p.environment.host, p.ops[0].name) for p in profiles] == [("a", "on a"), ("b", "on b")]
    assert "2 runs" in profiles[0].findings[0].message


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xplane.pb", b"", "is empty"),
        ("a.xplane.pb", b"\x89PNG\r\n" + bytes(99), "not a trace"),
        ("a.xplane.pb", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.xplane.pb", unpacked(XPLANE)[:-30], "truncated"),
        ("a.xplane.pb.gz", XPLANE.read_bytes()[:-30], "truncated"),
        ("a.trace.json", unpacked(JSON)[:-30], "truncated"),
        ("a.trace.json", unpacked(JSON).replace(b'"ts":', b'"ts":9e30,"x":'), "times span"),
        ("notes.txt", b"hello", "holds no trace"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_an_error_that_names_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(jaxmagic.Error, match=cause):
        jaxmagic.load(tmp_path)


def test_a_trace_opens_with_no_jax(tmp_path):
    script = f"""
        import jaxmagic
        report = jaxmagic.load({str(XPLANE)!r})
        print(report.steps, {{"jax", "torch", "IPython"}} & set(sys.modules))
    """
    assert in_fresh_process(script, tmp_path) == "2 set()\n"


def accelerator_trace():
    op = {"hlo_op": "dot", "hlo_module": "jit_f", "program_id": 1, "correlation_id": 4}
    copy = Event("MemcpyH2D", 3, 4, {"memcpy_details": "size:8"})
    exact = {"device_offset_ps": 9000, "device_duration_ps": 800}
    tpu_ops = [Event("%dot = f32[4] dot(%a)", 9, 1, exact, {"flops": 4, "source": "a.py:1"})] * 2
    return space(
        hlo_plane({"jit_f(1)": [("while", "while", 1, [("dot", "dot", 2)])]}),
        plane("/host:CPU", {"python": [*launch("f", 0, 9), Event("gemm", 2, 1, op)]}),
        plane("/device:GPU:0", {"Stream #1": [Event("gemm", 9, 5, op), copy] * 2}),
        plane("/device:TPU:0", {"XLA Modules": [Event("jit_f(1)", 8, 9)], "XLA Ops": tpu_ops}),
    )


def damaged(data, seed):
    chance, data = random.Random(seed), bytearray(data)
    is_text = data.startswith(b"{")
    for _ in range(chance.choice([1, 1, 2, 6])):
        at = chance.randrange(20, len(data))
        while is_text and not (data[at : at + 1].isalnum()):
            at = chance.randrange(20, len(data))
        bytes_ = (
            b"0123456789-e" if is_text else [0, 1, 0x22, 0x7F, 0xFF, data[at] ^ 1, data[at] ^ 8]
        )
        data[at] = chance.choice(bytes_)
    return bytes(data)


@pytest.mark.parametrize(
    "data",
    [unpacked(XPLANE), unpacked(JSON), accelerator_trace()],
    ids=["cpu", "json", "accelerators"],
)
def test_a_damaged_trace_gives_a_report_or_an_error(tmp_path, data):
    path, opened = tmp_path / "a.xplane.pb", 0
    for seed in range(100):
        path.write_bytes(damaged(data, seed))
        with contextlib.suppress(jaxmagic.Error):
            (profile,) = read_path(path)
            assert sum(op.compute_ns or 0 for op in profile.ops) == (profile.compute_ns or 0)
            codec.encode(profile)
            opened += 1
    assert 0 < opened < 100
