"""One Keras script on the Plait, JAX and PyTorch backends, each with Keras's default settings."""

from ..case import Run
from ..report import Column, column, ratio, smallest, table
from ..runner import run_each_afresh
from .fitting import EAGER, EPOCHS, REAL, WEIGHTED, Fitting, measure_row

CASES = (*EPOCHS, *WEIGHTED, *EAGER)
_JAX, _TORCH, _PLAIT = _RUNS = [Run("jax"), Run("torch"), Run("plait")]
# Adam's first update is the gradient's sign, which rounding decides wherever the gradient is nearly zero.
_LOSS_TOLERANCES = {"first": 1e-3, "second": 5e-2}


def measure(names, peers, time_limit):
    shared = [name for name in names if name not in WEIGHTED]
    wanted = {run: names if run == _PLAIT else shared for run in _RUNS if run.peer in peers}
    results = {
        run: {name: Fitting(**vars(found)) for name, found in measured.items()}
        for run, measured in run_each_afresh(measure_row, wanted, time_limit).items()
    }
    for run, measured in results.items():
        for name, errors in _loss_errors(results, run).items():
            if not all(error <= most for error, most in zip(errors, _LOSS_TOLERANCES.values())):
                losses, wanted = measured[name].losses, results[_JAX][name].losses
                measured[name] = Fitting(failure=f"WRONG ANSWER: the losses are {losses}, and JAX's {wanted}")
    return results


def _loss_errors(results, run):
    """Relative to JAX's losses, for the models that both ran."""
    return {
        name: [abs(loss / wanted - 1) for loss, wanted in zip(results[run][name].losses, reference.losses)]
        for name, reference in results.get(_JAX, {}).items()
        if run in results and results[run][name].losses and reference.losses
    }


def _loss_columns(results):
    for run in (_TORCH, _PLAIT):
        for k, which in enumerate(_LOSS_TOLERANCES):
            if errors := {name: errors[k] for name, errors in _loss_errors(results, run).items()}:
                yield Column(f"{run}, {which}", errors, "{:.0e}".format)


def tables(names, results):
    def columns(field):
        return [column(results, run, field) for run in _RUNS]

    def against_best(field):
        *others, plait = times = columns(field)
        return [*times, ratio(smallest("best peer", others), plait)]

    models, means = [name for name in names if name in EPOCHS], {"without the MLP": REAL}
    batches = ", ".join(str(EPOCHS[name].batch) for name in models)
    yield table(f"A training step, with Adam at batch {batches}", models, against_best("seconds"), means)
    yield table("A step of `predict`", models, against_best("predict_seconds"), means)

    jax, _, plait = firsts = columns("first_call_seconds")
    yield table("The first step, with an empty disk cache", models, [*firsts, ratio(jax, plait)], means)
    _, torch, plait = peaks = columns("later_call_peak_bytes")
    yield table(
        "Peak memory while compiling and training, above that of the built model and its data",
        models,
        [*peaks, ratio(torch, plait)],
        means,
    )
    yield table(
        "Losses from the same weights: relative difference from JAX's", models, _loss_columns(results)
    )

    yield table("An eager call", [name for name in names if name in EAGER], against_best("seconds"))

    if _PLAIT in results:
        share = column(results, _PLAIT, "number", "more than without")._replace(show="{:+.1%}".format)
        yield table(
            f"An epoch of {EPOCHS['mlp'].steps} steps with weights",
            [name for name in names if name in WEIGHTED],
            [column(results, _PLAIT), share],
        )
