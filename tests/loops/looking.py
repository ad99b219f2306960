"""Counts things in the loops that a function is compiled to."""

import numpy as np

import plait
from plait.api.explanation import as_compiled
from plait.capture.program import capture, compiling
from plait.dispatch import pipeline
from plait.llvm import target
from plait.loops.analysis.units import units_of_work
from plait.loops.ir import statements as s

_RNG = np.random.default_rng(0)


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return _RNG.integers(1, 5, shape).astype(float)


def scheduled(function, *args):
    compiled, args = as_compiled(function, args)
    with compiling():
        return pipeline.lower(
            capture(compiled.callee, args, {}).graph, compiled.options, target.host()
        ).program


def statements(function, *args):
    return list(s.flattened(scheduled(function, *args).body))


def count(kind, function, *args):
    return sum(isinstance(x, kind) for x in statements(function, *args))


def loops(function, *args):
    return [x for x in statements(function, *args) if isinstance(x, s.For)]


def threaded(function, *args):
    """How many of the user's loops are."""
    return sum(x.is_threaded and x.location is not None for x in loops(function, *args))


def passes_over_first_argument(function, *args):
    program = scheduled(function, *args)
    return sum(program.params[0][1].memory in x.effects.reads for x in units_of_work(program.body))


def is_changed_by(name, function, *args):
    explanation = plait.explain(function, *args)
    return explanation.stage(name) != explanation.stage(
        explanation.stages[explanation.stages.index(name) - 1]
    )
