"""Train a small network on handwritten digits in float32, bfloat16 and float16.

The weights stay in float32. The matrix products, and the activations saved for the gradient, are narrowed.
"""

from itertools import pairwise

import numpy as np
from sklearn.datasets import load_digits

import plait

WIDTHS = (64, 256, 256, 10)
BATCH = 100
TRAINING_IMAGES = 1300
EPOCHS = 25
LEARNING_RATE = 0.2

PRECISIONS = {
    "float32": None,
    # Forced, because Plait otherwise keeps float32 on a CPU where that is faster.
    "bfloat16": plait.MixedPrecision("bfloat16", force=True),
    "float16": plait.MixedPrecision("float16", force=True),
}


def predict(layers, x):
    for weight, bias in layers[:-1]:
        x = np.maximum(x @ weight + bias, 0)
    weight, bias = layers[-1]
    return x @ weight + bias


def loss(layers, images, targets):
    logits = predict(layers, images)
    logits = logits - logits.max(axis=1, keepdims=True)
    return (np.log(np.exp(logits).sum(axis=1)) - (logits * targets).sum(axis=1)).mean()


def training_step(layers, images, targets, loss_scale):
    def descend(slopes):
        for (weight, bias), (weight_slope, bias_slope) in zip(layers, slopes):
            weight -= LEARNING_RATE * weight_slope
            bias -= LEARNING_RATE * bias_slope

    if loss_scale is None:
        descend(plait.grad(loss)(layers, images, targets))
    else:
        scaled_slopes = plait.grad(lambda layers: loss_scale.scale(loss(layers, images, targets)))(layers)
        loss_scale.step(scaled_slopes, descend)


def activation_bytes(explanation):
    """The stored arrays that have a row for each image of the batch."""
    return sum(array.nbytes for array in explanation.temporaries if array.shape[0] == BATCH)


def train(precision):
    """The accuracy on unseen images, and the bytes of activations that a step stores."""
    rng, digits = np.random.default_rng(0), load_digits()
    order = rng.permutation(len(digits.data))
    images, labels = (digits.data[order] / 16).astype(np.float32), digits.target[order]
    targets = np.eye(10, dtype=np.float32)[labels]
    layers = [
        (rng.normal(0, (2 / m) ** 0.5, (m, n)).astype(np.float32), np.zeros(n, np.float32))
        for m, n in pairwise(WIDTHS)
    ]
    # bfloat16 has the range of float32, so its gradients need no scaling.
    loss_scale = plait.LossScale() if precision == "float16" else None
    step = plait.jit(training_step, strict=True, precision=PRECISIONS[precision])
    for _ in range(EPOCHS):
        for batch in rng.permutation(TRAINING_IMAGES).reshape(-1, BATCH):
            step(layers, images[batch], targets[batch], loss_scale)

    guesses = predict(layers, images[TRAINING_IMAGES:]).argmax(axis=1)
    explanation = plait.explain(step, layers, images[:BATCH], targets[:BATCH], loss_scale)
    return (guesses == labels[TRAINING_IMAGES:]).mean(), activation_bytes(explanation)


def main():
    for precision in PRECISIONS:
        accuracy, stored = train(precision)
        print(f"{precision:>8}: {accuracy:.1%} of unseen digits right, {stored:,} bytes of activations")


if __name__ == "__main__":
    main()
