"""What each rank runs. The first prints the measurements of one row as JSON."""

import json
import sys
import time
from itertools import pairwise

import numpy as np
from mpi4py import MPI

import plait

from ..measure import with_peak_bytes
from .programs import BATCH, GRID, STENCIL_STEPS, WIDTHS, descend, jacobi, loss, relax, train

WORLD = MPI.COMM_WORLD
BY_ROWS = plait.Layout(("rows", None), plait.Mesh(WORLD.size, "rows"))
ARRAY_SHAPE = (4096, 2048)
SAMPLES = 15


def mlp_step():
    """For each peer, a step and the arrays that it changes."""
    random = np.random.default_rng(0)
    weights = [random.standard_normal(shape, np.float32) / 20 for shape in pairwise(WIDTHS)]
    x = plait.shard(random.standard_normal((BATCH, WIDTHS[0]), np.float32), BY_ROWS)
    y = plait.shard(random.standard_normal((BATCH, WIDTHS[-1]), np.float32), BY_ROWS)
    own_weights = [weight.copy() for weight in weights]
    step, local_gradients, update = plait.jit(train), plait.grad(loss), plait.jit(descend, strict=True)

    def by_hand():
        gradients = local_gradients(own_weights, x.local, y.local)
        for gradient in gradients:
            WORLD.Allreduce(MPI.IN_PLACE, gradient)
        update(own_weights, gradients)

    return {"plait": (lambda: step(weights, x, y), weights), "mpi4py": (by_hand, own_weights)}


def stencil_steps():
    grid = np.random.default_rng(0).random((GRID, GRID))
    a, b = plait.shard(grid, BY_ROWS), plait.shard(grid, BY_ROWS)
    steps, kernel = plait.jit(jacobi), plait.jit(relax, strict=True)

    # By hand, each block has a ghost row for each neighbour.
    rows, has_above, has_below = a.block[0], WORLD.rank > 0, WORLD.rank < WORLD.size - 1
    above = WORLD.rank - 1 if has_above else MPI.PROC_NULL
    below = WORLD.rank + 1 if has_below else MPI.PROC_NULL
    own_a, own_b = (grid[rows.start - has_above : rows.stop + has_below].copy() for _ in range(2))

    def by_hand():
        for old, new in [(own_a, own_b), (own_b, own_a)] * (STENCIL_STEPS // 2):
            WORLD.Sendrecv(old[1], above, recvbuf=old[-1], source=below)
            WORLD.Sendrecv(old[-2], below, recvbuf=old[0], source=above)
            kernel(old, new)

    without_ghosts = own_a[int(has_above) : len(own_a) - has_below]
    return {"plait": (lambda: steps(a, b), [a.local]), "mpi4py": (by_hand, [without_ghosts])}


def seconds_on_slowest_rank(call):
    WORLD.Barrier()
    start = time.perf_counter()
    call()
    return WORLD.allreduce(time.perf_counter() - start, MPI.MAX)


def times(peers):
    for call, _ in peers.values():
        call()
    for ours, theirs in zip(peers["plait"][1], peers["mpi4py"][1]):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
    # The peers take turns, so that both meet the same noise.
    rounds = [[seconds_on_slowest_rank(call) for call, _ in peers.values()] for _ in range(SAMPLES)]
    return {peer: {"seconds": min(samples)} for peer, samples in zip(peers, zip(*rounds))}


def memory():
    local_shape = [part.stop - part.start for part in BY_ROWS.block(ARRAY_SHAPE, WORLD.rank)]
    combine = plait.jit(lambda a, b: a * b - a.mean())

    def work():
        a, b = (plait.from_local(np.ones(local_shape), BY_ROWS) for _ in range(2))
        combine(a, b)

    work()  # the compiler's own memory is not the arrays'
    peaks = WORLD.allgather(with_peak_bytes(work)[1])
    return {"plait": {"later_call_peak_bytes": None if None in peaks else max(peaks)}}


if __name__ == "__main__":
    timed = {"mlp_step": mlp_step, "stencil_steps": stencil_steps}.get(sys.argv[1])
    measured = times(timed()) if timed else memory()
    if WORLD.rank == 0:
        print(json.dumps(measured))
