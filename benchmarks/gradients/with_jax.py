"""The gradients in JAX, with loops ported to `scan` and writes to `.at[]`."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.lax import scan
from jax.nn import log_softmax, logsumexp, sigmoid
from jax.scipy import stats

from ..peers import blocking


def gradient(function, static=()):
    return blocking(jax.jit(jax.grad(function), static_argnames=static))


def gradient_with_value(function):
    both = jax.jit(jax.value_and_grad(function))
    return blocking(lambda *arguments: both(*arguments)[1])


@gradient
def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@gradient
def gaussian_mixture(parameters, data):
    logits, means, log_scales = parameters
    z = (data[:, None, :] - means) * jnp.exp(-log_scales)
    log_density = -0.5 * (z**2).sum(axis=-1) - log_scales.sum(axis=-1)
    return -logsumexp(log_density + log_softmax(logits), axis=-1).mean()


@gradient_with_value
def hierarchical_model(parameters, group, x, y):
    means, log_spreads, intercepts, slopes, log_noise = parameters
    spreads, (scale, freedom) = jnp.exp(log_spreads), jnp.exp(log_noise)
    total = stats.norm.logpdf(means, 0, 10).sum() + log_spreads.sum() + log_noise.sum()
    total += (stats.cauchy.logpdf(spreads, scale=2.5) + jnp.log(2)).sum()
    total += stats.norm.logpdf(scale) + jnp.log(2) + stats.gamma.logpdf(freedom, 2, scale=10)
    total += stats.norm.logpdf(intercepts, means[0], spreads[0]).sum()
    total += stats.norm.logpdf(slopes, means[1], spreads[1]).sum()
    return total + stats.t.logpdf(y, freedom, intercepts[group] + slopes[group] * x, scale).sum()


@gradient
def mlp(parameters, x, one_hot):
    W1, b1, W2, b2, W3, b3 = parameters
    logits = jnp.tanh(jnp.tanh(x @ W1 + b1) @ W2 + b2) @ W3 + b3
    return -jnp.sum(one_hot * log_softmax(logits)) / len(x)


@gradient
def lstm(parameters, sequence, targets):
    W, U, b = parameters

    def cell(state, example):
        (h, c), (x, target) = state, example
        forget, admit, candidate, emit = jnp.split(x @ W + h @ U + b, 4, axis=1)
        c = sigmoid(forget) * c + sigmoid(admit) * jnp.tanh(candidate)
        h = sigmoid(emit) * jnp.tanh(c)
        return (h, c), jnp.mean((h - target) ** 2)

    zeros = jnp.zeros_like(targets[0])
    return scan(cell, (zeros, zeros), (sequence, targets))[1].sum()


@partial(gradient, static="steps")
def pendulums(stiffness, start, dt, steps):
    def slope(y):
        angle, speed = y
        return jnp.stack([speed, -stiffness * jnp.sin(angle) - 0.1 * speed + 0.2 * (angle.mean() - angle)])

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + dt / 2 * k1)
        k3 = slope(y + dt / 2 * k2)
        k4 = slope(y + dt * k3)
        return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

    return jnp.sum(scan(step, jnp.stack([start, jnp.zeros_like(start)]), length=steps)[0] ** 2)


@partial(gradient, static="steps")
def nonlinear_diffusion(start, steps):
    def step(u, _):
        centre = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * centre
        return u.at[1:-1, 1:-1].add(0.1 * (1 + 0.5 * centre * centre) * laplacian), None

    return jnp.sum(scan(step, start, length=steps)[0] ** 2)


@gradient
def lu(matrix):
    index = jnp.arange(len(matrix))

    # Shapes inside a scan are fixed, so masks stand in for the shrinking slices.
    def eliminate(A, k):
        later = index > k
        factors = jnp.where(later, A[:, k] / A[k, k], 0)
        A = A.at[:, k].set(jnp.where(later, factors, A[:, k]))
        return A - jnp.outer(factors, jnp.where(later, A[k], 0)), None

    return jnp.sum(scan(eliminate, matrix, index[:-1])[0] ** 2)
