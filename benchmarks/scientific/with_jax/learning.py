"""Neural networks in float32, with the channels last."""

import jax.numpy as jnp
from jax import lax, nn

from . import jit


@jit()
def softmax(x):
    return nn.softmax(x, axis=-1)


@jit()
def mlp(x, w1, b1, w2, b2, w3, b3):
    return nn.softmax(nn.relu(nn.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3)


@jit()
def convolution(images, filters, bias):
    layouts = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(images, filters, (1, 1), "VALID", dimension_numbers=layouts) + bias


def _max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


@jit()
def small_cnn(images, filters_1, bias_1, filters_2, bias_2, w1, b1, w2, b2):
    x = _max_pool(nn.relu(convolution(images, filters_1, bias_1)))
    x = _max_pool(nn.relu(convolution(x, filters_2, bias_2)))
    return nn.relu(x.reshape(len(x), -1) @ w1 + b1) @ w2 + b2
