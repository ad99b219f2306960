"""Calls that compiled code would only slow down go straight to Python."""

import colorsys

import numpy as np
import pytest
from python_calls import calls_made
from scipy.spatial import distance

import plait
from plait.dispatch.frames.running import Python

X, Y = np.random.default_rng(0).random((2, 8))
ROWS = np.random.default_rng(1).random((50, 8))


def one_call(x, y):
    return 1 - distance.cosine(x, y)


def calls_in_a_loop(rows, y):
    found = np.zeros(len(rows))
    for k in range(len(rows)):
        found[k] = distance.cosine(rows[k], y)
    return found


@pytest.mark.parametrize(("function", "args"), [(one_call, (X, Y)), (calls_in_a_loop, (ROWS, Y))])
def test_a_function_that_only_calls_a_library_is_not_entered(function, args):
    compiled = plait.jit(function)
    np.testing.assert_array_equal(compiled(*args), function(*args), strict=True)
    assert not calls_made(compiled, *args) and compiled.cache_info() == (1, 1, 0, 0)
    assert calls_made(plait.jit(function, strict=True), *args)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: distance.cosine(x * 2 + 1, x), np.ones(100_000)),
        (lambda x: np.exp(distance.cosine(x, x)), X),
    ],
    ids=["it has work of its own", "its bits might differ"],
)
def test_others_stay_native(function, x):
    assert calls_made(plait.jit(function), x) == ["scipy.spatial.distance.cosine"]


def test_a_fallback_with_nothing_to_compile_skips_the_frames(monkeypatch):
    compiled, runs, run = plait.jit(lambda x: colorsys.rgb_to_hsv(x, 0.5, id(x) * 0)), [], Python.run
    monkeypatch.setattr(Python, "run", lambda *args: runs.append(1) or run(*args))
    monkeypatch.setattr("plait.dispatch.variants.LONGEST_IDLE_SECONDS", 100)
    with pytest.warns(plait.FallbackWarning):
        results = [compiled(0.25) for _ in range(5)]
    assert results == [colorsys.rgb_to_hsv(0.25, 0.5, 0)] * 5
    assert len(runs) == 1 and compiled.cache_info().fallbacks == 5
