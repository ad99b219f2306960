"""`keras.ops`' special functions, segment reductions, rankings and Fourier transforms."""

import functools

import numpy as np
import pytest
from keras import ops
from keras_oracle import assert_agree, check, compiled, on_jax

DTYPES = ("uint8", "int16", "int32", "float16", "bfloat16", "float32", "float64")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def test_special_functions():
    def function(x, positive):
        return {
            **{f.__name__: f(x) for f in (ops.erf, ops.erfc)},
            "erfinv": ops.erfinv(x / 4),
            "rsqrt": ops.rsqrt(positive),
            "lgamma": ops.lgamma(positive),
            "gammainc": ops.gammainc(positive, positive[0] * 2),
            **{f"logsumexp {axis}": ops.logsumexp(x * 50, axis) for axis in (None, -1, (0, 1), ())},
            "kept": ops.logsumexp(x, 0, keepdims=True),
            "cdist": ops.cdist(x[None], positive[:2]),
            "logdet": ops.logdet(x @ x.T + np.eye(3, dtype="f")),
        }

    check(function, normal(3, 4), np.exp(normal(4, 4)), tolerance=1e-4)


@pytest.mark.filterwarnings("error")
def test_infinities_are_silent():
    rows = np.array([[-np.inf, -np.inf], [np.inf, 0], [-np.inf, 1]], "f")
    assert ops.logsumexp(rows, 1).tolist() == [-np.inf, np.inf, 1]
    assert ops.logsumexp(np.zeros(0)) == -np.inf
    assert ops.rsqrt(0) == ops.lgamma(-np.inf) == np.inf


def test_segments_drop_ids_that_are_out_of_range():
    def function(x, ids):
        results = {f.__name__: f(x, ids, 4) for f in (ops.segment_sum, ops.segment_max, ops.segment_min)}
        results = {name: ops.where(ops.isfinite(y), y, ops.sign(y)) for name, y in results.items()}
        return results | {
            "integers": ops.segment_max(ids, ids, 4),
            "constant": ops.segment_sum(np.ones(7), ids, 2),
        }

    ids = np.array([0, 3, -1, 0, 4, 1, 3], "int32")
    check(function, normal(7, 2), ids)
    check(lambda x, ids: ops.segment_prod(x, ids, 4), normal(7, 2), ids, gradient=False)


def test_the_gradient_of_a_segment_product():
    gradient = ops.grad(lambda x: ops.segment_prod(x, np.array([0, 0, 1]), 2))
    assert gradient(np.array([2, 3, 4], "f")).tolist() == [3, 2, 1]


def test_the_number_of_segments_is_inferred():
    args = np.array([1, 2, 3], "f"), np.array([2, 0, 2])
    assert ops.segment_sum(*args).tolist() == compiled(ops.segment_sum)(*args).tolist() == [2, 0, 4]


def test_rankings_with_ties():
    def function(x, long, targets):
        return {
            **{f"top {k}": ops.top_k(x, k) for k in (0, 1, 3, 6)},
            "constant": ops.top_k(np.arange(4.0), 2),
            "selected": ops.top_k(long, 4),
            "unsigned": ops.top_k(ops.cast(ops.abs(x), "uint8"), 2),
            **{f"in top {k}": ops.in_top_k(targets, x, k) for k in (1, 3)},
        }

    check(
        function,
        np.round(normal(4, 6)) + 0,
        np.round(normal(2, 300) * 2) + 0,
        np.array([0, 5, -2, 9], "int32"),
    )


def test_nan_is_the_largest_element_but_the_least_likely_class():
    x = np.arange(200, dtype="f")
    x[[7, 3]] = np.nan
    assert ops.top_k(x, 3)[1].tolist() == ops.top_k(x, 100)[1][:3].tolist() == [3, 7, 199]
    assert ops.in_top_k([1, 0], [[0.1, np.nan, 0.5], [0.3, 0.2, 0.5]], 2).tolist() == [False, True]


def test_fourier_transforms():
    def function(x, y, window):
        return {
            **{f.__name__: f((x, y)) for f in (ops.fft, ops.fft2, ops.ifft2, ops.irfft)},
            **{f"rfft {n}": ops.rfft(x, n) for n in (None, 7, 20)},
            "irfft 9": ops.irfft((x, y), 9),
            "sequences": ops.extract_sequences(x, 5, 3),
            "hann": ops.stft(x, 4, 2, 7),
            "hamming": ops.stft(x, 8, 3, 8, "hamming", center=False),
            "given": ops.stft(x, 6, 2, 8, window),
            "none": ops.stft(x, 6, 2, 8, None),
        }

    check(function, normal(2, 16), normal(16, 2).T, normal(6))


def test_istft():
    def function(x, y):
        return {
            "hann": ops.istft((x, y), 8, 2, 8),
            "short": ops.istft((x, y), 7, 3, 9, 20, "hamming"),
            "none": ops.istft((x, y), 8, 4, 8, window=None, center=False),
        }

    check(function, normal(2, 9, 5), normal(5, 9, 2).T)


def test_istft_undoes_stft_and_pads_to_the_length():
    x = normal(64)
    restored = ops.istft(ops.stft(x, 16, 4, 16), 16, 4, 16, length=80)
    assert restored.shape == (80,)
    assert_agree(restored[:64], x)


def result_dtypes(evaluate):
    import keras

    functions = [ops.erf, ops.erfc, ops.erfinv, ops.rsqrt, ops.lgamma, ops.logsumexp]
    functions += [lambda x: ops.gammainc(x, x), lambda x: ops.cdist(x, x), lambda x: ops.top_k(x, 2)]
    functions += [lambda x: ops.segment_max(x, np.arange(2), 2)]
    return {
        f"{k} {dtype}": [y.dtype.name for y in keras.tree.flatten(evaluate(f, np.ones((2, 2), dtype)))]
        for k, f in enumerate(functions)
        for dtype in DTYPES
    }


def test_dtypes():
    def abstractly(function, x):
        import jax

        return jax.eval_shape(function, x)

    assert result_dtypes(lambda f, x: f(x)) == on_jax(functools.partial(result_dtypes, abstractly))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.fft((x, x, x)), "tuple of two tensors"),
        (lambda x: ops.fft((x, x[1:])), "same shape"),
        (lambda x: ops.fft((x, x.astype("int32"))), "not of type float"),
        (lambda x: ops.stft(x, 8, 2, 4), "must equal or larger"),
        (lambda x: ops.stft(x, 4, 2, 4, "square"), "If a string is passed"),
        (lambda x: ops.stft(x, 4, 2, 4, x), "The shape of `window`"),
        (lambda x: ops.istft((x, x), 4, 2, 4), "at least 2 dimensions"),
        (lambda x: ops.top_k(x, 9), "`k` must be"),
        (lambda x: ops.cdist(x, x), "rank >= 2"),
        (lambda x: ops.cdist(x[None], x[:, None]), "must match"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(normal(8))
