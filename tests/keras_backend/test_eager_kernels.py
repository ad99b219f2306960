"""Large eager operations on 16-bit floats, and long convolutions, run compiled kernels."""

import numpy as np
import pytest
from keras import layers, ops
from keras_oracle import assert_agree

from keras_plait.src import kernels
from plait import nn

RNG = np.random.default_rng(0)
EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)


@pytest.fixture
def launched(monkeypatch):
    found, compiled = [], kernels._compiled
    monkeypatch.setattr(
        kernels, "_compiled", lambda f, *dtypes: found.append(f.__name__) or compiled(f, *dtypes)
    )
    return found


def test_float16_has_the_values_of_numpy(launched):
    x, wide = EVERY_HALF, RNG.normal(scale=3e4, size=(80, 80)).astype("f")
    with np.errstate(all="ignore"):
        pairs = [
            (ops.cast(x, "float32"), x.astype("f")),
            (ops.cast(wide, "float16"), wide.astype("e")),
            (ops.divide(x, x[70]), x / x[70]),
            (ops.relu(x), np.maximum(x, 0)),
            (layers.Lambda(lambda x: 0.1 * x, dtype="float16", output_shape=(256,))(x), 0.1 * x),
        ]
    for found, wanted in pairs:
        np.testing.assert_array_equal(found, wanted, strict=True)
    assert launched == ["_astype", "_astype", "divide", "maximum", "multiply"]


def test_a_float16_product_is_summed_in_float32(launched):
    x = np.full((2, 8, 4096), 1 / 8, "e")
    assert_agree(ops.matmul(x, np.ones((4096, 16), "e")), np.full((2, 8, 16), 512, "e"), 0)
    assert launched == ["_product"]


def test_small_operations_compile_nothing(launched):
    x = np.ones((2, 3, 4), "e")
    assert layers.LSTM(2, dtype="float16")(x).dtype == layers.Dense(2, dtype="float16")(x).dtype == "float16"
    assert not launched


@pytest.mark.parametrize(
    ("kernel", "strides", "padding"),
    [((200, 4, 3), 1, "same"), ((128, 4, 70), 33, "valid"), ((301, 1, 8), 2, "same")],
)
def test_a_long_kernel(kernel, strides, padding, launched):
    x, kernel = RNG.normal(size=(2, 2003, 4)).astype("f"), RNG.normal(size=kernel).astype("f")
    for x[1, 1000, 2] in (0, np.nan):
        wanted = nn.conv(x, kernel, strides=strides, padding=padding, groups=4 // kernel.shape[1])
        assert_agree(ops.conv(x, kernel, strides, padding), wanted, 1e-4)
    assert "_product" in launched
