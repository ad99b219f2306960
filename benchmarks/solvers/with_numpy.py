"""A food chain of five species with ten rates, and a reaction with diffusion on a grid."""

import numpy as np
from scipy import integrate, optimize, sparse

TIMES, START = np.linspace(0, 10, 41), np.linspace(1.0, 0.4, 5)
TOLERANCES = {"rtol": 1e-8, "atol": 1e-10}


def growth(t, y, rates):
    eaten = rates[5:] * y * np.roll(y, -1)
    return rates[:5] * y * (1 - y / 4) - eaten + 0.5 * np.roll(eaten, 1)


def populations(rates):
    return integrate.solve_ivp(growth, (0, 10), START, t_eval=TIMES, args=(rates,), **TOLERANCES).y


def misfit(rates, observed):
    return np.sum((populations(rates) - observed) ** 2)


def misfit_by_differences(rates, observed):
    return optimize.approx_fprime(rates, misfit, 1e-6, observed)


def reaction_diffusion(u):
    around = np.pad(u, 1)
    return around[2:, 1:-1] + around[:-2, 1:-1] + around[1:-1, 2:] + around[1:-1, :-2] - 4 * u - u * u


def assembled_jacobian(u):
    rows, columns = u.shape
    beside = np.tile(np.arange(columns) < columns - 1, rows)[:-1].astype(float)
    diagonals = [1.0, beside, -4 - 2 * u.ravel(), beside, 1.0]
    return (
        sparse.diags_array(diagonals, offsets=[-columns, -1, 0, 1, columns], shape=(u.size, u.size))
        .tocsr()
        .data
    )
