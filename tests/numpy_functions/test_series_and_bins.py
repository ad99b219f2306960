import numpy as np
import pytest
from natively import agree, agree_at_sizes, complexes, floats, ints, rejected

CLOSE = 1e-13


def test_differences():
    def f(a):
        ends = np.diff(a, axis=0, prepend=0, append=a[:1]), np.ediff1d(a, [1, 2], 0)
        return np.diff(a), np.diff(a, 2, 0), np.diff(a > 0), np.diff(a, 0), np.ediff1d(a), ends

    agree_at_sizes(f, lambda n: (floats(n, 3),))


@pytest.mark.parametrize("order", [1, 2])
def test_gradient(order):
    def f(a, x):
        whole = np.gradient(x.astype(int), edge_order=order)
        return np.gradient(a, 0.3, edge_order=order), np.gradient(a, x, axis=0, edge_order=order), whole

    calls = [(floats(n, 3), np.cumsum(abs(floats(n)))) for n in (5, 7, 3, 2, 1)]
    agree(f, *calls, (floats(4, 3), np.arange(4) * 3.0))


def test_trapezoid():
    def f(a, x):
        return np.trapezoid(a), np.trapezoid(a, x, axis=0), np.trapezoid(a, a * a), np.trapezoid(x, dx=0.1)

    agree_at_sizes(f, lambda n: (floats(n, 3), ints(n)), rtol=CLOSE)


@pytest.mark.skipif(not hasattr(np, "cumulative_sum"), reason="new in NumPy 2.1")
def test_cumulative():
    def f(a):
        return np.cumulative_sum(a, axis=0, include_initial=True), np.cumulative_prod(a[:, 0])

    agree_at_sizes(f, lambda n: (ints(n, 3, dtype=np.int8),))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolve_and_correlate(mode):
    def f(a, v):
        return np.convolve(a, v, mode), np.correlate(a, v, mode), np.correlate(v, a, mode)

    lengths = [(20, 4), (7, 3), (4, 9), (4, 4), (1, 1), (3, 0)]
    calls = [(floats(n), floats(m) + 1) for n, m in lengths]
    agree(f, *calls, (floats(5), np.array([np.inf, 1, 2])), rtol=CLOSE)
    agree(f, (complexes(3), ints(2)), rtol=CLOSE)


def test_searchsorted_and_digitize():
    def f(table, x):
        edges = table[:-1]
        searches = np.searchsorted(table, x), table.searchsorted(x, "right"), np.searchsorted(table, 2)
        return searches, np.digitize(x, edges), np.digitize(x, edges[::-1], right=True), np.digitize(3, edges)

    keys = np.array([*range(-1, 11), 2.5, np.nan, np.inf]).reshape(3, 5)
    agree_at_sizes(f, lambda n: (np.append(np.sort(ints(n)), np.nan), keys), sizes=(9, 16, 1, 0, 2))
    agree_at_sizes(np.searchsorted, lambda n: (np.arange(n), ints(4)), sizes=(0, 3, 0))


def test_interp():
    def f(x, xp, fp):
        return np.interp(x, xp, fp), np.interp(x, xp, fp, -1, 9.5), np.interp(0.3, xp, fp)

    x = np.append(floats(20) * 3, [np.nan, np.inf, -np.inf, 0, 1, 2])
    calls = [(x, np.arange(n), floats(n)) for n in (3, 6, 1, 0)]
    agree(f, *calls, (x, np.arange(4), np.array([1, np.inf, np.inf, 0])), (x, np.arange(3), floats(4)))


@pytest.mark.cpu
def test_bincount():
    def f(k, w):
        return np.bincount(k), np.bincount(k, w, 12), np.bincount(k > 3)

    agree(f, *[(ints(n), floats(n)) for n in (9, 30, 1)], (ints(9) - 5, floats(9)), (ints(3), floats(4)))
    agree_at_sizes(lambda k: np.bincount(k, minlength=2), lambda n: (ints(n, dtype=np.uint8),))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
def test_histogram(dtype):
    def f(x, bins):
        return (
            np.histogram(x, bins),
            np.histogram(x, bins, (-0.7, 2.3), weights=x),
            np.histogram(x, [-1, 0, 0, 0.5, 3], density=True),
        )

    on_edges = np.arange(-10, 31) / 10
    values = [(on_edges, 30), (floats(500) * 40, 7), (floats(1), 3), (floats(0), 10), (floats(4), 0)]
    agree(f, *[(x.astype(dtype), bins) for x, bins in values], rtol=1e-6)


def test_histogram_of_nan():
    x = np.array([0.5, np.nan, np.inf, 1])
    agree(lambda x: (np.histogram(x, 2, (0, 1)), np.histogram(x, [0, 1, np.inf])), (x,))


test_bad_arguments = rejected(
    lambda v: np.diff(v[0]),
    lambda v: np.diff(v, -1),
    lambda v: np.gradient(v, 1, 2),
    lambda v: np.gradient(v, v[1:]),
    lambda v: np.convolve(v[None], v),
    lambda v: np.digitize(v, [1, 3, 2]),
    lambda v: np.histogram(v, [1, 3, 2]),
    lambda v: np.histogram(v, 3, (1, 0)),
    lambda v: np.histogram(v / 0),
    lambda v: np.bincount([1, 2**60]),
    arguments=[floats(4)],
)
