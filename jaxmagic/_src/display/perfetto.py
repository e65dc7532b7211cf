"""A profile's timeline as a gzipped Chrome trace, for Perfetto and chrome://tracing."""

import gzip
import json
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import numpy as np

from jaxmagic._src.model import codec
from jaxmagic._src.model.events import EVENT_KINDS, Events, Lane
from jaxmagic._src.model.profile import Op, Profile
from jaxmagic._src.readers.intervals import Ints, distinct, groups
from jaxmagic._src.readers.xspace.loading import EXPORT_OPENING

_BATCH = 20_000


def write(profile: Profile, file: BinaryIO) -> None:
    """Every event, and after them the report itself, so that `jaxmagic.load` can open the file."""
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed:
        packed.write(EXPORT_OPENING)
        entries = _entries(profile, profile.events) if profile.events is not None else iter(())
        while batch := list(islice(entries, _BATCH)):
            packed.write("".join(f",\n{entry}" for entry in batch).encode())
        packed.write(b'\n],"jaxmagic":' + codec.encode(profile) + b"}\n")


def _entries(profile: Profile, events: Events) -> Iterator[str]:
    first, look = distinct(events.name, events.kind, events.op, events.line)
    looks = [_look(profile, events, row) for row in first.tolist()]
    processes: dict[str, int] = {}
    threads = 0
    for index, rows in groups(events.lane):
        lane = events.lanes[index]
        if (process := _process_name(lane)) not in processes:
            processes[process] = len(processes) + 1
            yield from _naming("process", process, len(processes), 0)
        pid = processes[process]
        rows = rows[np.lexsort((-events.duration_ns[rows], events.start_ns[rows]))]
        start, duration = events.start_ns[rows], events.duration_ns[rows]
        track = _tracks(start, start + duration)
        for number in range(max(track) + 1):
            name = f"{lane.name} (overlap {number})" if number else lane.name
            yield from _naming("thread", name, pid, threads + 1 + number)
        times = (start / 1000).tolist(), (duration / 1000).tolist()
        for number, ts, dur, its_look in zip(track, *times, look[rows].tolist(), strict=True):
            place = f'"pid":{pid},"tid":{threads + 1 + number}'
            yield f'{{"ph":"X",{place},"ts":{ts},"dur":{dur},{looks[its_look]}'
        threads += max(track) + 1


def _process_name(lane: Lane) -> str:
    part = "host" if lane.kind == "host" else lane.device or lane.name
    return f"{lane.host} {part}" if lane.host else part


def _naming(what: str, name: str, pid: int, tid: int) -> Iterator[str]:
    where = {"ph": "M", "pid": pid, "tid": tid}
    yield json.dumps({**where, "name": f"{what}_name", "args": {"name": name}})
    yield json.dumps({**where, "name": f"{what}_sort_index", "args": {"sort_index": tid or pid}})


def _look(profile: Profile, events: Events, row: int) -> str:
    """The end of an event's JSON: its name, its kind and what is known of its op and line."""
    op, line = int(events.op[row]), int(events.line[row])
    args = _details(profile.ops[op]) if 0 <= op < len(profile.ops) else {}
    if 0 <= line < len(profile.lines) and (location := profile.lines[line].location):
        args |= {"line": str(location), "source": location.text}
    entry = {
        "name": events.names[events.name[row]],
        "cat": EVENT_KINDS[events.kind[row]],
        "args": {key: value for key, value in args.items() if value},
    }
    return json.dumps(entry, separators=(",", ":"))[1:]


def _details(op: Op) -> dict[str, str | None]:
    if op.kind == "annotation":
        return {}
    names = ("category", "program", "label", "shapes", "scope")
    return {"op": op.name, **{name: getattr(op, name) for name in names}}


def _tracks(start: Ints, end: Ints) -> list[int]:
    """The viewers drop an event that overlaps another without nesting, so give it another track."""
    open_ends: list[list[int]] = []
    found = []
    for begins, ends in zip(start.tolist(), end.tolist(), strict=True):
        for number, stack in enumerate(open_ends):  # noqa: B007
            while stack and stack[-1] <= begins:
                stack.pop()
            if not stack or ends <= stack[-1]:
                stack.append(ends)
                break
        else:
            number = len(open_ends)
            open_ends.append([ends])
        found.append(number)
    return found
