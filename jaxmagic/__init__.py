"""IPython magics that show where a JAX cell's time and memory went.

Start with `%load_ext jaxmagic`. The names in `__all__` are the whole public API. They load on first
use, so importing this package imports neither JAX nor IPython.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from jaxmagic._src.api.comparison import compare
    from jaxmagic._src.api.diagnosis import debug
    from jaxmagic._src.api.environment import info
    from jaxmagic._src.api.loading import load
    from jaxmagic._src.api.memory import memory, track_memory
    from jaxmagic._src.api.merging import merge
    from jaxmagic._src.api.profile import profile
    from jaxmagic._src.api.program import hlo, jaxpr
    from jaxmagic._src.api.runs import last
    from jaxmagic._src.api.timing import timeit
    from jaxmagic._src.api.torch_import import from_torch
    from jaxmagic._src.model.errors import Error
    from jaxmagic._src.report import Report

__all__ = [
    "Error",
    "Report",
    "compare",
    "debug",
    "from_torch",
    "hlo",
    "info",
    "jaxpr",
    "last",
    "load",
    "memory",
    "merge",
    "profile",
    "timeit",
    "track_memory",
]

_HOMES = {
    "Error": "model.errors",
    "Report": "report",
    "compare": "api.comparison",
    "debug": "api.diagnosis",
    "from_torch": "api.torch_import",
    "hlo": "api.program",
    "info": "api.environment",
    "jaxpr": "api.program",
    "last": "api.runs",
    "load": "api.loading",
    "memory": "api.memory",
    "merge": "api.merging",
    "profile": "api.profile",
    "timeit": "api.timing",
    "track_memory": "api.memory",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxmagic' has no attribute {name!r}")
    return getattr(_import_module(f"jaxmagic._src.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """Called by `%load_ext jaxmagic`."""
    from jaxmagic._src.magics import extension

    extension.load(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    """Called by `%unload_ext jaxmagic`."""
    from jaxmagic._src.magics import extension

    extension.unload(shell)
