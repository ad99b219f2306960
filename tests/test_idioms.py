"""Habits of everyday NumPy code that each need something special from capture."""

import math
import random

import numpy as np
import pytest
from oracle import check

import plait

X = np.linspace(-1, 2, 7)
EDGES = [0, 1, -1, 3, 2**53 + 1, -(2**53) - 1, 2**62 - 1, 2**62, 2**63 - 1, -(2**63)]


def int_pairs():
    draw = random.Random(0)
    numbers = [draw.choice((1, -1)) * draw.getrandbits(draw.choice((5, 30, 54, 60, 63))) for _ in range(4000)]
    return [*zip(numbers[::2], numbers[1::2]), *((a, b) for a in EDGES for b in EDGES)]


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (0x5DEECE66D * a + b) & ((1 << 48) - 1),
        lambda a, b: ((a << 21) ^ b * 0x9E3779B97F4A7C15 | 1) & 0xFFFFFFFF,
        lambda a, b: (a * b - 7) % 2**63,
        lambda a, b: (a * b + 11) % (2**61 - 1),
        lambda a, b: (a - a * b * b) % (2**63 - 25),
        lambda a, b: (2**70 * a + b) % 1009,
        lambda a, b: a / (b or 1),
        lambda a, b: a / 1000,
    ],
)
def test_ints_whose_intermediates_outgrow_64_bits(function):
    compiled = plait.jit(function, strict=True)
    for a, b in int_pairs():
        assert repr(compiled(a, b)) == repr(function(a, b)), (a, b)


def test_a_generator_with_48_bits_of_state():
    def draws(state, out):
        for i in range(len(out)):
            state = (25214903917 * state + 11) % 2**48
            out[i] = state / 2**48
        return state

    check(draws, 5, np.zeros(50))


@pytest.mark.parametrize("library", [np.linalg.matrix_power, np.diff])
def test_a_library_call_that_returns_its_argument_for_some_counts(library):
    def overwrite(a, n):
        b = library(a, n)
        b[0, 0] = 5
        return b

    compiled = None
    for n in (2, 3, 1, 0, 2):
        compiled = check(overwrite, np.arange(25.0).reshape(5, 5), n, compiled=compiled)


def test_powers_of_a_matrix_in_a_loop():
    def series(a):
        total = np.zeros_like(a)
        for k in range(5):
            total += np.linalg.matrix_power(a, k)
        return total

    check(series, np.arange(9.0).reshape(3, 3))


@np.vectorize
def ramp(x, knee=0.0):
    return math.sqrt(x - knee) if x > knee else 0.0


def test_vectorize():
    check(lambda x: (ramp(x), ramp(x[:, None], knee=x), ramp(x[-1])), X)
    check(lambda x: np.vectorize(lambda v: (v > 0, int(v)))(x), X)
    check(lambda x: np.vectorize(lambda v: v if v > 0 else 0, otypes=[np.float32])(x), X)
    check(lambda x: np.vectorize(lambda v, w: v * w[1], excluded=[1])(x, x), X)
    check(lambda x: ramp(x), X[:0], raises=ValueError)
    np.testing.assert_allclose(plait.grad(lambda x: ramp(x).sum())(np.array([-1.0, 4.0])), [0, 0.25])


def test_vectorize_refuses_to_guess_a_dtype():
    with pytest.raises(plait.CompileError, match="otypes"):
        check(lambda x: np.vectorize(lambda v: v if v > 0 else 0)(x), X)


def test_vectorize_sees_a_new_function():
    doubled = np.vectorize(lambda v: 2 * v)
    compiled = check(lambda x: doubled(x), X)
    doubled = np.vectorize(lambda v: v + v + 1)
    np.testing.assert_array_equal(compiled(X), doubled(X))


def test_piecewise_with_functions():
    check(lambda x: np.piecewise(x, [x < 0, x > 1, x > 9], [np.abs, lambda v: v - v.min(), np.max, 7]), X)
    check(lambda x: np.piecewise(x, x < 0, [lambda v, k: v * k], 3), np.arange(-2, 3))
    check(lambda x: np.piecewise(x, [x < 0, x >= 0], [-1, lambda v: v * v]), 1.5)


def test_comparing_an_array_with_none():
    check(lambda x: (x == None, x != None, x[0, ...] == None), X)  # noqa: E711


def test_assigning_through_flat():
    def fill(a):
        a.flat[:: len(a) + 1] = 9
        a.T.flat[1] = -1

    check(fill, np.zeros((3, 3)))


def test_gradient_of_frequencies_by_their_spacing():
    def energy(d):
        return (np.fft.fftfreq(7, d) ** 2).sum() + (np.fft.rfftfreq(6, d=d) ** 2).sum()

    np.testing.assert_allclose(plait.value_and_grad(energy)(0.5), (energy(0.5), -4 * energy(0.5)))


def test_gradient_of_a_running_difference():
    gradient = plait.grad(lambda a: np.subtract.reduce(a, axis=1).sum())(np.ones((2, 3)))
    np.testing.assert_array_equal(gradient, [[1, -1, -1]] * 2)


def test_negative_powers_of_an_int():
    compiled = None
    for n in (3, 4, 0, -2):
        compiled = check(lambda n: (sum(2**-k for k in range(n)), 10**-n), n, compiled=compiled, rtol=4e-16)


def test_a_change_of_layout_is_a_view_when_an_axis_has_length_one():
    def mark(a):
        np.ascontiguousarray(a.T)[0, 0] = 5
        np.asfortranarray(a)[-1, -1] += 2
        return np.asfortranarray(a).strides if min(a.shape) > 1 else None

    compiled = None
    for shape in [(2, 3), (3, 4), (1, 3), (4, 1), (1, 1), (2, 2)]:
        compiled = check(mark, np.ones(shape), compiled=compiled)
