"""The copy of a report that a notebook file holds: whole if it is small, and otherwise cut down."""

from dataclasses import replace

from jaxmagic._src.display import rows, wire
from jaxmagic._src.display import view as v
from jaxmagic._src.display.document import Document, map_blocks
from jaxmagic._src.model import units

_MOST_ITEMS = 20_000
_FEWEST_ITEMS = 10
_LEAST_ROOM_BYTES = 200
_ADVICE = 'Run the cell again to see it all; `report.save("report.html")` keeps it all.'
_TOO_LARGE = v.Note(f"The full form of this part is too large for a saved notebook. {_ADVICE}")


def abridged(doc: Document, budget_bytes: int) -> bytes | None:
    """The compressed document within the budget, or None if no cut makes it fit.

    Each block gets the same room, so the largest are cut and the small ones stay whole.
    """
    cutter = _Cutter(budget_bytes * 3 // 4)
    while cutter.room_bytes > _LEAST_ROOM_BYTES:
        cutter.losses.clear()
        view = map_blocks(doc.view, cutter.fitted, fallbacks=False)
        caveats = list(doc.caveats)
        if cutter.losses:
            note = f"This saved copy lacks {', '.join(sorted(cutter.losses))}. {_ADVICE}"
            caveats.append(v.Fact("left out", note.replace("`", "")))
        packed = wire.compressed(replace(doc, view=view, caveats=caveats))
        if len(packed) <= budget_bytes:
            return packed
        cutter.room_bytes = int(0.8 * cutter.room_bytes * budget_bytes / len(packed))
    return None


class _Cutter:
    def __init__(self, room_bytes: int) -> None:
        self.room_bytes = room_bytes
        self.losses: set[str] = set()
        # Each block's last cut, by its id: the limit on items, the result and its size.
        self._cuts: dict[int, tuple[int, v.Block, int]] = {}

    def fitted(self, block: v.Block) -> v.Block:
        if isinstance(block, v.Choice):
            return block
        items, short, size = self._cuts.get(id(block)) or self._cut(block, _MOST_ITEMS)
        while size > self.room_bytes:
            items = int(0.9 * min(items, _length(block)) * self.room_bytes / size)
            if items < _FEWEST_ITEMS:
                return self._without(block)
            items, short, size = self._cut(block, items)
        if items < _length(block) - (not isinstance(block, v.Custom)):
            self.losses.add(
                f"part of the {block.name}"
                if isinstance(block, v.Custom)
                else "the end of long lists"
            )
        return short

    def _cut(self, block: v.Block, items: int) -> tuple[int, v.Block, int]:
        short = shortened(block, items)
        self._cuts[id(block)] = items, short, len(wire.compressed(short))
        return self._cuts[id(block)]

    def _without(self, block: v.Block) -> v.Block:
        if not isinstance(block, v.Custom):
            self.losses.add("its largest parts")
            return _TOO_LARGE
        self.losses.add("a view that was too large")
        fallback = [self.fitted(inner) for inner in block.fallback]
        return v.Custom("", {}, [_TOO_LARGE, *fallback] if fallback else [])


def _length(block: v.Block) -> int:
    """How many items there are to cut from. A payload's function tells what it leaves out."""
    match block:
        case v.Table():
            return block.size - block.pinned
        case v.Code():
            return block.text.count("\n") + 1
        case v.Custom() if callable(block.payload):
            return _MOST_ITEMS
        case _:
            return 0


def shortened(block: v.Block, items: int) -> v.Block:
    """The block with about this many rows, lines or events at most, and a word on the others."""
    match block:
        case v.Table():
            return rows.head(block, items)
        case v.Code() if (omitted := _length(block) - items) > 1:
            lines = [
                *block.text.split("\n", items)[:items],
                f"… {units.plural(omitted, 'more line')}",
            ]
            return replace(block, text="\n".join(lines))
        case v.Custom() if callable(block.payload):
            return replace(block, payload=block.payload(items))
        case _:
            return block
