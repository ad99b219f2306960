"""Layers that are called eagerly, each with the shape of its input."""

import keras
import numpy as np
from keras import layers

_STACKS = {
    "dense_block": lambda: (
        (256, 512),
        [layers.Dense(1024, activation="gelu"), layers.Dense(512), layers.LayerNormalization()],
    ),
    "convolution_block": lambda: (
        (8, 32, 32, 32),
        [layers.Conv2D(64, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()],
    ),
    "recurrence": lambda: ((32, 32, 64), [layers.LSTM(64, recurrent_initializer="glorot_uniform")]),
    "spectrogram": lambda: ((8, 16000, 1), [layers.STFTSpectrogram(frame_length=1024, frame_step=256)]),
    "long_filter": lambda: ((4, 16000, 8), [layers.Conv1D(8, 128)]),
}


def call_of(name, dtype):
    keras.config.set_dtype_policy(dtype)
    shape, stack = _STACKS[name]()
    model = keras.Sequential(stack)
    x = keras.ops.convert_to_tensor(np.random.default_rng(0).standard_normal(shape).astype(dtype))
    return lambda: keras.ops.convert_to_numpy(model(x))
