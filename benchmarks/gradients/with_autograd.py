"""The gradients in HIPS autograd, which forbids assignment, so writes are rebuilt as new arrays."""

import autograd.numpy as np
from autograd import grad
from autograd.scipy.special import expit, logsumexp


@grad
def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@grad
def gaussian_mixture(parameters, data):
    logits, means, log_scales = parameters
    z = (data[:, None, :] - means) * np.exp(-log_scales)
    log_density = -0.5 * np.sum(z**2, axis=-1) - np.sum(log_scales, axis=-1)
    return -np.mean(logsumexp(log_density + logits - logsumexp(logits), axis=-1))


@grad
def mlp(parameters, x, one_hot):
    W1, b1, W2, b2, W3, b3 = parameters
    logits = np.tanh(np.tanh(x @ W1 + b1) @ W2 + b2) @ W3 + b3
    return -np.sum(one_hot * (logits - logsumexp(logits, axis=1, keepdims=True))) / len(x)


@grad
def lstm(parameters, sequence, targets):
    W, U, b = parameters
    h = c = np.zeros_like(targets[0])
    loss = 0.0
    for x, target in zip(sequence, targets):
        forget, admit, candidate, emit = np.split(x @ W + h @ U + b, 4, axis=1)
        c = expit(forget) * c + expit(admit) * np.tanh(candidate)
        h = expit(emit) * np.tanh(c)
        loss = loss + np.mean((h - target) ** 2)
    return loss


@grad
def pendulums(stiffness, start, dt, steps):
    def slope(y):
        angle, speed = y[0], y[1]
        return np.stack([speed, -stiffness * np.sin(angle) - 0.1 * speed + 0.2 * (np.mean(angle) - angle)])

    y = np.stack([start, np.zeros_like(start)])
    for _ in range(steps):
        k1 = slope(y)
        k2 = slope(y + dt / 2 * k1)
        k3 = slope(y + dt / 2 * k2)
        k4 = slope(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return np.sum(y**2)


@grad
def nonlinear_diffusion(u, steps):
    for _ in range(steps):
        centre = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * centre
        u = u + np.pad(0.1 * (1 + 0.5 * centre * centre) * laplacian, 1, "constant")
    return np.sum(u**2)


@grad
def lu(A):
    total = 0.0
    while len(A) > 1:
        factors = A[1:, 0] / A[0, 0]
        total = total + np.sum(A[0] ** 2) + np.sum(factors**2)
        A = A[1:, 1:] - np.outer(factors, A[0, 1:])
    return total + np.sum(A**2)
