"""A report as HTML."""

from html import escape

from jaxmagic._src.display.presentation import Presentation
from jaxmagic._src.display.text import render
from jaxmagic._src.model.record import Record


def fragment(record: Record, presentation: Presentation | None = None) -> str:
    return f"<pre>{escape(render(record, presentation))}</pre>"


def page(record: Record, presentation: Presentation | None = None) -> str:
    return f'<!doctype html><meta charset="utf-8">{fragment(record, presentation)}'
