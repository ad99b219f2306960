"""Solves the heat equation on a plate whose rows are cut between the ranks, and differentiates the solver.

mpiexec -n 2 python examples/sharded_heat.py
"""

import numpy as np
from mpi4py import MPI

import plait

ROWS, COLUMNS, STEPS = 48, 34, 25
DIFFUSIVITY = 0.2


def final_energy(initial):
    u = initial.copy()
    for _ in range(STEPS):
        neighbours = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += DIFFUSIVITY * (neighbours - 4 * u[1:-1, 1:-1])
    return (u**2).sum()


step = plait.value_and_grad(final_energy)


def problem():
    return (np.random.default_rng(0).random((ROWS, COLUMNS)),)


def sharded_problem(ranks):
    return (plait.shard(*problem(), plait.Layout(("rows", None), plait.Mesh(ranks, "rows"))),)


def main():
    sharded, plain = sharded_problem(MPI.COMM_WORLD.size), problem()
    energy, gradient = step(*sharded)
    np.testing.assert_allclose(energy, final_energy(*plain))
    np.testing.assert_allclose(plait.gather(gradient), step(*plain)[1])
    collectives = plait.explain(step, *sharded).collectives
    if MPI.COMM_WORLD.rank == 0:
        print(f"the energy is {energy:.4f} and its gradient a {gradient}, as it is unsharded")
        print(*collectives, sep="\n")


if __name__ == "__main__":
    main()
