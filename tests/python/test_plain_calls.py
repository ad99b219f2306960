"""Calls that compiled code would only slow down go straight to Python."""

import colorsys
import itertools
import math
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from python_calls import calls_made
from scipy.spatial import distance

import plait
from plait.capture.core.mirrors import ListMirror
from plait.dispatch.exactness import is_exact
from plait.dispatch.frames import savings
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
    monkeypatch.setattr("plait.dispatch.racing.LONGEST_IDLE_SECONDS", 100)
    with pytest.warns(plait.FallbackWarning):
        results = [compiled(0.25) for _ in range(5)]
    assert results == [colorsys.rgb_to_hsv(0.25, 0.5, 0)] * 5
    assert len(runs) == 1 and compiled.cache_info().fallbacks == 5


def test_a_piece_whose_loop_only_calls_a_library_is_not_entered():
    def distances(rows, y, count):
        total = float(id(rows) * 0)
        for k in range(int(count)):
            total += distance.cosine(rows[k], y)
        return total

    compiled = plait.jit(distances)
    with pytest.warns(plait.FallbackWarning):
        assert compiled(ROWS, Y, 50.0) == distances(ROWS, Y, 50.0)
    assert not calls_made(compiled, ROWS, Y, 50.0)


def doubled_in_place(items, count):
    for k in range(int(count)):
        items[k] = items[k] * 2 + 1


def doubled_in_a_frame(items, count):
    id(items)
    doubled_in_place(items, count)


def cubed_in_place(items, count):
    for k in range(int(count)):
        items[k] = items[k] ** 3


def cubed_in_a_frame(items, count):
    id(items)
    cubed_in_place(items, count)


class Clock:
    """By it, native code takes 0.1 ms, and a plain call as long as `plain` says."""

    def __init__(self, monkeypatch, compiled, plain):
        self.now, self.compiled, self.plain, self.ways = 0.0, compiled, plain, ""
        compiled([0.5, 1.25, 3.0], 3.0)
        monkeypatch.setattr("plait.dispatch.racing.perf_counter", lambda: self.now)

    def call(self, times):
        def note(frame, event, _):
            if event == "return" and frame.f_code is ListMirror.update.__code__:
                self.now, self.ways = self.now + 1e-4, self.ways + "n"
            elif event == "return" and frame.f_code in (doubled_in_place.__code__, cubed_in_place.__code__):
                self.now, self.ways = self.now + self.plain, self.ways + "p"

        self.ways, compiled = "", self.compiled
        for _ in range(times):
            got, expected = [0.5, 1.25, 3.0], [0.5, 1.25, 3.0]
            compiled.function(expected, 3.0)
            sys.setprofile(note)
            try:
                compiled(got, 3.0)
            finally:
                sys.setprofile(None)
            assert got == expected
        return self.ways


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("function", [doubled_in_place, doubled_in_a_frame])
class TestRaces:
    def test_python_takes_over_until_its_calls_grow(self, function, monkeypatch):
        clock = Clock(monkeypatch, plait.jit(function), 1e-8)
        assert clock.call(30) == "n" * 15 + "pnpnpnp" + "p" * 8
        clock.plain = 1e-3
        assert clock.call(30) == "p" + "n" * 16 + "p" + "n" * 12

    def test_a_close_race_is_run_to_its_end(self, function, monkeypatch):
        ways = Clock(monkeypatch, plait.jit(function), 1.5e-4).call(30)
        assert ways == "n" * 15 + "pnpnpnp" + "n" * 8


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize(
    ("function", "strict"), [(cubed_in_place, False), (cubed_in_a_frame, False), (doubled_in_place, True)]
)
def test_inexact_and_strict_functions_are_not_raced(function, strict, monkeypatch):
    assert Clock(monkeypatch, plait.jit(function, strict=strict), 1e-6).call(30) == "n" * 30


def in_a_loop(function):
    def looped(a):
        found = np.zeros(40)
        for k in range(40):
            found[k] = np.ravel(function(a + k))[-1]
        return found

    return looped


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a: np.sqrt(abs(a * 3 - 1)) / 7, True),
        (lambda a: float(a[0, 0]) / 3 + math.floor(a[0, 1]), True),
        (lambda a: float(a[0, 0]) ** 2, False),
        (lambda a: a**3, False),
        (np.sum, False),
        (np.max, False),
        (np.linalg.det, False),
        (scipy.linalg.det, False),
        (scipy.linalg.inv, False),
        (lambda a: scipy.linalg.solve_triangular(a, a[0]), False),
        (lambda a: scipy.linalg.cho_solve((a, False), a[0]), False),
        (lambda a: scipy.stats.uniform.cdf(a[0, 0], 0.1, 70), False),
        (lambda a: scipy.stats.uniform(0.1, 70).cdf(a[0, 0]), False),
        (lambda a: np.polyval(a[0], a[1, 1]), False),
    ],
)
def test_what_counts_as_exact(function, expected, monkeypatch):
    verdicts = []
    monkeypatch.setattr(savings, "may_lose", lambda captured: verdicts.append(is_exact(captured.graph)))
    monkeypatch.setattr(savings, "is_better_left_to_python", lambda captured: False)
    plait.jit(in_a_loop(function))(np.array([[4.0, 1.0], [1.5, 3.0]]))
    assert verdicts[-1] == expected


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize(("seconds", "is_raced"), [(0.002, True), (0.02, False)])
def test_a_long_call_is_raced_if_it_only_goes_to_and_fro(seconds, is_raced, monkeypatch):
    def ticking(count):
        total = 0
        for k in range(int(count)):
            total = (total * 3 + k) % 1001
            if total != 5:
                id(k)
        return total

    monkeypatch.setattr("plait.dispatch.racing.perf_counter", itertools.count(0, seconds).__next__)
    compiled, entries = plait.jit(ticking), []
    for _ in range(4):
        assert compiled(1000.0) == ticking(1000.0)
        entries.append(compiled._pythons[None].entries)
    assert entries[2] >= entries[1] + 900 and (entries[3] == entries[2]) == is_raced
