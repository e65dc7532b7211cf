"""The view of a profile, JAX's or torch's."""

from jaxmagic._src.display.view import Column, Tab, Table, View
from jaxmagic._src.model import units
from jaxmagic._src.model.profile import Profile


def view(profile: Profile) -> View:
    ops = sorted(profile.ops, key=lambda op: -(op.compute_ns or 0))
    columns = [
        Column("op", [op.name for op in ops], "code", "The op."),
        Column("time", [op.compute_ns for op in ops], "ns", "Its time.", bar=True, summed=True),
    ]
    return View(units.duration(profile.wall_ns or 0), tabs=[Tab("Ops", [Table(columns)])])
