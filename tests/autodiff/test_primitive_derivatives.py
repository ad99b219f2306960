"""Every primitive, and the NumPy functions made of them, against finite differences."""

import numpy as np
import pytest
import scipy.special as special
import slopes
from numpy.testing import assert_allclose
from slopes import normal

import plait
from plait.graph.autodiff import partials
from plait.ir.elementwise import ELEMENTWISE

A, B = normal(3, 4), normal(3, 4, seed=1)
Z, W = A + 1j * B, B[::-1] - 1j * A
REPEATED = np.array([2, 0, 2, -1])

HOLOMORPHIC = "negative conjugate sign absolute sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh"
HOLOMORPHIC += " cosh tanh arcsin arccos arctan arcsinh arccosh arctanh real imag angle square reciprocal"
BINARY = "add subtract multiply divide power maximum minimum fmax fmin"
REAL_BINARY = "remainder fmod floor_divide copysign nextafter hypot arctan2 logaddexp logaddexp2 heaviside"


def check_to_second_order(function, *args):
    plait.check_grad(function, *args, order=2)


def together(names):
    functions = [getattr(np, name, None) or getattr(special, name) for name in names.split()]
    return lambda *args: [function(*args) for function in functions]


def test_every_elementwise_primitive_has_a_rule():
    of_integers = ("bitwise", "invert", "shift", "gcd", "overflows", "equal", "less", "is", "signbit")
    known = {*partials.PARTIALS, *partials._NOT_HOLOMORPHIC, *partials._FLAT, "fma"}  # only fusion makes it
    assert not [name for name in ELEMENTWISE.keys() - known if not any(part in name for part in of_integers)]


def test_real_functions():
    inside = together(HOLOMORPHIC.replace("arccosh", "") + " cbrt floor ceil trunc rint")
    check_to_second_order(inside, np.linspace(0.15, 0.85, 4))
    check_to_second_order(together("arccosh log"), np.array([1.5, 3.0]))
    check_to_second_order(together("absolute cbrt arcsinh erf erfc gammaln expit ndtr"), A[0] * 3)


def test_complex_functions():
    check_to_second_order(together(HOLOMORPHIC), np.array([0.4 + 0.7j, -1.3 + 0.2j, -0.5 - 1.6j, 2 - 1j]))


def test_binary_functions():
    check_to_second_order(together(f"{BINARY} {REAL_BINARY}"), np.abs(A[0]) + 1, B[0])
    check_to_second_order(together(BINARY), Z[0], W[0])


def gathers(x, y):
    return x[:, REPEATED] * y, x[REPEATED[:3], REPEATED[1:]], x.T.reshape(2, 6)[::-1, ::2], x[y.real > 0]


def scatters(x, y):
    x[:, REPEATED] = y * x
    x[REPEATED] += y[0] * x[1]
    x.real[y.real > 0] = 2 * x.real[0, 0]
    return x * x


def at(x, y):
    for ufunc in (np.add, np.subtract, np.multiply, np.divide, np.maximum):
        ufunc.at(x, (slice(None), REPEATED), y)
    return x


def reductions(x, y):
    return x.sum(0) * y.prod(0), x.prod(), x.max(1), np.fmin.reduce(y, None), x.std()


def scans(x, y):
    return np.cumsum(x * y, 1), np.cumprod(x, 0), np.maximum.accumulate(y, 1), np.divide.accumulate(x)


def products(x, y):
    return x @ y.T, x[0] @ y[1], np.stack([x, y]) @ x.T, np.vdot(x, y), x.T @ x


def swapped(x, y):
    for _ in range(3):
        y[1:] = np.sin(x[:-1]) * y[1:] / 2
        x, y = y, x
    return x, y


def listed(x, y):
    rows = [x[0]]
    while len(rows) < 3 + (y[0, 0].real > 0):
        rows.append(np.sin(rows[-1]) * y[1] / 2)
    return np.array(rows)


@pytest.mark.parametrize("function", [gathers, scatters, at, reductions, scans, products, swapped, listed])
def test_structure(function):
    check_to_second_order(function, A, B)
    slopes.check(function, (Z, W))


def test_casts():
    def loss(x):
        return np.sum(x.astype(np.float32) ** 2) + np.sum((x.astype(np.complex64) * 1j).imag.astype("f2"))

    assert_allclose(plait.grad(loss)(A), 2 * A + 1, atol=1e-5)
    assert_allclose(plait.jvp(loss, (A,), (B,))[1], np.sum((2 * A + 1) * B), atol=1e-2)


