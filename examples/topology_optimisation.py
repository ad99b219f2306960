"""Finds the stiffest cantilever that a given amount of material can make.

The finite elements are assembled and solved with `scipy.sparse`, and no sensitivity is derived by hand.

    python examples/topology_optimisation.py [plot.png]
"""

import itertools
import sys

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage, optimize, sparse
from scipy.sparse.linalg import spsolve

import plait

HEIGHT, LENGTH, VOLUME = 30, 60, 0.4
POISSON, VOID, PENALTY, SMOOTHING = 0.3, 1e-6, 3, 1.0
CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def element_stiffness():
    """Of a unit square in plane stress, by Gauss's rule."""
    elasticity = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    signs, stiffness = 2 * CORNERS - 1, np.zeros((8, 8))
    for point in itertools.product([-(3**-0.5), 3**-0.5], repeat=2):
        along, up = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2], strain[1, 1::2], strain[2, ::2], strain[2, 1::2] = along, up, up, along
        stiffness += strain.T @ elasticity @ strain / 4
    return stiffness


NODES = np.arange((LENGTH + 1) * (HEIGHT + 1)).reshape(LENGTH + 1, HEIGHT + 1)
ELEMENTS = np.stack([NODES[i : i + LENGTH, j : j + HEIGHT].ravel() for i, j in CORNERS], 1)
FREEDOMS = (2 * ELEMENTS[:, :, None] + np.arange(2)).reshape(-1, 8)
ROWS, COLUMNS = np.repeat(FREEDOMS, 8, 1).ravel(), np.tile(FREEDOMS, 8).ravel()
FREE = np.arange(2 * (HEIGHT + 1), 2 * NODES.size)  # the left edge is clamped
LOAD = np.zeros(len(FREE))
LOAD[2 * NODES[-1, HEIGHT // 2] + 1 - FREE[0]] = -1.0
ELEMENT = element_stiffness()


def compliance(design):
    density = ndimage.gaussian_filter(design, SMOOTHING)
    moduli = VOID + (1 - VOID) * density**PENALTY
    stiffness = sparse.coo_array((np.outer(moduli, ELEMENT).ravel(), (ROWS, COLUMNS))).tocsc()
    return LOAD @ spsolve(stiffness[FREE][:, FREE], LOAD)


def improved(design, slope):
    """Moves material to where it helps most, and keeps its amount."""

    def at(log_price):
        wanted = design * np.sqrt(np.maximum(-slope, 0) / np.exp(log_price))
        return np.clip(wanted, np.maximum(design - 0.2, 1e-3), np.minimum(design + 0.2, 1))

    return at(optimize.brentq(lambda log_price: at(log_price).mean() - VOLUME, -40, 40))


def main(path="topology_optimisation.png"):
    design, history, evaluate = np.full((LENGTH, HEIGHT), VOLUME), [], plait.value_and_grad(compliance)
    for _ in range(40):
        value, slope = evaluate(design)
        design = improved(design, slope)
        history.append(value)
    print(f"compliance: {history[0]:.1f} at first, {history[-1]:.1f} at last")

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.imshow(ndimage.gaussian_filter(design, SMOOTHING).T, cmap="gray_r", origin="lower")
    axes.set(title="A cantilever, clamped on the left and loaded on the right", xticks=[], yticks=[])
    figure.savefig(path, dpi=110)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
