import subprocess
import sys
import textwrap

import pytest

import jaxmagic
from jaxmagic._src.cli import main
from tests.support.programs import ROOT


def command(folder, *arguments):
    run = [sys.executable, "-m", "jaxmagic", *map(str, arguments)]
    return subprocess.run(run, cwd=folder, capture_output=True, text=True, encoding="utf-8")


def script(folder, source):
    (folder / "train.py").write_text(textwrap.dedent(source).lstrip())
    return "train.py"


@pytest.mark.slow
@pytest.mark.versions
def test_run_profiles_a_script_as_python_would_run_it(tmp_path):
    (tmp_path / "layers.py").write_text("def dense(a):\n    return a @ a\n")
    source = """
        import os, sys
        os.environ["JAX_ENABLE_X64"] = "1"
        import jax, layers
        if __name__ == "__main__":
            y = jax.jit(layers.dense)(jax.numpy.ones((400, 400)))
            print(y.dtype, sys.argv)
            os.chdir("/")
            sys.exit(3)
    """
    done = command(tmp_path, "run", "--save", "out.json", script(tmp_path, source), "--save", "x")
    assert done.returncode == 3, done.stderr
    assert done.stdout.startswith("float64 ['train.py', '--save', 'x']")
    assert "return a @ a" in done.stdout
    top = jaxmagic.load(tmp_path / "out.json").lines[0].location
    assert (top.file, top.line) == (str(tmp_path / "layers.py"), 2)


@pytest.mark.pure
def test_a_failing_script_shows_its_own_traceback_and_a_report(tmp_path):
    done = command(tmp_path, "run", script(tmp_path, "x = 1\nx / 0"))
    assert done.returncode == 1
    assert "did not import JAX" in done.stdout
    assert 'train.py", line 2' in done.stderr
    assert done.stderr.count("File ") == 1


@pytest.mark.pure
def test_show_prints_and_converts(tmp_path, capsys):
    saved = ROOT / "tests" / "fixtures" / "format1" / "profile.json"
    assert main(["show", str(saved), "--save", str(tmp_path / "ops.csv")]) == 0
    assert capsys.readouterr().out.strip() == str(jaxmagic.load(saved)).strip()
    assert (tmp_path / "ops.csv").read_text("utf-8-sig").startswith("name,")


@pytest.mark.pure
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "missing.json"], "missing.json"),
        (["show", "train.py"], "train.py"),
        (["run", "missing.py"], "cannot read missing.py"),
        (["run", "train.py"], "not valid Python"),
        (["run", "--save", "a.png", "train.py"], "must end in"),
        (["rnu"], "invalid choice"),
    ],
)
def test_an_error_is_one_line_and_a_status(tmp_path, arguments, message):
    script(tmp_path, "def (")
    done = command(tmp_path, *arguments)
    assert done.returncode != 0
    assert message in done.stderr
    assert done.stderr.count("\n") == 1
