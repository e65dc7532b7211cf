"""The time of each device, shared out among its ops so that each moment counts once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jaxmagic._src.model.profile import Device
from jaxmagic._src.readers.intervals import Cover, Indices, Ints, groups, shares, whole_parts
from jaxmagic._src.readers.xspace.trace import Trace
from jaxmagic._src.readers.xspace.work import Work

COMPUTE, COMMUNICATION, TRANSFER = range(3)


@dataclass(frozen=True, eq=False)
class Shares:
    """For each event, its duration less the ops inside it, and its part of `total_ps`."""

    self_ps: Ints
    compute_ps: NDArray[np.float64]
    total_ps: int

    def by_group(self, group: Indices, count: int) -> Ints:
        """The nanoseconds of each group of events, which add up to the whole."""
        sums = np.bincount(group, self.compute_ps, count).astype(np.float64)
        return whole_parts(sums, (self.total_ps + 500) // 1000)


def share_out(work: Work, counted: NDArray[np.bool_]) -> Shares:
    """Ops that overlap share the time equally. A loop gets only what no op in it covers."""
    self_ps, compute_ps, total_ps = work.end_ps - work.start_ps, np.zeros(len(work)), 0
    for _, rows in groups(work.device):
        rows = _by_start(work, rows[counted.take(rows)])
        cover = None
        for _, some in groups(work.height.take(rows)):
            level = rows.take(some)
            start, end = work.start_ps.take(level), work.end_ps.take(level)
            if cover is None:
                compute_ps[level], cover = shares(start, end), Cover(start, end)
            else:
                bare_start, bare_end = start - cover.before(start), end - cover.before(end)
                self_ps[level] = bare_end - bare_start
                compute_ps[level], cover = shares(bare_start, bare_end), cover.joined(start, end)
        total_ps += cover.total if cover else 0
    return Shares(self_ps, compute_ps, total_ps)


def _by_start(work: Work, rows: Ints) -> Ints:
    start = work.start_ps.take(rows)
    return rows if (start[1:] >= start[:-1]).all() else rows[np.argsort(start, kind="stable")]


def device_rows(
    trace: Trace, work: Work, activity: NDArray[np.uint8], span_ns: int
) -> tuple[tuple[Device, ...], int]:
    """Each device's time, and how long any device was busy.

    Communication and transfers count only while they keep the device from computing.
    """
    devices, covers = [], []
    on_device = dict(groups(work.device))
    for index, facts in enumerate(trace.catalog.devices):
        rows = on_device.get(index, np.zeros(0, np.int64))
        cover = Cover(work.start_ps.take(rows), work.end_ps.take(rows))
        covers.append(cover)
        spent = {COMMUNICATION: 0, TRANSFER: 0}
        if activity.take(rows).any():
            rows = rows[work.height[rows] == 0]
            reach = [rows[activity[rows] <= each] for each in (COMPUTE, COMMUNICATION, TRANSFER)]
            totals = [Cover(work.start_ps[r], work.end_ps[r]).total // 1000 for r in reach]
            spent = {each: totals[each] - totals[each - 1] for each in spent}
        busy_ns = (cover.total + 500) // 1000
        devices.append(
            Device(
                name=facts.name,
                host=trace.host_name,
                busy_ns=busy_ns,
                compute_ns=busy_ns - sum(spent.values()),
                communication_ns=spent[COMMUNICATION],
                transfer_ns=spent[TRANSFER],
                idle_ns=max(span_ns - busy_ns, 0),
                peak_flops_per_s=facts.peak_flops_per_s,
                peak_bytes_per_s=facts.peak_bytes_per_s,
            )
        )
    if len(covers) > 1:
        starts, ends = [c.start for c in covers], [c.end for c in covers]
        covers = [Cover(np.concatenate(starts), np.concatenate(ends))]
    return tuple(devices), (covers[0].total + 500) // 1000 if covers else 0