def both_modes(function, x):
    x = np.array(x)
    forward = [plait.jvp(function, (x,), (unit,))[1] for unit in np.eye(len(x))]
    assert_allclose(plait.grad(function)(x), forward)
    return forward


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (np.max, [1.0, 3, 3], [0, 0.5, 0.5]),
        (np.nanmin, [1.0, np.nan, 1], [0.5, 0, 0.5]),
        (np.prod, [2.0, 0, 3], [0, 6, 0]),
        (np.prod, [2.0, 0, 0], [0, 0, 0]),
        (lambda x: np.cumprod(x).sum(), [2.0, 0, 3], [1, 8, 0]),
        (lambda x: np.maximum(x, 0).sum() + np.abs(x).sum(), [0.0, 1], [0.5, 2]),
        (lambda x: np.sum(x**0 + x**1 + x**2), [0.0, 1], [1, 3]),
        (lambda x: x[0] ** x[1], [0.0, 2], [0, 0]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0).sum(), [0.0, -1, 4], [0, 0, 0.25]),
        (lambda x: np.log(x[x > 0]).sum(), [0.0, -1, 4], [0, 0, 0.25]),
        (lambda x: np.hypot(x[0], x[1]), [0.0, 0], [0, 0]),
        (lambda x: np.logaddexp(x[0], x[1]), [-np.inf, 1], [0, 1]),
        (lambda x: np.logaddexp(x[0], x[1]), [1e17, 1e17], [0.5, 0.5]),
        (lambda x: np.logaddexp(x[0], x[1]), [np.inf, 1], [1, 0]),
        (lambda x: np.arctan2(x[0], x[1]), [1e-200, 1e-200], [5e199, -5e199]),
        (special.logsumexp, [-np.inf, 1, 1], [0, 0.5, 0.5]),
        (lambda x: special.expit(x).sum(), [-800.0, 0, 800], [0, 0.25, 0]),
        (lambda x: special.log_expit(x).sum(), [-800.0, 0, 800], [1, 0.5, 0]),
        (lambda x: special.xlogy(x[0], x[1]), [0.0, np.e], [1, 0]),
        (lambda x: special.xlog1py(x[0], x[1]), [0.0, np.e - 1], [1, 0]),
        (lambda x: np.sinc(x).sum(), [0.0], [0]),
        (lambda x: np.linalg.norm(x) ** 2, [0.0, 0], [0, 0]),
        (np.nanstd, [1.0, np.nan, 3], [-0.5, 0, 0.5]),
    ],
)
def test_ties_zeros_and_extremes(function, x, expected):
    assert_allclose(both_modes(function, x), expected)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (np.prod, [2.0, 0, 0], [[0, 0, 0], [0, 0, 2], [0, 2, 0]]),
        (lambda x: np.sum(np.sin(x) ** 2), [0.0], [[2]]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0).sum(), [-1.0, 0, 1], np.diag([0, 0, -0.25])),
        (lambda x: x[0] ** x[1], [2.0, 0], [[0, 0.5], [0.5, np.log(2) ** 2]]),
        (lambda x: np.sum(np.abs(x * (1 + 1j)) ** 2), [0.5], [[4]]),
        (lambda x: special.expit(x[0]) + special.log_expit(x[0]), [0.0], [[-0.25]]),
        (lambda x: np.logaddexp(x[0], x[1]), [0.0, 0], [[0.25, -0.25], [-0.25, 0.25]]),
        (lambda x: np.sum(x[0] ** np.arange(4)), [0.0], [[2]]),
    ],
)
def test_second_order_at_zeros(function, x, expected):
    assert_allclose(plait.hessian(function)(np.array(x)), expected)


def with_nans(x):
    return np.where(np.eye(*x.shape) > 0, np.nan, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (np.einsum("ij,kj,kl->il", x, y, x), np.einsum("ii->i", x[:3, :3]), np.kron(x, y)),
        lambda x, y: [np.pad(x, 2, mode) for mode in ("constant", "edge", "reflect", "wrap", "symmetric")],
        lambda x, y: (np.roll(x, 2), np.tile(y, 2), np.repeat(x, 2, 0), np.diff(y, 2), np.gradient(x)),
        lambda x, y: (np.interp(x, np.cumsum(y[0] ** 2) - 1, y[1]), np.polyval(x[0], y), np.trapezoid(x, y)),
        lambda x, y: [np.linalg.norm(x, order, 1) for order in (None, 1, 3, np.inf)],
        lambda x, y: [f(with_nans(x), 1) for f in (np.nansum, np.nanmean, np.nanvar, np.nanmax, np.nanprod)],
        lambda x, y: (special.logsumexp(x, 1), special.softmax(x, 0), special.log_softmax(y)),
        lambda x, y: (np.convolve(x[0], y[0]), np.cov(x), np.corrcoef(y), np.average(x, 0, y**2)),
        lambda x, y: (np.cross(x[:, :3], y[:, :3]), np.diag(x[0]), np.tril(y), np.trace(x), np.ptp(y)),
        lambda x, y: (np.bincount([1, 1, 0], x[0, :3]), np.linspace(x[0], y[0], 4), np.clip(x, -1, y)),
        lambda x, y: (np.select([x > 0], [y], x), np.meshgrid(x[0], y[0]), np.r_[x[0], y[0, 0]], np.sinc(x)),
        lambda x, y: (
            np.lib.stride_tricks.sliding_window_view(x, 2, 1),
            np.take_along_axis(x, y.argsort(), 1),
        ),
    ],
)
def test_numpy_functions(function):
    slopes.check(function, (A, B))
