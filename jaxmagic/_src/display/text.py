"""A report as plain text, for terminals, logs and `str()`."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import assert_never

from jaxmagic._src.display import rows
from jaxmagic._src.display import view as v
from jaxmagic._src.display.document import Document, document
from jaxmagic._src.display.figures import figure, is_number
from jaxmagic._src.display.presentation import Presentation
from jaxmagic._src.display.tabular import as_table
from jaxmagic._src.model import units
from jaxmagic._src.model.record import Finding, Record

_WIDTH = 110
_BAR = 8
_NARROWEST = 24
_GAP = "  "
# Names come from traces and pasted text, and must not steer the terminal.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def render(record: Record, presentation: Presentation | None = None) -> str:
    return render_document(document(record, presentation))


def render_document(doc: Document) -> str:
    view = doc.view
    facts = [f"{fact.label} {fact.value}".strip() for fact in view.facts]
    header = _flow([view.headline, *facts, doc.environment], "   ")
    if view.shares:
        header += _shares(view.shares)
    findings = [line for finding in doc.findings for line in _finding(finding)]
    caveats = [line for c in doc.caveats for line in _wrap(c.value, f"{c.label}: ", "  ")]
    sections = [header, findings, *map(_block, view.blocks), _tabs(view.tabs), caveats]
    text = "\n".join(line.rstrip() for line in _spaced(sections))
    return _CONTROL.sub("\ufffd", text)


def _spaced(sections: Iterable[list[str]]) -> list[str]:
    return [line for section in sections if section for line in ("", *section)][1:]


def _flow(items: Iterable[str], gap: str) -> list[str]:
    lines: list[str] = []
    for item in filter(None, items):
        if lines and len(lines[-1]) + len(gap) + len(item) <= _WIDTH:
            lines[-1] += gap + item
        else:
            lines.append(item)
    return lines


def _wrap(text: str, first: str, later: str) -> list[str]:
    """Lines after the first may be code, which must stay as it is."""
    prose, *rest = text.split("\n")
    wrapped = textwrap.wrap(
        prose,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return wrapped + [later + line for line in rest]


def _finding(finding: Finding) -> list[str]:
    mark = "! " if finding.severity == "warning" else "- "
    lines = _wrap(finding.message, mark, "  ")
    lines += [f"    {at}  {(at.text or '').strip()}" for at in finding.locations]
    return lines + (_wrap(finding.fix, "  Fix: ", "  ") if finding.fix else [])


def _shares(shares: v.Shares) -> list[str]:
    total = sum(part.value for part in shares.parts)
    parts = [
        f"{p.label} {figure(p.value, shares.unit)} ({units.percent(p.value / total)})"
        for p in shares.parts
        if p.value > 0 and total > 0
    ]
    return _flow(parts, " | ")


def _tabs(tabs: Sequence[v.Tab]) -> list[str]:
    shown = [(tab.title, _spaced(map(_block, tab.blocks))) for tab in tabs if tab.static]
    return _spaced([title, *lines] for title, lines in shown if lines)


def _block(block: v.Block) -> list[str]:
    title = getattr(block, "title", None)
    return ([title] if title else []) + _body(block)


def _body(block: v.Block) -> list[str]:
    match block:
        case v.Table():
            return _table(rows.head(block, block.brief)) if block.size else [block.empty]
        case v.Source() | v.Samples() | v.Series() | v.PairedBars():
            name = [block.file] if isinstance(block, v.Source) else []
            return name + _table(as_table(block))
        case v.Code():
            return block.text.split("\n")
        case v.Note():
            return _wrap(block.text, "", "")
        case v.Facts():
            width = max((_width(fact.label) for fact in block.facts), default=0)
            return [f"{_pad(fact.label, width)}{_GAP}{fact.value}" for fact in block.facts]
        case v.Shares():
            return _shares(block)
        case v.Custom():
            return _spaced(map(_block, block.fallback))
        case v.Choice():
            first, *others = block.options
            return _spaced([_spaced(map(_block, first.blocks)), _tabs(others)])
        case _:
            assert_never(block)


def _table(table: v.Table) -> list[str]:
    columns = [column for column in rows.filled(table.columns) if not column.detail]
    order = rows.outline(table)
    named = rows.label_column(columns)
    cells = [[c.title, *_cells(c, order, indent=c is named)] for c in columns]
    widths = _fit([max(map(_width, texts)) for texts in cells], columns)
    padded = [
        [_pad(_clip(text, width), width, right=is_number(c.unit) and not c.bar) for text in texts]
        for c, texts, width in zip(columns, cells, widths, strict=True)
    ]
    return [_GAP.join(line) for line in zip(*padded, strict=True)]


def _cells(column: v.Column, order: Sequence[tuple[int, int]], *, indent: bool) -> list[str]:
    values = [column.values[row] for row, _ in order]
    texts = [figure(value, column.unit).replace("\n", " ").expandtabs(4) for value in values]
    if indent:
        return ["  " * depth + text for (_, depth), text in zip(order, texts, strict=True)]
    if not column.bar:
        return texts
    width = max(map(len, texts))
    return [
        f"{text:>{width}} {'#' * round(_BAR * length)}"
        for text, length in zip(texts, rows.bar_lengths(values), strict=True)
    ]


def _fit(widths: list[int], columns: Sequence[v.Column]) -> list[int]:
    """Narrow the widest text columns until the table fits, but never a figure."""
    texts = [i for i, column in enumerate(columns) if not is_number(column.unit)]
    widths = [min(width, _WIDTH) for width in widths]
    while texts and sum(widths) + len(_GAP) * (len(widths) - 1) > _WIDTH:
        widest = max(texts, key=lambda i: widths[i])
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1
    return widths


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide - sum(unicodedata.combining(char) > 0 for char in text)


def _clip(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    text = text[: width - 1]
    while _width(text) >= width:
        text = text[:-1]
    return text + "…"


def _pad(text: str, width: int, *, right: bool = False) -> str:
    space = " " * (width - _width(text))
    return space + text if right else text + space
