"""A model, not a measurement, of how the two programs scale: `python -m benchmarks.sharding.scaling`.

Each is partitioned as a middle rank of a large job would do it, and `explain` counts what that rank sends.
"""

import math
from itertools import pairwise
from types import SimpleNamespace
from unittest import mock

import numpy as np

import plait

from ..report import Column, table
from .programs import BATCH, GRID, STENCIL_STEPS, WIDTHS, jacobi, train

RANKS = (2, 8, 64, 512)
LATENCY, BYTES_PER_SECOND = 2e-6, 12.5e9
CALL_SECONDS = 10e-6  # Python's part of a collective
FLOPS, UPDATES_PER_SECOND = 150e9, 2.5e9
ASSUMPTIONS = (
    f"A model, not a measurement: {LATENCY * 1e6:g} us a message and {BYTES_PER_SECOND / 1e9:g} GB/s for "
    f"each rank, {CALL_SECONDS * 1e6:g} us for each call of a collective, and ranks of {FLOPS / 1e9:g} "
    f"GFLOP/s or {UPDATES_PER_SECOND / 1e9:g} billion updates a second. Nothing is credited to overlap."
)


def all_reduce_seconds(nbytes, ranks):
    """A reduce-scatter by halving, and an all-gather by doubling."""
    return CALL_SECONDS + 2 * math.log2(ranks) * LATENCY + 2 * (1 - 1 / ranks) * nbytes / BYTES_PER_SECOND


def collectives(ranks, function, plain, shapes, dtype):
    layout = plait.Layout(("rows", None), plait.Mesh(ranks, "rows"))
    sharded = [plait.ShardedArray(np.empty((m // ranks, n), dtype), layout, (m, n)) for m, n in shapes]
    with mock.patch("plait.mesh.world.world", lambda: SimpleNamespace(size=ranks, rank=ranks // 2)):
        return plait.explain(function, *plain, *sharded).collectives


def mlp(ranks, scale):
    """The collectives in a call, their bytes, and the speed against one rank that does all the work."""
    batch, weights = BATCH * scale, [np.empty(shape, np.float32) for shape in pairwise(WIDTHS)]
    found = collectives(ranks, train, [weights], [(batch, WIDTHS[0]), (batch, WIDTHS[-1])], np.float32)
    alone = batch * (6 * sum(x.size for x in weights) - 2 * weights[0].size) / FLOPS
    checks = [16, 16]  # that the ranks have one program, and the same weights
    talk = sum(all_reduce_seconds(nbytes, ranks) for nbytes in [*checks, *(x.nbytes for x in found)])
    return len(found), sum(x.nbytes for x in found), alone / (alone / ranks + talk)


def stencil(ranks, scale):
    rows = GRID * scale
    (halos,) = collectives(ranks, jacobi, [], [(rows, GRID)] * 2, np.float64)
    exchanges, row_seconds = math.ceil(STENCIL_STEPS / 2 / halos.iterations), GRID / UPDATES_PER_SECOND
    strip_rows = 3 * halos.nbytes / (2 * GRID * 8)  # the halos are of both arrays
    work = STENCIL_STEPS * (rows / ranks + strip_rows) * row_seconds
    talk = exchanges * (CALL_SECONDS + LATENCY + halos.nbytes / BYTES_PER_SECOND)
    talk += all_reduce_seconds(16, ranks)
    return exchanges, exchanges * halos.nbytes, STENCIL_STEPS * rows * row_seconds / (work + talk)


def _show_speed_up(ratio):
    return f"{ratio:.0f}x" if ratio >= 100 else f"{ratio:.2f}x"


def scaling_table(counts=RANKS):
    rows = {
        f"{title}, {size}, {ranks} ranks": model(ranks, ranks if size == "growing" else 1)
        for title, model in (("stencil", stencil), ("MLP", mlp))
        for size in ("growing", "fixed")
        for ranks in counts
    }
    shown = (("collectives", str), ("bytes from a rank", "{:,}".format), ("speed-up", _show_speed_up))
    columns = [Column(title, {x: rows[x][k] for x in rows}, show) for k, (title, show) in enumerate(shown)]
    return f"{table('Modelled scaling', list(rows), columns)}\n\n{ASSUMPTIONS}"


if __name__ == "__main__":
    print(scaling_table())
