"""Float32 programs whose time goes into matrix products."""

from functools import partial
from itertools import pairwise

import numpy as np

import plait

from ..case import Case

# Rounding to bfloat16 keeps 8 bits, and can switch a rectifier on or off.
TOLERANCE = 0.05


def _normal(*shapes, scale=1.0):
    rng = np.random.default_rng(shapes[0])
    return tuple(rng.standard_normal(shape, np.float32) * np.float32(scale) for shape in shapes)


def _network(batch, *widths):
    layers = [_normal((m, n), (n,), scale=m**-0.5) for m, n in pairwise(widths)]
    return layers, *_normal((batch, widths[0]))


def _training(batch, *widths):
    labels = np.arange(batch) % widths[-1]
    return *_network(batch, *widths), np.eye(widths[-1], dtype=np.float32)[labels]


def predict(layers, x):
    for weight, bias in layers[:-1]:
        x = np.maximum(x @ weight + bias, 0)
    weight, bias = layers[-1]
    return x @ weight + bias


def cross_entropy(layers, x, targets):
    logits = predict(layers, x)
    return (np.log(np.exp(logits).sum(axis=1)) - (logits * targets).sum(axis=1)).mean()


def training_step(layers, x, targets):
    """Its rate is so low that repeating it does not change the work."""
    loss, slopes = plait.value_and_grad(cross_entropy)(layers, x, targets)
    for (weight, bias), (weight_slope, bias_slope) in zip(layers, slopes):
        weight -= 1e-6 * weight_slope
        bias -= 1e-6 * bias_slope
    return loss


def product(a, b):
    return a @ b


def recurrence(weight, state):
    for _ in range(50):
        state = np.tanh(weight @ state)
    return state


def attention(queries, keys, values):
    scores = queries @ keys.swapaxes(-1, -2) / queries.shape[-1] ** 0.5
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ values


def _case(function, make, *sizes, **options):
    return Case(function, partial(make, *sizes, **options), TOLERANCE)


CASES = {
    "mlp_inference_small": _case(predict, _network, 64, 64, 128, 128, 10),
    "mlp_inference_large": _case(predict, _network, 512, 784, 1024, 1024, 10),
    "mlp_training_small": _case(training_step, _training, 64, 64, 128, 128, 10),
    "mlp_training_large": _case(training_step, _training, 512, 784, 1024, 1024, 10),
    "matmul": _case(product, _normal, (1024, 1024), (1024, 1024)),
    "matvec_once": _case(product, _normal, (4096, 4096), (4096,)),
    "matvec_in_a_small_loop": _case(recurrence, _normal, (128, 128), (128,), scale=0.08),
    "matvec_in_a_large_loop": _case(recurrence, _normal, (4096, 4096), (4096,), scale=0.015),
    "attention": _case(attention, _normal, *[(8, 512, 64)] * 3),
}
