"""Saves the user's state before a statement runs, and puts it back afterwards.

Containers, objects, closures and the globals of the user's functions are written back in place,
and a donated array gets its values again, so every other reference to them is whole too. What
cannot be put back is listed by `repeats`. JAX is imported only if it is already running.
"""

import ast
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxmagic._src.jax_compat import backends
from jaxmagic._src.measure.state.reach import Reach, global_names
from jaxmagic._src.measure.statement import Statement

if TYPE_CHECKING:
    from jaxmagic._src.measure.state.backups import Backups

_CHECKED_ELEMENTS = 2**20


@dataclass(frozen=True)
class Change:
    """A place that holds another object than it did. `read` gives what it holds at that moment."""

    name: str
    read: Callable[[], object]


def _version(array: Any) -> object:
    """A value that changes with an in-place write. A huge NumPy array is only sampled."""
    if not isinstance(array, np.ndarray):
        grad = array.grad if array.is_leaf else None
        return [None if t is None or t.is_inference() else t._version for t in (array, grad)]
    if array.dtype.hasobject or isinstance(array, np.memmap):
        return None
    stride = array.size // _CHECKED_ELEMENTS | 1
    plain = np.asarray(array)
    return zlib.crc32((plain if stride == 1 else plain.flat[::stride]).tobytes())


def mentioned(statement: Statement) -> list[str]:
    """The variables that a statement reads, binds or deletes."""
    code = statement.compile(statement.tree)
    attributes = {n.attr for n in ast.walk(statement.tree) if isinstance(n, ast.Attribute)}
    variables = {n.id for n in ast.walk(statement.tree) if isinstance(n, ast.Name)}
    bound = [name for name in code.co_names if name in variables or name not in attributes]
    return list(dict.fromkeys([*bound, *global_names(code)]))


class Snapshot:
    """The state that some variables lead to. Leaving the `with` block restores it.

    Example:
        with Snapshot.of(statement):
            statement.run()
    """

    def __init__(self, variables: Iterable[tuple[dict[str, Any], str]]) -> None:
        """Each variable is a namespace and a name, which need not exist yet."""
        self.reach = Reach(variables)
        self._versions = [_version(array) for _, array in self.reach.host_arrays]
        self._backups: Backups | None = None
        self._guard = ExitStack()

    @classmethod
    def of(cls, *statements: Statement) -> Self:
        return cls((s.namespace, name) for s in statements for name in mentioned(s))

    @classmethod
    def of_values(cls, values: Mapping[str, object]) -> Self:
        """For a function and its arguments, under the names that messages should give them."""
        namespace = dict(values)
        return cls((namespace, name) for name in namespace)

    def __enter__(self) -> Self:
        if backends.started():
            from jaxmagic._src.jax_compat import dispatch
            from jaxmagic._src.measure.state.backups import Backups

            self._backups = Backups(self.reach)
            self._guard.enter_context(dispatch.intercept(self._backups.see))
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self.close()
        except KeyboardInterrupt:
            self.close()
            raise

    def close(self) -> None:
        """Restore for the last time, and let go of the user's objects. It can be called again."""
        self._guard.close()
        self.restore()
        self.reach, self._versions, self._backups = Reach(()), [], None

    def restore(self) -> None:
        for _, holder in self.reach.holders:
            holder.restore()
        if self._backups:
            self._backups.restore()

    def revive(self) -> None:
        """Bring back the donated arrays, and leave all else as it is."""
        if self._backups:
            self._backups.revive()

    def deleted(self) -> list[str]:
        """The names of the user's arrays that have been donated and not yet revived."""
        return self._backups.deleted() if self._backups else []

    @property
    def spent_ns(self) -> int:
        """The time so far that copying donated arrays has added to the user's calls."""
        return self._backups.spent_ns if self._backups else 0

    def changes(self) -> Iterator[Change]:
        for name, holder in self.reach.holders:
            for step, read in holder.changes():
                yield Change(name + step, read)

    def repeats(self) -> list[str]:
        """What a run may have changed for good, as phrases: "the iterator `batches`"."""
        self.revive()
        arrays = zip(self.reach.host_arrays, self._versions, strict=True)
        return [
            *(f"the iterator `{name}`" for name in self.reach.iterators if "<" not in name),
            *(f"the deleted array `{name}`" for name in self.deleted()),
            *(f"the file `{name}`" for name in self.reach.files if "<" not in name),
            *(f"what was written into `{n}`" for (n, a), old in arrays if _version(a) != old),
        ]
