"""Edge values of every dtype, and an element-by-element comparison in units in the last place."""

import itertools
import linecache

import ml_dtypes
import numpy as np
import pytest

from plait.ir import dtypes

DTYPES = [
    *map(np.dtype, ["?", *(f"{x}{n}" for n in (1, 2, 4, 8) for x in "iu"), "e"]),
    dtypes.bfloat16(),
    *map(np.dtype, "fdFD"),
]
_file_numbers = itertools.count()


def needs_numpy(release):
    return pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < release, reason=f"needs NumPy {release}")


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, 100, limits.max - 1, limits.max]
        return np.array(values + [-1, -2, -7, limits.min + 1, limits.min] * (dtype.kind == "i"), dtype)
    if dtype.kind == "c":
        parts = [0.0, 1.0, -0.5, 2.5, np.inf, np.nan]
        return np.array([complex(x, y) for x in parts for y in parts][:-1], dtype)
    limits = ml_dtypes.finfo(dtype)
    values = [
        0,
        0.3,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        77.7,
        limits.smallest_subnormal,
        limits.tiny,
        limits.max,
        np.inf,
    ]
    return np.array([*map(float, values), *(-float(x) for x in values), np.nan]).astype(dtype)


def all_pairs(first, second):
    return np.repeat(first, len(second)), np.tile(second, len(first))


def function_of(parameters, expressions, **names):
    """A function with source that returns a dict of these expressions by their text."""
    items = "".join(f"        {text!r}: ({text}),\n" for text in expressions)
    source, file = f"def many({parameters}):\n    return {{\n{items}    }}\n", f"<many {next(_file_numbers)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names.update(np=np, bfloat16=ml_dtypes.bfloat16)
    exec(compile(source, file, "exec"), names)
    return names["many"]


def mismatches(actual, expected, ulps=0, signed_zeros=True):
    """Where two arrays of one dtype differ. The parts of a complex number share one scale."""
    if not dtypes.is_inexact(expected.dtype):
        return actual != expected
    limits = ml_dtypes.finfo(expected.dtype)
    with np.errstate(all="ignore"):
        x, y = (z.astype(np.result_type(z.dtype, np.float64)) for z in (actual, expected))
        allowed = ulps * np.maximum(np.abs(y) * float(limits.eps), float(limits.smallest_subnormal))
        same = np.isfinite(y) & (np.abs(x - y) <= allowed)
        equal = [(a == b) | (np.isnan(a) & np.isnan(b)) for a, b in ((x.real, y.real), (x.imag, y.imag))]
    same |= equal[0] & equal[1]
    if signed_zeros and x.dtype.kind == "f":
        same &= (x != 0) | (y != 0) | (np.signbit(x) == np.signbit(y))
    return ~same
