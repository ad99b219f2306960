"""The gradient of a `solve_ivp` fit with ten parameters, against differences in SciPy.
Diffrax gets a rewritten model, and compiles its solver too. The sparse Jacobian is of a stencil with a
million unknowns, against assembly by hand from its diagonals. Its first call finds the pattern.
"""

import numpy as np

from .. import peers
from ..case import Case, Run
from ..report import column, ratio, table
from . import with_numpy

TITLE = "Solvers"


def _fit():
    rates = np.linspace(0.5, 1.4, 10)
    return rates, with_numpy.populations(1.1 * rates)


def _grid():
    return (np.random.default_rng(0).random((1000, 1000)),)


CASES = {
    "ode_fit_gradient": Case(with_numpy.misfit_by_differences, _fit, 1e-3),
    "stencil": Case(with_numpy.reaction_diffusion, _grid, 1e-10),
    "stencil_jacobian": Case(with_numpy.assembled_jacobian, _grid, 1e-10),
}
RUNS = [Run("numpy"), Run("jax"), Run("plait")]


def applies(run, name):
    return run.peer != "jax" or name == "ode_fit_gradient"


def implementation(run, case):
    if run.peer == "numpy":
        return case.function
    module = peers.load(run.peer)
    if run.peer == "jax":
        return peers.hand_written(__name__, "jax", with_numpy.misfit)
    if case.function is with_numpy.misfit_by_differences:
        return module.grad(with_numpy.misfit)
    if case.function is with_numpy.assembled_jacobian:
        jacobian = module.jacobian(with_numpy.reaction_diffusion, sparse=True)
        return lambda u: jacobian(u).data
    return module.jit(case.function, strict=True)


def section(names, results):
    scipy, diffrax, plait = (
        column(results, run, title=x) for run, x in zip(RUNS, ("SciPy", "Diffrax", "Plait"))
    )
    first = column(results, Run("plait"), "first_call_seconds", "First call")
    yield table("", names, [scipy, diffrax, plait, ratio(scipy, plait), ratio(diffrax, plait), first])
