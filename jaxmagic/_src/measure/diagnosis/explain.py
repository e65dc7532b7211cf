"""Turns an exception that JAX raised into findings about the user's code."""

from jaxmagic._src.measure.diagnosis import argument_errors, concrete_errors, stale_errors
from jaxmagic._src.measure.diagnosis.failure import Failure
from jaxmagic._src.model.record import Finding


def explain_error(error: BaseException) -> tuple[Finding, ...]:
    """The cause and fix of a jit error. Any other error gives nothing. No user code runs."""
    failure = Failure(error)
    if not failure.steps:
        return ()
    for family in (stale_errors, argument_errors, concrete_errors):
        if finding := family.explain(failure):
            return (finding,)
    return ()
