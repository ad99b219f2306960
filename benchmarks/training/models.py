"""The Keras models and their data. Nothing here depends on the backend."""

import math

import keras
import numpy as np
from keras import layers

CLASSES, WORDS, LENGTH, PIXELS = 10, 1000, 64, 96


def _classifier():
    return layers.Dense(CLASSES, activation="softmax")


def _tokens(rng, count):
    return rng.integers(1, WORDS, (count, LENGTH), np.int32)


def _application(make):
    def with_images(rng, count):
        model = make(weights=None, input_shape=(PIXELS, PIXELS, 3), classes=CLASSES)
        return model, 255 * rng.random((count, PIXELS, PIXELS, 3), "f")

    return with_images


resnet50 = _application(keras.applications.ResNet50)
mobilenet_v2 = _application(keras.applications.MobileNetV2)
efficientnet_b0 = _application(keras.applications.EfficientNetB0)


def transformer(rng, count):
    tokens = keras.Input((LENGTH,), dtype="int32")
    x = layers.Embedding(WORDS, 128)(tokens)
    for _ in range(6):
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.MultiHeadAttention(4, 32)(x, x)))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(512, activation="gelu")(x)))
    return keras.Model(tokens, _classifier()(layers.GlobalAveragePooling1D()(x))), _tokens(rng, count)


def masked_lstm(rng, count):
    embedding = layers.Embedding(WORDS, 64, mask_zero=True)
    model = keras.Sequential(
        [keras.Input((LENGTH,), dtype="int32"), embedding, layers.LSTM(128), _classifier()]
    )
    tokens = _tokens(rng, count)
    tokens[np.arange(LENGTH) > rng.integers(LENGTH // 2, LENGTH, (count, 1))] = 0
    return model, tokens


def mlp(rng, count):
    hidden = [layers.Dense(width, activation="relu") for width in (256, 128)]
    return keras.Sequential([keras.Input((784,)), *hidden, _classifier()]), rng.random((count, 784), "f")


def _drawn_by_numpy(weights, rng):
    """Each backend has its own random numbers. Biases and scales start at constants, and stay."""
    if weights.ndim < 2:
        return weights
    return rng.standard_normal(weights.shape, "f") / math.sqrt(math.prod(weights.shape[:-1]))


def build(make, count, has_dropout=True):
    """A compiled model whose weights are the same on every backend, with `count` samples and their labels."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model, x = make(rng, count)
    model.set_weights([_drawn_by_numpy(weights, rng) for weights in model.get_weights()])
    for layer in () if has_dropout else dropouts(model):
        layer.rate = 0.0
    model.compile(keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model, x, rng.integers(0, CLASSES, count)


def dropouts(model):
    return [layer for layer in model.layers if isinstance(layer, layers.Dropout)]
