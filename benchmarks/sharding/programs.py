"""The programs, which know nothing of ranks."""

import numpy as np

import plait

BATCH, WIDTHS, RATE = 4096, (256, 512, 512, 16), 0.01
GRID, STENCIL_STEPS = 2048, 10


def loss(weights, x, y):
    """These rows' part of the mean over the whole batch."""
    for weight in weights[:-1]:
        x = np.tanh(x @ weight)
    return ((x @ weights[-1] - y) ** 2).sum() / BATCH


def descend(weights, gradients):
    for weight, gradient in zip(weights, gradients):
        weight -= RATE * gradient


def train(weights, x, y):
    descend(weights, plait.grad(loss)(weights, x, y))


def relax(old, new):
    new[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])


def jacobi(a, b):
    for _ in range(STENCIL_STEPS // 2):
        relax(a, b)
        relax(b, a)
