"""The pane of a profile that opens the selected op's HLO, with measured times in the margin."""

from jaxmagic._src.display.view import Block, Custom
from jaxmagic._src.model.profile import Op, Profile


def blocks(profile: Profile) -> list[Block]:
    """One block that answers to the selection "op:N", or none if no op has HLO."""
    ops = [
        {
            "index": index,
            "module": op.module,
            "name": op.name,
            "ns": _own_ns(op),
            "calls": op.calls,
            "location": str(op.location) if op.location else None,
        }
        for index, op in enumerate(profile.ops)
        if op.module is not None and 0 <= op.module < len(profile.modules)
    ]
    if not ops:
        return []
    modules = [{"name": module.name, "text": module.hlo} for module in profile.modules]
    return [Custom("op-hlo", {"modules": modules, "ops": ops})]


def _own_ns(op: Op) -> int | None:
    return op.device_self_ns if op.device_self_ns is not None else op.cpu_self_ns
