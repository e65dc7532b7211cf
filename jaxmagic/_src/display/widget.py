"""The live form of a report. All its data travels with it, so it works while the kernel is busy."""

from collections.abc import Collection
from dataclasses import dataclass

import anywidget
from traitlets import Bytes, Unicode

from jaxmagic._src.display.html import bundle

_MOST_WIDGETS = 64
_MOST_BYTES = 256 * 2**20


class ReportWidget(anywidget.AnyWidget):
    _esm = bundle()
    report_id = Unicode().tag(sync=True)
    packed = Bytes().tag(sync=True)


@dataclass(frozen=True)
class Origin:
    """The notebook cell that shows a report, and the run of it, where the front end tells."""

    cell: str | None
    run: str | None


_open: list[tuple[Origin, ReportWidget]] = []


def open_widget(
    report_id: str, packed: bytes, origin: Origin, deleted_cells: Collection[str] = ()
) -> ReportWidget:
    """Kernel and browser keep a widget until it is closed, so close those that nobody can see.

    The oldest go too when there are many. Their saved copies then show in their place.
    """
    for entry in list(_open):
        shown = entry[0]
        run_again = shown.cell is not None and shown.cell == origin.cell and shown.run != origin.run
        if run_again or shown.cell in deleted_cells:
            _close(entry)
    while _open and (
        len(_open) >= _MOST_WIDGETS
        or len(packed) + sum(len(widget.packed) for _, widget in _open) > _MOST_BYTES
    ):
        _close(_open[0])
    widget = ReportWidget(report_id=report_id, packed=packed)
    _open.append((origin, widget))
    return widget


def _close(entry: tuple[Origin, ReportWidget]) -> None:
    _open.remove(entry)
    widget = entry[1]
    widget.layout.close()
    widget.close()
