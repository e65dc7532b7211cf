"""Which of the user's lines an op belongs to."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from jaxmagic._src.model.record import Location
from jaxmagic._src.readers import categories
from jaxmagic._src.readers.hlo_proto import Frame, HloModule, Instruction
from jaxmagic._src.readers.intervals import Indices
from jaxmagic._src.readers.xspace.launches import bare_name
from jaxmagic._src.readers.xspace.moved_lines import MovedLines, Step
from jaxmagic._src.readers.xspace.work import OpType

Locate = Callable[[str, int, str | None], Location | None]
# The steps of each jaxpr that was traced from a function of this bare name.
Traced = Callable[[str], Sequence[Sequence[Step]]]

_LIBRARY_FILE = re.compile(
    r"[\\/](site|dist)-packages[\\/]|[\\/]lib[\\/]python3[\d.]*t?[\\/]|[\\/]jax[\\/]_src[\\/]"
    r"|third_party[\\/]py[\\/]|^<(frozen|string|embedded)|^$"
)
_INNER_JIT = re.compile(r"\bjit\(([^()]*)\)")
_SOURCE = re.compile(r"^(.+?):(\d{1,9})(?::\d+)?$", re.MULTILINE)
_HEAVY = ("collective", "attention", "conv", "matmul", "linalg", "reduction")
_BORROWING_REACH = 40


@dataclass(frozen=True, slots=True)
class Caller:
    """The user's frames at a launch, outermost first.

    `eager` says that the program is one of JAX's own, and `backward` that `grad` launched it from
    its backward pass.
    """

    stack: tuple[Location, ...]
    eager: bool = False
    backward: bool = False


@dataclass(frozen=True, eq=False)
class Callers:
    """For each of a trace's runs, an index into `entries`, or -1."""

    of_run: Indices
    entries: Sequence[Caller]


@dataclass(frozen=True, slots=True)
class Origin:
    """The user's frames inside the jitted function, and those around its first call."""

    inner: tuple[Location, ...] = ()
    outer: tuple[Location, ...] = ()
    op_name: str = ""
    borrowed: bool = False


def locate_anywhere(file: str, line: int, function: str | None) -> Location | None:
    """For a trace from another machine, whose files are not here to look at."""
    return None if _LIBRARY_FILE.search(file) else Location(file, line, function)


def origin_from_stats(op: OpType, locate: Locate) -> Origin:
    """Without HLO, a TPU's event still has its innermost frame, and may list the others."""
    innermost = _SOURCE.findall(str(op.stats.get("source", "")))
    places = _SOURCE.findall(str(op.stats.get("source_stack", ""))) or innermost
    if places[:1] == innermost != places[-1:]:
        places.reverse()
    found = (locate(file, int(line), None) for file, line in places)
    return Origin(tuple(each for each in found if each), op_name=op.op_name)


