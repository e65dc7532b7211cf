"""Showing a report in IPython."""

from jaxmagic._src.display.presentation import Presentation
from jaxmagic._src.display.text import render
from jaxmagic._src.model.record import Record


def show(record: Record, *, text: bool = False, presentation: Presentation | None = None) -> None:
    from IPython.display import display

    plain = render(record, presentation)
    if text:
        print(plain)
    else:
        display({"text/plain": plain}, raw=True)
