"""Smooth functions of lengths have right derivatives where the lengths are zero."""

import itertools
import math

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import norm
from numpy.testing import assert_allclose

import plait

A = np.array([[1.0, 2.0], [0.0, 1.0], [3.0, -1.0]])
AT = np.array([0.5, 0.25])
V, W = np.array([1.0, -2.0]), np.array([0.3, 0.7])


def residual(x):
    return A @ x - A @ AT


def stored_then_squared(x):
    lengths, r = np.empty(3), residual(x)
    for k in range(3):
        lengths[k] = abs(r[k])
    return lengths @ lengths


def summed_in_a_loop(x):
    total = 0.0
    for r in residual(x):
        total += r * r
    return math.cos(math.sqrt(total))


def listed(x):
    lengths = []
    while len(lengths) < 3 and x[0] > 0:
        lengths.append(abs(residual(x)[len(lengths)]))
    return np.sum(np.array(lengths) ** 2) + 0 * np.random.default_rng(0).random() * np.random.rand()


def matern(x):
    n = norm(residual(x))
    return (1 + n) * np.exp(-n)


def changes_its_argument(x):
    x -= AT
    return np.cosh(norm(A @ x))


SMOOTH = [
    (lambda x: norm(residual(x)) ** 2, 2),
    (lambda x: scipy.linalg.norm(residual(x)) ** 2, 2),
    (lambda x: plait.value_and_grad(norm)(residual(x))[0] ** 2, 2),
    (lambda x: plait.jvp(lambda r: np.cos(norm(r)), (residual(x),), (np.ones(3),))[0], -1),
    (lambda x: norm(residual(x)[:, None], "fro") ** 2, 2),
    (lambda x: np.sum(abs(residual(x)) ** 2), 2),
    (lambda x: np.sum(abs(np.fft.fft(residual(x))) ** 2), 6),
    (lambda x: math.hypot(*residual(x)) ** 2, 2),
    (lambda x: np.concatenate([residual(x), -residual(x)]).std() ** 2, 2 / 3),
    (lambda x: np.exp(-((norm(residual(x)) / 2) ** 2)), -0.5),
    (lambda x: np.sum(np.cos(abs(residual(x) * (0.6 + 0.8j)))), -1),
    (lambda x: np.sum((3 * norm(residual(x)[:, None], axis=1)) ** 2), 18),
    (lambda x: np.sqrt(residual(x) @ residual(x)) ** 2, 2),
    (lambda x: np.linalg.solve(np.eye(1) * (1 + (2 * norm(residual(x))) ** 2), np.ones(1))[0], -8),
    (stored_then_squared, 2),
    (summed_in_a_loop, -1),
    (listed, 2),
    (lambda x: plait.checkpoint(norm)(residual(x)) ** 2, 2),
    (lambda x: np.cos(np.sqrt(np.cumsum(residual(x) ** 2))[-1]), -1),
    (matern, -1),
    (changes_its_argument, 1),
]


def forward(function, direction):
    return lambda x: plait.jvp(function, (x.copy(),), (direction,))[1]


def reverse(function, direction):
    return lambda x: plait.grad(function)(x.copy()) @ direction


@pytest.mark.parametrize(("function", "factor"), SMOOTH)
def test_second_derivatives_at_zero_in_every_mode(function, factor):
    modes = itertools.product((forward, reverse), repeat=2)
    seconds = [outer(inner(function, V), W) for inner, outer in modes]
    every = plait.jit(lambda x: ([each(x) for each in seconds], plait.hessian(function)(x.copy())))
    products, hessian = every(AT)
    assert_allclose(hessian, factor * A.T @ A, 1e-12)
    assert_allclose(products, factor * V @ A.T @ A @ W, 1e-12)
    assert plait.check_grad(lambda x: function(x.copy()), AT + 0.1, order=2, modes=("reverse",))


def test_a_true_kink_keeps_its_conventions():
    def f(x):
        return np.sum(abs(x)) + norm(x) + x @ x

    value, slope = plait.jvp(plait.grad(f), (np.zeros(2),), (V,))
    assert (list(value), list(slope)) == ([0, 0], list(2 * V))


DISTANCES = [
    lambda d, scale: np.sqrt(np.sum(d**2, -1)),
    lambda d, scale: (d * d).sum(-1) ** 0.5,
    lambda d, scale: np.sqrt(d[..., 0] * d[..., 0] + np.square(d[..., 1])),
    lambda d, scale: np.sqrt(np.einsum("ijk,ijk->ij", d, d)),
    lambda d, scale: np.sqrt(np.sum(scale * d * d / scale, -1)),
    lambda d, scale: np.sqrt(np.maximum(np.sum(d**2, -1), 0)),
    lambda d, scale: np.sqrt(2 * np.mean(abs(d) ** 2, -1)),
    lambda d, scale: np.array([[np.sqrt(v @ v) for v in row] for row in d]),
    lambda d, scale: np.hypot(d[..., 0], d[..., 1]),
]


