"""The rules of SciPy's filters, distances and integrals of samples, against finite differences."""

import numpy as np
import pytest
from scipy import integrate, ndimage, signal
from scipy.spatial import distance
from slopes import check_reverse, normal, slice_of

import plait

LINE, TAPS, IMAGE, KERNEL = normal(17), normal(4), normal(4, 5), normal(2, 3)
B, A = signal.butter(2, 0.3)
SOS = signal.butter(3, 0.3, output="sos")
TIMES = np.cumsum(1 + normal(6) ** 2)
PLACES = 4 * normal(2, 30) + 1


def complex_(*shape):
    return normal(*shape, seed=1) + 1j * normal(*shape, seed=2)


def sections(free):
    return np.concatenate([free[:, :3], np.ones((2, 1)), free[:, 4:]], 1)


CASES = {
    "convolve": (lambda a, b: signal.convolve(a, b, "same"), TAPS, complex_(7)),
    "convolve, direct": (lambda a, b: signal.convolve(a, b, "valid", "direct"), KERNEL, IMAGE),
    "correlate": (lambda a, b: signal.correlate(a, b, "same", "direct"), IMAGE, complex_(2, 3)),
    "fftconvolve": (lambda a, b: signal.fftconvolve(a, b, "valid", axes=1), IMAGE, normal(1, 2)),
    "convolve2d": (lambda a, b, c: signal.convolve2d(a, b, "same", fillvalue=c), IMAGE, KERNEL, 0.3),
    "convolve2d, valid": (lambda a, b: signal.convolve2d(a, b, "valid", "wrap"), KERNEL, IMAGE),
    "correlate2d": (lambda a, b: signal.correlate2d(a, b, "same", "symm"), IMAGE, complex_(2, 3)),
    "lfilter": (lambda b, a, x: signal.lfilter(b, a, x, 0), TAPS, 2 * A, complex_(5, 2)),
    "lfilter, state": (lambda b, a, x, z: signal.lfilter(b, a, x, zi=z), TAPS, 2 * A, normal(2), normal(3)),
    "lfilter_zi": (lambda b, a: signal.lfilter_zi(b, a), TAPS, 2 * A),
    "sosfilt": (lambda s, x, z: signal.sosfilt(sections(s), x, 0, z), SOS, IMAGE, normal(2, 2, 5)),
    "sosfilt_zi": (lambda s: signal.sosfilt_zi(s), SOS),
    "filtfilt": (lambda b, a, x: signal.filtfilt(b, a, x), B, A, LINE),
    "sosfiltfilt": (lambda x: signal.sosfiltfilt(SOS, x, padtype="even"), LINE),
    "savgol": (lambda x, h: signal.savgol_filter(x, 5, 2, 1, h), LINE, 0.5),
    "savgol, even": (lambda x, h: signal.savgol_filter(x, 4, 2, 1, h, 0, "constant", 2.0), IMAGE, 0.5),
    "detrend": (lambda x: signal.detrend(x, bp=[6]), LINE),
    "nd correlate": (lambda x, w: ndimage.correlate(x, w, origin=(-1, 1)), IMAGE, complex_(2, 3)),
    "nd convolve": (lambda x, w, c: ndimage.convolve(x, w, mode="constant", cval=c), IMAGE, KERNEL, 0.4),
    "nd convolve1d": (lambda x, w: ndimage.convolve1d(x, w, 0, mode="mirror", origin=1), KERNEL, normal(8)),
    "uniform": (lambda x: ndimage.uniform_filter(x, (2, 3), mode=["wrap", "nearest"]), IMAGE),
    "gaussian": (lambda x, s: ndimage.gaussian_filter(x, (s, 0), order=(3, 1)), IMAGE, 0.8),
    "gaussian magnitude": (lambda x: ndimage.gaussian_gradient_magnitude(x, 0.7), LINE),
    "sobel": (lambda x: ndimage.sobel(x, 0, mode="constant", cval=1) + ndimage.laplace(x), IMAGE),
    "map_coordinates": (lambda x, p: ndimage.map_coordinates(x, p), IMAGE, PLACES / 3),
    "shift": (lambda x, by: ndimage.shift(x, by, order=2, mode="nearest"), IMAGE, normal(2)),
    "zoom": (lambda x: ndimage.zoom(x, (1.5, 0.6), order=1), IMAGE),
    "spline_filter": (lambda x: ndimage.spline_filter(x), normal(2, 70)),
    "cdist": (lambda a, b: (distance.cdist(a, b), distance.cdist(a, a)), IMAGE, normal(2, 5)),
    "minkowski": (lambda a, p, w: distance.cdist(a, a, "minkowski", p=p, w=w), KERNEL, 2.5, TIMES[:3]),
    "pdist": (lambda a: distance.squareform(distance.pdist(a, "correlation")), IMAGE),
    "squareform": (lambda a: distance.squareform(a, checks=False), normal(3, 3)),
    "trapezoid": (lambda y, x: integrate.trapezoid(y, x, axis=0), normal(6, 2), TIMES),
    "cumulative_trapezoid": (lambda y, h: integrate.cumulative_trapezoid(y, dx=h, initial=0), IMAGE, 0.3),
    "simpson": (lambda y, x: [integrate.simpson(y[:n], x=x[:n]) for n in (2, 5, 6)], normal(6), TIMES),
    "cumulative_simpson": (
        lambda y, x, c: integrate.cumulative_simpson(y, x=x, axis=0, initial=c),
        *(normal(6, 2), TIMES, 0.5),
    ),
}


