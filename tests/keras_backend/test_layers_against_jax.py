"""The outputs and gradients of the common layers."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from keras_oracle import assert_agree, check, compiled, on_jax

IMAGES, SEQUENCES = (2, 7, 8, 4), (3, 5, 4)
MASK = np.array([[1, 1, 0, 1, 0], [0, 0, 1, 1, 1], [0, 0, 0, 0, 0]], bool)


def convolutions():
    return {
        "plain": layers.Conv2D(5, 3, activation="relu"),
        "same": layers.Conv2D(4, (2, 3), strides=2, padding="same", groups=2),
        "dilated": layers.Conv2D(3, 3, dilation_rate=2, padding="same", data_format="channels_first"),
        "depthwise": layers.DepthwiseConv2D(3, depth_multiplier=2, strides=2),
        "separable": layers.SeparableConv2D(3, 2, padding="same"),
        "transposed": layers.Conv2DTranspose(3, 3, strides=2, padding="same"),
        "sparse transposed": layers.Conv2DTranspose(2, 2, strides=3, output_padding=1),
        "max": layers.MaxPooling2D(3, 2, "same"),
        "average": layers.AveragePooling2D(3, 2, "same", "channels_first"),
        "batch norm": layers.BatchNormalization(),
    }


def other_ranks():
    volume = layers.Reshape((5, 2, 2, 1))
    return {
        "causal": layers.Conv1D(3, 3, padding="causal", dilation_rate=2),
        "transposed": layers.Conv1DTranspose(3, 4, dilation_rate=2),
        "volume": keras.Sequential([volume, layers.Conv3D(2, 2), layers.MaxPooling3D((2, 1, 1))]),
        "layer norm": layers.LayerNormalization(),
        "group norm": layers.GroupNormalization(2),
        "einsum": layers.EinsumDense("abc,cde->abde", (5, 2, 3), bias_axes="de", activation="gelu"),
        "attention": Attending(),
    }


class Attending(layers.Layer):
    def build(self, shape):
        self.attention = layers.MultiHeadAttention(2, 3)
        self.attention.build(shape, shape)

    def call(self, x):
        return self.attention(x, x, use_causal_mask=True)


def fused_recurrences():
    everything = {"return_sequences": True, "return_state": True}
    return {
        "lstm": layers.LSTM(3, **everything),
        "backwards": layers.LSTM(3, go_backwards=True, activation="softsign", use_bias=False, **everything),
        "zeroed": layers.GRU(3, zero_output_for_mask=True),
        "gru": layers.GRU(3, reset_after=False, **everything),
        "both ways": layers.Bidirectional(layers.GRU(2, return_sequences=True)),
    }


def generic_recurrences():
    return {
        "simple": layers.SimpleRNN(3, return_sequences=True, go_backwards=True),
        "zeroed": layers.LSTM(2, use_cudnn=False, zero_output_for_mask=True, return_sequences=True),
        "stacked": layers.RNN([layers.GRUCell(2), layers.LSTMCell(3)], return_state=True),
    }


def applying(make, options):
    def function(x, weights):
        results, used = {}, 0
        for name, layer in make().items():
            layer.build(x.shape)
            values = []
            for variable in layer.trainable_variables:
                size = int(np.prod(variable.shape))
                values.append(ops.reshape(weights[used : used + size], variable.shape))
                used += size
            fixed = [v.value for v in layer.non_trainable_variables]
            results[name] = layer.stateless_call(values, fixed, x, **options)[0]
        return results

    return function


@pytest.mark.parametrize(
    ("make", "shape", "options"),
    [
        (convolutions, IMAGES, {"training": True}),
        (other_ranks, SEQUENCES, {}),
        (fused_recurrences, SEQUENCES, {"mask": MASK}),
        (generic_recurrences, SEQUENCES, {"mask": MASK}),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_layers(make, shape, options):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=shape).astype("f"), rng.normal(0, 0.4, 1200).astype("f")
    check(applying(make, options), x, weights, tolerance=5e-5)


def test_masked_layers_take_the_fused_path(monkeypatch):
    monkeypatch.setattr(keras.src.backend.rnn, "rnn", None)
    x = np.ones(SEQUENCES, "f")
    for layer in (layers.LSTM(2, dropout=0.1), layers.Bidirectional(layers.LSTM(2, return_sequences=True))):
        layer.build(x.shape)
        np.testing.assert_allclose(compiled(layer)(x, mask=MASK), layer(x, mask=MASK), atol=1e-6)


def test_16_bit_layers_keep_their_dtype():
    def function():
        made = [
            layers.Conv1D(2, 2),
            layers.MaxPooling1D(),
            layers.AveragePooling1D(2),
            layers.GRU(2),
            layers.LSTM(2),
        ]
        for layer in made:
            layer.dtype_policy = "mixed_bfloat16"
            layer.build(SEQUENCES)
            layer.set_weights([np.full(v.shape, 0.25) for v in layer.weights])
        return [layer(np.ones(SEQUENCES, "f")) for layer in made]

    assert_agree(function(), on_jax(function))
