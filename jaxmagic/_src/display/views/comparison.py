"""The view of a comparison: the verdict, the categories that explain it, and each side's ops."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice

from jaxmagic._src.display.view import (
    Block,
    Colour,
    Column,
    Note,
    Pair,
    PairedBars,
    Sample,
    Samples,
    Tab,
    Table,
    View,
)
from jaxmagic._src.model import units
from jaxmagic._src.model.comparison import Comparison, LineTimes, Side

_OUTSIDE = "outside ops"
_SIDE_COLOURS: tuple[Colour, ...] = ("first", "second", "third")
_LABEL_CHARS = 48
# A row explains a gap if it holds this much of it.
_MAIN_SHARE = 0.3


def view(record: Comparison) -> View:
    pairs = _pairs(record)
    blocks: list[Block] = [*_explanation(record, pairs), _sides_table(record)]
    if pairs:
        per = "call" if record.basis != "compute" else "step"
        is_divided = any(side.steps for side in record.sides)
        title = f"Op time by category{f', per {per}' if is_divided else ''}"
        blocks.append(PairedBars([_short(side) for side in record.sides], pairs, title=title))
        blocks += _fusion_note(record.sides)
    tabs = [
        *([Tab("Lines", [_lines_table(record)])] if record.lines else []),
        *(
            [Tab("Top ops", tops)]
            if (tops := [_ops_table(s) for s in record.sides if s.ops])
            else []
        ),
        *_samples_tab(record.sides),
    ]
    return View(_headline(record), blocks=blocks, tabs=tabs)


def _short(side: Side) -> str:
    label = side.label
    return label if len(label) <= _LABEL_CHARS else f"{label[: _LABEL_CHARS - 1]}…"


def _headline(record: Comparison) -> str:
    first, *others = record.sides
    if record.ratio is None:
        return f"{_short(first)} against {_short(others[0])}: no times to compare"
    measure = " in op time" if record.basis == "compute" else ""
    if len(others) == 1 and record.verdict == "unclear":
        a, b = (f"{units.duration(side.time_ns or 0)} for {_short(side)}" for side in record.sides)
        return f"Unclear which is faster{measure}: {a}, {b}"
    unclear = [_short(side) for side in others if side.verdict == "unclear" or not side.ratio]
    phrases = [
        f"{units.ratio(max(side.ratio, 1 / side.ratio))} {side.verdict} than {_short(side)}"
        for side in others
        if side.verdict != "unclear" and side.ratio
    ]
    *most, last = phrases + ([f"not clearly different from {' or '.join(unclear)}"] * bool(unclear))
    return f"{_short(first)} is {', '.join(most)}{' and ' if most else ''}{last}{measure}"


def _fusion_note(sides: Sequence[Side]) -> Iterator[Note]:
    """What eager torch spends in several categories, XLA may spend in one."""
    fusions = (
        op
        for side in sides
        for op in side.ops
        if op.category in ("matmul", "conv") and "," in (op.label or "")
        if op.compute_ns > _MAIN_SHARE * (side.compute_ns or 0)
    )
    if (op := next(fusions, None)) and any(side.framework == "torch" for side in sides):
        yield Note(f"`{op.name}` counts as {op.category}, with all that XLA fused: {op.label}.")


def _pairs(record: Comparison) -> list[Pair]:
    pairs = [Pair(row.category, row.compute_ns) for row in record.categories]
    if any(side.unlisted_ns for side in record.sides):
        unlisted = [side.unlisted_ns or None for side in record.sides]
        pairs.append(Pair("unlisted", unlisted, "in a table's total, and in none of its rows"))
    if record.basis == "interleaved" and pairs:
        rest = [
            None if side.compute_ns is None else max((side.time_ns or 0) - side.compute_ns, 0)
            for side in record.sides
        ]
        if any(rest):
            pairs.append(Pair(_OUTSIDE, rest, "estimate: the warm time less the profiled op time"))
    return pairs


def _explanation(record: Comparison, pairs: Sequence[Pair]) -> Iterator[Note]:
    first, second = record.sides[:2]
    if record.ratio is None:
        return
    if record.verdict == "unclear":
        if record.basis == "interleaved":
            between = f"between `{_short(first)}` and `{_short(second)}`"
            yield Note(f"The gap {between} is within the noise. More rounds (`-r`) may settle it.")
        else:
            runs = "Two single runs" if record.basis == "compute" else "Timings made apart"
            yield Note(f"{runs} do not settle this. `%%jaxcompare` times statements in turns.")
        return
    sign = 1 if record.verdict == "slower" else -1
    known = [(p.label, p.values[0], p.values[1]) for p in pairs if None not in p.values[:2]]
    gaps = [(sign * ((a or 0) - (b or 0)), label, a or 0, b or 0) for label, a, b in known]
    whole = abs((first.time_ns or 0) - (second.time_ns or 0))
    # What a table leaves out may belong to any category.
    doubt = (first.unlisted_ns or 0) + (second.unlisted_ns or 0)
    distorted = any(finding.code == "profiler-overhead" for finding in record.findings)
    if gaps and max(gaps)[0] - doubt >= _MAIN_SHARE * whole and not distorted:
        _, label, a, b = max(gaps)
        where = "outside the ops, in Python and dispatch" if label == _OUTSIDE else f"in {label}"
        gap = f"gap to `{_short(second)}`" if record.sides[2:] else "gap"
        yield Note(f"The widest {gap} is {where}: {units.duration(a)} against {units.duration(b)}.")


def _outputs(side: Side) -> str | None:
    if side.agreement is None:
        return None
    return "agree" if side.agreement.agree else "differ"


def _device(side: Side) -> str | None:
    return side.environment.device_kind or side.environment.backend


def _sides_table(record: Comparison) -> Table:
    sides = record.sides
    first_ns = sides[0].time_ns
    relative = [s.time_ns / first_ns if s.time_ns and first_ns else None for s in sides]
    time, *details = _profiled(sides) if record.basis == "compute" else _timed(sides)
    columns = [
        Column("side", [_short(s) for s in sides], "code", "What was measured."),
        time,
        Column("relative", relative, "ratio", "This side's time over the first side's."),
        *details,
        *_circumstances(sides),
    ]
    return Table(columns, colours=list(islice(cycle(_SIDE_COLOURS), len(sides))), brief=None)


def _timed(sides: Sequence[Side]) -> list[Column]:
    tip = "The median time of a warm call, unprofiled and waited for."
    return [
        Column("warm call", [s.time_ns for s in sides], "ns", tip, bar=True),
        Column("q1", [s.q1_ns for s in sides], "ns", "A quarter of the calls were faster."),
        Column("q3", [s.q3_ns for s in sides], "ns", "A quarter of the calls were slower."),
        Column("first call", [s.first_call_ns for s in sides], "ns", "The first call made here."),
    ]


def _profiled(sides: Sequence[Side]) -> list[Column]:
    ops = "The time in ops per step, with each piece of work counted once."
    wall = "The wall time per step under the profiler, less compiling."
    steps = "How many steps the profile holds. With none, it counts as one."
    return [
        Column("op time", [s.time_ns for s in sides], "ns", ops, bar=True),
        Column("wall", [s.wall_ns for s in sides], "ns", wall),
        Column("steps", [s.steps for s in sides], "count", steps),
    ]


def _circumstances(sides: Sequence[Side]) -> list[Column]:
    compiling = "Tracing, lowering and compiling before the code ran warm."
    types = "The floating-point types of the arrays in its ops."
    return [
        Column("compile", [s.compile_ns or None for s in sides], "ns", compiling),
        Column("outputs", [_outputs(s) for s in sides], "text", "Against the first side's."),
        Column("framework", [s.framework for s in sides], "text", "Whose ops ran.", detail=True),
        Column("device", [_device(s) for s in sides], "text", "Where the ops ran."),
        Column("dtype", [", ".join(s.dtypes) or None for s in sides], "text", types),
    ]


def _ops_table(side: Side) -> Table:
    ops, total = side.ops, side.compute_ns or 1
    rest = (side.compute_ns or 0) - sum(op.compute_ns for op in ops)
    # Rounding leaves up to a nanosecond for each row.
    extra = [None] if rest > len(ops) else []
    times = [*(op.compute_ns for op in ops), *(rest for _ in extra)]
    calls = [op.calls and round(op.calls, 2) for op in ops]
    columns = [
        Column(
            "share", [ns / total for ns in times], "share", "Of op time.", bar=True, summed=True
        ),
        Column("time", times, "ns", "The op time per step.", summed=True),
        Column("calls", [*calls, *extra], "count", "Calls per step."),
        Column("category", [*(op.category for op in ops), *extra], "category", "The kind of work."),
        Column("op", [*(op.name for op in ops), *("the rest" for _ in extra)], "code", "Its name."),
        Column("holds", [*(op.label for op in ops), *extra], "code", "What a fusion holds."),
    ]
    colours = [*(op.category for op in ops), *extra]
    return Table(columns, title=_short(side), colours=colours, pinned=len(extra), brief=5)


def _line_text(row: LineTimes) -> str:
    texts = [at.text for at in row.locations if at and at.text]
    return "  →  ".join(dict.fromkeys(texts)) if any(row.locations) else "not attributed"


def _line_place(row: LineTimes) -> str | None:
    return next((str(at) for at in reversed(row.locations) if at), None)


def _line_edit(row: LineTimes) -> str | None:
    before, after = row.locations[:2]
    if before and after:
        return "edited" if before.text != after.text else None
    return "first only" if before else "second only" if after else None


def _lines_table(record: Comparison) -> Table:
    rows = record.lines
    changes = [row.compute_ns[1] - row.compute_ns[0] for row in rows]
    times = [
        Column(_short(side), [r.compute_ns[i] for r in rows], "ns", "Op time.", summed=True)
        for i, side in enumerate(record.sides)
    ]
    columns = [
        Column("change", changes, "ns", "The second side's time less the first's.", summed=True),
        *times,
        Column(
            "match",
            [_line_edit(r) for r in rows],
            "text",
            "If it changed, or one side has no op on it.",
        ),
        Column("line", [_line_place(r) for r in rows], "location", "Where it was last."),
        Column("source", [_line_text(r) for r in rows], "code", "The line, matched by its text."),
    ]
    return Table(columns, pinned=int(not any(rows[-1].locations)))


def _samples_tab(sides: Sequence[Side]) -> list[Tab]:
    samples = [
        Sample(_short(side), side.samples_ns, (side.q1_ns, side.time_ns, side.q3_ns))
        for side in sides
        if side.samples_ns and side.q1_ns and side.time_ns and side.q3_ns
    ]
    return [Tab("Samples", [Samples(samples)], static=False)] if samples else []
