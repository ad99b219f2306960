"""The scalar functions in plain NumPy. Plait differentiates these as they stand."""

import numpy as np
from scipy import stats


def logsumexp(x):
    top = x.max(axis=-1, keepdims=True)
    return top + np.log(np.exp(x - top).sum(axis=-1, keepdims=True))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def gaussian_mixture(parameters, data):
    logits, means, log_scales = parameters
    z = (data[:, None, :] - means) * np.exp(-log_scales)
    log_density = -0.5 * (z**2).sum(axis=-1) - log_scales.sum(axis=-1)
    return -logsumexp(log_density + logits - logsumexp(logits)).mean()


def hierarchical_model(parameters, group, x, y):
    """The log posterior of a robust regression, with an intercept and a slope for each group."""
    means, log_spreads, intercepts, slopes, log_noise = parameters
    spreads, noise = np.exp(log_spreads), np.exp(log_noise)
    scale, freedom = noise[0], noise[1]
    total = stats.norm.logpdf(means, 0, 10).sum() + log_spreads.sum() + log_noise.sum()
    total += stats.halfcauchy.logpdf(spreads, scale=2.5).sum()
    total += stats.halfnorm.logpdf(scale) + stats.gamma.logpdf(freedom, 2, scale=10)
    total += stats.norm.logpdf(intercepts, means[0], spreads[0]).sum()
    total += stats.norm.logpdf(slopes, means[1], spreads[1]).sum()
    return total + stats.t.logpdf(y, freedom, intercepts[group] + slopes[group] * x, scale).sum()


def mlp(parameters, x, one_hot):
    W1, b1, W2, b2, W3, b3 = parameters
    logits = np.tanh(np.tanh(x @ W1 + b1) @ W2 + b2) @ W3 + b3
    return -np.sum(one_hot * (logits - logsumexp(logits))) / len(x)


def lstm(parameters, sequence, targets):
    W, U, b = parameters
    n = U.shape[0]
    h = np.zeros_like(targets[0])
    c = np.zeros_like(h)
    loss = 0.0
    for t in range(len(sequence)):
        gates = sequence[t] @ W + h @ U + b
        c = sigmoid(gates[:, :n]) * c + sigmoid(gates[:, n : 2 * n]) * np.tanh(gates[:, 2 * n : 3 * n])
        h = sigmoid(gates[:, 3 * n :]) * np.tanh(c)
        loss += np.mean((h - targets[t]) ** 2)
    return loss


def pendulums(stiffness, start, dt, steps):
    """Damped pendulums, weakly coupled to their mean, by fourth-order Runge-Kutta."""

    def slope(y):
        angle, speed = y[0], y[1]
        return np.stack([speed, -stiffness * np.sin(angle) - 0.1 * speed + 0.2 * (angle.mean() - angle)])

    y = np.stack([start, np.zeros_like(start)])
    for _ in range(steps):
        k1 = slope(y)
        k2 = slope(y + dt / 2 * k1)
        k3 = slope(y + dt / 2 * k2)
        k4 = slope(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return np.sum(y**2)


def nonlinear_diffusion(start, steps):
    u = start.copy()
    for _ in range(steps):
        centre = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * centre
        u[1:-1, 1:-1] += 0.1 * (1 + 0.5 * centre * centre) * laplacian
    return np.sum(u**2)


def lu(matrix):
    A = matrix.copy()
    for k in range(len(A) - 1):
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])
    return np.sum(A**2)
