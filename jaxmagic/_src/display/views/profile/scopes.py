"""Op time by `jax.named_scope`, as a tree."""

from collections import Counter

from jaxmagic._src.display.view import Column, Table
from jaxmagic._src.display.views.profile.shares import share_columns
from jaxmagic._src.model.profile import Profile

Path = tuple[str, ...]

_OWN = "(its own ops)"


def scopes_table(profile: Profile) -> Table | None:
    own: Counter[Path] = Counter()
    for op in profile.ops:
        if op.scope and op.compute_ns:
            own[tuple(op.scope.split("/"))] += op.compute_ns
    if not own:
        return None
    outer = {path[:depth] for path in own for depth in range(1, len(path))}
    totals: Counter[Path] = Counter()
    for path, ns in own.items():
        leaf = (*path, _OWN) if path in outer else path
        totals.update({leaf[:depth]: ns for depth in range(1, len(leaf) + 1)})
    paths = sorted(totals, key=lambda path: (len(path), -totals[path]))
    row_of = {path: row for row, path in enumerate(paths)}
    rest = [ns] if (ns := (profile.compute_ns or 0) - own.total()) > 0 else []
    names = [path[-1] for path in paths] + ["in no scope"] * len(rest)
    columns = [
        *share_columns([totals[path] for path in paths] + rest, profile),
        Column("scope", names, "code", "The named scope, with those inside it.", key="name"),
    ]
    parents = [row_of.get(path[:-1]) for path in paths] + [None] * len(rest)
    return Table(columns, parents=parents, subtotals=True, pinned=len(rest), brief=8)
