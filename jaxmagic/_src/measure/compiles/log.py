"""What one thread compiled while a recording was open."""

from dataclasses import dataclass, field
from typing import get_args

from jaxmagic._src.jax_compat.monitoring import CompilePhase
from jaxmagic._src.model.compiles import Compile
from jaxmagic._src.model.record import Finding

MAX_SPANS = 100_000


def no_time() -> dict[CompilePhase, int]:
    return dict.fromkeys(get_args(CompilePhase), 0)


@dataclass(slots=True)
class Entry:
    function: str
    ns: dict[CompilePhase, int] = field(default_factory=no_time)
    cache_hit: bool = False


class Log:
    def __init__(self, *, remember: bool) -> None:
        self.remember = remember
        self.count = 0
        self._entries: list[Entry] = []
        self._spans: list[tuple[CompilePhase, int, int]] = []
        self._phase_ns = no_time()

    def add_span(self, phase: CompilePhase, start_ns: int, end_ns: int) -> None:
        self._phase_ns[phase] += end_ns - start_ns
        if len(self._spans) < MAX_SPANS:
            self._spans.append((phase, start_ns, end_ns))

    def add(self, entry: Entry) -> None:
        self.count += 1
        self._entries.append(entry)

    def spans(self) -> list[tuple[CompilePhase, int, int]]:
        return list(self._spans)

    def phase_ns(self) -> dict[CompilePhase, int]:
        return dict(self._phase_ns)

    def compiles(self) -> tuple[Compile, ...]:
        return tuple(
            Compile(
                function=e.function,
                cause="unknown",
                cache_hit=e.cache_hit,
                trace_ns=e.ns["trace"],
                lower_ns=e.ns["lower"],
                compile_ns=e.ns["compile"],
            )
            for e in self._entries
        )

    def findings(self) -> tuple[Finding, ...]:
        return ()
