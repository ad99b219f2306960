"""Gradients with respect to the first argument, against ports by hand.
Those to JAX use `scan` and `.at[]`. Each gradient is held against finite differences. The last column
compares Plait's gradient with Plait's compiled function. The stencil's function works in cache, while its
gradient writes each step's state to memory and reads it back.
"""

import numpy as np

from .. import peers
from ..agreement import leaves
from ..case import Run
from ..report import column, details, prose, ratio, table
from .cases import ARRAY_PROGRAMS, CASES, LARGE_PROGRAMS, LOG_DENSITIES, LOOP_PROGRAMS

__all__ = ["CASES"]

TITLE = "Gradients"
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


def _gradients(results, field="seconds"):
    return [column(results, Run(peer, "gradient"), field, Run(peer).title) for peer in _DIFFERENTIATORS]


def _against_jax(results):
    jax, *_, plait = _gradients(results)
    arrays, loops = (ratio(jax, plait).among(group).mean() for group in (ARRAY_PROGRAMS, LOOP_PROGRAMS))
    return f"{arrays} JAX's on array programs, and {loops} with loops and writes"


def section(names, results):
    jax, *_, plait = times = _gradients(results)
    timed = [name for name in names if name not in LARGE_PROGRAMS]
    cost = ratio(plait, column(results, Run("plait"))).titled("Gradient / function")
    yield table("", [*ARRAY_PROGRAMS, *LOOP_PROGRAMS], [*times, ratio(jax, plait), cost])
    scipy = column(results, Run("numpy"))
    yield prose(
        f"The first {len(ARRAY_PROGRAMS)} are array programs. "
        f"By mean, Plait's speed is {_against_jax(results)}."
    )
    columns = [scipy.titled("SciPy, value alone"), jax, plait, ratio(jax, plait)]
    yield table("Value and gradient of a `scipy.stats` model", list(LOG_DENSITIES), columns)
    first_calls = _gradients(results, "first_call_seconds")
    columns = [
        _gradients(results, "first_call_peak_bytes")[-1].titled("Peak extra memory"),
        first_calls[-1].titled("Gradient"),
        column(results, Run("plait"), "first_call_seconds", "Function"),
    ]
    yield table("One call in Plait, compiling included", list(LARGE_PROGRAMS), columns)
    yield details("First calls", table("", timed, first_calls))


def headlines(results):
    yield "Gradients, by geometric mean", _against_jax(results)
