import numpy as np
import pytest
from natively import agree, agree_at_sizes, complexes, floats, ints, rejected

import plait

CLOSE = 1e-13
SPECIAL = np.array([0.0, -0.0, 0.5, -2.5, 1.005, 1234.567, 1e-9, 1e300, np.inf, -np.inf, np.nan])


def with_nans(*shape):
    return np.where(ints(*shape) < 3, np.nan, floats(*shape))


def test_nan_reductions():
    def f(a):
        sums = np.nansum(a), np.nanprod(a, 1), np.nancumsum(a, 0), np.nancumprod(a)
        moments = np.nanmean(a, 0), np.nanvar(a), np.nanstd(a, 1, ddof=2, keepdims=True)
        return sums, moments, np.nanmin(a, 1), np.nanmax(a, 0, initial=0)

    calls = [(with_nans(n, 3),) for n in (5, 9, 1, 0)]
    agree(f, *calls, (np.full((2, 3), np.nan),), (ints(4, 3),), rtol=CLOSE)


def test_nan_positions():
    calls = [(with_nans(n, 9),) for n in (5, 9, 0)]
    agree(lambda a: (np.nanargmax(a, 1), np.nanargmin(a)), *calls, (np.full((2, 9), np.nan),))


def test_nan_to_num():
    def f(x, z):
        copies = np.nan_to_num(x), np.nan_to_num(x.astype("f"), nan=1, neginf=-2), np.nan_to_num(z)
        return copies, np.nan_to_num(x[-1]), np.nan_to_num(3), np.nan_to_num(x, copy=False)

    agree(f, (SPECIAL, np.array([complex(np.nan, np.inf), 1j])))


def test_ptp_and_average():
    def f(a, w):
        weighted = np.average(a, 0, w, True), np.average(a, weights=a * a), np.average(w, weights=w)
        return (
            np.ptp(a),
            np.ptp(a, 1, keepdims=True),
            np.average(a),
            np.average(a, 1, returned=True),
            weighted,
        )

    agree(f, *[(floats(n, 3), ints(n) + 1) for n in (5, 7, 1, 0)], (floats(2, 3), 0 * ints(2)), rtol=CLOSE)


@pytest.mark.parametrize("make", [floats, complexes, ints])
def test_covariances(make):
    def f(a):
        pairs = np.cov(a[0], a[1], bias=True), np.corrcoef(a[0], a[1]), np.corrcoef(a[0])
        return np.cov(a), np.cov(a, rowvar=False, ddof=2), np.cov(a[0]), np.corrcoef(a), pairs

    agree_at_sizes(f, lambda n: (make(n, n + 2),), sizes=(3, 5), rtol=CLOSE)


def test_round():
    def f(x, k):
        whole = np.round(k), np.round(k, -1), np.round(2.675, 2), np.round(x[3])
        return (
            [np.round(x, d) for d in (0, 2, -2, 25)],
            x.astype("f").round(1),
            np.around(k * 0.37j, 1),
            whole,
        )

    agree(f, (SPECIAL, ints(9, high=100)))


def test_classification():
    def f(x, z):
        return np.fix(x), np.isposinf(x), np.isneginf(x), np.isreal(z), np.isreal(x), np.iscomplex(z)

    agree(f, (SPECIAL, np.array([1, 1j])))


def test_angle_and_sinc():
    def f(x, z):
        return np.angle(z), np.angle(x, deg=True), np.sinc(x), np.sinc(0), np.sinc(np.arange(3))

    agree(f, (SPECIAL[:7], complexes(5)), rtol=1e-15)


def test_polyval():
    def f(p, x):
        return np.polyval(p, x), np.polyval(p, 0.3), np.polyval([1, 2, 3], x)

    agree_at_sizes(f, lambda n: (floats(n), floats(4)), sizes=(3, 6, 1))


def test_select():
    def f(x):
        return np.select([x < 0, x[:, :1] < 1], [x, 2], -1), np.select([x > 0], [1]), np.select([True], [1.5])

    agree_at_sizes(f, lambda n: (floats(n, 3, dtype=np.float32),))


