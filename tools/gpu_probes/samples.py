"""Hard inputs, and comparing results bit for bit."""

import itertools

import ml_dtypes
import numpy as np

COUNT = 1 << 20


def edges(dtype):
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([7, 0, 1, 2, limits.max, limits.min, *([-1, -7] if dtype.kind == "i" else [])], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, 1, 0.5, 1.5, 2.5, 3, 300, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    sizes += [2.0**power for power in (31, 32, 63, 64)]
    return np.array([sign * float(size) for size in sizes for sign in (1, -1)]).astype(dtype)


def operands(dtype, arity):
    """Every combination of edge values, then random bit patterns, then numbers of everyday size."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    corners = np.array(list(itertools.product(edges(dtype), repeat=arity)), dtype)
    patterns = rng.integers(0, 256, (COUNT // 2, arity * dtype.itemsize), np.uint8).view(dtype)
    shape = (COUNT // 2 - len(corners), arity)
    everyday = (rng.standard_normal(shape) * 10 ** rng.uniform(-2, 3, shape)).astype(dtype)
    return [np.ascontiguousarray(column) for column in np.concatenate([corners, patterns, everyday]).T]


def difference(actual, expected, inputs):
    """Empty if every bit agrees."""
    bits = f"u{actual.itemsize}"
    differs = actual.view(bits) != expected.view(bits)
    wrong = np.flatnonzero(differs & ~(np.isnan(actual) & np.isnan(expected)))
    if not len(wrong):
        return "only the bits of NaNs differ" if differs.any() else ""
    examples = "; ".join(
        f"({', '.join(str(x[i]) for x in inputs)}) gives {actual[i]!s}, not {expected[i]!s}"
        for i in wrong[:2]
    )
    return f"{len(wrong)} of {len(actual)} differ: {examples}"


def summarise(differences):
    groups = {}
    for name, text in differences.items():
        groups.setdefault(text or "every bit agrees", []).append(name)
    for text, names in groups.items():
        print(f"{', '.join(names)}: {text}")
