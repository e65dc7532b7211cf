"""Writes XSpace and HLO protobufs, for traces whose right answers are known by construction."""

import struct
from dataclasses import dataclass, field


def varint(value):
    value &= (1 << 64) - 1
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def message(*fields):
    """Each field is its number and an int, a float, a text or bytes."""
    out = []
    for number, value in fields:
        if isinstance(value, int):
            out += [varint(number << 3), varint(value)]
        elif isinstance(value, float):
            out += [varint(number << 3 | 1), struct.pack("<d", value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            out += [varint(number << 3 | 2), varint(len(data)), data]
    return b"".join(out)


@dataclass
class Event:
    """Times are in nanoseconds. `shared` are the stats of all events with this name."""

    name: str
    start: int = 0
    duration: int = 0
    stats: dict = field(default_factory=dict)
    shared: dict = field(default_factory=dict)


def plane(name, lines, **plane_stats):
    """`lines` has each line's events by its name."""
    strings, types = {}, {}

    def key(text):
        return strings.setdefault(text, len(strings) + 1)

    def stats(number, values):
        for stat, value in values.items():
            kind = {float: 2, int: 4, bytes: 6, str: 7}[type(value)]
            yield number, message((1, key(stat)), (kind, key(value) if kind == 7 else value))

    def event(each):
        number = types.setdefault(each.name, (len(types) + 1, each.shared))[0]
        times = (2, each.start * 1000), (3, each.duration * 1000)
        return 4, message((1, number), *times, *stats(4, each.stats))

    fields = [(2, name), *stats(6, plane_stats)]
    for number, (title, events) in enumerate(lines.items()):
        fields.append((3, message((1, number), (2, title), *map(event, events))))
    for title, (number, shared) in types.items():
        entry = message((1, number), (2, title), *stats(5, shared))
        fields.append((4, message((1, number), (2, entry))))
    for text, number in strings.items():
        fields.append((5, message((1, number), (2, message((1, number), (2, text))))))
    return message(*fields)


def space(*planes, warnings=()):
    return message(*((1, each) for each in planes), *((3, text) for text in warnings))


def hlo_plane(programs):
    """`programs` has, by `name(id)`, a list of (instruction, opcode, line in model.py).

    An instruction with a fourth item, a list of the same form, is a loop over those.
    """
    events = []
    for title, instructions in programs.items():
        name, _, number = title.rstrip(")").partition("(")
        proto = _module(name, int(number), instructions)
        events.append(Event(title, shared={"Hlo Proto": message((1, proto))}))
    return plane("/host:metadata", {"": events})


def _module(name, number, instructions):
    computations, lines = [], []

    def computation(members):
        fields = []
        for index, (title, opcode, line, *body) in enumerate(members):
            lines.append(line)
            metadata = message((2, f"jit(f)/{opcode}"), (15, len(lines)))
            called = [(38, computation(each)) for each in body]
            shape = message((2, 11), (3, 4))
            parts = (1, title), (2, opcode), (3, shape), (7, metadata), (35, index)
            fields.append((2, message(*parts, *called)))
        computations.append((3, message(*fields, (5, len(computations) + 1))))
        return len(computations)

    entry = computation(instructions)
    index = message(
        (1, "model.py"),
        (2, name.partition("_")[2]),
        *((3, message((1, 1), (2, 1), (3, line))) for line in lines),
        *((4, message((1, place))) for place in range(1, len(lines) + 1)),
    )
    return message((1, name), *computations, (5, number), (6, entry), (17, index))


def launch(function, start, duration):
    """The host's events for one call of a jitted function."""
    call = Event(f"PjitFunction({function})", start, duration)
    execute = Event("PjRtCpuExecutable::Execute", start + 1, duration - 2)
    return [call, call, execute]


def cpu_op(name, start, duration, *, program="jit_f(1)", run=0, device=0, flow=None):
    module, _, number = program.rstrip(")").partition("(")
    stats = {"hlo_op": name, "hlo_module": module, "program_id": int(number), "run_id": run}
    stats |= {"device_ordinal": device} | ({} if flow is None else {"_p": flow})
    return Event(name, start, duration, stats)


def end_marker(name, time, flow):
    return Event(f"end: {name}", time, 0, {"_c": flow})


def ops_by_name(profile):
    return {op.name: op for op in profile.ops if op.kind != "kernel" or op.parent is None}
