"""The examples and the manual page on derivatives, run as a user would."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*arguments):
    return subprocess.check_output([sys.executable, *map(str, arguments)], text=True)


def test_heat_inverse(tmp_path):
    pytest.importorskip("matplotlib")
    output = run(ROOT / "examples/heat_inverse.py", tmp_path / "plot.png")
    assert float(re.search(r"diffusivity: (\S+)", output)[1]) < 0.02
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def drawn(name, folder):
    pytest.importorskip("matplotlib")
    output = run(ROOT / f"examples/{name}.py", folder / "plot.png")
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")
    return output


def test_epidemic_fit(tmp_path):
    assert float(re.search(r"standard errors: (\S+)", drawn("epidemic_fit", tmp_path))[1]) < 3


def test_topology_optimisation(tmp_path):
    first, last = map(float, re.findall(r"(\S+) at", drawn("topology_optimisation", tmp_path)))
    assert last < first / 4


def test_robust_regression(tmp_path):
    output = drawn("robust_regression_nuts", tmp_path)
    mean, spread = map(float, re.search(r"slope: (\S+) \+- (\S+)", output).groups())
    assert 0.03 < spread < 0.09 and abs(mean - 2) < 3 * spread


def test_retroactive_rule():
    before, after = run(ROOT / "examples/retroactive_rule/main.py").split("With the rule")
    assert "plait.derivative" in before
    assert "match finite differences" in after
