"""Each device's time."""

from jaxmagic._src.display.view import Column, Tab, Table
from jaxmagic._src.model.profile import Profile


def devices_tabs(profile: Profile) -> list[Tab]:
    """One CPU gets no tab: the header says how busy it was."""
    devices = profile.devices
    if not devices or (len(devices) == 1 and profile.environment.backend == "cpu"):
        return []
    spans = [device.busy_ns + device.idle_ns for device in devices]
    busy = [d.busy_ns / span if span else None for d, span in zip(devices, spans, strict=True)]
    several_hosts = len({device.host for device in devices}) > 1
    parts = {
        "compute": ([d.compute_ns for d in devices], "Running ops."),
        "communication": (
            [d.communication_ns for d in devices],
            "In collectives, and waiting in them for the other devices.",
        ),
        "transfer": ([d.transfer_ns for d in devices], "Copying, with no op running."),
        "idle": (
            [d.idle_ns for d in devices],
            "Doing nothing. The timeline shows what the host did meanwhile.",
        ),
    }
    columns = [
        Column("host", [d.host if several_hosts else None for d in devices], "text", "The host."),
        Column("device", [device.name for device in devices], "text", "The device."),
        Column("busy", busy, "share", "The share of the time that it was not idle.", bar=True),
        *(Column(title, ns, "ns", tip, summed=True) for title, (ns, tip) in parts.items()),
        Column(
            "peak FLOP/s",
            [d.peak_flops_per_s for d in devices],
            "flops/s",
            "As the trace states it.",
        ),
        Column(
            "peak bandwidth",
            [d.peak_bytes_per_s for d in devices],
            "bytes/s",
            "As the trace states it.",
        ),
    ]
    table = Table(columns, group_by=["host"], brief=16)
    return [Tab("Devices", [table], badge=len(devices))]
