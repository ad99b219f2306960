"""What a CPU leaves to its C library."""

import itertools

import emulator
import mpmath
import numpy as np
import pytest

rng = np.random.default_rng(0)


def any_floats(dtype, count):
    values = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    return values[np.isfinite(values)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_huge_angles(name, dtype):
    nearest_to_a_quarter_turn = [6381956970095103 * 2.0**797, 16367173 * 2.0**72][dtype == np.float32]
    angles = np.append(
        any_floats(dtype, 800), dtype([nearest_to_a_quarter_turn, np.finfo(dtype).max, 2**18 + 1])
    )
    compiled = emulator.jit(getattr(np, name))
    with mpmath.workprec(1200):
        for angle, actual in zip(angles.tolist(), compiled(angles)):
            error = abs(getattr(mpmath, name)(angle) - float(actual))
            assert error <= 2 * float(np.spacing(abs(actual))), angle
    assert np.isnan(compiled(dtype([np.inf, -np.inf, np.nan]))).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact(dtype):
    edges = dtype(
        [0, -0.0, 1, -3, np.inf, -np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal]
    )
    pairs = [*itertools.product(edges, edges), *zip(any_floats(dtype, 2000), any_floats(dtype, 2000))]
    a, b = np.array(pairs).T.copy()
    with np.errstate(all="ignore"):
        for ufunc in (np.fmod, np.remainder, np.floor_divide):
            actual, expected = emulator.jit(ufunc)(a, b), ufunc(a, b)
            np.testing.assert_array_equal(actual, expected)
            assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize(
    "function", [np.exp, np.sqrt, np.log, lambda z: z ** (z * 0 + 0.5), lambda z: z**0.25]
)
def test_complex_functions_at_the_edges(function, dtype):
    limits = np.finfo(dtype)
    parts = [0, 1.5, 88.9, 709.9, 1e4, limits.max, limits.smallest_subnormal, limits.tiny, np.inf]
    z = np.array(
        [complex(*x) for x in itertools.product([*parts, *(-float(x) for x in parts), np.nan], repeat=2)]
    )
    with np.errstate(all="ignore"):
        actual, expected = emulator.jit(function)(z.astype(dtype)), function(z.astype(dtype))
        is_usual, size = np.isfinite(expected), np.abs(expected.astype(np.clongdouble))
        assert (np.abs(actual - expected) <= 400 * limits.eps * size + limits.tiny)[is_usual].all()
    for part in (np.real, np.imag):
        is_odd = ~np.isfinite(part(expected))
        np.testing.assert_array_equal(np.abs(part(actual))[is_odd], np.abs(part(expected))[is_odd])
