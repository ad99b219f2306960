"""Gradients with respect to the first argument, against ports to JAX, PyTorch and HIPS autograd."""

import numpy as np

from .. import peers
from ..agreement import leaves
from ..case import Run
from ..report import column, ratio, table
from .cases import ARRAY_PROGRAMS, CASES, LOG_DENSITIES, LOOP_PROGRAMS

_DIFFERENTIATORS = ("jax", "torch", "autograd", "plait")
RUNS = [Run("numpy"), Run("plait"), *(Run(peer, "gradient") for peer in _DIFFERENTIATORS)]


def implementation(run, case):
    if run.peer == "numpy":
        return case.function
    module = peers.load(run.peer)
    if run == Run("plait", "gradient") and case in LOG_DENSITIES.values():
        both = module.value_and_grad(case.function)
        return lambda *arguments: both(*arguments)[1]
    if run.peer == "plait":
        return (
            module.grad(case.function) if run.mode == "gradient" else module.jit(case.function, strict=True)
        )
    return peers.hand_written(__name__, run.peer, case.function)


def gradient_error(case, gradient):
    """Hold a gradient against a central difference of the NumPy function, which needs no other peer."""
    parameters, *rest = case.arguments()
    is_list = isinstance(parameters, list)
    points = [point.astype(np.float64) for _, point in leaves(parameters)]
    slopes = [np.asarray(slope, np.float64) for _, slope in leaves(gradient)]
    if [slope.shape for slope in slopes] != [point.shape for point in points]:
        return "the gradient is not shaped like the parameters"
    rng = np.random.default_rng(0)
    directions = [rng.standard_normal(point.shape) for point in points]

    def value_at(distance):
        moved = [point + distance * direction for point, direction in zip(points, directions)]
        return case.function(moved if is_list else moved[0], *rest)

    claimed = sum(np.vdot(slope, direction) for slope, direction in zip(slopes, directions))
    # The gradient's norm is the typical slope along a random direction, which may itself be nearly flat.
    typical = np.sqrt(sum(np.vdot(slope, slope) for slope in slopes))
    for step in (1e-10, 1e-6):  # the shorter is noisier, but seldom crosses a jump
        measured = (value_at(step) - value_at(-step)) / (2 * step)
        if abs(claimed - measured) <= 1e-3 * typical:
            return None
    return f"its slope is {claimed:.6g} where finite differences give {measured:.6g}"


def tables(names, results):
    timed = [name for name in names if not CASES[name].memory_only]
    groups = {
        "array programs": ARRAY_PROGRAMS,
        "loops and writes": LOOP_PROGRAMS,
        "log-densities, with their values": LOG_DENSITIES,
    }

    *others, plait = times = [column(results, Run(peer, "gradient"), title=peer) for peer in _DIFFERENTIATORS]
    yield table("Gradient time", timed, times + [ratio(other, plait) for other in others], groups)

    numpy = column(results, Run("numpy"), title="numpy function")
    function = column(results, Run("plait"), title="plait function")
    gradient = column(results, Run("plait", "gradient"))
    yield table(
        "What a gradient costs over its function (lower is better)",
        timed,
        [numpy, function, gradient, ratio(gradient, function)],
        groups,
    )

    scipy, jax = column(results, Run("numpy"), title="scipy value"), others[0]
    yield table(
        "Value and gradient of a `scipy.stats` model (targets: 20 times SciPy's value alone, level with JAX)",
        [name for name in names if name in LOG_DENSITIES],
        [scipy, jax, plait, ratio(scipy, plait), ratio(jax, plait)],
    )

    first_calls = [
        column(results, Run(peer, "gradient"), "first_call_seconds", peer) for peer in _DIFFERENTIATORS
    ]
    yield table("First call of the gradient, with an empty disk cache", timed, first_calls)

    yield table(
        "Plait's gradient of the large programs: one call, compiler included",
        [name for name in names if CASES[name].memory_only],
        [
            column(results, Run("plait", "gradient"), "first_call_peak_bytes", "peak extra memory"),
            column(results, Run("plait", "gradient"), "first_call_seconds", "gradient"),
            column(results, Run("plait"), "first_call_seconds", "function"),
        ],
    )
