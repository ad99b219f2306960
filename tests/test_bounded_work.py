"""Compiling stops at its budget, and does not nest deeply."""

import dataclasses
import os

import numpy as np
import pytest
from oracle import check
from test_library_sweep import function_of

import plait
from plait.capture import program
from plait.capture.core import budget
from plait.capture.program import capture, compiling


def depth(block):
    return max((1 + depth(inner) for op in block.ops for inner in op.blocks), default=0)


def test_many_early_returns_do_not_nest():
    tests = "".join(f"\n    if x[{k % 7}] > {90 - k}: return x[{k % 5}] * {k}" for k in range(80))
    function = function_of(f"x[0] if x[0] < 0 else g(x)\ndef g(x):{tests}\n    return x.sum()")
    compiled, unused = plait.jit(function, strict=True), [None] * 8
    for top in (1, 30, 60, 100):
        check(function, np.linspace(0, top, 7), *unused, compiled=compiled, rtol=1e-15)
    with compiling():
        assert depth(capture(function, (np.ones(7), *unused), {}).graph) < 20


@dataclasses.dataclass
class Particle:
    x: float


def collide(particles):
    for a in particles:
        for b in particles:
            if a.x < b.x:
                a.x += 1.0


def doubling(x):
    steps = [np.sin]
    for _ in "a" * 30:
        steps.append(lambda x, last=steps[-1]: last(x) + last(x))
    return steps[-1](x)


def test_past_the_budget_compiling_stops(monkeypatch):
    monkeypatch.setattr(budget, "MOST_JOINS", 100)
    monkeypatch.setattr(budget, "MOST_EXPRESSIONS", 2000)
    check(collide, [Particle(float(k)) for k in range(5)])
    with pytest.raises(plait.CompileError, match=r"(?s)more than 100 branches.*if a\.x < b\.x"):
        plait.jit(collide, strict=True)(tuple(Particle(float(k)) for k in range(200)))
    with pytest.raises(plait.CompileError, match="more than 2,000 expressions"):
        plait.jit(doubling, strict=True)(1.0)


def test_a_transformation_gives_lines_to_python_only_within_the_budget(monkeypatch):
    def chatty(x):
        os.getpid()
        os.getppid()
        os.getcwd()
        return np.sum(x * x)

    with pytest.warns(plait.FallbackWarning):
        assert plait.grad(chatty)(np.ones(2)).tolist() == [2, 2]
    monkeypatch.setattr(program, "MOST_EXPRESSIONS", 5)
    with pytest.raises(plait.CompileError, match="getp"):
        plait.grad(chatty)(np.ones(2))
