"""One Keras script on the Plait, JAX and PyTorch backends, each with Keras's default settings."""

from ..case import Run
from ..report import column, ratio, smallest, table
from ..runner import run_each_afresh
from .fitting import BATCH, STEPS, WEIGHTED, measure_row

CASES = (*STEPS, *WEIGHTED)
_PLAIT = Run("plait")
_RUNS = [Run("jax"), Run("torch"), _PLAIT]


def measure(names, peers, time_limit):
    models = [name for name in names if name in STEPS]
    wanted = {run: names if run == _PLAIT else models for run in _RUNS if run.peer in peers}
    return run_each_afresh(measure_row, wanted, time_limit)


def tables(names, results):
    def columns(field):
        return [column(results, run, field) for run in _RUNS]

    models = [name for name in names if name in STEPS]
    *others, plait = times = columns("seconds")
    against_best = ratio(smallest("best peer", others), plait)
    yield table(f"Time a step, with Adam at batch {BATCH}", models, [*times, against_best])

    jax, _, plait = firsts = columns("first_call_seconds")
    steps = ", ".join(str(STEPS[name]) for name in models)
    yield table(
        f"First epoch ({steps} steps), with an empty disk cache", models, [*firsts, ratio(jax, plait)]
    )
    yield table(
        "Peak memory while compiling and training, above that of the built model and its data",
        models,
        columns("later_call_peak_bytes"),
    )

    if _PLAIT in results:
        share = column(results, _PLAIT, "number", "more than without")._replace(show="{:+.1%}".format)
        yield table(
            f"An epoch of {STEPS['mlp']} steps with weights",
            [name for name in names if name in WEIGHTED],
            [column(results, _PLAIT), share],
        )