@pytest.mark.parametrize("name", slice_of(CASES))
def test_gradient(name):
    check_reverse(*CASES[name])


def test_both_modes_to_second_order():
    def chain(a):
        return np.sum(signal.lfilter(B, a, signal.fftconvolve(a, ndimage.spline_filter1d(a))) ** 2)

    assert plait.check_grad(chain, A, order=2)


@pytest.mark.filterwarnings("error")
def test_a_call_that_is_learnt_from_real_arguments():
    """No made-up sections are valid, and the rule makes the call in another way than the program does."""
    check_reverse(lambda x: signal.sosfilt(SOS, x, 0), LINE)


@pytest.mark.parametrize("mode", ["reflect", "wrap", "grid-constant"])
def test_far_past_the_boundary(mode):
    def both(x, weights, places):
        return ndimage.correlate1d(x, weights, mode=mode), ndimage.map_coordinates(x, places, None, 2, mode)

    check_reverse(both, normal(3), LINE, 3 * PLACES[:1])


def test_ties_between_the_nearest_elements():
    check_reverse(lambda x: ndimage.map_coordinates(x, [np.arange(-20, 20) / 2], None, 0, "mirror"), TAPS)


def test_an_empty_signal():
    check_reverse(lambda x, b: (ndimage.correlate1d(x, b), b), normal(0), TAPS)


def test_gradients_of_a_batch():
    gradient = plait.grad(lambda x: np.sum(signal.lfilter(B, A, ndimage.uniform_filter(x)) ** 2))
    np.testing.assert_allclose(plait.vmap(gradient)(IMAGE), [gradient(row) for row in IMAGE])


def test_a_fill_of_nan_leaves_the_other_slopes_alone():
    check_reverse(
        lambda x, p: np.nan_to_num(ndimage.map_coordinates(x, p, order=1, cval=np.nan)), IMAGE, PLACES
    )


def test_errors_are_scipys():
    with pytest.raises(ValueError, match="greater than padlen"):
        plait.grad(lambda x: signal.filtfilt(B, A, x).sum())(TAPS)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: signal.filtfilt(B, A, x, method="gust"),
        lambda x: ndimage.uniform_filter(x, output=np.empty(17, np.float32)),
        lambda x: ndimage.gaussian_laplace(x, 1.0, radius=2),
        lambda x: ndimage.convolve(x[:2], LINE),
        lambda x: distance.pdist(x[:, None], "canberra"),
        lambda x: integrate.simpson(x, x=np.arange(17) // 2),
    ],
)
def test_what_is_not_covered_is_refused(function):
    with pytest.raises(plait.CompileError):
        plait.grad(lambda x: np.sum(function(x)))(LINE)
