"""What the linked panes of js/src/explorer draw, and the links from tables into them."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from jaxmagic._src.display.view import Code, Custom
from jaxmagic._src.model.program import STAGE_TITLES, STAGES, Program, Programs, SourceMap, Stage
from jaxmagic._src.model.record import Location

# Source lines further than this from any line of the program are left out.
_CONTEXT = 4


def program_link(program: int) -> str:
    return f"ir:{program}:program:"


def line_link(program: int, location: Location | None) -> str | None:
    return f"ir:{program}:line:{location}" if location else None


def primitive_link(program: int, primitive: str) -> str:
    return f"ir:{program}:primitive:{primitive}"


def value_link(program: int, stage: Stage, name: str) -> str:
    return f"ir:{program}:{stage}:{name}"


def shown_stage(program: Program, wanted: Stage) -> Stage | None:
    """The stage asked for, or the nearest that was built."""
    nearest = sorted(STAGES, key=lambda stage: abs(STAGES.index(stage) - STAGES.index(wanted)))
    return next((stage for stage in nearest if getattr(program, stage) is not None), None)


def main_program(record: Programs) -> int:
    """The program to open on: the one that does the most work."""
    work = [((p.flops or 0) * p.calls, p.equations or 0) for p in record.programs]
    return work.index(max(work))


def panes(record: Programs) -> Custom:
    maps = {each.program: each for each in record.source_maps}
    names: list[dict[str, dict[str, str]]] = [{s: {} for s in STAGES} for _ in record.programs]
    for each in record.inputs:
        for stage, variable in each.variables.items():
            if not each.name.startswith("<input"):
                names[each.program][stage][variable] = each.name
    programs = [
        _program(record, program, maps.get(index), names[index])
        for index, program in enumerate(record.programs)
    ]
    fallback = [
        Code(getattr(program, shown).rstrip(), title=f"{STAGE_TITLES[shown]} of {program.name}")
        for program in record.programs
        if (shown := shown_stage(program, record.stage))
    ]
    payload = {"stage": record.stage, "first": main_program(record), "programs": programs}
    return Custom("explorer", payload, fallback)


def _program(
    record: Programs,
    program: Program,
    source_map: SourceMap | None,
    names: dict[str, dict[str, str]],
) -> dict[str, object]:
    sites = source_map.sites if source_map else ()
    source = _source_rows(record, (location for site in sites for location in site.stack))
    rows = {(file, line): row for row, (file, line, _) in enumerate(source)}
    stacks: dict[tuple[int, ...], int] = {}
    stack_of_site = [
        stacks.setdefault(tuple(rows[at.file, at.line] for at in site.stack), len(stacks))
        for site in sites
    ]
    return {
        "name": program.name,
        "source": [{"file": file, "line": line, "text": text} for file, line, text in source],
        "stacks": [list(stack) for stack in stacks],
        "site_stacks": stack_of_site,
        "site_primitives": [site.primitive for site in sites],
        "stages": {
            stage: {"text": text, "inputs": names[stage]}
            | _ragged(source_map.lines.get(stage, ()) if source_map else ())
            for stage in STAGES
            if (text := getattr(program, stage)) is not None
        },
    }


def _ragged(lines: Sequence[Sequence[int]]) -> dict[str, object]:
    """Line `n` has the sites from `sites[starts[n]]` up to `sites[starts[n + 1]]`."""
    return {
        "starts": np.cumsum([0, *map(len, lines)], dtype=np.int32),
        "sites": np.fromiter(chain.from_iterable(lines), np.int32),
    }


def _source_rows(record: Programs, locations: Iterable[Location]) -> list[tuple[str, int, str]]:
    """Each stretch of a file comes after a heading, which has the line number 0."""
    by_file: dict[str, dict[int, str]] = {}
    for location in locations:
        by_file.setdefault(location.file, {})[location.line] = location.text or ""
    rows = []
    for file, linked in by_file.items():
        known = record.sources[file].split("\n") if file in record.sources else []
        texts = linked | dict(enumerate(known, 1))
        near = {line + step for line in linked for step in range(-_CONTEXT, _CONTEXT + 1)}
        previous = None
        for line in sorted(near & texts.keys()):
            if line - 1 != previous:
                if line not in linked and not texts[line].strip():
                    continue
                rows.append((file, 0, file if previous is None else "⋯"))
            rows.append((file, line, texts[line]))
            previous = line
    return rows
