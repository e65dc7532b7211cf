"""How soon a finished torch profiler becomes a report, against torch's own `key_averages()`."""

import gc
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import jaxmagic
from benchmarks.harness import Ratio, main, seconds

EVENTS = 100_000
ROUNDS = 3


def record(steps: int, **options: bool) -> Any:
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
    x = torch.ones(4, 8)
    with torch.profiler.profile(**options) as profiler:
        for _ in range(steps):
            model(x).square().mean().backward()
    return profiler


def conversion(name: str, **options: bool) -> Ratio:
    per_step = len(record(20, **options).events()) / 20
    profiler = record(round(EVENTS / per_step), **options)
    gc.collect()
    fast = statistics.median(seconds(partial(jaxmagic.from_torch, profiler)) for _ in range(ROUNDS))
    # Once only: torch keeps what it has parsed. We keep nothing.
    slow = seconds(profiler.key_averages)
    detail = f"{len(profiler.events()):,} events: {slow:.2f} s against {fast:.2f} s"
    return Ratio(f"key_averages() over from_torch, {name}", slow / fast, low=6, detail=detail)


def measure() -> Iterator[Ratio]:
    torch.set_num_threads(1)
    yield conversion("default options")
    yield conversion("with shapes and FLOPs", record_shapes=True, with_flops=True)


if __name__ == "__main__":
    main(measure)
