"""Neural networks, kept in float32 throughout."""

import numpy as np
from numba import prange

from . import parallel, serial

f32 = np.float32


@parallel
def _softmax_of_rows(x):
    out = np.empty_like(x)
    for i in prange(len(x)):
        top, total = x[i, 0], f32(0)
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total
    return out


@serial
def softmax(x):
    return _softmax_of_rows(x.reshape(-1, x.shape[-1])).reshape(x.shape)


@serial
def _dense(x, weights, bias, rectify):
    out = x @ weights
    for i in range(len(out)):
        for j in range(len(bias)):
            out[i, j] = max(out[i, j] + bias[j], f32(0)) if rectify else out[i, j] + bias[j]
    return out


@serial
def mlp(x, w1, b1, w2, b2, w3, b3):
    return _softmax_of_rows(_dense(_dense(_dense(x, w1, b1, True), w2, b2, True), w3, b3, False))


@parallel
def _patches(images, size):
    count, rows, columns, channels = images.shape
    flat, run = images.reshape(count, rows, columns * channels), size * channels
    out = np.empty((count, rows - size + 1, columns - size + 1, size * run), f32)
    for n in prange(count):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                for row in range(size):
                    source, target = flat[n, i + row, j * channels :], out[n, i, j, row * run :]
                    for k in range(run):
                        target[k] = source[k]
    return out


@serial
def convolution(images, filters, bias):
    """The patches become the rows of one product."""
    patches = _patches(images, len(filters))
    count, height, width, depth = patches.shape
    out = _dense(patches.reshape(-1, depth), filters.reshape(depth, -1), bias, False)
    return out.reshape(count, height, width, len(bias))


@serial
def _rectify_and_pool(x):
    out = np.zeros((len(x), x.shape[1] // 2, x.shape[2] // 2, x.shape[3]), f32)
    for n in range(len(x)):
        for i in range(2 * out.shape[1]):
            for j in range(2 * out.shape[2]):
                for k in range(x.shape[3]):
                    out[n, i // 2, j // 2, k] = max(out[n, i // 2, j // 2, k], x[n, i, j, k])
    return out


@serial
def small_cnn(images, filters_1, bias_1, filters_2, bias_2, w1, b1, w2, b2):
    x = _rectify_and_pool(convolution(images, filters_1, bias_1))
    x = _rectify_and_pool(convolution(x, filters_2, bias_2))
    return _dense(_dense(x.reshape(len(x), -1), w1, b1, True), w2, b2, False)
