"""A callback after each warm jit call, which otherwise never enters Python.

It borrows the thread-local hook that `jax.debug_nans` uses, and costs about a microsecond.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from jaxmagic._src.jax_compat.private import Private

_HOOK_STATE = Private(
    "jax._src.api:_post_hook_state",
    "jax._src.lib:jax_jit.thread_local_state",
    lost="eager ops are on the cell's line that led to them, and not on the line that ran them",
)
_OLD_GLOBAL_STATE = Private(
    "jax._src.lib:jax_jit.global_state", lost="a global jax_debug_nans misses warm calls here"
)

Hook = Callable[[Any, Any, Any, Any], None]


def _chained(callback: Callable[[], None], displaced: Callable[[], Hook | None]) -> Hook:
    def hook(function: Any, args: Any, kwargs: Any, output: Any) -> None:
        callback()
        if callable(other := displaced()):
            other(function, args, kwargs, output)

    return hook


@contextmanager
def _in_config_state(state: Any, callback: Callable[[], None]) -> Iterator[None]:
    before = state.get_local()
    try:
        state.set_local(
            _chained(callback, (lambda: before) if callable(before) else state.get_global)
        )
        yield
    finally:
        state.set_local(before)


@contextmanager
def _in_jit_state(state: Any, callback: Callable[[], None]) -> Iterator[None]:
    """JAX 0.7 keeps the hook in an attribute."""
    before, global_state = state.post_hook, _OLD_GLOBAL_STATE.get()
    shared = global_state() if global_state else None
    try:
        state.post_hook = _chained(callback, lambda: before or getattr(shared, "post_hook", None))
        yield
    finally:
        state.post_hook = before


def after_each(callback: Callable[[], None]) -> AbstractContextManager[None]:
    """Call back on this thread, on the caller's stack. `jax.debug_nans(...)` ends it early."""
    state = _HOOK_STATE.get()
    if state is None:
        return nullcontext()
    if hasattr(state, "set_local"):
        return _in_config_state(state, callback)
    return _in_jit_state(state(), callback)
