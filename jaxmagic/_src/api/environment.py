"""The environment report."""

from jaxmagic._src.api.profile import require
from jaxmagic._src.api.runs import publish
from jaxmagic._src.report import Report


def info() -> Report:
    """The backend, devices and versions, and the settings that affect speed.

    Like `jax.devices()`, it starts JAX's backend.

    Example:
        print(jaxmagic.info())
    """
    require("jax")
    from jaxmagic._src.measure.info import overview

    return publish(overview.describe())
