"""The calling thread's account of the wall time, for one process or for each of several."""

from jaxmagic._src.display.view import Column, Part, Shares, Tab, Table
from jaxmagic._src.model.profile import Phase, Profile

_PHASES: dict[Phase, tuple[str, str]] = {
    "trace": ("trace", "Running your Python to record jaxprs."),
    "lower": ("lower", "Turning jaxprs into StableHLO."),
    "compile": ("compile", "Compiling, or loading from the persistent cache."),
    "dispatch": ("dispatch", "Launching work and moving its arguments."),
    "wait": ("waiting", "Waiting for ops to finish."),
    "python": ("Python", "Your code and the libraries' own Python."),
    "other": ("other", "The rest: the profiler's own work, or torch's backward thread."),
}


def phase_shares(profile: Profile) -> Shares | None:
    if not profile.phases:
        return None
    parts = []
    for phase, (label, tip) in _PHASES.items():
        mark = " (estimated)" if f"phases.{phase}" in profile.estimated else ""
        parts.append(Part(label + mark, profile.phases.get(phase, 0), phase, tip))
    return Shares(parts)


def hosts_tabs(profile: Profile) -> list[Tab]:
    hosts = profile.hosts
    if not hosts:
        return []
    busy = [host.device_busy_ns for host in hosts]
    columns = [
        Column("host", [host.name for host in hosts], "text", "One process."),
        Column("wall", [host.wall_ns for host in hosts], "ns", "Its wall time.", bar=True),
        Column("device busy", busy, "ns", "How long any of its devices was running an op."),
        Column("op time", [h.compute_ns for h in hosts], "ns", "Summed over its devices."),
        *(
            Column(label, [(host.phases or {}).get(phase) or None for host in hosts], "ns", tip)
            for phase, (label, tip) in _PHASES.items()
        ),
    ]
    return [Tab("Hosts", [Table(columns, brief=16)], badge=len(hosts))]
