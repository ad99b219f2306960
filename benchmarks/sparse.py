"""Programs that use `scipy.sparse`, against SciPy itself."""

import numpy as np

from . import gradients, peers
from .case import Case, Run
from .report import column, ratio, table

gradient_error = gradients.gradient_error


def product(x, matrix):
    return matrix @ x


def heat(conductivity, differences, source):
    from scipy import sparse

    stiffness = differences.T @ sparse.diags(conductivity) @ differences
    return np.mean(sparse.linalg.spsolve(stiffness.tocsc(), source))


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
CASES = PRODUCTS | {"heat_100000_unknowns": Case(heat, lambda: _plate(317), 1e-9)}
RUNS = [Run("numpy"), Run("plait", "on one thread"), Run("plait"), Run("plait", "gradient")]


def implementation(run, case):
    if run.peer == "numpy":
        return case.function
    plait = peers.load("plait")
    if run.mode == "on one thread":
        plait.set_num_threads(1)
    if run.mode != "gradient":
        return plait.jit(case.function, strict=True)
    if case.function is product:
        raise NotImplementedError("only the product is timed")
    return plait.grad(case.function)


def tables(names, results):
    scipy, single, threaded, gradient = (column(results, run) for run in RUNS)
    products = [name for name in names if name in PRODUCTS]
    times = [scipy, single, threaded, ratio(scipy, single), ratio(scipy, threaded)]
    yield table("Sparse matrix times vector", products, times)
    solves = [name for name in names if name not in PRODUCTS]
    yield table("A sparse solve and its gradient", solves, [scipy, gradient, ratio(gradient, scipy)])
