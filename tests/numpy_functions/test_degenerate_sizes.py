"""Lengths of 0 and 1, huge lengths and odd outputs, at which NumPy takes another path."""

import sys

import numpy as np
import pytest
from generated_calls import disagreement
from natively import agree, complexes, floats, ints
from oracle import check

import plait


def spoiled(y):
    y.ravel()[:1] = 7
    return y


def test_a_stretched_axis_has_no_say_in_the_order_whatever_was_called_before():
    calls = [
        (np.asfortranarray(floats(rows, columns)), floats(width))
        for rows, columns, width in ((3, 4, 4), (2, 5, 1), (4, 3, 3), (4, 1, 3), (3, 2, 2))
    ]
    agree(lambda x, y: spoiled(x + y), *calls)


@pytest.mark.parametrize(
    ("expression", "operands"),
    [
        ("a * v", {"a": floats(2, 4, 6)[:1, :, ::2].transpose(1, 2, 0), "v": floats(2)}),
        ("np.einsum('ij,jk->ki', A, C)", {"A": floats(4, 1), "C": floats(1, 2)}),
        ("np.einsum('ijk,ilk->ijl', a, a, optimize=True)", {"a": floats(2, 3, 1)}),
        ("np.trapezoid(a)", {"a": floats(2, 4, 3).T[..., :1]}),
        ("np.round(a, 1)", {"a": floats(3, 2, 1).transpose(1, 2, 0)}),
        ("np.stack(a, 1)", {"a": floats(3, 1, 2).T}),
        ("np.concatenate([A.T, A.T])", {"A": floats(3, 1)}),
        ("np.array(A, float, order='A')", {"A": ints(6, 2)[::2].T}),
        ("np.isclose(0.5, A)", {"A": np.broadcast_to(ints(4), (2, 4))}),
        ("np.cov(A)", {"A": complexes(0, 2)}),
        ("np.corrcoef(A, v, rowvar=False)", {"A": floats(3, 0), "v": floats(2)}),
    ],
)
@pytest.mark.parametrize("sizes", ["fixed", "varying apart"])
def test_layouts_and_dtypes_at_lengths_of_0_and_1(expression, operands, sizes):
    assert disagreement(expression, operands, sizes) is None


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_huge_pad_is_too_big_or_needs_too_much_memory():
    compiled = plait.jit(lambda x, n: np.pad(x, (1, n))[:2], strict=True)
    for n, kind in ((2**62, MemoryError), (sys.maxsize - 3, MemoryError), (sys.maxsize - 2, ValueError)) * 2:
        for function in (compiled.function, compiled):
            with pytest.raises(kind):
                function(np.ones(2, np.int8), n)
    with pytest.raises(ValueError, match="too big"):
        compiled(np.ones(2), 2**62)


def test_a_float_has_an_axis_to_skip_nans_along_and_an_int_has_none():
    def moments(x):
        return np.nanmean(x, -1), np.nanvar(x, 0), np.nanstd(x, 0, keepdims=True)

    agree(moments, (np.array(2.5),), (np.array(2),), (-1.0,))


@pytest.mark.parametrize("moment", [np.mean, np.var, np.std])
@pytest.mark.parametrize(("narrow", "wide"), [(np.float16, np.float32), (np.float32, np.float64)])
def test_a_moment_is_summed_in_a_wider_output(moment, narrow, wide):
    x, out = np.array([[1, 2], [2, 5], [4, 8]], narrow), np.zeros(2, wide)
    check(lambda x, out: moment(x, 0, out=out), x, out, rtol=4 * np.finfo(wide).eps)


def test_a_python_float_is_copied_unsafely_as_an_array_is():
    agree(
        lambda x, s: np.copyto(x, s, "unsafe"), *((ints(2, dtype=np.int8), s) for s in (2.5, 300.0, -200.5))
    )


def test_integer_weights_between_given_edges_are_summed_exactly():
    x, edges, weights = np.array([0.5, 0.6, 1.5]), np.arange(3.0), np.array([2**60, 1, 3])
    agree(lambda x, edges, weights: np.histogram(x, edges, weights=weights), (x, edges, weights))
