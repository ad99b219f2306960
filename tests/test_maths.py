"""The maths functions: accuracy, special values, exact cases, and independence of lanes and targets."""

import ctypes
import dataclasses
import functools
import itertools
import math

import mpmath
import numpy as np
import pytest

import plait
from plait.backends.scalar import maths
from plait.llvm import target
from plait.llvm.builder import F32, F64, I64, PTR, VOID, Module
from plait.runtime import loader

NAMES = sorted(maths.NAMES)
BINARY = {"arctan2", "fmod", "hypot", "nextafter", "power"}
ELEMENTS = {np.float32: F32, np.float64: F64}
MPMATH = {
    "erf": lambda x: mpmath.erf(max(-30, min(x, 30))),
    "erfc": lambda x: mpmath.erfc(max(-30, min(x, 30))),
    "lgamma": lambda x: mpmath.loggamma(x).real,
}
HOST = target.host()
WITHOUT_FMA = dataclasses.replace(HOST, features=HOST.features - {"fma"})
OTHER_TARGETS = [
    target.Target("x86_64-unknown-linux-gnu", "x86-64", frozenset()),
    target.Target("x86_64-unknown-linux-gnu", "haswell", frozenset({"avx2", "fma"})),
    target.Target("x86_64-unknown-linux-gnu", "skylake-avx512", frozenset({"avx512f", "avx512bw", "fma"})),
    target.Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
]

every_name = pytest.mark.parametrize("name", NAMES)
every_dtype = pytest.mark.parametrize("dtype", ELEMENTS)


def add_kernel(module, name, type, machine):
    fn = module.function(f"run.{name}.{type.suffix}", VOID, [I64, PTR, PTR, PTR], exported=True)
    count, out, *inputs = fn.params
    with fn.loop(0, count, type.lanes) as index:
        args = [x.offset(type.scalar, index).load(type) for x in inputs[: 1 + (name in BINARY)]]
        out.offset(type.scalar, index).store(maths.call(name, machine, *args))
    return fn.name


@functools.cache
def kernel(name, dtype, lanes, machine):
    module = Module()
    symbol = add_kernel(module, name, ELEMENTS[dtype].times(lanes), machine)
    library = loader.load(str(module))
    function = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 3)(library[symbol])
    function.library = library
    return function


def run(name, dtype, *args, lanes=16, machine=HOST):
    args = np.broadcast_arrays(*(np.array(arg, dtype, ndmin=1) for arg in args))
    count = len(args[0])
    padded = [np.pad(arg, (0, -count % lanes)) for arg in args]
    out = np.empty_like(padded[0])
    kernel(name, dtype, lanes, machine)(count, out.ctypes.data, padded[0].ctypes.data, padded[-1].ctypes.data)
    return out[:count]


def neighbours(centres, dtype, reach=3):
    centres = np.array(centres, dtype)
    bits = centres.view(f"i{centres.itemsize}")
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).view(dtype).ravel()


def nearest_multiples_of_half_pi(dtype):
    """In each binade to 2**100, the floats that the continued fraction of pi/2 says are hardest to reduce."""
    digits = np.finfo(dtype).nmant + 1
    found = []
    with mpmath.workprec(400):
        for exponent in range(-digits, 100 - digits):
            rest = mpmath.pi / 2 / mpmath.mpf(2) ** exponent
            previous, numerator = 0, 1
            while numerator < 2**digits:
                found.append(math.ldexp(numerator, exponent))
                previous, numerator = numerator, int(rest) * numerator + previous
                rest = 1 / mpmath.frac(rest)
    return found


@functools.cache
def thresholds(dtype):
    info = np.finfo(dtype)
    powers = [
        info.maxexp + 1,
        info.maxexp,
        info.minexp,
        info.minexp - info.nmant,
        info.minexp - info.nmant - 1,
    ]
    centres = [0.5, 0.6, 1, 2, 4, 6, 10, 20, 0.5**0.5, 2**0.5, 2.0**18, 2.0**40, info.tiny]
    centres += powers + [power * math.log(2) for power in powers] + [k * math.pi / 4 for k in range(1, 40)]
    values = np.concatenate(
        [neighbours(centres, dtype), np.array(nearest_multiples_of_half_pi(dtype), dtype)]
    )
    return np.concatenate([values, -values])


