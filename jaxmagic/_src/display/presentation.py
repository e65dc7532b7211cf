"""The `-l` and `-s` options of `%prun`: which rows of a report's tables show, and in what order."""

import re
from dataclasses import dataclass, replace

from jaxmagic._src.display.rows import ordered, take, with_totals
from jaxmagic._src.display.view import Table
from jaxmagic._src.model.errors import Error

_SORT_KEYS = (
    *("share", "self", "total", "calls", "name", "category", "program", "flops"),
    *("line", "forward", "backward", "host", "wait"),
)
# What `%prun` calls the same things.
_ALIASES = {
    "time": "self",
    "tottime": "self",
    "cumulative": "total",
    "cumtime": "total",
    "ncalls": "calls",
    "pcalls": "calls",
    "file": "line",
    "filename": "line",
    "module": "program",
    "nfl": "name",
    "stdname": "name",
}


@dataclass(frozen=True)
class Presentation:
    """`limit` is a number of rows, a fraction of them, or a pattern that they must contain."""

    limit: int | float | str | None = None
    sort: str | None = None

    @classmethod
    def parse(cls, limit: str | None = None, sort: str | None = None) -> "Presentation":
        """Read the options as typed. Raises `Error`, so call it before running the user's code."""
        return cls(
            None if limit is None else _parse_limit(limit),
            None if sort is None else _parse_sort(sort),
        )

    def apply(self, table: Table) -> Table:
        """Only tables with sort keys are listings that these options are about."""
        if self == Presentation() or not any(column.key for column in table.columns):
            return table
        rows = list(range(table.size - table.pinned))
        for column in table.columns:
            if self.sort is not None and column.key == self.sort:
                rows = ordered(rows, column)
                shown = [replace(c, detail=False) if c is column else c for c in table.columns]
                table = replace(table, columns=shown)
        if self.limit is None:
            return take(table, rows)
        return replace(take(table, with_totals(table, self._limited(table, rows))), brief=None)

    def _limited(self, table: Table, rows: list[int]) -> list[int]:
        if isinstance(self.limit, str):
            search = re.compile(self.limit).search
            cells = [column.values for column in table.columns]
            return [r for r in rows if any(isinstance(v := c[r], str) and search(v) for c in cells)]
        if isinstance(self.limit, float):
            return rows[: max(1, round(len(rows) * self.limit))]
        return rows[: self.limit]


def _parse_limit(text: str) -> int | float | str:
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)", text):
        number = float(text) if "." in text else int(text)
        if number <= 0 or (isinstance(number, float) and number > 1):
            raise Error(f"-l takes a number of rows, a fraction up to 1 or a pattern, not {text}")
        return number
    try:
        re.compile(text)
    except re.error:
        return re.escape(text)
    return text


def _parse_sort(text: str) -> str:
    matches = {
        _ALIASES.get(name, name) for name in (*_SORT_KEYS, *_ALIASES) if name.startswith(text)
    }
    if len(matches) != 1:
        raise Error(f"cannot sort by {text!r}; -s takes one of: {', '.join(_SORT_KEYS)}")
    return matches.pop()