def test_closeness():
    def f(x, y):
        each = np.isclose(x[:, None], y), np.isclose(x, y, 0.1, 0, True), np.isclose(x, 0), np.isclose(1, 1.0)
        return each, np.allclose(x, y), np.allclose(x, y, equal_nan=True)

    agree(f, (SPECIAL, SPECIAL * (1 + 1e-6)), (floats(3), floats(3) + 1), (floats(0), floats(0)))


def test_array_equal():
    def f(x, y):
        return np.array_equal(x, y), np.array_equal(x, y, equal_nan=True), np.array_equal(x, y[None])

    pairs = [(SPECIAL, SPECIAL + 0), (floats(3), floats(3)), (np.ones(3), np.ones(1)), (floats(0), floats(2))]
    agree(f, *pairs)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-13), (np.float32, 1e-6)])
def test_scipy_ufuncs(dtype, rtol):
    special = pytest.importorskip("scipy.special")

    def f(x):
        singly = [np.array([g(y) for y in x]) for g in (special.erfc, special.ndtr, special.gammaln)]
        pairs = special.xlogy(x[:, None], x), special.xlog1py(x[:, None], x)
        return special.logit(x), special.log_expit(x), *singly, *pairs

    with np.errstate(over="ignore"):
        x = np.concatenate([SPECIAL, [1, -1, 1e-300, 0.9, 0.3, -20, 800]]).astype(dtype)
    assert plait.explain(f, x).library_calls == []
    for actual, expected in zip(plait.jit(f, strict=True)(x), f(x)):
        np.testing.assert_allclose(actual, expected, rtol=rtol, strict=True)


def test_what_scipy_does_faster_is_left_to_it_unless_differentiated():
    special = pytest.importorskip("scipy.special")

    def f(x):
        return special.gammaln(x).sum()

    x = np.array([0.5, 2.5, 30.0])
    assert len(plait.explain(f, x).library_calls) == 1
    np.testing.assert_allclose(plait.jit(f, strict=True)(x), f(x), rtol=CLOSE)
    np.testing.assert_allclose(plait.grad(f)(x), special.digamma(x), rtol=1e-12)


def test_scipy_reductions():
    special = pytest.importorskip("scipy.special")

    def f(a):
        totals = special.logsumexp(a), special.logsumexp(a, 1), special.logsumexp(a, (0,), keepdims=True)
        return totals, special.softmax(a, 1), special.log_softmax(a, -1), special.softmax(a)

    infinite = np.array([[-np.inf] * 3, [np.inf, 1, 800], [np.nan, 0, 0], [2, 2, -np.inf]])
    agree(f, *[(floats(n, 3) * 500,) for n in (5, 7, 1)], (infinite,), (ints(2, 3),), rtol=CLOSE)
    agree(lambda v: special.logsumexp(v), (np.array([0, -5.0]),), (floats(0),), rtol=CLOSE)


def test_small_results_are_accurate_where_older_releases_of_scipy_are_not():
    special = pytest.importorskip("scipy.special")
    compiled = plait.jit(lambda p, v: (special.logit(p), special.logsumexp(v)), strict=True)
    p = np.float64(0.5 + 1e-9)
    expected = 2 * np.arctanh(2 * p - 1), np.exp(-50)
    np.testing.assert_allclose(compiled(p, np.array([0, -50.0])), expected, rtol=CLOSE)


test_bad_arguments = rejected(
    lambda a: np.nanmean(a, dtype=int),
    lambda a: np.average(a, weights=a[0]),
    lambda a: np.average(a, 0, a[0]),
    lambda a: np.cov(a[None]),
    lambda a: np.cov(a, ddof=0.5),
    lambda a: np.select([a], [a]),
    lambda a: np.select([a > 0], [a, a]),
    lambda a: np.isclose(a, a.T),
    lambda a: np.isposinf(a * 1j),
    arguments=[floats(3, 4)],
)
