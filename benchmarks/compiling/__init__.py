"""What importing and compiling cost, and how the cost grows with a program's size."""

from ..case import Run
from ..report import column, ratio, table
from ..runner import run_each_afresh
from .first_calls import IMPORT, TRAINING_STEP, measure_row

# In layers or in statements: the usual size, and ten times that.
_SIZES = {"transformer": (3, 30), "straight_line": (100, 1000)}
CASES = (IMPORT, TRAINING_STEP, *(f"{name}_{size}" for name, sizes in _SIZES.items() for size in sizes))
_JAX, _PLAIT = Run("jax"), Run("plait")


def measure(names, peers, time_limit):
    wanted = {_JAX: [name for name in names if name in (IMPORT, TRAINING_STEP)], _PLAIT: names}
    return run_each_afresh(measure_row, {run: wanted[run] for run in wanted if run.peer in peers}, time_limit)


def _growth(results, field, title):
    """A column for each of the two sizes, and their ratio."""
    measured = column(results, _PLAIT, field)

    def at(position, label):
        rows = {name: f"{name}_{sizes[position]}" for name, sizes in _SIZES.items()}
        values = {name: measured.values[row] for name, row in rows.items() if row in measured.values}
        return measured._replace(title=f"{title} at {label}", values=values)

    small, large = at(0, "1x"), at(1, "10x")
    return [small, large, ratio(large, small)._replace(title="growth")]


def tables(names, results):
    imports = [column(results, run) for run in (_JAX, _PLAIT)]
    yield table("What the import adds to NumPy's", [name for name in names if name == IMPORT], imports)

    firsts = [column(results, run, "first_call_seconds") for run in (_JAX, _PLAIT)]
    counts = [column(results, _PLAIT, x, x.replace("_", " ")) for x in ("launches", "distinct_kernels")]
    yield table(
        "First call of a 12-layer transformer's training step, with an empty disk cache",
        [name for name in names if name == TRAINING_STEP],
        [*firsts, ratio(*firsts), *(entry._replace(show=str) for entry in counts if entry)],
    )

    if _PLAIT in results:
        yield table(
            "Plait's first call and its peak memory, at {} and {} layers, and at {} and {} statements".format(
                *_SIZES["transformer"], *_SIZES["straight_line"]
            ),
            [name for name, sizes in _SIZES.items() if any(f"{name}_{size}" in names for size in sizes)],
            _growth(results, "first_call_seconds", "time")
            + _growth(results, "first_call_peak_bytes", "memory"),
        )
