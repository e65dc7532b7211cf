"""The one interception point: each compiled program passes here on its way to the device.

A warm call normally stays in C++. Emptying the C++ dispatch caches sends each program and
signature through Python once more, which neither traces nor compiles. A call of an ahead-of-time
`Compiled` object never comes this way.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from jaxmagic._src.jax_compat.landmarks import is_builtin_source
from jaxmagic._src.jax_compat.private import Private

_UNSEEN = "the programs that ran could not be inspected"
_CALL = Private("jax._src.pjit:_pjit_call_impl_python", lost=_UNSEEN)
_FAST_PATH = Private("jax._src.pjit:_get_fastpath_data", lost=_UNSEEN)
_CACHE_CLEARERS = (
    Private("jax._src.pjit:_cpp_pjit_cache_fun_only.clear", lost=_UNSEEN),
    Private("jax._src.pjit:_cpp_pjit_cache_explicit_attributes.clear", lost=_UNSEEN),
    Private("jax._src.lib:_jax.PjitFunctionCache.clear_all", lost=_UNSEEN),
)


@dataclass(eq=False)
class ProgramCall:
    """A program that is about to run. It holds the user's arrays, so never keep one.

    `params` are the jit primitive's: `jaxpr`, `name`, `donated_invars`, shardings and layouts.
    """

    args: Sequence[Any]
    params: dict[str, Any]
    _proceed: Callable[..., tuple[Any, ...]]
    _result: tuple[Any, ...] | None = field(default=None, init=False)

    @property
    def name(self) -> str:
        return str(self.params["name"])

    @property
    def jaxpr(self) -> Any:
        """The closed jaxpr. Its `.jaxpr.eqns` and `.consts` work on every version."""
        return self.params["jaxpr"]

    @property
    def donated(self) -> tuple[bool, ...]:
        return tuple(self.params["donated_invars"])

    @property
    def builtin(self) -> bool:
        """Whether the function is JAX's own: an eager op, a `jnp` function, a scan outside jit."""
        return is_builtin_source(self.jaxpr.jaxpr.debug_info.func_src_info)

    @property
    def executable(self) -> Any:
        """After `run`, the object that has `as_text`, `cost_analysis` and `memory_analysis`."""
        return self._result[1] if self._result else None

    def run(self) -> Sequence[Any]:
        """Compile the program if need be, launch it once, and return its flat outputs."""
        if self._result is None:
            self._result = self._proceed(*self.args, **self.params)
        outputs: Sequence[Any] = self._result[0]
        return outputs

    def see_again(self) -> None:
        """After `run`: show the handler this program's next call too, though not the others'."""
        _thread.see_again = _thread.slowed = True

    def substitute(self, outputs: Sequence[Any]) -> None:
        """Give the caller these flat outputs and run nothing. Needs `every_call`."""
        self._result = (list(outputs), None, None, [])


Handler = Callable[[ProgramCall], object]


class _Thread(threading.local):
    handlers: tuple[Handler, ...] = ()
    every_call = False
    # Whether the call in hand is to get no fast path, and whether any has been denied one.
    see_again = slowed = False


_thread = _Thread()


def _through(
    handlers: tuple[Handler, ...], original: Callable[..., Any], /, *args: Any, **params: Any
) -> Any:
    __tracebackhide__ = True
    if not handlers:
        return original(*args, **params)
    call = ProgramCall(args, params, partial(_through, handlers[:-1], original))
    # JAX calls that a handler makes for its own ends are not the user's.
    outer, _thread.handlers = _thread.handlers, ()
    try:
        handlers[-1](call)
        call.run()
    finally:
        _thread.handlers = outer
    return call._result


def _handled(original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **params: _through(_thread.handlers, original, *args, **params)


def _unless_every_call(original: Callable[..., Any]) -> Callable[..., Any]:
    def fast_path(*args: Any, **kwargs: Any) -> Any:
        denied, _thread.see_again = _thread.every_call or _thread.see_again, False
        return None if denied else original(*args, **kwargs)

    return fast_path


def clear_dispatch_caches() -> bool:
    """Send every jitted function's next call through Python. Returns whether that was possible."""
    clearers = [name.get() for name in _CACHE_CLEARERS]
    for clear in filter(None, clearers):
        clear()
    return all(clearers)


class _Patches:
    """The process-wide patches, in place while any thread intercepts."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: set[object] = set()
        self._stack = ExitStack()

    def acquire(self, user: object) -> None:
        with self._lock:
            first = not self._users
            self._users.add(user)
            if first:
                self._stack.enter_context(_CALL.patched(_handled))
                self._stack.enter_context(_FAST_PATH.patched(_unless_every_call))

    def release(self, user: object) -> None:
        with self._lock:
            self._users.discard(user)
            if not self._users:
                self._stack.close()


_patches = _Patches()


def can_intercept() -> bool:
    """Whether this JAX has the hooks. Where it has not, the next report says so."""
    return all([name.get() is not None for name in (_CALL, _FAST_PATH, *_CACHE_CLEARERS)])  # noqa: C419


@contextmanager
def intercept(handler: Handler, *, every_call: bool = False) -> Iterator[bool]:
    """Show `handler` this thread's programs before they run. Yields whether JAX allows it.

    The handler may `run` the call and look at the result, `substitute` outputs, or raise; if it
    does none of these, the program runs after it. It sees each program and signature at least
    once, and later calls run at full speed. With `every_call` it sees them all, and small ones are
    many times slower. Interceptions nest, the innermost going first.
    """
    if not can_intercept():
        yield False
        return
    user, before = object(), (_thread.handlers, _thread.every_call)
    try:
        _patches.acquire(user)
        _thread.handlers += (handler,)
        _thread.every_call |= every_call
        clear_dispatch_caches()
        yield True
    finally:
        _thread.handlers, _thread.every_call = before
        _patches.release(user)
        if every_call or _thread.slowed:
            # The caches now say that these calls have no fast path.
            _thread.see_again = _thread.slowed = False
            clear_dispatch_caches()
