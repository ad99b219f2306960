"""Small float32 kernels, against each peer's own way of writing them.
The Numba versions are loops written by hand, and JAX's arrays are already on its device. The first matrix
product also compiles the shared routine, which the disk cache then keeps. Plait never calls BLAS for `@` on
a CPU.
"""

import numpy as np

from .. import limits, peers
from ..case import Case, Limit, Run
from ..report import column, details, prose, ratio, smallest, start_up, table
from . import with_numpy

TITLE = "Kernels"


def _case(function, *recipe, **options):
    """Each tuple of the recipe is the shape of a random array; anything else is passed as it is."""

    def arguments():
        rng = np.random.default_rng(0)
        return tuple(rng.standard_normal(x, dtype=np.float32) if isinstance(x, tuple) else x for x in recipe)

    return Case(function, arguments, rtol=1e-4, gauges_later_memory=True, **options)


def _rank_2_update(hidden, visible):
    vectors = [(hidden,), (visible,)] * 2
    limit = _read_and_write(hidden, visible)
    return _case(with_numpy.rank_2_update, (hidden, visible), 0.01, *vectors, carries_state=True, limit=limit)


def _read_and_write(rows, columns):
    return Limit("copy", 2 * 4 * rows * columns)


CASES = {
    "rank_2_update_500x784": _rank_2_update(500, 784),
    "rank_2_update_4096x4096": _rank_2_update(4096, 4096),
    "softmax_2048x1024": _case(with_numpy.softmax, (2048, 1024), limit=_read_and_write(2048, 1024)),
    "gelu_2048x1024": _case(with_numpy.gelu, (2048, 1024)),
    "layer_norm_2048x1024": _case(
        with_numpy.layer_norm, (2048, 1024), (1024,), (1024,), limit=_read_and_write(2048, 1024)
    ),
    **{f"matmul_{n}": _case(with_numpy.matmul, (n, n), (n, n)) for n in (64, 256)},
    "matmul_1024": _case(with_numpy.matmul, (1024, 1024), (1024, 1024), limit=Limit("float32", 2 * 1024**3)),
    "stencil_512x512_50_steps": _case(with_numpy.stencil, (512, 512), 50),
    "scale_and_shift_8": _case(with_numpy.scale_and_shift, (8,)),
}

RUNS = [Run(peer) for peer in ("numpy", "numexpr", "numba", "jax", "torch", "plait")]


def implementation(run, case):
    if run.peer == "plait":
        return peers.load("plait").jit(case.function, strict=True)
    function = peers.hand_written(__name__, run.peer, case.function)
    return peers.blocking(function) if run.peer == "jax" else function


def machine_rates(names, scale):
    return limits.measure(CASES, names)


def section(names, results):
    def columns(field, runs=RUNS):
        return [column(results, run, field) for run in runs]

    *others, plait = times = columns("seconds")
    yield table("", names, [*times, ratio(smallest("Fastest peer", others), plait)])
    yield prose(
        f"The first function in a process takes {start_up(results, Run('plait'))}, against JAX's "
        f"{start_up(results, Run('jax'))}, as it loads the compiler."
    )
    yield details(
        "First calls, memory and the machine's limits",
        table("First call", names, columns("first_call_seconds", RUNS[2:])),
        table("Peak extra memory, result included", names, columns("later_call_peak_bytes")),
        table("The same in the first call", names, columns("first_call_peak_bytes")),
        *limits.section(CASES, results, plait),
    )
