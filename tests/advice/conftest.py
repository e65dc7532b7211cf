import jax
import pytest

from jaxmagic._src.jax_compat.dispatch import intercept
from jaxmagic._src.measure.summary import ProgramWatch

IMPORTS = """
import time
from functools import partial
import jax, jax.numpy as jnp, numpy as np
"""

# Newer JAX passes captured arrays as hidden arguments, and then they do little harm.
CAPTURE_SEVERITY = (
    "note" if getattr(jax.config, "jax_use_simplified_jaxpr_constants", False) else "warning"
)


class Advisor:
    """Runs cells in a real shell, and gives the findings of one code."""

    def __init__(self, shell):
        self.shell = shell
        shell.run(IMPORTS)

    def define(self, cell):
        return self.shell.run(cell).label

    def watched(self, statement, code=None, **options):
        """From the programs alone, as the magics that take no profile see them."""
        watch = ProgramWatch()
        # A function of this file would count as the innermost of the user's frames.
        see = eval("lambda call: (call.run(), watch.see(call))", {"watch": watch})
        with intercept(see):
            self.shell.run(statement)
        return [f for f in watch.findings(**options) if code in (None, f.code)]

    def report(self, statement, *, warm=True):
        if warm:
            self.shell.run(statement + "\npass")
        return self.shell.report(f"%%jaxprof -q\n{statement}\npass")

    def profiled(self, statement, code, *, warm=True):
        return [f for f in self.report(statement, warm=warm).findings if f.code == code]

    def until_found(self, statement, code):
        """For findings that rest on times: a busy machine can blur those of one short run."""
        tries = (self.profiled(statement, code, warm=not again) for again in range(5))
        for found in tries:
            if any(finding.severity == "warning" for finding in found):
                break
        return found


@pytest.fixture
def advisor(module_shell):
    module_shell.ns.clear()
    module_shell.ipython.init_user_ns()
    return Advisor(module_shell)
