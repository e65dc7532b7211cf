"""Live arrays folded by the names that reach them, as a table and as a treemap."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeVar

from jaxmagic._src.display.view import Colour, Column, Table
from jaxmagic._src.model import units
from jaxmagic._src.model.memory import LiveArray

T = TypeVar("T")

UNNAMED = "<unnamed>"
_MOST_TILES = 3000
_HIDDEN = ("history", "traceback", "cache")
_BYTES_TIP = "Live: every shard and replica on this process's devices, with shared buffers once."


class ArrayTree:
    """Rows for arrays, and for containers of two or more. A parent comes before its children."""

    def __init__(self, arrays: Sequence[LiveArray]) -> None:
        self.names: list[str] = []
        self.bytes: list[int] = []
        self.counts: list[int] = []
        self.parents: list[int | None] = []
        # None for a container.
        self.arrays: list[LiveArray | None] = []
        self.hidden: list[bool] = []
        pending: list[tuple[int | None, int, Sequence[LiveArray]]] = [(None, 0, arrays)]
        for parent, depth, members in pending:
            for nbytes, group in _split(members, depth, apart=parent is not None):
                first = group[0]
                self.bytes.append(nbytes)
                self.counts.append(len(group))
                self.parents.append(parent)
                self.hidden.append(first.holder in _HIDDEN)
                if len(group) == 1:
                    self.names.append(first.names[0] if first.names else UNNAMED)
                    self.arrays.append(first)
                    continue
                shared = _shared_depth(group, depth + 1)
                pending.append((len(self.names), shared, group))
                self.names.append("".join(first.path[:shared]) or UNNAMED)
                self.arrays.append(None)

    def _of_arrays(self, cell: Callable[[LiveArray], T]) -> list[T | None]:
        return [array and cell(array) for array in self.arrays]

    def table(self, *, empty: str, brief: int = 15, title: str | None = None) -> Table:
        lines = {id(a.location): a.location for a in self.arrays if a and a.location}
        places = {key: str(location) for key, location in lines.items()}
        keys = self._of_arrays(lambda array: id(array.location))
        devices = self._of_arrays(lambda array: array.device)
        counts = self.counts if max(self.counts, default=0) > 1 else [None] * len(self.counts)
        columns = [
            Column("bytes", self.bytes, "bytes", _BYTES_TIP, bar=True, summed=True),
            Column(
                "name", self.names, "code", "The shortest way to the array from your variables."
            ),
            Column(
                "arrays",
                counts,
                "count",
                "How many arrays the row holds.",
                summed=True,
                detail=True,
            ),
            Column(
                "dtype",
                self._of_arrays(lambda a: a.dtype),
                "code",
                "A PRNG key shows as its `uint32` data.",
            ),
            Column(
                "shape", self._of_arrays(lambda a: shape_text(a.shape)), "code", "The global shape."
            ),
            Column(
                "device",
                devices,
                "text",
                "Where its buffers are.",
                detail=len(set(devices) - {None}) < 2,
            ),
            Column(
                "sharding",
                self._of_arrays(lambda a: a.sharding),
                "code",
                "How it is spread over its devices.",
            ),
            Column(
                "line",
                [places.get(key or 0) for key in keys],
                "location",
                "Your line that made it.",
            ),
            Column(
                "also",
                self._of_arrays(lambda a: ", ".join(a.names[1:]) or None),
                "code",
                "Other names that keep the same buffers alive.",
            ),
        ]
        colours: list[Colour | None] = ["second" if hidden else None for hidden in self.hidden]
        return Table(
            columns,
            title=title,
            parents=self.parents,
            subtotals=True,
            group_by=["line", "dtype", "device"],
            colours=colours,
            brief=brief,
            empty=empty,
        )

    def tiles(self, most: int | None) -> dict[str, object]:
        """The largest rows, and in each container one tile for the rest."""
        sizes = self.bytes
        rows = [row for row in range(len(sizes)) if sizes[row]]
        # Of equals the earlier is kept, so no row is kept without its parent.
        rows = sorted(
            heapq.nlargest(min(most or _MOST_TILES, _MOST_TILES), rows, key=sizes.__getitem__)
        )
        tile_of = {None: -1} | {row: tile for tile, row in enumerate(rows)}
        tiles = [(tile_of[self.parents[r]], self.names[r], sizes[r], self._detail(r)) for r in rows]
        rest: dict[int, list[int]] = defaultdict(list)
        for row, parent in enumerate(self.parents):
            if row not in tile_of and parent in tile_of and sizes[row]:
                rest[tile_of[parent]].append(sizes[row])
        tiles += [(tile, f"{len(left):,} smaller", sum(left), "") for tile, left in rest.items()]
        fields = ("parents", "names", "bytes", "details")
        return {name: [tile[i] for tile in tiles] for i, name in enumerate(fields)}

    def _detail(self, row: int) -> str:
        array = self.arrays[row]
        if array is None:
            return units.plural(self.counts[row], "array")
        facts = [
            array.dtype + shape_text(array.shape),
            array.device,
            array.sharding,
            array.location,
        ]
        return ", ".join(str(fact) for fact in facts if fact)


@lru_cache(maxsize=1024)
def shape_text(shape: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, shape))}]"


def _split(
    members: Sequence[LiveArray], depth: int, *, apart: bool
) -> list[tuple[int, list[LiveArray]]]:
    """Groups by the part of the name at `depth`, largest first. `apart` is for names that end."""
    groups: dict[object, list[LiveArray]] = defaultdict(list)
    for position, array in enumerate(members):
        path = array.path
        groups[path[depth] if depth < len(path) else position if apart else None].append(array)
    sized = [
        (group[0].bytes if len(group) == 1 else sum(array.bytes for array in group), group)
        for group in groups.values()
    ]
    return sorted(sized, key=lambda pair: -pair[0])


def _shared_depth(group: Sequence[LiveArray], depth: int) -> int:
    """How many parts of their names the arrays share, given that it is at least `depth`."""
    first = group[0].path
    while depth < len(first) and all(a.path[depth : depth + 1] == (first[depth],) for a in group):
        depth += 1
    return depth
