"""XLA's profiler, giving its trace as bytes with no file and no JSON export in between."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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


@contextmanager
def _public_session(result: list[bytes]) -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="jaxmagic-") as folder:
        try:
            jax.profiler.start_trace(folder, profiler_options=_options(with_hlo=True))
        except RuntimeError:
            raise Error(_ALREADY_RUNNING) from None
        try:
            yield
        finally:
            jax.profiler.stop_trace()
            result += [path.read_bytes() for path in Path(folder).rglob("*.xplane.pb")]


@contextmanager
def _private_session(session_class: Any, result: list[bytes]) -> Iterator[None]:
    session = session_class(_options(with_hlo=True))
    try:
        # A `start_trace` that got through would break JAX's own profiler for good.
        with _SESSION.patched(lambda _: _refuse):
            yield
    finally:
        result.append(session.stop())


@contextmanager
def tracing() -> Iterator[list[bytes]]:
    """Trace a block, after `check_free`. The list then holds the serialised XSpace."""
    result: list[bytes] = []
    session_class = _SESSION.get()
    with ExitStack() as stack:
        if session_class is None:
            stack.enter_context(_public_session(result))
        else:
            stack.enter_context(_private_session(session_class, result))
        stack.callback(time.sleep, _SETTLE_SECONDS)
        yield result


def hlo_text(module_proto: bytes) -> str | None:
    module_class = _HLO_MODULE.get()
    if module_class is None:
        return None
    return str(module_class.from_serialized_hlo_module_proto(module_proto).to_string())
