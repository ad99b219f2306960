"""The Keras models and their data. Nothing here depends on the backend."""

import keras
import numpy as np
from keras import layers

CLASSES, WORDS, LENGTH = 10, 1000, 40


def _classifier():
    return layers.Dense(CLASSES, activation="softmax")


def _tokens(rng, count):
    return rng.integers(1, WORDS, (count, LENGTH), np.int32)


def mlp(rng, count):
    hidden = [layers.Dense(width, activation="relu") for width in (256, 128)]
    return keras.Sequential([keras.Input((784,)), *hidden, _classifier()]), rng.random((count, 784), "f")


def convolutions(rng, count):
    model = keras.Sequential([keras.Input((28, 28, 1))])
    for filters in (16, 32):
        model.add(layers.Conv2D(filters, 3, activation="relu"))
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    model.add(_classifier())
    return model, rng.random((count, 28, 28, 1), "f")


def masked_lstm(rng, count):
    embedding = layers.Embedding(WORDS, 64, mask_zero=True)
    model = keras.Sequential(
        [keras.Input((LENGTH,), dtype="int32"), embedding, layers.LSTM(96), _classifier()]
    )
    tokens = _tokens(rng, count)
    tokens[np.arange(LENGTH) > rng.integers(LENGTH // 2, LENGTH, (count, 1))] = 0
    return model, tokens


def transformer_encoder(rng, count):
    tokens = keras.Input((LENGTH,), dtype="int32")
    x = layers.Embedding(WORDS, 64)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.MultiHeadAttention(4, 16)(x, x)))
        x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(128, activation="gelu")(x)))
    return keras.Model(tokens, _classifier()(layers.GlobalAveragePooling1D()(x))), _tokens(rng, count)


def build(make, count):
    """A compiled model, with `count` samples and their labels."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model, x = make(rng, count)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model, x, rng.integers(0, CLASSES, count)
