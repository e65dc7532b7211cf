"""XLA's profiler, giving its trace as bytes with no file and no JSON export in between."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import jax

from jaxmagic._src.jax_compat.private import Private
from jaxmagic._src.model.errors import Error

_SESSION = Private(
    "jax._src.lib:_profiler.ProfilerSession",
    lost="the trace went through a temporary file, which is slower",
)
_HLO_MODULE = Private(
    "jax._src.lib:xla_client.hlo.HloModule",
    "jax._src.lib:_jax.HloModule",
    lost="ops do not link to their HLO",
)

_ALREADY_RUNNING = (
    "another profiler is already running, and XLA allows one at a time. Nothing was run: end it "
    "first, for example with jax.profiler.stop_trace()"
)
# The event that ends an op is written just after its result is ready.
_SETTLE_SECONDS = 0.002


def _options(*, with_hlo: bool) -> Any:
    options = jax.profiler.ProfileOptions()
    # The Python tracer slows call-heavy code tenfold, and its events crowd out the ops.
    options.python_tracer_level = 0
    options.enable_hlo_proto = with_hlo
    return options


def _refuse(*_: object, **__: object) -> NoReturn:
    raise Error(
        "this code starts a profiler of its own inside a jaxmagic profile, and XLA allows one at a "
        "time. Remove one of them; `%%jaxprof -D DIR` keeps a trace for TensorBoard and XProf"
    )


def _check_free(session_class: Any) -> None:
    """A second session starts without complaint, and fails only as it stops."""
    if session_class is _refuse:
        raise Error("a jaxmagic profile is already running, and profiles cannot nest")
    try:
        session_class(_options(with_hlo=False)).stop()
    except jax.errors.JaxRuntimeError as error:
        if "ALREADY_EXISTS" not in str(error):
            raise
        raise Error(_ALREADY_RUNNING) from None


def check_free() -> None:
    """Raise if a profile could not start now."""
    if (session_class := _SESSION.get()) is not None:
        _check_free(session_class)


def start_accelerator() -> None:
    """A device is traced only if its backend has started. A CPU backend can start later."""
    if any(find_spec(plugin) for plugin in ("jax_plugins", "libtpu")):
        jax.devices()


def _start_public(stack: ExitStack) -> Callable[[], list[bytes]]:
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="jaxmagic-"))
    try:
        jax.profiler.start_trace(folder, profiler_options=_options(with_hlo=True))
    except RuntimeError:
        raise Error(_ALREADY_RUNNING) from None

    def stop() -> list[bytes]:
        jax.profiler.stop_trace()
        return [path.read_bytes() for path in Path(folder).rglob("*.xplane.pb")]

    return stop


def _start_private(stack: ExitStack, session_class: Any) -> Callable[[], list[bytes]]:
    # A `start_trace` that got through would break JAX's own profiler for good.
    stack.enter_context(_SESSION.patched(lambda _: _refuse))
    session = session_class(_options(with_hlo=True))
    return lambda: [session.stop()]


def _beside(background: Callable[[], None], foreground: Callable[[], None]) -> None:
    with ThreadPoolExecutor(1, thread_name_prefix="jaxmagic") as pool:
        done = pool.submit(background)
        foreground()
        done.result()


@contextmanager
def tracing(
    guard: Callable[[Callable[[], None]], AbstractContextManager[object]] = nullcontext,
    meanwhile: Callable[[], None] | None = None,
) -> Iterator[list[bytes]]:
    """Trace a block, after `check_free`. The list then holds the serialised XSpace.

    The block runs inside `guard`, which gets a function that ends the trace early from any thread.
    XLA is slow to collect a trace and needs no GIL for it, so `meanwhile` runs beside that.
    """
    result: list[bytes] = []
    session_class, lock = _SESSION.get(), threading.Lock()
    with ExitStack() as stack:
        running = [_start_private(stack, session_class) if session_class else _start_public(stack)]

        def stop() -> None:
            with lock:
                if running:
                    result.extend(running.pop()())

        stack.callback(stop)
        if meanwhile:
            stack.callback(_beside, stop, meanwhile)
        stack.callback(time.sleep, _SETTLE_SECONDS)
        stack.enter_context(guard(stop))
        yield result


def hlo_text(module_proto: bytes) -> str | None:
    module_class = _HLO_MODULE.get()
    if module_class is None:
        return None
    return str(module_class.from_serialized_hlo_module_proto(module_proto).to_string())
