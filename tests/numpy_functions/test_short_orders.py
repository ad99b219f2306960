"""Sorts, medians and quantiles of short vectors in loops make no library call."""

import numpy as np
import pytest
from oracle import check

import plait

RNG = np.random.default_rng(0)
FUNCTIONS = {
    "sort": np.sort,
    "argsort": lambda x: x.argsort(kind="stable"),
    "median": np.median,
    "percentile": lambda x: np.percentile(x, 30),
    "extremes": lambda x: np.quantile(x, 0.0) + np.percentile(x, 100, axis=0),
}


def on_rows(function):
    return lambda rows: [function(rows[k]) for k in range(len(rows))]


def samples(length):
    values = np.array([np.nan, np.inf, -np.inf, 1e308, 1.5e308, -3, 0, 1, 1, 2, *RNG.normal(size=length)])
    return np.vstack([RNG.choice(values, (60, length)), RNG.normal(size=(20, length))])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_they_agree_with_numpy(name):
    function, compiled = on_rows(FUNCTIONS[name]), None
    for length in (1, 2, 5, 8, 32, 33):
        compiled = check(function, samples(length), rtol=1e-15, compiled=compiled)
    assert not plait.explain(function, samples(5)).library_calls


@pytest.mark.parametrize("dtype", ["f4", "i1", "u8"])
@pytest.mark.parametrize("name", ["sort", "argsort", "median"])
def test_dtypes(name, dtype):
    check(on_rows(FUNCTIONS[name]), RNG.integers(100, 128, (20, 6)).astype(dtype))


def test_windows_and_fractions_known_at_run_time():
    def smoothed(image, q):
        windows = (image[k : k + 3, :3] for k in range(len(image) - 2))
        return [np.median(x) + np.quantile(x, q) for x in windows]

    compiled = check(smoothed, image := RNG.random((20, 5)), 0.7, rtol=1e-15)
    for q in (1.5, np.nan):
        check(smoothed, image, q, raises=ValueError, compiled=compiled)


def test_the_derivative_of_a_median_in_a_loop():
    rows = RNG.random((20, 5))
    slopes = plait.grad(lambda x: sum(on_rows(np.median)(x)))(rows)
    np.testing.assert_array_equal(slopes, rows == np.median(rows, 1, keepdims=True))


@pytest.mark.cpu
def test_outside_loops_only_the_sort_is_left_to_numpy():
    def summary(x):
        return np.median(x), np.quantile(x, 0.3, 0), np.percentile(x, [0, 2.5, 50, 100])

    compiled = None
    for length in (1, 2, 501, 3000):
        for row in samples(length)[-21:-19]:
            compiled = check(summary, row, compiled=compiled)
    assert {x.description for x in plait.explain(summary, np.ones(100)).library_calls} == {"numpy.sort"}
