"""Operations that vectors do in another way than scalars, or than the C library."""

import itertools

import numpy as np
import pytest
from oracle import check

import plait


def integers(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    near = [sign * 2**k + step for k in range(info.bits + 1) for step in (-1, 0, 1) for sign in (1, -1)]
    drawn = rng.integers(info.min, info.max, 100, dtype) >> rng.integers(info.bits, size=100).astype(dtype)
    return np.unique(np.r_[np.array([x for x in near if info.min <= x <= info.max], dtype), drawn])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
@np.errstate(all="ignore")
def test_integer_division(dtype):
    values = integers(np.dtype(dtype))
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    multiples = a // b * b
    a, b = np.r_[a, multiples, multiples - 1, multiples + 1], np.tile(b, 4)
    check(lambda a, b: (np.divmod(a, b), np.fmod(a, b), a // 7), a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_float_remainders_are_exact(dtype):
    rng = np.random.default_rng(0)
    b = rng.normal(size=3000).astype(dtype)
    a = b * np.exp2(rng.uniform(0, np.finfo(dtype).nmant + 3, 3000)).round().astype(dtype)
    check(lambda a, b: (np.fmod(a, b), np.divmod(a, b)), np.r_[a, np.nextafter(a, 0)], np.r_[b, b])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@np.errstate(all="ignore")
def test_complex_functions_in_each_part(dtype):
    functions = (np.sqrt, np.log, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh)
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    edges = [0.0, -0.0, 1, -2, 1e-12, 39, -100, 1000, info.smallest_subnormal, info.max, np.inf, np.nan]
    drawn = rng.normal(size=(500, 2)) * np.exp2(rng.uniform(-20, 5, (500, 2)))
    angles = rng.uniform(-4, 4, 200)
    pairs = np.r_[list(itertools.product(edges, edges)), drawn, np.c_[np.cos(angles), np.sin(angles)]]
    z = pairs.astype(info.dtype).view(dtype).ravel()
    for function, actual in zip(functions, plait.jit(lambda z: [f(z) for f in functions], strict=True)(z)):
        parts, expected = actual.view(info.dtype), function(z).view(info.dtype)
        np.testing.assert_allclose(parts, expected, 8 * info.eps, max(info.eps**2, info.tiny), True, function)
        assert (np.signbit(parts) == np.signbit(expected))[abs(expected) < np.inf].all(), function


@np.errstate(all="ignore")
def test_complex_powers():
    rng = np.random.default_rng(0)
    z = np.r_[rng.normal(size=40).view(complex), 0, -1, 1e300, np.inf]
    check(lambda z, n: z[:, None] ** n, z, np.r_[-99, -7:8, 99] + 0j)
    check(lambda z, w: z[:, None] ** w, z, np.array([0.5, -2.5, 1j, 100, 3, 1 - 2j]), rtol=1e-13)
