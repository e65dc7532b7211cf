"""Keeps JAX's dispatch asynchronous from test to test, as the tests of waits need.

When a host callback raises, jaxlib 0.7 does not note that the thread has left the callback, and
from then on that thread runs its CPU programs synchronously.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest


def on_a_spare_thread(function, *args):
    """For code in which a callback raises."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


@cache
def _long_program():
    import jax

    return jax.jit(lambda x: x @ x @ x).lower(np.ones((400, 400), np.float32)).compile()


def is_asynchronous():
    x = np.ones((400, 400), np.float32)
    for _ in range(100):
        result = _long_program()(x)
        if not result.is_ready():
            result.block_until_ready()
            return True
    return False


@pytest.fixture(autouse=True, scope="module")
def _dispatch_stays_asynchronous():
    """Fails the file that is at fault, where otherwise some later file would."""
    yield
    if "jax" in sys.modules:
        assert is_asynchronous(), "A callback raised in this file: use on_a_spare_thread."
