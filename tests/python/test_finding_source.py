"""The source that is compiled is that of the very function, even among several on one line."""

from scripts import run_script

PROGRAM = """
import numpy as np, plait
def pick(a=0, b=0): return a - b
def make(k): return [lambda t: 1.0, lambda t: t * k, lambda t: 2.0, lambda t: (lambda u: u + k)(t)]
others = [lambda t: pick(a=t), lambda t: pick(b=t), lambda *t: t, lambda t: t, lambda t: lambda: -t]
others[4] = others[4](3.0)
for function in [*make(3.0), *others]:
    arguments = (5.0,) * (function is not others[4])
    assert plait.jit(function, strict=True)(*arguments) == function(*arguments)
    assert plait.capture.python.source.definition_of(function) is not None
"""


def test_lambdas_that_share_a_line_are_told_apart_without_columns(tmp_path):
    run_script(tmp_path, PROGRAM, PYTHONNODEBUGRANGES="1", PYTHONDONTWRITEBYTECODE="1")


def test_lambdas_that_share_a_line_are_told_apart(tmp_path):
    run_script(tmp_path, PROGRAM)
