"""Every scientific benchmark compiles whole and does what NumPy does."""

import numpy as np
import pytest
import tiny
from oracle import check

from benchmarks.agreement import disagreement, leaves
from benchmarks.scientific import CASES_AT

CASES = CASES_AT["tiny"]


@pytest.mark.parametrize("name", CASES)
def test_program_matches_numpy(name):
    case = CASES[name]
    check(case.function, *case.arguments(), rtol=case.rtol)


@pytest.mark.parametrize("name", CASES)
def test_program_matches_numpy_when_planned_as_if_it_were_large(name):
    case = CASES[name]
    check(case.function, *case.arguments(), rtol=case.rtol, compiled=tiny.jit(case.function))


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_a_fair_check_of_a_port(name):
    """Ports are judged by their results alone, so those must be finite and hold all that was written."""
    case = CASES[name]
    arguments = case.arguments()
    results = [leaf for _, leaf in leaves(case.function(*arguments))]
    written = [now for now, before in zip(arguments, case.arguments()) if disagreement(now, before, rtol=0)]
    assert bool(written) == case.needs_fresh_arguments
    assert all(any(array is result for result in results) for array in written)
    assert all(np.isfinite(result).all() for result in results)
