"""Waiting for all launched work, without knowing where its results went.

A device runs programs in the order of their launch, so a tiny program launched last ends last.
`jax.block_until_ready` needs the results, and `jax.effects_barrier` ignores pure computations.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np

from jaxmagic._src.jax_compat import backends, side_compiles

_programs: dict[Any, Any] = {}


def _compile(device: Any, unsaved: AbstractContextManager[object]) -> Any:
    def jaxmagic_fence() -> Any:
        return np.int32(0)

    on_device = jax.sharding.SingleDeviceSharding(device)
    with jax.disable_jit(False), unsaved:
        return jax.jit(jaxmagic_fence, out_shardings=on_device).lower().compile()


def prepare() -> list[Any]:
    """Compile the tiny programs, if a backend has started. Call this before starting a clock."""
    if not backends.started():
        return []
    devices = jax.local_devices()
    missing = [device for device in devices if device not in _programs]
    if missing:
        # A new thread has none of the user's contexts, such as a mesh, and no recording.
        with ThreadPoolExecutor(1) as pool:
            for device in missing:
                _programs[device] = pool.submit(_compile, device, side_compiles.unsaved()).result()
    return [_programs[device] for device in devices]


def wait() -> None:
    """Return when the local devices of the default backend have done all that was launched."""
    programs = prepare()
    with jax.disable_jit(False) if jax.config.jax_disable_jit else nullcontext():
        tokens = [program() for program in programs]
    for token in tokens:
        token.block_until_ready()
