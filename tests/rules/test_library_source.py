"""Derivatives of SciPy's functions that have no rule, found through their source, and of those they reach."""

import numpy as np
import pytest
import slopes
from scipy import fftpack, interpolate, ndimage, signal, special, stats
from scipy.spatial import distance
from slopes import normal

import plait

X, Y, M = normal(12), normal(12, seed=1), normal(5, 6, seed=2)
GRID = np.linspace(0, 3, 12)
SMOOTH = interpolate.UnivariateSpline(GRID, Y, s=4.0, ext="const")


def spectra(x, rate):
    folded = signal.welch(x, rate, nperseg=5, nfft=8)
    return folded, signal.csd(x + 1j * Y, x[:9], window=np.hamming(6), detrend="linear", scaling="spectrum")


def splines(x, y):
    fitted = interpolate.UnivariateSpline(GRID, y, k=2, s=0)
    by_tuple = interpolate.splev(2 * x, interpolate.splrep(GRID, y), der=1, ext=1)
    return by_tuple, fitted.derivative()(x), fitted.integral(-1.0, x[0] ** 2), SMOOTH(3 * x)


def filled(x):
    y, z = 2 * x, np.empty(12)
    special.expit(y, out=y)
    ndimage.correlate1d(y, [1.0, 3.0], -1, z)
    return y, z


CASES = {
    "formulae": (lambda x: (signal.hilbert(x), signal.resample(x, 7), stats.zscore(x)), X),
    "statistics": (lambda m: (stats.skew(m, axis=1, keepdims=True), stats.gmean(m * m, None)), M),
    "results": (lambda x: (*(fit := stats.linregress(x, Y))[:2], fit.intercept_stderr), X),
    "distributions": (lambda x, a: (stats.lomax.pdf(x, a), stats.yulesimon.logpmf(2, a + x * x)), X, 1.5),
    "spectra": (spectra, X, 2.0),
    "rates": (lambda x, h: (signal.resample_poly(x, 4, 6), signal.upfirdn(h, M, 3, 2, 0)), X, Y[:4]),
    "splines": (splines, X, Y),
    "ranks": (lambda m: ndimage.rank_filter(m, 1, footprint=np.tri(2, 3), origin=(0, 1), mode="wrap"), M),
    "morphology": (lambda m: ndimage.grey_dilation(m, footprint=np.tri(2, 3), origin=(0, 1)), M),
    "destinations": (filled, X),
    "rotation": (lambda m, angle: ndimage.rotate(m, angle, order=1, mode="nearest"), M, 25.0),
    "divergence": (lambda x: distance.jensenshannon(x * x, Y * Y, 2), X),
    "fftpack": (lambda m: (fftpack.idct(m, 3), fftpack.ifft2(m)), M),
}


@pytest.mark.parametrize("name", CASES)
def test_slopes(name):
    slopes.check_reverse(*CASES[name])


def test_equal_elements_share_the_slope_of_a_rank_filter():
    gradient = plait.grad(lambda x: ndimage.maximum_filter(x, 3)[1])(np.array([2.0, 1.0, 2.0]))
    assert list(gradient) == [0.5, 0, 0.5]


def test_a_statistic_of_a_sample_with_a_nan_raises():
    with pytest.raises(plait.CompileError, match="NaN"):
        plait.grad(lambda x: stats.sem(x, nan_policy="omit"))(np.append(X, np.nan))


def test_a_smoothing_spline_has_no_derivative_by_its_data():
    with pytest.raises(plait.CompileError, match="differentiated path"):
        plait.grad(lambda y: interpolate.splev(1.0, interpolate.splrep(GRID, y, s=4.0)))(Y)


def test_source_that_cannot_be_followed_leaves_the_error_at_the_users_call():
    with pytest.raises(plait.CompileError, match=r"`scipy\.ndimage\.fourier_shift` is on the diff"):
        plait.grad(lambda x: ndimage.fourier_shift(x, 0.5).real.sum())(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda c: stats.yeojohnson(X, c).sum(),
        lambda c: stats.genextreme.logpdf(X / 9, c).sum(),
        lambda c: stats.pmean(X * X, c),
    ],
)
def test_a_special_case_in_the_source_is_refused_at_its_own_point_only(function):
    gradient = plait.grad(function)
    assert gradient(0.1) == pytest.approx((function(0.1 + 1e-6) - function(0.1 - 1e-6)) / 2e-6, rel=1e-5)
    with pytest.raises(plait.CompileError, match="special case"):
        gradient(0.0)


def test_one_of_scipys_results_can_be_given_out():
    def slope(x):
        return (fit := stats.linregress(x, Y)).slope, fit

    fit, expected = plait.grad(slope, has_aux=True)(X)[1], slope(X)[1]
    assert type(fit) is type(expected)
    assert (*fit, fit.intercept_stderr) == pytest.approx((*expected, expected.intercept_stderr))
