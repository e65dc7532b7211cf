"""`jaxmagic.debug`."""

from jaxmagic._src.api.runs import Run


def debug(*, disable_jit: bool = False, nan: bool = False) -> Run:
    """Explain a jit error or a NaN in a block of code. The error still propagates.

    Args:
        disable_jit: run the block under `jax.disable_jit()`, so that `print` shows values.
        nan: find the line where the NaN that reaches the block's results was born.

    Example:
        with jaxmagic.debug(nan=True) as run:
            loss, grads = step(params, batch)
        print(run.report)
    """
    from jaxmagic._src.measure.diagnosis.session import Results, diagnosing

    return Run(lambda: diagnosing(Results(), disable_jit=disable_jit, nan=nan))
