"""Whether JAX has started its backends. Starting them fixes settings that a user may yet change."""

import sys

from jaxmagic._src.jax_compat.private import Private

_STARTED = Private(
    "jax._src.xla_bridge:backends_are_initialized",
    lost="JAX's backend may have been started before your code could configure it",
)


def started() -> bool:
    """False when JAX is not imported or has no backend yet. Imports and starts nothing."""
    if "jax" not in sys.modules:
        return False
    check = _STARTED.get()
    return check is None or bool(check())
