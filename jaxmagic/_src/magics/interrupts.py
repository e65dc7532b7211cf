"""Holds an interrupt back for a moment while a magic installs or removes its hooks.

Python raises KeyboardInterrupt anywhere, also halfway through the `finally` that would have
restored a patch. In the user's own code an interrupt goes through at once.
"""

import _thread
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from jaxmagic._src.measure import sources

_RETRY_SECONDS = 0.01
# What takes longer than this is waiting or analysing, which are safe to interrupt.
_LONGEST_SECONDS = 0.5


def _would_be_discarded(frame: FrameType | None) -> bool:
    """Python prints an exception in a finaliser and goes on. JAX runs one in each collection."""
    code = frame and frame.f_code
    return code is not None and (
        code.co_name in ("_xla_gc_callback", "__del__")
        or code.co_filename.endswith(("weakref.py", "_weakrefset.py"))
    )


def _entering_or_leaving(frame: FrameType | None) -> bool:
    """Whether our code is entering or leaving a context, with no frame of the user's inside."""
    while frame is not None and not sources.is_user_file(frame.f_code.co_filename):
        code, caller = frame.f_code, frame.f_back
        managing = code.co_filename == contextlib.__file__ or code.co_name in (
            "__enter__",
            "__exit__",
        )
        if managing and caller and caller.f_code.co_filename.startswith(sources.OWN_FOLDER):
            return True
        frame = caller
    return False


def _interrupt_main_thread() -> None:
    """Only a real signal wakes a thread that sleeps."""
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()


class _Handler:
    def __init__(self, deliver: Callable[[int, FrameType | None], Any]) -> None:
        self.deliver = deliver
        self.held_since: float | None = None
        self._timer: threading.Timer | None = None
        self._retrying = True

    def __call__(self, number: int, frame: FrameType | None) -> None:
        now = time.monotonic()
        since = now if self.held_since is None else self.held_since
        if _would_be_discarded(frame) or (
            now - since < _LONGEST_SECONDS and _entering_or_leaving(frame)
        ):
            self.held_since = since
            self._cancel_retry()
            if self._retrying:
                self._timer = threading.Timer(_RETRY_SECONDS, _interrupt_main_thread)
                self._timer.start()
        else:
            self.held_since = None
            self._cancel_retry()
            self.deliver(number, frame)

    def _cancel_retry(self) -> None:
        if self._timer:
            self._timer.cancel()

    def stop_retrying(self) -> None:
        self._retrying = False
        self._cancel_retry()
        if self._timer:
            self._timer.join()


@contextlib.contextmanager
def kept_out_of_cleanup() -> Iterator[None]:
    __tracebackhide__ = True
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    handler = _Handler(previous)
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        handler.stop_retrying()
        # The user's code may have set a handler of its own, which stays.
        if signal.getsignal(signal.SIGINT) is handler:
            signal.signal(signal.SIGINT, previous)
        if handler.held_since is not None:
            previous(signal.SIGINT, None)