class Attribution:
    """Finds the origins of one program's instructions."""

    def __init__(self, name: str, hlo: HloModule, locate: Locate, traced: Traced | None) -> None:
        self._hlo, self._locate = hlo, locate
        self._function = bare_name(name.partition("_")[2])
        self._origins: dict[tuple[int | Frame, str], Origin] = {}
        self._outer = self._frames_of_first_call()
        self._moved: MovedLines | None = None
        if traced and (jaxprs := traced(self._function)):
            everything = (i for c in hlo.computations.values() for i in c.instructions.values())
            steps = [(_primitive(o.op_name), o.inner) for o in set(map(self._of, everything))]
            self._moved = max((MovedLines(steps, each) for each in jaxprs), key=lambda m: m.fit)
            self._origins.clear()

    @property
    def is_checked(self) -> bool:
        """Whether the lines were checked against those of a jaxpr."""
        return self._moved is not None

    def origin(self, instruction: Instruction, inside: list[Instruction]) -> Origin:
        found = own = self._own(instruction, inside)
        for neighbour in () if own.inner else self._neighbours(instruction):
            held = self._hlo.inside(neighbour) if neighbour.opcode == "fusion" else []
            if (other := self._own(neighbour, held)).inner:
                found = replace(other, op_name=own.op_name or other.op_name, borrowed=True)
                break
        # Newer JAX starts the frames of a loop's body at the body.
        for caller in instruction.callers():
            around = self._of(caller)
            if not found.outer:
                inner = without_repeats(around.inner + found.inner)
                found = replace(found, inner=inner, outer=around.outer)
        return found

    def _own(self, instruction: Instruction, inside: list[Instruction]) -> Origin:
        """A fusion goes to the line of its costliest work, and failing that of its result."""
        heavy = [each for each in inside if categories.opcode_category(each.opcode) in _HEAVY]
        heavy.sort(key=lambda each: _HEAVY.index(categories.opcode_category(each.opcode)))
        best = Origin()
        for each in (*heavy, instruction, *reversed(inside)):
            if each is instruction or each.opcode not in categories.PLUMBING:
                if (found := self._of(each)).inner:
                    return found
                best = best if best.outer or (best.op_name and not found.outer) else found
        return best

    def _neighbours(self, instruction: Instruction) -> Iterator[Instruction]:
        """The nearest first. XLA adds copies and the like for the sake of what reads them."""
        users = instruction.computation.users
        for step in (lambda each: users.get(each, []), lambda each: each.operands):
            queue = [instruction]
            for current in queue:
                for each in step(current)[:_BORROWING_REACH]:
                    if each not in queue and len(queue) < _BORROWING_REACH:
                        queue.append(each)
                        if each.opcode not in categories.PLUMBING:
                            yield each
        yield from instruction.callers()

    def _of(self, instruction: Instruction) -> Origin:
        stack, op_name = self._hlo.stack(instruction), instruction.op_name
        key = instruction.metadata.integer(15) or (stack[0] if stack else 0), op_name
        if key not in self._origins:
            cut = self._cut(stack, op_name)
            inner = self._users(stack[cut:])
            if self._moved:
                inner = self._moved.stack(_primitive(op_name), inner)
            self._origins[key] = Origin(inner, self._users(stack[:cut]), op_name)
        return self._origins[key]

    def _users(self, frames: tuple[Frame, ...]) -> tuple[Location, ...]:
        return without_repeats(found for frame in frames if (found := self._locate(*frame)))

    def _cut(self, stack: tuple[Frame, ...], op_name: str) -> int:
        """Where the frames of the jitted function begin. Those before are of some earlier call."""
        if (start := _position(stack, {self._function})) is not None:
            return start
        start = max((i + 1 for i, frame in enumerate(stack) if frame in self._outer), default=0)
        if not any(frame.function == "<module>" for frame in stack[start:]):
            return start
        # Older JAX leaves an inner jit with the callers of its own first trace.
        start = _position(stack, set(map(bare_name, _INNER_JIT.findall(op_name))))
        return len(stack) if start is None else start

    def _frames_of_first_call(self) -> set[Frame]:
        stacks = [self._hlo.frames(each) for each in self._hlo.innermost_frames()]
        starts = [(stack, _position(stack, {self._function})) for stack in stacks]
        if any(start is not None for _, start in starts):
            return {frame for stack, start in starts for frame in stack[: start or 0]}
        return set(stacks[0]).intersection(*stacks) if stacks else set()


def without_repeats(frames: Iterable[Location]) -> tuple[Location, ...]:
    """JAX lists a stack once more for each transformation. A recursion is folded the same way."""
    kept: list[Location] = []
    for frame in frames:
        if frame in kept:
            del kept[kept.index(frame) :]
        kept.append(frame)
    return tuple(kept)


def _primitive(op_name: str) -> str:
    return op_name.rpartition("/")[2]


def _position(stack: tuple[Frame, ...], functions: set[str]) -> int | None:
    return next((i for i, frame in enumerate(stack) if _bare(frame.function) in functions), None)


@lru_cache(maxsize=4096)
def _bare(function: str | None) -> str | None:
    return function and bare_name(function.rpartition(".")[2])
