"""Turns an exception that JAX raised into findings about the user's code."""

from jaxmagic._src.model.record import Finding


def explain_error(error: BaseException) -> tuple[Finding, ...]:
    """The cause and fix of a jit error. Any other error gives nothing."""
    return ()
