"""Communication that the partitioner added because it could not split an op."""

from collections.abc import Iterator

from jaxmagic._src.advice import wording
from jaxmagic._src.advice.evidence import Evidence, compute_ns
from jaxmagic._src.model import units
from jaxmagic._src.model.record import Finding, Location
from jaxmagic._src.model.summary import Collective

_LEAST_BYTES = 256 << 10
_ASKED_FOR = frozenset(
    {"shard_map", "sharding_constraint", "reshard", "device_put"}
    | {"all_gather", "all_gather_invariant", "all_to_all", "ppermute"}
)
# Gathering a sharded weight for its product is how sharded models are meant to run.
_EXPECTED = frozenset({"dot", "convolution", "dot_general", "conv_general_dilated"})


def _is_hidden(collective: Collective) -> bool:
    asked = collective.primitive in _ASKED_FOR or not collective.readers
    expected = not _EXPECTED.isdisjoint([collective.primitive, *collective.readers])
    return collective.type.nbytes >= _LEAST_BYTES and not (asked or expected)


def findings(evidence: Evidence) -> Iterator[Finding]:
    for program in evidence.programs:
        by_line: dict[Location | None, list[Collective]] = {}
        for collective in filter(_is_hidden, program.collectives):
            by_line.setdefault(collective.location or program.call_site, []).append(collective)
        for line, collectives in by_line.items():
            largest = max(collectives, key=lambda collective: collective.type.nbytes)
            names = {collective.name for collective in collectives}
            ops = evidence.ops(program)
            cost_ns = compute_ns(op for op in ops if op.name in names)
            message = (
                f"The compiler could not split {wording.code(largest.primitive, 'an op')} over the "
                f"devices, and added {wording.article(largest.opcode)} that `{program.name}` did "
                f"not ask for: each device receives {wording.sized(largest.type)}."
            )
            if collectives[1:]:
                message += f" This line has {len(collectives)} such collectives."
            if cost_ns:
                share = units.percent(cost_ns / compute_ns(ops))
                message += f" Communicating takes {share} of the program's time."
            yield Finding(
                code="hidden-collective",
                severity="warning",
                message=message,
                fix="If each shard can be computed on its own, wrap the op in `jax.shard_map`. "
                "If the op works along the sharded axis, shard another axis.",
                locations=wording.places(line),
                # Ops are summed over the devices, which communicate at the same time.
                cost_ns=cost_ns // max(program.partitions, 1) or None,
            )