@pytest.mark.parametrize("distances", DISTANCES)
def test_a_zero_diagonal_of_distances_has_the_gradient_of_the_norm(distances):
    def energy(distances):
        return lambda x, scale: np.sum(np.exp(-distances(x[:, None] - x, scale)))

    got = plait.grad(energy(distances), (0, 1))(A, AT)
    assert_allclose(got[0], plait.grad(energy(lambda d, _: norm(d, axis=-1)))(A, AT), 1e-12)
    assert_allclose(got[1], 0, atol=1e-14)


def test_a_root_that_crosses_zero_keeps_its_infinite_slope():
    signs = np.array([1.0, -1.0])
    assert plait.grad(np.sqrt)(0.0) == np.inf
    assert list(plait.grad(lambda x: np.sqrt(np.sum(signs * x * x)))(np.ones(2))) == [np.inf, -np.inf]
    assert plait.grad(lambda x: np.sqrt(x) ** 2)(0.0) == 1


def stable_sigmoid(x):
    e = np.exp(-np.abs(x))
    return np.where(x >= 0, 1 / (1 + e), e / (1 + e))


def sigmoid_with_one_division(x):
    e = np.exp(-np.abs(x))
    return np.where(x > 0, 1, e) / (1 + e)


def scalar_sigmoid(v):
    e = math.exp(-abs(v))
    if v >= 0:
        return 1 / (1 + e)
    return e / (1 + e)


def softplus(x):
    tail = np.log1p(np.exp(-abs(x)))
    return np.where(x < 0, tail, x + tail)


@pytest.mark.parametrize(
    ("function", "slope", "curvature"),
    [
        (stable_sigmoid, 0.25, 0),
        (sigmoid_with_one_division, 0.25, 0),
        (softplus, 0.5, 0.25),
        (lambda x: np.where(x > 0, np.sin(x), np.sin(np.minimum(x, 0))), 1, 0),
        (lambda x: np.sign(x) * np.tanh(2 * abs(x)), 2, 0),
        (lambda x: np.sign(x) * np.exp(abs(x)), 0, 0),
        (lambda x: np.where(x > 0, x, 0) + np.log1p(np.exp(-abs(x))), 0.5, 0.25),
        (lambda x: np.array([max(v, 0) + math.log1p(math.exp(-abs(v))) for v in x]), 0.5, 0.25),
        (lambda x: np.array([max(0.0, v) + math.log1p(math.exp(-abs(v))) for v in x]), 0.5, 0.25),
        (lambda x: np.array([scalar_sigmoid(v) for v in x]), 0.25, 0),
        (lambda x: np.copysign(np.tanh(2 * abs(x)), x), 2, 0),
        (lambda x: np.copysign(np.sin(-3 * abs(x)), x), 3, 0),
        (lambda x: np.where(x > 0, x, 0) + abs(x), -1, 0),
        (lambda x: np.where(x > 0, x, 0) + abs(x).sum(), 0, 0),
    ],
)
def test_a_kink_takes_the_side_of_the_choice_around_it(function, slope, curvature):
    def total(x):
        return function(x).sum()

    x = np.array([0.0, -0.0])
    value, gradient = plait.value_and_grad(total)(x)
    assert value == total(x)
    assert_allclose(gradient, slope)
    assert_allclose(plait.hessian(total)(x), curvature * np.eye(2), atol=1e-15)


def doubled(x):
    return 2 * x


@plait.derivative(of=doubled)
def _(x):
    return 2 * x, lambda g: 2 * g


def test_curvature_that_cannot_be_found_is_an_error():
    def second(function):
        return plait.jacobian(plait.grad(function))

    bent = plait.grad(lambda x: plait.grad(lambda y: np.cos(norm(doubled(y))))(x) @ V)
    assert_allclose(bent(W), second(lambda y: np.cos(norm(2 * y)))(W) @ V)
    with pytest.raises(plait.CompileError, match="second derivative is needed"):
        bent(np.zeros(2))
    for function, expected in (
        (lambda y: norm(doubled(y)) ** 2, 8 * V),
        (lambda y: abs(doubled(y)).sum(), 0),
    ):
        assert_allclose(plait.grad(lambda x, f=function: plait.grad(f)(x) @ V)(np.zeros(2)), expected)
