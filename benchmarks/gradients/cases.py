"""The sizes and inputs at which gradients are measured. The networks are float32 and the rest float64."""

import numpy as np

from ..case import Case
from . import with_numpy


def _case(function, recipe, *sizes, rtol=1e-8, **options):
    return Case(function, lambda: recipe(np.random.default_rng(0), *sizes), rtol, **options)


def _weights(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)


def _point(rng, n):
    return (rng.uniform(-1, 1, n),)


def _mixture(rng, samples, components, dimensions):
    shape = (components, dimensions)
    parameters = [
        rng.standard_normal(components),
        rng.standard_normal(shape),
        0.1 * rng.standard_normal(shape),
    ]
    return parameters, rng.standard_normal((samples, dimensions))


def _groups(rng, groups, samples):
    intercepts, slopes = rng.standard_normal((2, groups))
    group, x = rng.integers(0, groups, samples), rng.standard_normal(samples)
    y = intercepts[group] + slopes[group] * x + rng.standard_t(4, samples)
    return [np.array([0.1, -0.2]), np.array([0.2, 0.1]), intercepts, slopes, np.log([0.9, 5.0])], group, x, y


def _mlp(rng, batch, inputs, hidden, classes):
    shapes = [(inputs, hidden), (hidden,), (hidden, hidden), (hidden,), (hidden, classes), (classes,)]
    one_hot = np.eye(classes, dtype=np.float32)[rng.integers(0, classes, batch)]
    return [_weights(rng, *shape) for shape in shapes], rng.random((batch, inputs), np.float32), one_hot


def _lstm(rng, steps, batch, inputs, hidden):
    parameters = [
        _weights(rng, *shape) for shape in [(inputs, 4 * hidden), (hidden, 4 * hidden), (4 * hidden,)]
    ]
    sequence = rng.standard_normal((steps, batch, inputs), np.float32)
    return parameters, sequence, rng.random((steps, batch, hidden), np.float32)


def _pendulums(rng, n, steps):
    return rng.uniform(0.5, 1.5, n), rng.uniform(-1, 1, n), 0.01, steps


def _field(rng, n, steps):
    wave = np.sin(np.linspace(0, np.pi, n))
    return np.outer(wave, wave) + 0.1 * rng.random((n, n)), steps


def _dominant_matrix(rng, n):
    return (rng.standard_normal((n, n)) / np.sqrt(n) + 3 * np.eye(n),)


ARRAY_PROGRAMS = {
    "rosenbrock_100": _case(with_numpy.rosenbrock, _point, 100),
    "rosenbrock_1000000": _case(with_numpy.rosenbrock, _point, 1_000_000),
    "gaussian_mixture": _case(with_numpy.gaussian_mixture, _mixture, 5000, 10, 16),
    "mlp_step": _case(with_numpy.mlp, _mlp, 128, 784, 256, 10, rtol=1e-3),
}

LOOP_PROGRAMS = {
    "lstm_50_steps": _case(with_numpy.lstm, _lstm, 50, 16, 32, 64, rtol=1e-3),
    "ode_500_steps": _case(with_numpy.pendulums, _pendulums, 32, 500),
    "stencil_128x128_200_steps": _case(with_numpy.nonlinear_diffusion, _field, 128, 200),
    "lu_128": _case(with_numpy.lu, _dominant_matrix, 128),
}

# A sampler needs the value too, so these are timed with it.
LOG_DENSITIES = {"hierarchical_model": _case(with_numpy.hierarchical_model, _groups, 85, 1000)}

LARGE_PROGRAMS = {
    "large_lu_500": _case(with_numpy.lu, _dominant_matrix, 500, memory_only=True),
    "large_stencil_256x256_10000_steps": _case(
        with_numpy.nonlinear_diffusion, _field, 256, 10_000, memory_only=True
    ),
}

CASES = ARRAY_PROGRAMS | LOOP_PROGRAMS | LOG_DENSITIES | LARGE_PROGRAMS
