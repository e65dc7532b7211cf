"""The copy of a report that a notebook file holds: whole if it is small, and otherwise cut down."""

from dataclasses import replace

from jaxmagic._src.display import rows, wire
from jaxmagic._src.display import view as v
from jaxmagic._src.display.document import Document, map_blocks
from jaxmagic._src.model import units

_MOST_ITEMS = 16_000
_FEWEST_ITEMS = 10
_ADVICE = 'Run the cell again to see it all; `report.save("report.html")` keeps it all.'
_LEFT_OUT = v.Note(f"The full form of this part is too large for a saved notebook. {_ADVICE}")


def abridged(doc: Document, budget_bytes: int) -> bytes | None:
    """The compressed document within the budget, or None if no cut makes it fit.

    Each block gets the same room, so the largest are cut and the small ones stay whole.
    """
    room: int | None = None
    while room is None or room > 200:
        cutter = _Cutter(room)
        view = map_blocks(doc.view, cutter.fitted)
        caveats = list(doc.caveats)
        if cutter.has_cut:
            note = f"This saved copy holds the start of long lists. {_ADVICE}".replace("`", "")
            caveats.append(v.Fact("left out", note))
        packed = wire.compressed(replace(doc, view=view, caveats=caveats))
        if len(packed) <= budget_bytes:
            return packed
        room = budget_bytes * 3 // 5 if room is None else room // 2
    return None


class _Cutter:
    def __init__(self, room_bytes: int | None) -> None:
        self._room_bytes = room_bytes
        self.has_cut = False

    def fitted(self, block: v.Block) -> v.Block:
        if isinstance(block, v.Choice):
            return block
        items = _MOST_ITEMS
        while items >= _FEWEST_ITEMS:
            short = shortened(block, items)
            size = len(wire.compressed(short)) if self._room_bytes else 0
            if size <= (self._room_bytes or 0):
                self.has_cut |= short is not block and not isinstance(block, v.Custom)
                return short
            items = int(0.9 * min(items, _length(block)) * (self._room_bytes or 0) / size)
        self.has_cut = True
        # No component has the empty name, so the browser draws the fallback.
        fallback = block.fallback if isinstance(block, v.Custom) else ()
        return v.Custom("", {}, [_LEFT_OUT, *fallback])


def _length(block: v.Block) -> int:
    """How many items there are to cut from."""
    match block:
        case v.Table():
            return block.size
        case v.Code():
            return block.text.count("\n") + 1
        case v.Custom() if callable(block.payload):
            return _MOST_ITEMS
        case _:
            return 0


def shortened(block: v.Block, items: int) -> v.Block:
    """The block with at most this many rows, lines or events, and a word on the others."""
    match block:
        case v.Table():
            return rows.head(block, items)
        case v.Code() if (omitted := _length(block) - items) > 1:
            lines = block.text.split("\n", items)[:items]
            return replace(
                block, text="\n".join([*lines, f"… {units.plural(omitted, 'more line')}"])
            )
        case v.Custom():
            payload = block.payload(items) if callable(block.payload) else block.payload
            return v.Custom(block.name, payload)
        case _:
            return block
