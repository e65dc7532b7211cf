"""What a stranger gets from pip: outside the checkout, with no Node, and with no JAX."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.pure]

USE = """
import importlib.util, sys
from pathlib import Path
from IPython import InteractiveShell
import jaxmagic
assert importlib.util.find_spec("jax") is None and "site-packages" in jaxmagic.__file__
assert (Path(sys.prefix) / "share/jupyter/labextensions/jaxmagic/package.json").exists()
shell = InteractiveShell.instance()
assert shell.run_cell(f"%load_ext jaxmagic\\n%jaxprof --save a.html --load '{sys.argv[1]}'").success
assert "<script" in Path("a.html").read_text("utf-8")
for magic in ("jaxprof", "jit_timeit", "jaxpr", "hlo", "jaxmem", "torchprof"):
    error = shell.run_cell(f"%%{magic}\\nprint(1)").error_in_exec
    assert "pip install" in str(error), (magic, error)
"""


def run(*command, cwd, **environment):
    environment = {**os.environ, "PYTHONPATH": "", **environment}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_git_url_becomes_a_wheel_that_works_in_a_clean_venv(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    no_node = tmp_path / "bin"
    no_node.mkdir()
    (no_node / Path(shutil.which("git")).name).symlink_to(shutil.which("git"))
    pip = [sys.executable, "-m", "pip", "--quiet"]
    run(*pip, "wheel", "--no-deps", f"git+{ROOT.as_uri()}", cwd=tmp_path, PATH=str(no_node))
    (wheel,) = tmp_path.glob("jaxmagic-*.whl")

    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    scripts = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    run(*pip, "--python", "venv", "install", "--no-compile", wheel, cwd=tmp_path)
    saved = ROOT / "tests" / "fixtures" / "format1" / "profile.json"
    run(scripts / "python", "-c", USE, saved, cwd=tmp_path, IPYTHONDIR=str(tmp_path))
    assert "matmul" in run(scripts / "jaxmagic", "show", saved, cwd=tmp_path)
