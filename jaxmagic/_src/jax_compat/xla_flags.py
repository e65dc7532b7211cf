"""The XLA flags that are in force. XLA reads `XLA_FLAGS` once, as the first backend starts."""

from collections.abc import Iterable

from jaxmagic._src.jax_compat.private import Private

_OPTIONS = Private(
    "jax._src.lib:xla_client.CompileOptions", lost="XLA flags that were set too late go unnoticed"
)


def in_force(names: Iterable[str]) -> dict[str, object]:
    """The values of those flags that XLA shows to Python. Needs a backend to have started."""
    if (make := _OPTIONS.get()) is None:
        return {}
    # The parts point into these options without keeping them alive, so the variable must stay.
    options = make()
    flags = options.executable_build_options.debug_options
    values = {name: getattr(flags, name, None) for name in names if name.startswith("xla_")}
    return {name: value for name, value in values.items() if type(value) in (bool, int, str)}