@np.errstate(all="ignore")
def samples(name, dtype, count, seed=0):
    """Arguments from the whole range, with `count` from each of several distributions."""
    rng = np.random.default_rng(seed)
    info = np.finfo(dtype)

    def signed(low, high):
        return rng.choice([-1, 1], count) * np.exp2(rng.uniform(low, high, count))

    def spread():
        parts = [signed(info.minexp - info.nmant, info.maxexp), signed(-30, 45), 1 + signed(-info.nmant, 0)]
        parts += [signed(info.minexp - info.nmant, info.minexp + 2), signed(info.maxexp - 2, info.maxexp)]
        parts += [rng.uniform(-limit, limit, count) for limit in (1, 2, 7, 30, 0.85 * info.maxexp)]
        parts += [rng.uniform(-1.2, 1.2, count) * info.maxexp, signed(-info.nmant, 0) - 1]
        return np.concatenate(parts).astype(dtype)

    if name not in BINARY:
        args = [np.concatenate([spread(), thresholds(dtype)])]
    else:
        x = spread()
        seconds = [spread(), rng.permutation(spread())]
        if name == "power":
            # Exponents that put the result anywhere in range, which magnifies any error in the logarithm.
            wide = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, len(x)) / np.log2(abs(x))
            seconds += [wide, np.round(wide), rng.integers(-260, 260, len(x)), rng.integers(-9, 9, len(x))]
        args = [np.tile(x, len(seconds)), np.concatenate(seconds).astype(dtype)]
    keep = np.isfinite(args).all(axis=0)
    if name == "lgamma":
        keep &= (args[0] > 0) | (args[0] != np.round(args[0]))
    return [arg[keep] for arg in args]


@np.errstate(all="ignore")
def true_values(name, args):
    if name == "nextafter":
        return np.nextafter(*args).astype(np.longdouble)
    if name not in MPMATH:
        wide = np.float64 if args[0].dtype == np.float32 else np.longdouble
        return getattr(np, name)(*(arg.astype(wide) for arg in args))
    with mpmath.workprec(80):
        exact = [mpmath.frexp(MPMATH[name](float(x))) for x in args[0]]
        mantissas = [np.longdouble(float(m)) + float(m - float(m)) for m, _ in exact]
    return np.ldexp(mantissas, [max(-5000, min(int(exponent), 5000)) for _, exponent in exact])


@np.errstate(all="ignore")
def ulp_errors(actual, true):
    """Infinity counts as the number that follows the largest float."""
    info = np.finfo(actual.dtype)
    limit = np.ldexp(true.dtype.type(1), info.maxexp)
    actual, true = np.clip(actual.astype(true.dtype), -limit, limit), np.clip(true, -limit, limit)
    exponent = np.frexp(np.clip(abs(true), info.tiny, info.max))[1]
    errors = np.ldexp(abs(actual - true), info.nmant + 1 - exponent)
    return np.where(np.isnan(actual) & np.isnan(true), 0, np.nan_to_num(errors, nan=np.inf))


def assert_accurate(name, dtype, machine):
    if dtype == np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("the reference needs a long double wider than double")
    args = samples(name, dtype, 40 if name in MPMATH else 1000 if name in BINARY else 4000)
    if name in MPMATH:
        args = [args[0][:800]]
    errors = ulp_errors(run(name, dtype, *args, machine=machine), true_values(name, args))
    worst = errors.argmax()
    assert errors[worst] <= 2, f"{name} at {[arg[worst] for arg in args]}"


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


def special_arguments(name, dtype):
    info = np.finfo(dtype)
    values = [0, info.smallest_subnormal, 0.5, 1, 2, 3, 2**info.nmant + 1, info.max, np.inf, np.nan]
    values = np.array(values + [-float(value) for value in values], dtype)
    return list(np.array(list(itertools.product(values, repeat=1 + (name in BINARY)))).T)


@every_dtype
@every_name
def test_within_two_ulp(name, dtype):
    assert_accurate(name, dtype, HOST)


@pytest.mark.skipif(not HOST.is_x86, reason="only x86 can lack fused multiply-add")
@every_name
def test_within_two_ulp_without_fma(name):
    assert_accurate(name, np.float64, WITHOUT_FMA)


@every_dtype
@pytest.mark.parametrize("name", sorted(maths.NAMES - MPMATH.keys()))
@np.errstate(all="ignore")
def test_special_values_match_numpy(name, dtype):
    args = special_arguments(name, dtype)
    actual, expected = run(name, dtype, *args), true_values(name, args).astype(dtype)
    is_special = (expected == 0) | ~np.isfinite(expected) | ~np.isfinite(actual)
    for arg in args:
        is_special |= (arg == 0) | ~np.isfinite(arg)
    assert_same(actual[is_special], expected[is_special])


