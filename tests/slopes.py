"""Holds derivatives against finite differences of the plain NumPy function."""

import copy
import os
import warnings

import numpy as np
import oracle

import plait
from plait.api.comparison import copy_keeping_layout as copy_arguments

_STEP = 1e-6


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def slice_of(cases):
    """Every third, except under `make slopes`."""
    return list(cases)[:: 1 if "PLAIT_ALL_SLOPES" in os.environ else 3]


def _is_inexact(value):
    return isinstance(value, np.ndarray | float | complex) and np.asarray(value).dtype.kind in "fc"


def _direction(like, seed):
    real, imag = (normal(*np.shape(like), seed=seed + k) for k in (100, 200))
    direction = real + 1j * imag if np.iscomplexobj(like) else real
    return direction if isinstance(like, np.ndarray) else direction.item()


def _moved(args, directions, step):
    args = list(copy_arguments(args))
    for position, direction in directions.items():
        args[position] += step * direction
    return args


class Slopes:
    """Checks a scalar function in both modes. It is compiled once, so later sizes are symbolic."""

    def __init__(self, function, plain=None):
        self.function, self.plain, self.reverse = function, plain or function, None

    def measured(self, args, directions):
        """The slope, and how far from the truth it may be."""

        def central(step):
            after, before = (self.plain(*_moved(args, directions, t)) for t in (step, -step))
            return (after - before) / (2 * step), abs(after)

        (near, value), (far, _) = central(_STEP), central(2 * _STEP)
        return near, 1e-6 * abs(near) + 1e-8 * max(value, 1) + 2 * abs(near - far)

    def check(self, *args):
        directions = {k: _direction(x, k) for k, x in enumerate(args) if _is_inexact(x)}
        self.reverse = self.reverse or plait.value_and_grad(self.function, tuple(directions))
        with warnings.catch_warnings(action="ignore"):
            expected_args, reverse_args, forward_args = (copy_arguments(args) for _ in range(3))
            expected = self.plain(*expected_args)
            value, gradients = self.reverse(*reverse_args)
            tangents = [directions.get(k) for k in range(len(args))]
            forward_value, forward = plait.jvp(self.function, forward_args, copy.deepcopy(tangents))
            measured, slack = self.measured(args, directions)
        np.testing.assert_allclose([value, forward_value], expected, rtol=1e-8, atol=1e-10, err_msg="value")
        oracle.assert_same(reverse_args, expected_args, 1e-8, "arguments after reverse mode", atol=1e-10)
        oracle.assert_same(forward_args, expected_args, 1e-8, "arguments after forward mode", atol=1e-10)
        reverse = sum(np.vdot(g, v).real for g, v in zip(gradients, directions.values()))
        assert abs(forward - measured) <= slack, f"forward mode: {forward}, not {measured}"
        assert abs(reverse - forward) <= 1e-8 * max(abs(forward), 1), (
            f"reverse mode: {reverse}, not {forward}"
        )


def check_reverse(function, *args):
    """Half the compiling of `check`, for a function with any results."""
    slopes = Slopes(lambda *args: squashed(function(*args)))
    directions = {k: _direction(x, k) for k, x in enumerate(args) if _is_inexact(x)}
    value, gradients = plait.value_and_grad(slopes.function, tuple(directions))(*copy_arguments(args))
    np.testing.assert_allclose(value, slopes.plain(*args), rtol=1e-10)
    measured, slack = slopes.measured(args, directions)
    reverse = sum(np.vdot(g, v).real for g, v in zip(gradients, directions.values()))
    assert abs(reverse - measured) <= slack, f"reverse mode: {reverse}, not {measured}"


def squashed(result):
    """A smooth scalar that every floating-point element of a result has its own effect on."""
    if isinstance(result, dict):
        return squashed(list(result.values()))
    if isinstance(result, tuple | list):
        return sum([squashed(item) * (k + 1) for k, item in enumerate(result)], np.float64(0))
    if result is None:
        return np.float64(0)
    flat = np.ravel(result) * 1.0
    return np.sum(np.sin(np.arcsinh(flat.real + 0.7 * flat.imag) + np.arange(flat.size)))


def check(function, *calls):
    """Both modes of a function with any results, on each tuple of arguments in turn."""
    slopes = Slopes(lambda *args: squashed(function(*args)))
    for args in calls:
        slopes.check(*args)
