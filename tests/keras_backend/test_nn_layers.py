"""Encodings, normalisation, adaptive pooling, patches and attention, against the JAX backend."""

import numpy as np
import pytest
from keras import ops
from keras_oracle import assert_agree, check, on_jax


def values(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def test_encodings():
    def function(labels):
        return {
            "one_hot": [ops.one_hot(labels, 4, axis) for axis in (-1, 0, 1)],
            "dtypes": [ops.one_hot(labels, 3, dtype=dtype) for dtype in ("bool", "int8", "bfloat16")],
            "of floats": ops.one_hot(ops.cast(labels, "float32") / 2, 3),
            "of a scalar": ops.one_hot(labels[0, 1], 4),
            "multi_hot": [ops.multi_hot(labels, 4), ops.multi_hot(labels[0], 4, dtype="int32")],
        }

    check(function, np.array([[0, 3, 3], [-1, 2, 9]], "int32"), gradient=False)


def test_statistics():
    def function(x, a, b):
        return {
            "moments": [ops.moments(x, [0, 1]), ops.moments(x, -1, keepdims=True)],
            "batch": ops.batch_normalization(x, a, b * b, -1, b, a),
            "batch, first": ops.batch_normalization(x, a[:3], b[:3] * b[:3], 1, epsilon=0.1),
            "layer": ops.layer_normalization(x, a, b),
            "layer, two axes": ops.layer_normalization(x, axis=(1, 2)),
            "rms": ops.rms_normalization(x, a),
            "psnr": ops.psnr(x[0], x[1], 2.0),
        }

    check(function, values(2, 3, 4), values(4), values(5)[1:])


def test_variance_has_the_right_second_derivative():
    slope = ops.grad(lambda x: ops.moments(x, [0])[1])
    assert_agree(ops.grad(lambda x: slope(x)[0])(values(4)), np.float32([3, -1, -1, -1]) / 8)


def test_16_bit_moments_are_summed_in_float32():
    x = np.tile([99, 101], 2000).astype("bfloat16")
    assert_agree(ops.moments(x, [0]), [np.array(100, "bfloat16"), np.array(1, "bfloat16")])
    assert ops.moments(np.float16([-1000, 1000]), [0])[1] == np.finfo("float16").max


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_adaptive_pooling_and_blocks(data_format):
    def function(x):
        cases = [(x, (3, 5)), (x[0], 11), (x[None], 2)]
        return {
            "max": ops.adaptive_max_pool(*cases[0], data_format),
            "average": [ops.adaptive_average_pool(*case, data_format) for case in cases],
            "depth_to_space": ops.depth_to_space(x, 2, data_format),
            "space_to_depth": ops.space_to_depth(x, 2, data_format),
        }

    check(function, values(2, 8, 6, 8))


def test_patches():
    def function(x):
        settings = [(2, 1, 0, 1), ((3, 2), (1, 2), (1, 2), (2, 3))]
        patches = [ops.unfold(x, *setting) for setting in settings]
        return {"unfold": patches, "fold": [ops.fold(y, (5, 6), *s) for y, s in zip(patches, settings)]}

    check(function, values(2, 3, 5, 6))


def test_attention():
    def function(query, key, value, bias, mask):
        attend = ops.dot_product_attention
        return {
            "plain": attend(query[:, :, :2], key, value),
            "grouped": attend(query, key, value, bias=bias, scale=0.3),
            "one key head": attend(query, key[:, :, :1], value[:, :, :1], is_causal=True),
            "masked": attend(query, key, value, mask=mask),
            "masked and causal": attend(query, key, value, mask=ops.logical_not(mask), is_causal=True),
        }

    mask = values(2, 1, 3, 5) > 0
    mask[0, 0, 1] = False
    key, value = values(2, 2, 5, 2, 6)
    check(function, values(2, 3, 4, 6), key, value, values(1, 4, 3, 5), mask)


def test_dtypes():
    def results(x):
        return [
            *ops.moments(x, [0]),
            ops.batch_normalization(x, x[0, 0, 0], x[0, 0, 0], -1),
            ops.batch_normalization(x, np.ones(4, "float32"), np.ones(4, "float32"), -1),
            ops.psnr(x, x, 1.0),
            ops.adaptive_average_pool(x, 3),
            ops.depth_to_space(x, 2),
            ops.ctc_loss(np.ones((4, 1), int), x[0], np.ones(4, int), np.ones(4, int)),
            *ops.ctc_decode(x[0], np.ones(4, int)),
            *([ops.dot_product_attention(x, x, x)] if x.dtype not in ("int32", "float16") else []),
        ]

    def on_shapes(arrays):
        import jax

        return [[str(y.dtype) for y in jax.eval_shape(results, x)] for x in arrays]

    arrays = [np.ones((4, 4, 4, 4), dtype) for dtype in ("int32", "float16", "bfloat16", "float64")]
    assert [[str(y.dtype) for y in results(x)] for x in arrays] == on_jax(on_shapes, arrays)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.one_hot([1], 2, sparse=True), "sparse=True"),
        (lambda x: ops.one_hot([1], -2), "must not be negative"),
        (lambda x: ops.psnr(x, x[0], 1), "must match"),
        (lambda x: ops.adaptive_max_pool(x[0, 0], 1), "1D/2D/3D"),
        (lambda x: ops.adaptive_average_pool(x, (1, 2, 3)), "output_size"),
        (lambda x: ops.unfold(x, 2, stride=0), "stride"),
        (lambda x: ops.fold(x[0], 4, 2), "number of patches"),
        (lambda x: ops.depth_to_space(x, 2), "divisible"),
        (lambda x: ops.space_to_depth(x, 2), "divisible"),
        (lambda x: ops.dot_product_attention(x[0], x[0], x[0]), "only supports 4D"),
        (lambda x: ops.dot_product_attention(x, x, x[:, :2]), "same length"),
        (lambda x: ops.dot_product_attention(x[..., :2], x, x), "same last dimension"),
        (lambda x: ops.dot_product_attention(x[:, :, :2], x, x), "multiple"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(values(1, 3, 3, 3))
