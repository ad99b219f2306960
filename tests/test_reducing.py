"""Reductions and running reductions: their options, their errors, their accuracy and their determinism."""

import math

import numpy as np
import pytest
from edges import DTYPES, function_of
from oracle import check

import plait
from plait.ir import dtypes

AXES = [None, 0, 1, -1, (0, 2), (1, 2), ()]


def sample(shape, dtype=float):
    return np.random.default_rng(0).integers(0, 3, shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    names = ["sum", "prod", "max", "min", "any", "all", "argmax", "argmin", "cumsum", "cumprod"]
    texts = [f"x.{name}({axis})" for name in names for axis in (0, None)]
    check(function_of("x", texts), sample((3, 37), dtype))
    tolerance = 8 * dtypes.epsilon(dtype) if dtypes.is_inexact(dtype) else 1e-15
    check(function_of("x", ["x.mean(1)", "x.var(0)", "x.std(0)"]), sample((3, 37), dtype), rtol=tolerance)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "any", "mean", "var"])
def test_every_axis(name):
    texts = [f"np.{name}(x, axis={axis}, keepdims={k % 2 == 0})" for k, axis in enumerate(AXES)]
    function, rtol = function_of("x", texts), 1e-14 * (name == "var")
    compiled = check(function, sample((3, 5, 19)), rtol=rtol)
    check(function, sample((4, 33, 2)).transpose(2, 0, 1)[::-1], rtol=rtol, compiled=compiled)


@pytest.mark.parametrize(
    "text",
    [
        "x.sum(0, np.float32), n.sum(dtype=np.int8), n.mean(dtype=np.float32), x.sum(dtype=int)",
        "n.mean(dtype=int), n.mean(0, dtype=np.int8), (n > 0).sum(dtype=bool)",
        "x.sum(1, initial=5), x.max(0, initial=1), n.min(initial=-1), x.prod(initial=2), n.sum(initial=1.5)",
        "x.sum(where=n > 0), x.max(1, where=n[0] > 1, initial=-1)",
        "x.mean(0, where=n > 0), n.all(where=n > 0)",
        "x.var(1, ddof=1), x.std(ddof=99), x.var(0, where=n > 0), x.std(0, keepdims=True)",
        "x.sum(0, out=x[0]), x.max(1, out=x[:, 1]), x.cumsum(1, out=x), x.argmax(0, out=n[0])",
        "x.mean(0, out=x[1]), n.sum(1, out=x[:, 0]), x.sum(out=x[0, 0, ...])",
        "x.sum(0, out=x[:, 0])",
        "x.argmax(1, keepdims=True), x.argmin(keepdims=True), x.T.argmax(), x[::-1].argmin(0)",
        "x[:0].sum(0), x[:0].prod(), x[:0].mean(0), x[:0].any(), x[:0].all(0), x[:0].max(1), x[:0].cumsum(0)",
        "x[:0].max()",
        "x[:0].argmin(0)",
        "x[x > 9].min()",
        "x[x > 0].min(), x[x > 0].sum(), x[x > 0].mean(), x[x > 0].argmax(), x[x[:, 0] > 0].sum(0)",
        "x.max(where=n > 0)",
        "x.sum(2)",
        "x.sum((0, 0))",
        "x.sum(1.0)",
        "x[0, 0].sum(), x[0, 0].cumsum(), np.max(3), np.sum([1, 2.5]), np.mean(x[0, 0]), x[0, 0].argmax()",
        "(-0.0 * x).sum(), (-0.0 * x).sum(0), (-0.0 * x).cumsum(), (-0.0 * x[:1]).sum(0)",
        "np.add.reduce(x), np.bitwise_xor.reduce(n, None)",
        "np.logical_xor.reduce(n, 1), np.subtract.reduce(x)",
        "np.maximum.accumulate(x, 1), np.subtract.accumulate(n), np.logical_and.accumulate(n > 0, 1)",
        "np.subtract.outer(x[0], n[:, 1]), np.less.outer(x, 1)",
        "np.count_nonzero(x), np.count_nonzero(n, 1, keepdims=True)",
    ],
)
def test_options_and_errors(text):
    rtol = 1e-14 * ("var" in text)
    check(function_of("x, n", [text]), sample((5, 7)), sample((7, 5), np.int32).T, raises=..., rtol=rtol)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nans_and_infinities_wherever_they_are(dtype):
    texts = [f"x.{name}()" for name in ("max", "min", "argmax", "argmin", "sum")] + ["np.fmax.reduce(x)"]
    function, compiled = function_of("x", [*texts, "np.clip(x, 1, 1.5)", "np.maximum(1, x)"]), None
    for special in (np.nan, np.inf):
        for position in (0, 15, 64, 598, 602):
            x = sample(603, dtype) + 1
            x[[position, -1]] = special
            compiled = check(function, x, compiled=compiled)


@pytest.mark.parametrize(("dtype", "ulps"), [("float32", 2), ("float64", 2), ("float16", 1)])
def test_long_sums_are_accurate_and_repeatable(dtype, ulps):
    x = (np.random.default_rng(1).random((1500, 701)) / 32).astype(dtype)
    compiled = plait.jit(
        lambda x: (x.sum(), x.T.sum(), x[:, ::2].sum(), x.sum(1)[3], x.sum(0)[3]), strict=True
    )
    first = compiled(x)
    parts = x, x, x[:, ::2], x[3], x[:, 3]
    # NumPy adds down a column one row after another, which loses more.
    for total, part, slack in zip(first, parts, (1, 1, 1, 1, 5)):
        exact = math.fsum(part.ravel().tolist())
        assert abs(float(total) - exact) <= slack * ulps * np.finfo(dtype).eps * exact
    assert all(compiled(x) == first for _ in range(5))


def test_big_total_of_an_array_whose_sizes_vary():
    function, compiled = function_of("x", ["x.ravel().sum()", "x.ravel().max()"]), None
    for shape in [(3, 6, 3), (3, 3, 5), (2, 7, 2), (70, 60, 50)]:
        compiled = check(function, np.asfortranarray(sample(shape, np.float32)), compiled=compiled)


def centre(v):
    share = v / v.max()
    v -= v.max()
    v[0] = v.sum()
    return share


def test_reduction_of_the_array_being_written():
    check(centre, np.arange(1.0, 200))


def test_a_very_long_single_precision_sum_does_not_drift():
    tenths = np.full((5_000_000, 2), 0.1, np.float32)
    totals = plait.jit(lambda A: A.T.copy().sum(axis=1), strict=True)(tenths)
    assert totals.dtype == np.float32
    np.testing.assert_allclose(totals, tenths.sum(0, np.float64), rtol=3e-7)  # NumPy 2.0's own sum drifts
