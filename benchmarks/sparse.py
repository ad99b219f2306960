"""Programs that use `scipy.sparse`, against SciPy itself, which checks no index.
The products are of a CSR matrix and a vector: a grid has five entries to a row, and a graph's are scattered.
The Jacobian's rival writes the CSR arrays by hand.
"""

import numpy as np

from . import gradients, peers
from .case import Case, Run
from .report import column, ratio, table

TITLE = "Sparse matrices"
gradient_error = gradients.gradient_error


def product(x, matrix):
    return matrix @ x


def heat(conductivity, differences, source):
    from scipy import sparse

    stiffness = differences.T @ sparse.diags(conductivity) @ differences
    return np.mean(sparse.linalg.spsolve(stiffness.tocsc(), source))


def stencil(u):
    out = np.zeros_like(u)
    out[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * np.exp(u[1:-1, 1:-1])
    return out


def jacobian_by_hand(u):
    side, is_inside = len(u), np.pad(np.ones((len(u) - 2,) * 2, bool), 1).ravel()
    data = np.ones((is_inside.sum(), 5))
    data[:, 2] = -4 * np.exp(u[1:-1, 1:-1]).ravel()
    columns = np.flatnonzero(is_inside).astype(np.int32)[:, None] + np.int32([-side, -1, 0, 1, side])
    starts = np.cumsum(np.append(0, 5 * is_inside), dtype=np.int32)
    return peers.load("scipy.sparse").csr_array((data.ravel(), columns.ravel(), starts), (u.size,) * 2).data


def _field():
    return (np.random.default_rng(0).random((1000, 1000)),)


def _differences(side):
    sparse = peers.load("scipy.sparse")
    line, eye = sparse.diags([1.0, -1.0], [0, -1], shape=(side + 1, side)), sparse.eye(side)
    return sparse.vstack([sparse.kron(line, eye), sparse.kron(eye, line)]).tocsr()


def _grid(side):
    differences = _differences(side)
    return np.linspace(0, 1, side**2), (differences.T @ differences).tocsr()


def _graph(count, degree):
    rng, starts = np.random.default_rng(0), np.arange(count + 1) * degree
    arrays = rng.random(count * degree), np.sort(rng.integers(count, size=(count, degree))).ravel(), starts
    return rng.random(count), peers.load("scipy.sparse").csr_matrix(arrays, shape=(count, count))


def _plate(side):
    differences = _differences(side)
    return 1 + np.random.default_rng(0).random(differences.shape[0]), differences, np.ones(side**2)


PRODUCTS = {
    "product_grid_1000x1000": Case(product, lambda: _grid(1000), 1e-9),
    "product_graph_100000x40": Case(product, lambda: _graph(100_000, 40), 1e-9),
}
SOLVES = {"heat_100000_unknowns": Case(heat, lambda: _plate(317), 1e-9)}
JACOBIANS = {
    "stencil_1000x1000": Case(stencil, _field, 1e-9),
    "jacobian_of_the_stencil": Case(jacobian_by_hand, _field, 1e-9),
}
CASES = PRODUCTS | SOLVES | JACOBIANS
RUNS = [Run("numpy"), Run("plait", "on one thread"), Run("plait"), Run("plait", "gradient")]


def applies(run, name):
    """The solve is SciPy's own, so only its gradient is of interest."""
    return run.peer == "numpy" or (name in SOLVES) == (run.mode == "gradient")


def implementation(run, case):
    if run.peer == "numpy":
        return case.function
    plait = peers.load("plait")
    if run.mode == "on one thread":
        plait.set_num_threads(1)
    if run.mode == "gradient":
        return plait.grad(heat)
    if case.function is jacobian_by_hand:
        jacobian = plait.jacobian(stencil, sparse=True)
        return lambda u: jacobian(u).data
    return plait.jit(case.function, strict=True)


def section(names, results):
    scipy, single, threaded, gradient = (column(results, run) for run in RUNS)
    scipy = scipy.titled("SciPy")
    yield table("", [*PRODUCTS, *JACOBIANS], [scipy, single, threaded, ratio(scipy, threaded)])
    solve, gradient = scipy.titled("SciPy's solve"), gradient.titled("Plait's gradient")
    yield table("", list(SOLVES), [solve, gradient, ratio(gradient, solve).titled("Gradient / solve")])
