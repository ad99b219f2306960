"""Sparse Jacobians and Hessians against the dense ones."""

import numpy as np
import pytest
from scipy import integrate, optimize, sparse, special

import plait
from plait.api.transforms import patterns

X = np.random.default_rng(0).random(12) + 0.5
BAND = np.eye(12) - np.eye(12, k=3)


def stencil(u):
    out = np.zeros_like(u)
    out[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * np.exp(u[1:-1, 1:-1])
    return out


def by_loops(x):
    y, previous = x.copy(), 0.0
    for i in range(len(x)):
        y[i], previous = x[i] * previous, np.sin(x[i])
    return y


def listed(x):
    found = []
    for value in x:
        if value > 1:
            found.append(value**2)
    return np.array(found)


def scattered(x, indices):
    out = np.zeros(len(x))
    np.add.at(out, indices, x[indices[::-1]] * x)
    return out


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def assert_agrees(found, dense, most):
    assert type(found) is sparse.csr_array and found.has_canonical_format
    np.testing.assert_allclose(found.toarray(), dense.reshape(found.shape), rtol=1e-6, atol=1e-14)
    assert found.nnz <= most


@pytest.mark.parametrize(
    ("function", "most"),
    [
        (lambda x: stencil(x.reshape(3, 4)), 10),
        (lambda x: np.concatenate([np.diff(x) ** 2, [x.sum()]]), 34),
        (lambda x: np.roll(x, 1) * np.pad(x, 1)[2:], 24),
        (lambda x: BAND @ special.erfinv(x / 2), 21),
        (lambda x: np.cumsum(x**2), 78),
        (lambda x: np.sort(x) * 1j, 12),
        (lambda x: np.fft.fft(x[:4]).real.astype(np.float32), 16),
        (lambda x: [x[0] * x[1], x[5]], 3),
        (lambda x: np.ones(3), 0),
        (by_loops, 23),
        (listed, 12),
    ],
)
def test_agrees_with_the_dense_jacobian(function, most):
    dense = plait.jacobian(lambda x: np.asarray(function(x)))(X)
    assert_agrees(found := plait.jacobian(function, sparse=True)(X), dense, most)
    assert found.dtype == np.asarray(function(X)).dtype


def test_the_pattern_follows_sizes_indices_and_branches():
    def switching(x, indices):
        return scattered(x, indices) if x[0] > 1 else np.where(x > 1, x[::-1], x**2)

    found, dense, rng = (
        plait.jacobian(switching, sparse=True),
        plait.jacobian(switching),
        np.random.default_rng(1),
    )
    x, indices = X.copy(), np.zeros(12, int)
    for size in (12, 12, 12, 12, 9, 9):
        indices[:] = rng.integers(0, size, 12)
        for first in (0.5, 1.5):
            x[0] = first
            assert_agrees(found(x[:size], indices[:size]), dense(x[:size], indices[:size]), 2 * size)


@pytest.fixture
def passes(monkeypatch):
    """For each pattern that is found, the products that it takes."""
    counts, find = [], patterns.find

    def counting(*given):
        pattern = find(*given)
        counts.append(sum(batch.turns for batch in pattern.batches))
        return pattern

    monkeypatch.setattr(patterns, "find", counting)
    return counts


def test_a_pattern_is_found_once_and_has_few_colours(passes):
    jacobian = plait.jacobian(lambda u: np.maximum(stencil(u), -5.0), sparse=True)
    for level in (0.0, 1.0, 2.0):
        matrix = jacobian(np.full((40, 40), level))
        assert matrix.nnz == 5 * 38**2
        matrix.eliminate_zeros()
    assert len(passes) == 1 and passes[0] <= 8


@pytest.mark.parametrize(
    ("function", "most"),
    [
        (lambda x: np.concatenate([np.diff(x) ** 2, [x @ x], x[0] * x[:9]]), 4),
        (lambda x: np.sum(x.reshape(4, -1) ** 2, axis=1), 2),
        (lambda x: np.cumsum(x**2), 400),
    ],
)
def test_full_rows_go_to_reverse_mode(function, most, passes, monkeypatch):
    monkeypatch.setattr(patterns, "_SMALLEST_STACK", 0)
    x = np.linspace(1, 2, 400)
    dense = plait.jacobian(function)(x)
    assert_agrees(plait.jacobian(function, sparse=True)(x), dense, np.count_nonzero(dense))
    assert passes[0] <= most


def test_rules_in_reverse_mode_and_rules_that_look_at_their_vector():
    def shifted(x):
        return np.roll(x, 1) ** 2

    def unless_zero(x):
        return lambda d: np.roll(2 * x * d, 1) if np.abs(d).max() > 0 else d

    for mode, slope, most in [
        ("reverse", lambda x: lambda g: 2 * x * np.roll(g, -1), 12),
        ("forward", unless_zero, 144),
    ]:
        with plait.scoped_rules():
            plait.derivative(of=shifted, mode=mode)(lambda x: (shifted(x), slope(x)))  # noqa: B023
            assert_agrees(plait.jacobian(shifted, sparse=True)(X), np.roll(np.diag(2 * X), 1, 0), most)


def test_a_hessian():
    assert_agrees(plait.hessian(rosenbrock, sparse=True)(X), plait.hessian(rosenbrock)(X), 34)


def test_scipy_takes_it():
    def rates(t, y):
        return np.diff(y, 2, prepend=0, append=0) - y**3

    slopes, tight = plait.jacobian(rates, "y", sparse=True), {"method": "BDF", "rtol": 1e-8, "atol": 1e-10}
    ours, theirs = (
        integrate.solve_ivp(rates, (0, 1), X, jac=jac, **tight).y[:, -1] for jac in (slopes, None)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    fit = optimize.least_squares(lambda x: x**3 - X, X, jac=plait.jacobian(lambda x: x**3 - X, sparse=True))
    np.testing.assert_allclose(fit.x**3, X, rtol=1e-5)


def test_bad_input():
    with pytest.raises(TypeError, match="real floats"):
        plait.jacobian(np.sin, sparse=True)(X + 1j)
    with pytest.raises(TypeError, match="not of a dict"):
        plait.jacobian(lambda x: {"x": x}, sparse=True)(X)
    with pytest.raises(TypeError, match="one argument"):
        plait.jacobian(np.add, (0, 1), sparse=True)
    with pytest.raises(plait.CompileError, match="has an effect"):
        plait.jacobian(lambda x: x * np.random.rand(), sparse=True)(X)
    with pytest.raises(IndexError):
        plait.jacobian(scattered, sparse=True)(X, np.full(12, 40))