@every_dtype
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("erf", [0.0, -0.0, 1, -1, np.nan]),
        ("erfc", [1, 1, 0, 2, np.nan]),
        ("lgamma", [np.inf, np.inf, np.inf, np.inf, np.nan]),
    ],
)
def test_special_values_match_c99(name, expected, dtype):
    assert_same(run(name, dtype, [0.0, -0.0, np.inf, -np.inf, np.nan]), np.array(expected, dtype))


@every_dtype
def test_exact_exponentials_and_logarithms(dtype):
    info = np.finfo(dtype)
    k = np.arange(info.minexp - info.nmant, info.maxexp).astype(dtype)
    powers_of_two = np.ldexp(dtype(1), k.astype(int))
    assert_same(run("exp2", dtype, k), powers_of_two)
    assert_same(run("log2", dtype, powers_of_two), k)
    assert_same(run("power", dtype, 2, k), powers_of_two)
    decades = np.arange(math.ceil(np.log10(info.tiny)), math.floor(np.log10(info.max)) + 1)
    assert_same(run("log10", dtype, [float(f"1e{k}") for k in decades]), decades)


@every_dtype
def test_exact_powers(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(x, y, x**y) for x in range(-1000, 1001) for y in range(54) if abs(x**y) <= limit]
    x, y, expected = np.array(cases, dtype).T
    assert_same(run("power", dtype, x, y), expected)
    (x,) = samples("exp", dtype, 4000)
    assert_same(run("power", dtype, x, 1), x)
    assert_same(run("power", dtype, x, 0), np.ones_like(x))


@every_dtype
def test_exact_roots(dtype):
    k = np.arange(1.0, 256)
    assert_same(run("power", dtype, k * k, 0.5), k)
    assert_same(run("cbrt", dtype, -k * k * k), -k)
    assert_same(run("hypot", dtype, k * k - 1, 2 * k), k * k + 1)


@every_dtype
def test_exact_angles(dtype):
    quarter, half, whole = np.array([np.pi / 4, np.pi / 2, np.pi], dtype)
    assert run("arctan", dtype, 1) == run("arctan2", dtype, 3, 3) == quarter
    assert run("arcsin", dtype, 1) == half
    assert run("arccos", dtype, -1) == whole
    assert run("sin", dtype, half) == -run("cos", dtype, whole) == 1


@every_dtype
@every_name
def test_a_lane_depends_on_nothing_else(name, dtype):
    args = [np.concatenate(pair) for pair in zip(samples(name, dtype, 50), special_arguments(name, dtype))]
    order = np.random.default_rng(0).permutation(len(args[0]))
    assert_same(run(name, dtype, *(arg[order] for arg in args)), run(name, dtype, *args, lanes=1)[order])


@every_dtype
@pytest.mark.parametrize("lanes", [2, 4, 8, 32, 64])
@pytest.mark.parametrize("name", ["exp", "sin"])
def test_every_lane_count_agrees(name, lanes, dtype):
    args = samples(name, dtype, 200)
    assert_same(run(name, dtype, *args, lanes=lanes), run(name, dtype, *args))


@pytest.mark.parametrize("machine", OTHER_TARGETS, ids=lambda machine: machine.cpu)
def test_compiles_for_other_targets(machine):
    module = Module()
    for name, element in itertools.product(NAMES, ELEMENTS.values()):
        add_kernel(module, name, element.times(8 * machine.vector_bytes // element.bits), machine)
    words = set(target.assembly(str(module), machine).replace("@", " ").split())
    assert not words & {"fma", "fmaf"}  # LLVM calls these where it has no instruction
    assert ("exp" in words) == (not machine.has_fma)


def test_a_function_is_defined_once_per_module():
    module = Module()
    fn = module.function("twice", F32, [F32])
    fn.ret(maths.call("erf", HOST, maths.call("erf", HOST, fn.params[0])))
    assert len(module.functions) == 2


@every_dtype
@pytest.mark.parametrize("y", [-16, -3, -1.5, -0.5, 1.5, 3, 7.5])
@np.errstate(all="ignore")
def test_constant_powers(y, dtype):
    if dtype == np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("the reference needs a long double wider than double")
    power = plait.jit(lambda x: x**y, strict=True)
    limits = np.finfo(dtype)
    x = (
        np.exp2(np.random.default_rng(0).uniform(-1, 1, 300) * [[2], [limits.maxexp / abs(y) / 2.1]])
        .astype(dtype)
        .ravel()
    )
    assert ulp_errors(power(x), true_values("power", [x, np.full_like(x, y)])).max() <= 2
    special = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan], dtype)
    assert_same(power(special), special**y)
