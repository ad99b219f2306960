"""What compiling costs, and how that grows with a program's size.
Each row has a new process. The import is cheap as the compiler is loaded on first use. Most of a deep model's
time is capture and the passes, which are Python and visit every layer.
"""

from ..case import Run
from ..report import column, prose, table
from ..runner import run_each_afresh
from .first_calls import IMPORT, TRAINING_STEP, measure_row

TITLE = "Compiling"
# In layers or in statements: the usual size, and ten times that.
_SIZES = {"transformer": (3, 30), "straight_line": (100, 1000)}
CASES = (IMPORT, TRAINING_STEP, *(f"{name}_{size}" for name, sizes in _SIZES.items() for size in sizes))
_JAX, _PLAIT = Run("jax"), Run("plait")


def measure(names, peers, time_limit):
    wanted = {_JAX: [name for name in names if name in (IMPORT, TRAINING_STEP)], _PLAIT: names}
    return run_each_afresh(measure_row, {run: wanted[run] for run in wanted if run.peer in peers}, time_limit)


def section(names, results):
    plait, jax = (column(results, run).at(IMPORT) for run in (_PLAIT, _JAX))
    launches, kernels = (
        column(results, _PLAIT, field)._replace(show=str).at(TRAINING_STEP)
        for field in ("launches", "distinct_kernels")
    )
    columns = [
        *(column(results, run, "first_call_seconds") for run in (_JAX, _PLAIT)),
        column(results, _PLAIT, "first_call_peak_bytes", "Plait's peak memory"),
    ]
    rows = sorted(set(names) - {IMPORT}, key=lambda name: (name.rpartition("_")[0], len(name), name))
    yield table("First call, by statements or by layers of a training step", rows, columns)
    yield prose(
        f"The {launches} launches of `{TRAINING_STEP}` share {kernels} kernels.",
        f"`import plait` adds {plait} to NumPy's import.",
        f"`import jax` adds {jax}.",
    )
