"""Every program of the corpus compiles whole and does what NumPy does."""

import pytest

import plait
from benchmarks.agreement import disagreement
from benchmarks.corpus import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_matches_numpy(name):
    program = PROGRAMS[name]
    # One compiled function sees every size, so the later ones run with symbolic sizes.
    compiled = plait.jit(program.function, strict=True)
    for variation, size in enumerate(program.small_sizes):
        numpy_arguments = program.arguments(large=False, variation=variation)
        plait_arguments = program.arguments(large=False, variation=variation)
        expected = program.function(*numpy_arguments)
        actual = compiled(*plait_arguments)

        difference = disagreement(actual, expected, program.rtol, same_types=True) or disagreement(
            plait_arguments, numpy_arguments, program.rtol, same_types=True, name="arguments"
        )
        assert difference is None, f"at size {size}, {difference}"
        assert aliases(actual, plait_arguments) == aliases(expected, numpy_arguments)


def aliases(result, arguments):
    """Which results are the very arrays that were passed in."""
    results = result if isinstance(result, tuple) else (result,)
    return [[item is argument for argument in arguments] for item in results if getattr(item, "ndim", 0)]
