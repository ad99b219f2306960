"""Trains a small MLP with each batch cut between the ranks. The weights are plain arrays that all ranks have.

mpiexec -n 2 python examples/data_parallel_mlp.py
"""

import numpy as np
from mpi4py import MPI

import plait

BATCH, INPUTS, HIDDEN, OUTPUTS = 96, 16, 48, 4
STEPS, RATE = 20, 0.1


def loss(weights, x, y):
    first, second = weights
    return ((np.tanh(x @ first) @ second - y) ** 2).mean()


@plait.jit(strict=True)
def step(weights, x, y):
    value, gradients = plait.value_and_grad(loss)(weights, x, y)
    for weight, gradient in zip(weights, gradients):
        weight -= RATE * gradient
    return value


def problem():
    random = np.random.default_rng(0)
    weights = [random.normal(0, 0.2, shape) for shape in ((INPUTS, HIDDEN), (HIDDEN, OUTPUTS))]
    x = random.normal(size=(BATCH, INPUTS))
    return weights, x, np.sin(x[:, :OUTPUTS])


def sharded_problem(ranks):
    weights, x, y = problem()
    by_rows = plait.Layout(("batch", None), plait.Mesh(ranks, "batch"))
    return weights, plait.shard(x, by_rows), plait.shard(y, by_rows)


def main():
    sharded, plain = sharded_problem(MPI.COMM_WORLD.size), problem()
    losses = [step(*sharded) for _ in range(STEPS)]
    np.testing.assert_allclose(losses, [step(*plain) for _ in range(STEPS)])
    collectives = plait.explain(step, *sharded).collectives
    if MPI.COMM_WORLD.rank == 0:
        print(f"the loss fell from {losses[0]:.4f} to {losses[-1]:.4f}, as it does unsharded")
        print(*collectives, sep="\n")


if __name__ == "__main__":
    main()
