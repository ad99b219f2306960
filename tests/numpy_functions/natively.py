"""Holds a function against NumPy, and makes sure that it compiles without a library call."""

import numpy as np
import pytest
from oracle import check

import plait

SIZES = (5, 7, 1, 0, 2)
"""The first compiles with fixed sizes, and the rest with sizes that are run-time values."""


def floats(*shape, dtype=np.float64):
    return np.random.default_rng([len(shape), *shape]).normal(size=shape).astype(dtype)


def ints(*shape, high=10, dtype=np.int64):
    return np.random.default_rng([high, *shape]).integers(high, size=shape).astype(dtype)


def complexes(*shape):
    return floats(*shape) + 1j * np.flip(floats(*shape))


def agree(function, *calls, rtol=0.0):
    """Each call is a tuple of arguments. The first must succeed; on the others NumPy may raise."""
    compiled = check(function, *calls[0], rtol=rtol)
    assert plait.explain(function, *calls[0]).library_calls == []
    for arguments in calls[1:]:
        check(function, *arguments, rtol=rtol, compiled=compiled, raises=...)


def agree_at_sizes(function, arguments, sizes=SIZES, rtol=0.0):
    agree(function, *map(arguments, sizes), rtol=rtol)


def rejected(*functions, arguments):
    """A test that each function raises what NumPy raises."""

    @pytest.mark.parametrize("function", functions, ids=lambda f: f"line {f.__code__.co_firstlineno}")
    def test(function):
        check(function, *arguments, raises=Exception)

    return test
