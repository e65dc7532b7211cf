"""Private JAX names, looked up at each use, because any release may drop one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from jaxmagic._src.model.record import Finding


class _Missed(threading.local):
    def __init__(self) -> None:
        self.names: dict[Private, None] = {}


_missed = _Missed()


class Private:
    """One private name, declared at module level so that a test can take each away in turn.

    Each path is `module:attribute.attribute`, and the first that exists is used, so that one
    declaration covers a name that moved. `lost` says what a report lacks without it.
    """

    def __init__(self, *paths: str, lost: str) -> None:
        self.paths = paths
        self.lost = lost

    def _find(self) -> tuple[Any, str] | None:
        for path in self.paths:
            module, _, attributes = path.partition(":")
            *parents, name = attributes.split(".")
            try:
                owner = import_module(module)
                for parent in parents:
                    owner = getattr(owner, parent)
                getattr(owner, name)
            except (ImportError, AttributeError):
                continue
            return owner, name
        return None

    def exists(self) -> bool:
        """Whether this JAX has the name. Leaves no note: for names that only some versions have."""
        return self._find() is not None

    def miss(self) -> None:
        """Leave this name's note for the next report, as for a name that has changed its form."""
        _missed.names[self] = None

    def get(self) -> Any:
        """The object, or None along with a note for the next report."""
        found = self._find()
        if found is None:
            self.miss()
            return None
        return getattr(*found)

    @contextmanager
    def patched(self, wrap: Callable[[Any], Any]) -> Iterator[bool]:
        """Put `wrap(original)` in the name's place for a while. Yields whether the name exists."""
        found = self._find()
        if found is None:
            self.miss()
            yield False
            return
        owner, name = found
        original = getattr(owner, name)
        try:
            setattr(owner, name, wrap(original))
            yield True
        finally:
            setattr(owner, name, original)


def take_notes() -> list[Finding]:
    """A note for each loss that this thread has met since the last call."""
    by_loss: dict[str, list[str]] = {}
    for name in _missed.names:
        by_loss.setdefault(name.lost, []).append(name.paths[0].replace(":", "."))
    _missed.names.clear()
    return [
        Finding(
            code="jax-hook-missing",
            severity="note",
            message=f"This JAX has no usable {', '.join(paths)}, so {lost}.",
            fix="Upgrade jaxmagic, or use a JAX version that it was tested with.",
        )
        for lost, paths in by_loss.items()
    ]
