"""Neural networks in float32, with the channels last."""

import numpy as np


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def _relu(x):
    return np.maximum(x, 0)


def mlp(x, w1, b1, w2, b2, w3, b3):
    x = _relu(x @ w1 + b1)
    x = _relu(x @ w2 + b2)
    return softmax(x @ w3 + b3)


def convolution(images, filters, bias):
    size = filters.shape[0]
    height, width = images.shape[1] - size + 1, images.shape[2] - size + 1
    out = np.empty((images.shape[0], height, width, filters.shape[3]), np.float32)
    for i in range(height):
        for j in range(width):
            patch = images[:, i : i + size, j : j + size, :, np.newaxis]
            out[:, i, j, :] = np.sum(patch * filters, axis=(1, 2, 3))
    return out + bias


def _max_pool(x):
    out = np.empty((x.shape[0], x.shape[1] // 2, x.shape[2] // 2, x.shape[3]), x.dtype)
    for i in range(out.shape[1]):
        for j in range(out.shape[2]):
            out[:, i, j, :] = np.max(x[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2, :], axis=(1, 2))
    return out


def small_cnn(images, filters_1, bias_1, filters_2, bias_2, w1, b1, w2, b2):
    x = _max_pool(_relu(convolution(images, filters_1, bias_1)))
    x = _max_pool(_relu(convolution(x, filters_2, bias_2)))
    x = _relu(x.reshape(len(x), -1) @ w1 + b1)
    return x @ w2 + b2
