"""The buffers that are alive at a compiled program's peak, from XLA's buffer assignment.

The assignment (`BufferAssignmentProto` in xla/service/hlo.proto) gives each value its place in
memory. The optimised HLO, which is printed in the order that it runs, gives the value's lifetime.
Values that share a place at one moment, such as a loop's input and its output, are one buffer.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from jaxmagic._src.readers.hlo_shapes import Shape
from jaxmagic._src.readers.hlo_text import Computation, HloModule, Instruction
from jaxmagic._src.readers.wire import Message

Role = Literal["argument", "output", "temporary"]

_RUNS_COMPUTATIONS = ("while", "call", "conditional", "async-start")
# The result of one of these is its first operand's buffer.
_SAME_BUFFER = ("bitcast", "while", "opt-barrier", "add-dependency")
_LONGEST_TRAIL = 32


class PeakBuffer(NamedTuple):
    nbytes: int
    shape: Shape
    role: Role
    # What computes the contents. For a loop's output, that is an instruction in its body.
    source: Instruction
    # The argument that it is, or that XLA copied or rearranged to make it.
    argument: Instruction | None
    # The loop that fills it a step at a time, as `scan` does with its outputs and residuals.
    stacked_by: Instruction | None


class _Position(NamedTuple):
    instruction: str
    path: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class _Value:
    # The allocation, and the offset and size within it.
    place: tuple[int, int, int]
    is_argument: bool
    # Where it is defined, then where it is passed on unchanged.
    positions: list[_Position]
    start: int
    end: int


class _Schedule:
    """The instructions in the order in which they end, so a loop comes after its body."""

    def __init__(self, module: HloModule) -> None:
        self.module = module
        self.instructions = {i.name: i for _, i in module.instructions()}
        self.time: dict[str, int] = {}
        self.users: dict[str, list[Instruction]] = defaultdict(list)
        self._returns_to: dict[str, str] = {}
        self._add(module.entry)

    def _add(self, computation: Computation) -> None:
        for instruction in computation.instructions.values():
            if instruction.name in self.time:
                return
            for name in instruction.calls if instruction.opcode in _RUNS_COMPUTATIONS else ():
                self._add(self.module.computations[name])
                if instruction.opcode != "while":
                    self._returns_to[self.module.computations[name].root.name] = instruction.name
            self.time[instruction.name] = len(self.time)
            for operand in dict.fromkeys(instruction.operands):
                self.users[operand].append(instruction)

    def _passed_on(self, position: _Position) -> Iterator[_Position]:
        name, path = position
        if name in self._returns_to:
            yield _Position(self._returns_to[name], path)
        for user in self.users[name]:
            if user.opcode == "tuple":
                slots = (i for i, operand in enumerate(user.operands) if operand == name)
                yield from (_Position(user.name, (slot, *path)) for slot in slots)
            elif user.opcode == "get-tuple-element":
                if path and user.attribute("index") == str(path[0]):
                    yield _Position(user.name, path[1:])
            elif user.opcode in _SAME_BUFFER and user.operands[0] == name:
                yield _Position(user.name, path)
            elif user.opcode.endswith("-start"):  # It is read until the matching "-done".
                yield _Position(user.name, ())

    def value(self, place: tuple[int, int, int], defined: _Position) -> _Value:
        positions, seen = [defined], {defined}
        for position in positions:
            fresh = [later for later in self._passed_on(position) if later not in seen]
            seen.update(fresh)
            positions += fresh
        ends = [self.time[position.instruction] for position in positions]
        for name, _ in positions:
            # Taking one element of a tuple does not read the others.
            ends += [self.time[u.name] for u in self.users[name] if u.opcode != "get-tuple-element"]
        if any(name == self.module.entry.root.name for name, _ in positions):
            ends.append(len(self.time))
        return _Value(place, False, positions, ends[0], max(ends))


def peak_buffers(module: HloModule, module_proto: bytes, assignment: bytes) -> list[PeakBuffer]:
    """The buffers alive at the moment when most bytes are, the largest first.

    `module_proto` is the serialised form of `module`, which has the ids that the assignment uses.
    """
    schedule = _Schedule(module)
    names = _instruction_names(module_proto)
    values = list(_values(Message(memoryview(assignment)), names, schedule))
    moment = _busiest_moment(values)
    # Of the values in one place, the earliest is the one in the outermost computation.
    alive = sorted((v for v in values if v.start <= moment <= v.end), key=lambda v: -v.start)
    buffers = [_describe(value, schedule) for value in {v.place: v for v in alive}.values()]
    return sorted(buffers, key=lambda buffer: -buffer.nbytes)


def _instruction_names(module_proto: bytes) -> dict[int, str]:
    return {
        instruction.integer(35): instruction.text(1)
        for computation in Message(memoryview(module_proto)).messages(3)
        for instruction in computation.messages(2)
    }


def _values(assignment: Message, names: dict[int, str], schedule: _Schedule) -> Iterator[_Value]:
    locations = {buffer.integer(1): buffer.message(3) for buffer in assignment.messages(1)}
    arguments = {parameter.name for parameter in schedule.module.entry.parameters}
    for allocation in assignment.messages(3):
        if allocation.integer(3) or allocation.integer(12):  # On a thread's stack, or a constant.
            continue
        for assigned in allocation.messages(9):
            location = locations[assigned.integer(1)]
            defined = _Position(names[location.integer(4)], tuple(location.integers(3)))
            if defined.instruction not in schedule.time or _shape(defined, schedule).parts:
                continue
            place = (allocation.integer(1), assigned.integer(2), assigned.integer(3))
            if defined.instruction in arguments:
                yield _Value(place, True, [defined], 0, len(schedule.time))
            elif not allocation.integer(5):  # Otherwise it only reuses a donated argument.
                yield schedule.value(place, defined)


def _shape(position: _Position, schedule: _Schedule) -> Shape:
    shape = schedule.instructions[position.instruction].shape
    for index in position.path:
        shape = shape.parts[index]
    return shape


def _busiest_moment(values: list[_Value]) -> int:
    changes = [(v.start, 1, v.place) for v in values] + [(v.end + 1, -1, v.place) for v in values]
    holders: Counter[tuple[int, int, int]] = Counter()
    nbytes = most = moment = 0
    for time, change, place in sorted(changes):
        nbytes -= place[2] * bool(holders[place])
        holders[place] += change
        nbytes += place[2] * bool(holders[place])
        if nbytes > most:
            most, moment = nbytes, time
    return moment


def _describe(value: _Value, schedule: _Schedule) -> PeakBuffer:
    name, path = defined = value.positions[0]
    instruction, shape, nbytes = (
        schedule.instructions[name],
        _shape(defined, schedule),
        value.place[2],
    )
    if value.is_argument:
        return PeakBuffer(nbytes, shape, "argument", instruction, instruction, None)
    role: Role = "output" if value.end == len(schedule.time) else "temporary"
    # A buffer that is made for a loop to fill is described by what the loop puts in it.
    for position in value.positions:
        loop = schedule.instructions[position.instruction]
        if loop.opcode == "while" and (source := _stacked(loop, position.path, schedule)):
            return PeakBuffer(nbytes, shape, role, source, None, loop)
    trail = list(_trail(instruction, path, schedule))
    loops = {i.stack[-1] for i in trail if i.opcode == "while" and i.stack}
    placed = [i for i in trail if i.stack]
    if placed:
        source = next((i for i in placed if i.stack[-1] not in loops), placed[0])
        return PeakBuffer(nbytes, shape, role, source, None, None)
    argument = trail[-1] if trail[-1] in schedule.module.entry.parameters else None
    # What XLA adds for its own ends has no line, so it gets that of an op that reads it.
    readers = (user for p in value.positions for user in schedule.users[p.instruction])
    source = next((user for user in readers if user.stack), instruction)
    return PeakBuffer(nbytes, shape, role, source, argument, None)


def _stacked(loop: Instruction, path: tuple[int, ...], schedule: _Schedule) -> Instruction | None:
    """What computes the slice that each step of `loop` writes at `path`, if it writes one."""
    trail = list(_trail(loop, path, schedule))
    writes = (i for i in trail if i.opcode not in ("while", "tuple", "fusion", "bitcast", "call"))
    write = next(writes, None)
    if write is None or write.opcode != "dynamic-update-slice":
        return None
    # The write, and the reshape before it, are on the line of the loop itself.
    later = trail[trail.index(write) :]
    return next((i for i in later if i.stack and i.stack[-1:] != loop.stack[-1:]), loop)


def _trail(start: Instruction, path: tuple[int, ...], schedule: _Schedule) -> Iterator[Instruction]:
    """The instructions that a value came through, backwards, into loops and fusions."""
    instruction, callers = start, list[Instruction]()
    for _ in range(_LONGEST_TRAIL):
        if not (path and instruction.opcode == "fusion"):
            yield instruction
        opcode, operands = instruction.opcode, instruction.operands
        if opcode in ("while", "fusion", "call"):
            callers.append(instruction)
            name = schedule.module.computations[instruction.calls[-1]].root.name
        elif opcode == "parameter" and callers and callers[-1].opcode != "while":
            name = callers.pop().operands[int(instruction.literal or 0)]
        elif opcode == "tuple" and path:
            name, path = operands[path[0]], path[1:]
        elif opcode == "get-tuple-element":
            name, path = operands[0], (int(instruction.attribute("index") or 0), *path)
        elif operands:
            name, path = operands[opcode == "dynamic-update-slice"], ()
        else:
            return
        instruction = schedule.instructions[name]
