"""`np.errstate` acts as in NumPy, whether the caller or the function sets it."""

import numpy as np
import pytest
import scipy.special
from oracle import assert_same, check

import plait

ORDINARY = np.array([1.0, 2.0, 4.0])
SPECIAL = [np.array([x, 2.0, 4.0]) for x in (0.0, -1.0, 1e308, 1e-308, np.inf, np.nan)]


def in_place(x):
    x *= 1e10
    x += 1


def narrowed(x):
    out = np.empty(3, np.float32)
    out[:] = x
    return out


def unused(x):
    np.log(x)
    return 1


def in_a_loop(x):
    for k in range(3):
        x[k] = 1 / x[k - 1] * x[k]


FUNCTIONS = [
    lambda x: 1 / x,
    lambda x: np.sqrt(x * x),
    lambda x: np.where(x > 0, np.log(x), 0),
    lambda x: (x[0] + x).sum(),
    lambda x: x.astype(np.int32),
    lambda x: np.ones(3, int) // np.sign(np.nan_to_num(x)).astype(int),
    lambda x: np.int64(2**62) * np.int64(x[0] > 9) * 4,
    lambda x: np.float64(1) / np.float64(0) if x[0] < 0 else 0.5,
    lambda x: np.std(x),
    lambda x: np.ldexp(x, 5) + scipy.special.j0(x),
    in_place,
    narrowed,
    unused,
    in_a_loop,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_callers_state(function):
    compiled = check(function, ORDINARY, rtol=1e-14)
    for state in ({"all": "raise"}, {"divide": "raise", "over": "raise"}):
        with np.errstate(**state):
            for x in (ORDINARY, *SPECIAL):
                check(function, x, rtol=1e-14, raises=..., compiled=compiled)
    assert compiled.cache_info().compiles == 3


def test_a_state_inside_the_function_and_a_handler():
    def f(x):
        with np.errstate(all="ignore"):
            y = np.log(x)
        try:
            with np.errstate(invalid="raise", divide="raise"):
                z = np.log(x)
        except FloatingPointError:
            with np.errstate(divide="ignore"):
                z = 1 / x
        return y, z

    for x in (ORDINARY, *SPECIAL):
        check(f, x, rtol=1e-14)
        with np.errstate(all="raise", under="ignore"):
            check(f, x, rtol=1e-14)


def test_a_callback_hears_of_each_error_once():
    def f(x):
        return np.log(x) + 1 / x

    heard = []
    with np.errstate(all="call", call=lambda kind, _: heard.append(kind)):
        assert_same(plait.jit(f, strict=True)(SPECIAL[0]), f(SPECIAL[0]), 1e-14)
    assert heard == ["divide by zero", "divide by zero", "invalid value"] * 2


def test_a_gradient_raises_for_its_function_alone():
    slope = plait.grad(lambda x: np.sum(np.sqrt(x)))
    with np.errstate(all="raise"):
        assert slope(SPECIAL[0])[0] == np.inf
        with pytest.raises(FloatingPointError, match="invalid value"):
            slope(SPECIAL[1])
