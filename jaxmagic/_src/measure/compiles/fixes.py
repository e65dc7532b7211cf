"""What to change so that a function compiles once."""

import dis
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType

from jaxmagic._src.jax_compat.cache_keys import OTHER_SETTINGS
from jaxmagic._src.measure.compiles import causes
from jaxmagic._src.measure.compiles.causes import Verdict
from jaxmagic._src.measure.compiles.changes import ABSENT, BY_KEYWORD, Change
from jaxmagic._src.measure.compiles.history import Function, Sighting
from jaxmagic._src.measure.compiles.log import Entry
from jaxmagic._src.measure.compiles.signature import Array, Static


@dataclass(frozen=True)
class Repeats:
    """The compiles of one function that share a cause."""

    function: Function
    entries: Sequence[Entry]
    verdicts: Sequence[Verdict]

    @property
    def sightings(self) -> list[Sighting]:
        return [entry.sighting for entry in self.entries if entry.sighting]

    @property
    def changes(self) -> list[Change]:
        return [change for verdict in self.verdicts for change in verdict.changes]


def fix(changes: Sequence[Change], repeats: Repeats) -> str:
    """The remedy for the changes of one value."""
    first = changes[0]
    name = f"`{first.path}`"
    match first.cause:
        case "new function" if first.path == causes.ITSELF:
            return _hoist(repeats)
        case "new function" | "static value" | "static field":
            return _static(first, repeats)
        case "configuration":
            setting = "JAX's options" if first.path == OTHER_SETTINGS else name
            setting = first.path if first.path == "the mesh" else setting
            return f"Set {setting} once, before the first call, and keep it for every call."
        case "tree structure":
            return _structure(first)
        case "shape":
            return _shape(changes)
        case "dtype" | "weak type":
            return _dtype(first)
        case "sharding":
            return (
                f"Place {name} before the first call, with `jax.device_put` and the sharding that "
                "it has later."
            )
    return (
        f"Place {name} in the same way for every call: `jax.device_put(x)` leaves it "
        "uncommitted, and `jax.device_put(x, device)` commits it."
    )


def _hoist(repeats: Repeats) -> str:
    site = repeats.entries[0].site
    caller = site[2].split(".<locals>")[0] if site else "<module>"
    if repeats.function.style == "loop":
        holder = "the function that holds this call" if "<" in caller else f"`{caller}`"
        return f"Put `jax.jit` on {holder}, so that the body is traced once."
    code = repeats.function.definition
    maker = code.co_qualname.rpartition(".<locals>")[0] if code else ""
    maker = maker or caller
    outside = "the loop" if "<" in maker else f"`{maker}`"
    captured = [name for name in repeats.sightings[0].version.captured if name.isidentifier()]
    names = ", ".join(f"`{name}`" for name in captured[:4])
    passing = f", and pass {names} as {'arguments' if captured[1:] else 'an argument'}"
    return f"Define and jit it once, outside {outside}{passing if captured else ''}."


def _static(change: Change, repeats: Repeats) -> str:
    name = f"`{change.path}`"
    flavour = change.new.flavour if isinstance(change.new, Static) else "other"
    if " " in change.path.partition("[")[0]:
        return "Keep the pytree's static data the same, and make what varies one of its children."
    if causes.is_new_object(change):
        if flavour == "function":
            return f"Make {name} once, and pass the same object on every call."
        return f"Make {name} once and reuse it, or make its class a frozen dataclass."
    if flavour not in ("int", "float") or not _only_a_constant(change, repeats):
        return (
            f"{name} shapes the program, so each value needs a compile of its own. Keep it to a "
            "few values, and reuse them."
        )
    if change.cause == "static field":
        return f"It is only used as a number: make {name} an ordinary field that holds an array."
    if not change.declared:
        return (
            f"It is only used as a number: make {name} an array, as in `jnp.asarray({change.old})`."
        )
    if not change.path.isidentifier():
        return f"{name} is only used as a number, so it need not be static: pass it on its own."
    return (
        f"{name} is only used as a number, so it need not be static: take it out of "
        "`static_argnums` and `static_argnames`."
    )


def _only_a_constant(change: Change, repeats: Repeats) -> bool:
    """Whether the programs differ in nothing but constants, and Python never tests the value."""
    baselines = [verdict.baseline for verdict in repeats.verdicts if verdict.baseline]
    outlines = {v.outline for v in (*baselines, *(s.version for s in repeats.sightings))}
    code, variable = repeats.function.definition, change.path.rpartition(".")[2]
    return len(outlines) == 1 and None not in outlines and not (code and _tests(code, variable))


def _tests(code: CodeType, variable: str) -> bool:
    """Two values that take the same branch give the same program, and still must be concrete."""
    instructions = list(dis.get_instructions(code))
    lines = {i.positions.lineno for i in instructions if i.positions and "JUMP_" in i.opname}
    return any(
        i.argval == variable and "LOAD" in i.opname and i.positions and i.positions.lineno in lines
        for i in instructions
    )


def _structure(change: Change) -> str:
    name = f"`{change.path}`"
    if BY_KEYWORD in (change.old, change.new):
        return f"Pass {name} in the same way on every call."
    if change.path.isidentifier() and ABSENT in (change.old, change.new):
        return f"Pass {name} on every call, or on none."
    if isinstance(change.new, Array):
        array = f"jnp.zeros({change.new.shape}, {_spelled(change.new)})"
        return f"Give {name} an array from the first call on, such as `{array}`."
    if " of " in str(change.old) and " of " in str(change.new):
        return f"Keep {name} at one length, or stack its items into one padded array."
    return f"Build {name} with the same containers and keys for every call."


def _shape(changes: Sequence[Change]) -> str:
    first = changes[0]
    name = f"`{first.path}`"
    shapes = [value.shape for c in changes for value in (c.old, c.new) if isinstance(value, Array)]
    if len(set(map(len, shapes))) > 1:
        return f"Give {name} the same shape on every call, the first included."
    largest = tuple(map(max, zip(*shapes, strict=True)))
    return (
        f"Pad {name} to one shape, such as {largest}, or to a few, and mask the padding. Pad with "
        "`np.pad`: `jnp.pad` compiles for each shape too."
    )


def _dtype(change: Change) -> str:
    assert isinstance(change.old, Array)
    assert isinstance(change.new, Array)
    name = f"`{change.path}`"
    if change.old.weak or change.new.weak:
        strong = change.old if change.new.weak and not change.old.weak else change.new
        return (
            f"Give {name} an explicit dtype where it starts: `jnp.asarray(x, {_spelled(strong)})`."
        )
    return f"Give {name} one dtype for every call, as in `x.astype({_spelled(change.new)})`."


def _spelled(array: Array) -> str:
    name = str(array.dtype)
    return f"jnp.{name}" if name.isidentifier() else "dtype"
