"""The table of compiles, which every kind of report that runs code can show."""

from collections.abc import Sequence

from jaxmagic._src.display.view import Column, Tab, Table
from jaxmagic._src.model.compiles import Compile


def compiles_tabs(compiles: Sequence[Compile]) -> list[Tab]:
    """One tab, or none if nothing compiled."""
    if not compiles:
        return []
    return [Tab("Compiles", [compiles_table(compiles)], badge=sum(c.count for c in compiles))]


def compiles_table(compiles: Sequence[Compile]) -> Table:
    """The costliest first."""
    rows = sorted(compiles, key=lambda c: -(c.total_ns or 0))
    phases = [
        ("trace", [c.trace_ns for c in rows], "Running your Python to record a jaxpr."),
        ("lower", [c.lower_ns for c in rows], "Turning the jaxpr into StableHLO."),
        ("compile", [c.compile_ns for c in rows], "XLA, or loading from the persistent cache."),
    ]
    totals = [c.total_ns for c in rows]
    counts = [c.count if any(r.count > 1 for r in rows) else None for c in rows]
    lines = [str(c.location) if c.location else None for c in rows]
    columns = [
        Column("total", totals, "ns", "The three phases together.", bar=True, summed=True),
        Column("function", [c.function for c in rows], "code", "What was compiled."),
        Column("count", counts, "count", "How many compiles this row holds.", summed=True),
        *(Column(title, ns, "ns", tip, summed=True) for title, ns, tip in phases),
        Column("line", lines, "location", "The line whose call needed the compile."),
        Column("cause", [_cause(c) for c in rows], "text", "Why it compiled."),
    ]
    return Table(
        columns,
        colours=["compile"] * len(rows),
        group_by=["function", "line"],
        empty="Nothing was compiled.",
    )


def _cause(entry: Compile) -> str:
    return f"{entry.cause} (persistent cache hit)" if entry.cache_hit else entry.cause
