"""Rules in modules of their own: reloaded, and seen by processes that share a disk cache."""

import importlib
import os
import subprocess
import sys

import pytest

import plait

LIBRARY = """
def inner(x):
    return x * x

def middle(x):
    return inner(x) + 1

def outer(x):
    return 2 * middle(x)
"""
RULE = """
import plait
from vendored import inner

@plait.derivative(of=inner)
def _(x):
    return inner(x), lambda g: {slope} * g
"""
PROGRAM = """
import numpy as np, plait, vendored, vendored_rules
affected, unrelated = plait.grad(vendored.outer), plait.grad(np.sin)
unrelated(1.0)
print(affected(1.0), affected.cache_info().disk_hits, unrelated.cache_info().disk_hits)
"""


def test_a_rule_added_edited_and_removed_between_processes(tmp_path):
    (tmp_path / "vendored.py").write_text(LIBRARY)
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"PLAIT_CACHE_DIR": str(tmp_path / "cache")}

    def run(rules):
        (tmp_path / "vendored_rules.py").write_text(rules)
        command = [sys.executable, "-B", str(tmp_path / "program.py")]
        return subprocess.check_output(command, env=environment, text=True).split()

    found = [run(rules) for rules in ("", RULE.format(slope=7), RULE.format(slope=8), "")]
    assert [value for value, _, _ in found] == ["4.0", "14.0", "16.0", "4.0"]
    assert [hits for _, _, hits in found] == ["0", "1", "1", "1"]
    assert found[-1][1] == "1"


@pytest.fixture
def vendored(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "vendored.py").write_text(LIBRARY)
    (tmp_path / "vendored_rules.py").write_text(RULE.format(slope=7))
    with plait.scoped_rules():
        yield importlib.import_module("vendored")
    for name in ("vendored", "vendored_rules"):
        sys.modules.pop(name, None)


def test_reloading_replaces_a_rule(vendored, tmp_path):
    gradient = plait.grad(vendored.outer)
    assert gradient(1.0) == 4
    rules = importlib.import_module("vendored_rules")
    assert gradient(1.0) == 14
    (tmp_path / "vendored_rules.py").write_text("\n" + RULE.format(slope=10))
    importlib.reload(rules)
    assert gradient(1.0) == 20


def test_a_cell_run_again_replaces_its_rule(vendored):
    notebook = {"__name__": "__main__"}
    for number, slope in enumerate((7, 7, 8)):
        exec(compile(RULE.format(slope=slope), f"<cell {number}>", "exec"), notebook)
        assert plait.grad(vendored.outer)(1.0) == 2 * slope


def test_two_rules_with_one_name_in_one_module(vendored, tmp_path):
    (tmp_path / "vendored_rules.py").write_text(RULE.format(slope=7) * 2)
    with pytest.raises(ValueError, match=r"duplicate.*vendored_rules.py:12.*vendored_rules.py:5"):
        importlib.import_module("vendored_rules")
