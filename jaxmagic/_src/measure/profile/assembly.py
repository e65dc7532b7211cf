"""Joins the trace and our own logs of a finished run into one profile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from jaxmagic._src.jax_compat import profiler
from jaxmagic._src.measure import environment, sources
from jaxmagic._src.measure.compiles.log import Log
from jaxmagic._src.measure.profile import host_events, launches, notes, numpy_waits, phases
from jaxmagic._src.measure.profile.calling_thread import CallingThread
from jaxmagic._src.measure.profile.cut import Cut
from jaxmagic._src.measure.profile.host_events import HostEvent
from jaxmagic._src.measure.profile.host_lines import HostTimes, LineWait, users_waits
from jaxmagic._src.measure.profile.host_log import HostLog
from jaxmagic._src.measure.profile.line_clock import LineClock, stamp_cost_ns
from jaxmagic._src.measure.profile.line_tracing import Tracing
from jaxmagic._src.measure.profile.spans import Ints, Spans, joined, paint
from jaxmagic._src.measure.summary import ProgramWatch
from jaxmagic._src.measure.traced_lines import traced_lines
from jaxmagic._src.model.guard import optional
from jaxmagic._src.model.profile import Phase, Profile
from jaxmagic._src.model.record import Finding, Location, key_of
from jaxmagic._src.readers.xspace import Trace, build_profile, read_trace

_LINES_LANE = "your lines"


@dataclass(kw_only=True)
class Observed:
    """What a run leaves. Times are readings of `perf_counter_ns`, and 0 until they are taken."""

    clock: LineClock
    watch: ProgramWatch
    log: HostLog
    deep: bool
    compiles: Log | None = None
    tracing: Tracing = field(default_factory=Tracing)
    xspace: list[bytes] = field(default_factory=list)
    clock_readings: list[int] = field(default_factory=list)
    start_ns: int = 0
    code_end_ns: int = 0
    end_ns: int = 0
    interrupted: bool = False
    # Where the trace was stopped early, to save memory.
    cut: Cut | None = None
    failures: list[Finding] = field(default_factory=list)


class _Locator:
    """Locates frames, and remembers the files that they were in."""

    def __init__(self) -> None:
        self.files: dict[str, None] = {}

    def __call__(
        self, file: str, line: int, function: str | None = None, *, magics: bool = False
    ) -> Location | None:
        location = sources.locate(file, line, function, magics=magics)
        if location:
            self.files[file] = None
        return location


class _Assembly:
    def __init__(self, seen: Observed, trace: Trace) -> None:
        self.seen, self.trace, self.locate = seen, trace, _Locator()
        thread = CallingThread.read(trace, seen.clock_readings, seen.cut)
        whole = numpy_waits.from_their_start(thread, trace.runs.start_ns, seen.clock)
        self.inferred_waits = bool((whole.start < thread.unhooked_waits.start).any())
        self.thread = thread = replace(thread, unhooked_waits=whole)
        self.window = seen.start_ns + thread.offset_ns, seen.end_ns + thread.offset_ns
        spans = seen.compiles.spans() if seen.compiles else []
        kinds: tuple[Phase, ...] = ("trace", "lower", "compile")
        self.compiling = {
            kind: Spans.of(((a, b) for phase, a, b in spans if phase == kind), thread.offset_ns)
            for kind in kinds
        }
        in_jax = joined(*self.compiling.values(), thread.first_calls, thread.calls).merged()
        self.waits = list(users_waits(thread, seen.log, seen.clock, in_jax))

    def total_ns(self, spans: Spans) -> int:
        return paint([(0, spans)], *self.window)[0]

    def with_ops(self, say: Callable[[str], None]) -> Profile:
        seen = self.seen
        return build_profile(
            self.trace,
            locate=self.locate,
            callers=launches.callers(self.trace, self.thread, seen.log, seen.clock, self.locate),
            window=self.window,
            hlo_text=profiler.hlo_text,
            progress=say,
            traced=traced_lines(
                ((name, jaxpr) for name, jaxpr, _ in seen.log.programs), self.locate
            ),
            backend=environment.current().backend,
        )

    def with_phases(self, profile: Profile) -> Profile:
        thread, runs = self.thread, self.trace.runs
        ours = runs.launch_thread == thread.index
        spans, launch_ns = Spans(runs.start_ns, runs.end_ns).take(ours), runs.launch_ns[ours]
        unstarted, last_call = self._unfinished(launch_ns)
        queued = phases.held_by_full_queue(thread.calls, spans, np.append(launch_ns, unstarted))
        account = phases.account(
            thread,
            self.compiling,
            joined(queued, last_call, phases.held_by_own_run(thread.calls, spans, launch_ns)),
            launch_ns,
            start_ns=self.window[0],
            code_end_ns=self.seen.code_end_ns + thread.offset_ns,
            end_ns=self.window[1],
        )
        estimated = [
            *profile.estimated,
            *(["phases.dispatch", "phases.wait"] if queued.size else []),
        ]
        estimated += ["phases.wait", "phases.python", "lines.wait_ns"] * self.inferred_waits
        estimated += ["phases.wait", "phases.python"] * bool(self.seen.cut)
        return replace(profile, phases=account, estimated=tuple(dict.fromkeys(estimated)))

    def _unfinished(self, launch_ns: Ints) -> tuple[Ints, Spans]:
        """At a cut: the launches whose runs had not begun, and the wait in the call under way."""
        if not self.seen.cut:
            return launch_ns[:0], Spans.of([])
        thread, (start_ns, end_ns) = self.thread, self.window
        unstarted = thread.calls.start[thread.calls.start > launch_ns.max(initial=start_ns)]
        ends = joined(thread.calls, thread.transfers, *self.compiling.values()).end
        last_event_ns = int(ends[ends <= end_ns].max(initial=start_ns))
        held = phases.held_in_last_call(self.trace.runs, len(unstarted), last_event_ns, end_ns)
        return unstarted, held

    def with_host_lines(self, profile: Profile) -> Profile:
        # A magic inside the profiled code, such as `%run`, takes time like any other line.
        times = HostTimes(self.seen.clock, self.waits, partial(self.locate, magics=True))
        wall_ns = self.window[1] - self.window[0]
        lines = times.lines(profile.lines, wall_ns, self.total_ns(self.thread.final_wait))
        events = profile.events
        if events is not None:
            index = {key_of(line.location): number for number, line in enumerate(lines)}
            added = [
                event._replace(line=index.get(key, -1) if key else -1)
                for event, key in self._host_events(times)
            ]
            moved = [index[key_of(line.location)] for line in profile.lines]
            events = host_events.extended(events, added, moved)
        unknown = dict(profile.unknown)
        if self.seen.tracing.obstacle:
            unknown["lines.host_ns"] = self.seen.tracing.obstacle
        elif not self.seen.deep and any(line.host_ns is None for line in lines):
            unknown["lines.host_ns"] = "inside your functions, it is measured only with --python"
        shown = {line.location.file for line in lines if line.location}
        texts = sources.texts(file for file in self.locate.files if sources.label(file) in shown)
        return replace(profile, lines=lines, events=events, unknown=unknown, sources=texts)

    def _host_events(self, times: HostTimes) -> Iterator[tuple[HostEvent, tuple[str, int] | None]]:
        thread, clock = self.thread, self.seen.clock
        for site, start_ns, end_ns, _ in clock.stays:
            if key := times.key(clock.sites[site]):
                span = start_ns + thread.offset_ns, end_ns + thread.offset_ns
                yield HostEvent(*span, _LINES_LANE, f"{key[0]}:{key[1]}", "python"), key
        for phase, spans in self.compiling.items():
            for span in spans.pairs():
                yield HostEvent(*span, thread.name, phase, "compile"), None
        waited = {wait.start_ns: times.key(wait.site) for wait in self.waits}
        for span in joined(thread.waits, thread.unhooked_waits, thread.final_wait).pairs():
            yield HostEvent(*span, thread.name, "wait for the device", "wait"), waited.get(span[0])

    def notes(self, profile: Profile) -> Iterator[Finding]:
        seen, thread = self.seen, self.thread
        used = joined(thread.calls, thread.transfers, thread.waits).start
        code_end_ns = seen.code_end_ns + thread.offset_ns
        unhooked = set(thread.unhooked_waits.start.tolist())
        yield from notes.about_coverage(
            profile,
            launched=bool(profile.compute_ns or (used < code_end_ns).any()),
            interrupted=seen.interrupted,
            unplaced_wait_ns=0 if seen.deep else _sum_ns(self.waits, unhooked),
        )
        yield from notes.about_distortion(
            profile,
            seen.tracing,
            hooks_ns=self.total_ns(joined(thread.launches, thread.own_work)),
            stamps_ns=round(seen.clock.stamps * stamp_cost_ns()) if seen.clock.stamps > 1000 else 0,
            # A cut has a `large-trace` finding of its own.
            trace_bytes=0 if seen.cut else len(seen.xspace[0]),
        )


def _sum_ns(waits: list[LineWait], starts: set[int]) -> int:
    return sum(wait.end_ns - wait.start_ns for wait in waits if wait.start_ns in starts)


def _up_to_cut(seen: Observed) -> Observed:
    if seen.cut is None or seen.cut.clock.end_ns >= seen.end_ns:
        return replace(seen, cut=None)
    seen.clock.rewind(seen.cut.clock)
    end_ns = seen.cut.clock.end_ns
    return replace(seen, code_end_ns=min(seen.code_end_ns, end_ns), end_ns=end_ns)


def assemble(seen: Observed, say: Callable[[str], None]) -> Profile:
    """Whatever part fails, the rest is still a report."""
    whole_ns, seen, found = seen.end_ns - seen.start_ns, _up_to_cut(seen), [*seen.failures]
    if seen.cut:
        found.append(notes.about_cut(seen.end_ns - seen.start_ns, whole_ns))
    profile, assembly = Profile(framework="jax"), None
    with optional("what the trace holds", found):
        say("Reading the trace")
        assembly = _Assembly(seen, read_trace(seen.xspace[0]))
        profile = assembly.with_ops(say)
    profile = replace(
        profile, wall_ns=seen.end_ns - seen.start_ns, environment=environment.current()
    )
    if seen.compiles is not None:
        unknown = {k: v for k, v in profile.unknown.items() if k not in ("phases", "compiles")}
        unknown |= seen.compiles.unknown()
        profile = replace(profile, compiles=seen.compiles.compiles(), unknown=unknown)
        found += seen.compiles.findings()
    if assembly is not None:
        with optional("the phases of the wall time", found):
            profile = assembly.with_phases(profile)
        with optional("the host's time by line", found):
            profile = assembly.with_host_lines(profile)
        with optional("the profiler's own cost", found):
            found += assembly.notes(profile)
            if notes.tiny_ops(profile):
                estimated = dict.fromkeys((*profile.estimated, "compute_ns", "device_busy_ns"))
                profile = replace(profile, estimated=tuple(estimated))
    with optional("what is worth changing", found):
        say("Looking for what is worth changing")
        found += seen.watch.findings(profile)
    return profile.with_findings(found)
