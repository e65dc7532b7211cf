"""Records the traces in this folder, which come from JAX 0.7.2 on two CPU cores."""

import gzip
import shutil
import tempfile
from pathlib import Path

import jax

MODEL = """\
import jax, jax.numpy as jnp
@jax.jit
def f(a):
    with jax.named_scope("gram"):
        b = jnp.sin(a.T @ a)
    body = lambda c, _: (jnp.tanh(c @ a), None)
    return jax.lax.scan(body, b, length=3)[0]
def run(a):
    for step in range(2):
        with jax.profiler.StepTraceAnnotation("train", step_num=step):
            f(a).block_until_ready()
a = jnp.ones((300, 300))
run(a)
with jax.profiler.trace(folder, profiler_options=options):
    run(a)
    __import__("time").sleep(0.01)
"""

if __name__ == "__main__":
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    # Keeps the recording machine's folders out of the HLO.
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    with tempfile.TemporaryDirectory() as folder:
        exec(compile(MODEL, "model.py", "exec"), {"folder": folder, "options": options})
        (xplane,), (json,) = (list(Path(folder).rglob(name)) for name in ("*.pb", "*.gz"))
        here = Path(__file__).parent
        (here / "cpu.xplane.pb.gz").write_bytes(gzip.compress(xplane.read_bytes(), mtime=0))
        shutil.copy(json, here / "cpu.trace.json.gz")
