"""Train a restricted Boltzmann machine on handwritten digits, with and without `plait.jit`.

Both runs use the same plain NumPy source and the same random draws.
"""

import time

import numpy as np
from sklearn.datasets import load_digits

import plait

HIDDEN_UNITS = 256
EPOCHS = 8
LEARNING_RATE = 0.02


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def update(W, lr, h, v, h_neg, v_neg):
    W += lr * (np.outer(h, v) - np.outer(h_neg, v_neg))


def train_epoch(W, hidden_bias, visible_bias, images, uniforms, lr):
    """One step of contrastive divergence for each image."""
    for i in range(len(images)):
        v = images[i]
        h = sigmoid(W @ v + hidden_bias)
        firing = (uniforms[i] < h).astype(W.dtype)
        v_neg = sigmoid(firing @ W + visible_bias)
        h_neg = sigmoid(W @ v_neg + hidden_bias)
        update(W, lr, h, v, h_neg, v_neg)
        hidden_bias += lr * (h - h_neg)
        visible_bias += lr * (v - v_neg)


def reconstruction_error(W, hidden_bias, visible_bias, images):
    reconstructed = sigmoid(sigmoid(images @ W.T + hidden_bias) @ W + visible_bias)
    return np.mean((images - reconstructed) ** 2)


def untrained_model(pixels):
    # In float32, a last-bit difference would in time flip a sampled unit and the runs would part ways.
    W = 0.01 * np.random.default_rng(0).standard_normal((HIDDEN_UNITS, pixels))
    return W, np.zeros(HIDDEN_UNITS), np.zeros(pixels)


def train(epoch, images, epochs):
    """Return the trained model and the seconds spent in `epoch`."""
    model = untrained_model(images.shape[1])
    rng = np.random.default_rng(1)
    seconds = 0.0
    for _ in range(epochs):
        uniforms = rng.random((len(images), HIDDEN_UNITS))
        start = time.perf_counter()
        epoch(*model, images, uniforms, LEARNING_RATE)
        seconds += time.perf_counter() - start
    return model, seconds


def main():
    images = np.ascontiguousarray(load_digits().data / 16)
    count, pixels = images.shape
    print(f"Training {HIDDEN_UNITS} hidden units on {count} digits of {pixels} pixels for {EPOCHS} epochs\n")

    compiled_epoch = plait.jit(train_epoch, strict=True)
    _, first_call_seconds = train(compiled_epoch, images, epochs=1)
    plait_model, plait_seconds = train(compiled_epoch, images, EPOCHS)
    numpy_model, numpy_seconds = train(train_epoch, images, EPOCHS)

    compile_seconds = max(0.0, first_call_seconds - plait_seconds / EPOCHS)
    print(f"NumPy      {numpy_seconds:6.3f} s")
    print(f"plait.jit  {plait_seconds:6.3f} s, {numpy_seconds / plait_seconds:.1f} times as fast")
    print(f"compiling  {compile_seconds:6.3f} s, once\n")

    difference = max(np.abs(ours - theirs).max() for ours, theirs in zip(plait_model, numpy_model))
    print(f"Largest difference between the two models' parameters: {difference:.1e}")
    print(
        f"Reconstruction error: {reconstruction_error(*untrained_model(pixels), images):.4f} untrained, "
        f"{reconstruction_error(*numpy_model, images):.4f} with NumPy, "
        f"{reconstruction_error(*plait_model, images):.4f} with Plait\n"
    )

    W, h, v = plait_model
    print(plait.explain(update, W, LEARNING_RATE, h, v, h.copy(), v.copy()))

    if not difference < 1e-6:
        raise SystemExit("The two models disagree.")


if __name__ == "__main__":
    main()
