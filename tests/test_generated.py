"""A seeded sample of what `make fuzz` runs at length."""

import dataclasses

import numpy as np
import pytest
import tiny
from generated import disagreement, generate, gradient_disagreement, shrink
from generated.nests import nest_disagreement


@pytest.mark.parametrize("seed", range(160))
def test_program_agrees_with_numpy(seed):
    program = generate(seed)
    assert disagreement(program) is None, program


@pytest.mark.parametrize("seed", range(20))
def test_smooth_program_agrees_with_numpy(seed):
    program = generate(seed, smooth=True)
    assert isinstance(program.function()(*program.arguments()), np.float64)
    assert disagreement(program) is None, program


@pytest.mark.parametrize("seed", range(6))
def test_gradient_agrees_with_finite_differences(seed):
    program = generate(seed, smooth=True)
    assert gradient_disagreement(program) is None, program


@pytest.mark.parametrize("seed", [*range(160, 200), 272, 409, 1474])
def test_program_agrees_with_numpy_on_a_tiny_machine(seed):
    program = generate(seed)
    assert disagreement(program, tiny.jit) is None, program


@pytest.mark.parametrize("seed", range(75))
def test_loop_nest_agrees_with_numpy(seed):
    assert nest_disagreement(seed) is None


def test_a_seed_always_gives_the_same_program():
    assert generate(7) == generate(7)


def test_shrinking_keeps_only_what_matters():
    program = generate(3)
    program = dataclasses.replace(program, lines=(*program.lines, "culprit = 1"))
    shortest = shrink(program, lambda x: "fault" if "culprit = 1" in x.lines else None)
    assert shortest.lines == ("culprit = 1",)
