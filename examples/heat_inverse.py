"""Recovers the diffusivity of a rod from noisy readings of its temperature.

The solver is plain in-place NumPy, with nothing in it for Plait's sake.

    python examples/heat_inverse.py [plot.png]
"""

import sys

import numpy as np
import scipy.optimize
from matplotlib.figure import Figure

import plait

CELLS, READINGS, STEPS_PER_READING = 64, 20, 40
TIME_STEP = 0.2  # with cells of unit width, stable up to a diffusivity of 2.5
NOISE, SMOOTHING = 1e-3, 1e-3


def simulate(diffusivity, initial):
    """The temperatures at each reading. The ends are held fixed, and `diffusivity` lies between the cells."""
    temperature = initial.copy()
    readings = np.empty((READINGS, len(initial)))
    for reading in range(READINGS):
        for _ in range(STEPS_PER_READING):
            flux = diffusivity * (temperature[1:] - temperature[:-1])
            temperature[1:-1] += TIME_STEP * (flux[1:] - flux[:-1])
        readings[reading] = temperature
    return readings


def misfit(diffusivity, initial, observed):
    error = simulate(diffusivity, initial) - observed
    return np.sum(error**2) + SMOOTHING * np.sum(np.diff(diffusivity) ** 2)


def plot(path, position, truth, guess, recovered, history):
    figure = Figure(figsize=(10, 4), layout="constrained")
    field, progress = figure.subplots(1, 2)
    field.plot(position, truth, color="black", label="true")
    field.plot(position, guess, ":", color="gray", label="first guess")
    field.plot(position, recovered, "o", markersize=4, label="recovered")
    field.set(title="Diffusivity along the rod", xlabel="position", ylabel="diffusivity")
    field.legend()
    progress.semilogy(range(1, len(history) + 1), history)
    progress.set(title="Progress of L-BFGS-B", xlabel="iteration", ylabel="misfit")
    figure.savefig(path, dpi=110)


def main(path="heat_inverse.png"):
    cells = np.linspace(0, 1, CELLS)
    between = (cells[1:] + cells[:-1]) / 2
    truth = 1 + 0.8 * np.exp(-(((between - 0.3) / 0.1) ** 2)) - 0.6 * np.exp(-(((between - 0.7) / 0.08) ** 2))
    initial = np.sin(5 * np.pi * cells) + 2 * cells
    observed = simulate(truth, initial) + np.random.default_rng(0).normal(0, NOISE, (READINGS, CELLS))

    guess, history = np.ones(CELLS - 1), []
    result = scipy.optimize.minimize(
        plait.value_and_grad(misfit),
        guess,
        args=(initial, observed),
        jac=True,
        method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(0.05, 2.4),
        callback=lambda intermediate_result: history.append(intermediate_result.fun),
    )

    error = np.linalg.norm(result.x - truth) / np.linalg.norm(truth)
    print(f"{result.nit} iterations, relative error of the diffusivity: {error:.4f}")
    plot(path, between, truth, guess, result.x, history)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
