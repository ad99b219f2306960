"""Data and checks for the tests of whole programs."""

import numpy as np
import pytest

import plait

X = np.sin(np.arange(1.0, 41.0) ** 2)


def has_slope(function, *args):
    x, *others = args
    step = 1e-6 * np.cos(np.arange(x.size)).reshape(x.shape)
    difference = (function(x + step, *others) - function(x - step, *others)) / 2
    assert np.sum(plait.grad(function)(x, *others) * step) == pytest.approx(difference, rel=1e-5)


def refused(function, *args, match):
    with pytest.raises(plait.CompileError, match=match):
        plait.jit(function, strict=True)(*args)
