"""The one thing that stays installed: a listener to JAX's compiles."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter_ns

from jaxmagic._src.jax_compat import monitoring
from jaxmagic._src.jax_compat.monitoring import CompilePhase
from jaxmagic._src.measure.compiles.importing import ImportHook
from jaxmagic._src.measure.compiles.log import Entry, Log


@dataclass(slots=True)
class _Span:
    phase: CompilePhase
    entry: Entry


class _Thread(threading.local):
    def __init__(self) -> None:
        self.logs: list[Log] = []
        self.open: list[_Span] = []
        self.pending: dict[str, Entry] = {}
        self.since_ns = 0

    def _charge(self) -> None:
        now = perf_counter_ns()
        if self.open:
            span = self.open[-1]
            span.entry.ns[span.phase] += now - self.since_ns
            for log in self.logs:
                log.add_span(span.phase, self.since_ns, now)
        self.since_ns = now

    def enter(self, phase: CompilePhase, name: str) -> None:
        self._charge()
        self.open.append(_Span(phase, self.pending.setdefault(name, Entry(name))))

    def leave(self, phase: CompilePhase) -> None:
        self._charge()
        if self.open:
            entry = self.open.pop().entry
            if phase == "compile":
                self.pending.pop(entry.function, None)
                for log in self.logs:
                    log.add(entry)

    def cache_hit(self) -> None:
        if self.open:
            self.open[-1].entry.cache_hit = True


_thread = _Thread()
_lock = threading.RLock()
_users: set[object] = set()
_stop: Callable[[], None] | None = None


def _update() -> None:
    """Listen while anybody needs it, from the moment that JAX is there."""
    global _stop
    with _lock:
        _hook.remove()
        if not _users and _stop:
            _stop()
            _stop = None
        elif _users and not _stop and "jax" not in sys.modules:
            _hook.install()
        elif _users and not _stop:
            _stop = monitoring.listen(
                lambda phase, name: _thread.enter(phase, name),
                lambda phase: _thread.leave(phase),
                lambda: _thread.cache_hit(),
            )


_hook = ImportHook("jax", _update)


def arm() -> None:
    _users.add("extension")
    _update()


def disarm() -> None:
    _users.discard("extension")
    _update()


@contextmanager
def recording(*, remember: bool = True) -> Iterator[Log]:
    log = Log(remember=remember)
    try:
        _users.add(log)
        _thread.logs.append(log)
        _update()
        yield log
    finally:
        _thread.logs = [other for other in _thread.logs if other is not log]
        _users.discard(log)
        _update()
