"""One script runs on each backend, with its default settings, Adam and random weights.
The image models are those of `keras.applications`, on 96 by 96 pixels, and the transformer has 6 layers. Peak
memory includes compiling. It is given for the whole process, and as what training adds to the built model and
its data. Losses are held against JAX's, from the same weights. Adam's first update is the gradient's sign,
which rounding decides near zero, so the second loss differs more than the first. Layers that are called
eagerly are not fused.
"""

from ..case import Measurement, Run
from ..report import Column, column, details, prose, ratio, smallest, table
from ..runner import run_each_afresh
from .fitting import EAGER, EPOCHS, REAL, WEIGHTED, measure_row

TITLE = "Training with Keras"
TIME_LIMIT = 120
CASES = (*EPOCHS, *WEIGHTED, *EAGER)
_JAX, _TORCH, _PLAIT = _RUNS = [Run("jax"), Run("torch"), Run("plait")]
# Adam's first update is the gradient's sign, which rounding decides wherever the gradient is nearly zero.
_LOSS_TOLERANCES = {"first": 1e-3, "second": 5e-2}


def measure(names, peers, time_limit):
    shared = [name for name in names if name not in WEIGHTED]
    wanted = {run: names if run == _PLAIT else shared for run in _RUNS if run.peer in peers}
    results = run_each_afresh(measure_row, wanted, time_limit, together=EAGER)
    for run, measured in results.items():
        for name, errors in _loss_errors(results, run).items():
            if not all(error <= most for error, most in zip(errors, _LOSS_TOLERANCES.values())):
                losses, wanted = measured[name].losses, results[_JAX][name].losses
                measured[name] = Measurement(failure=f"WRONG ANSWER: losses of {losses}, and JAX's {wanted}")
    return results


def _loss_errors(results, run):
    """Relative to JAX's losses, for the models that both ran."""
    return {
        name: [abs(loss / wanted - 1) for loss, wanted in zip(results[run][name].losses, reference.losses)]
        for name, reference in results.get(_JAX, {}).items()
        if name in results.get(run, {}) and results[run][name].losses and reference.losses
    }


def _loss_columns(results):
    for run in (_TORCH, _PLAIT):
        for k, which in enumerate(_LOSS_TOLERANCES):
            errors = {name: errors[k] for name, errors in _loss_errors(results, run).items()}
            yield Column(f"{run.title}, {which}", errors, "{:.0e}".format)


def _columns(results, field):
    return [column(results, run, field) for run in _RUNS]


def _against_fastest(results, field):
    *others, plait = _columns(results, field)
    return ratio(smallest("Fastest peer", others), plait)


def section(names, results):
    models, times = [name for name in names if name in EPOCHS], _columns(results, "seconds")
    fitting = _against_fastest(results, "seconds")
    predicting = _against_fastest(results, "predict_seconds").titled("The same for `predict`")
    batches = Column("Batch", {name: EPOCHS[name].batch for name in models}, str)
    yield table("A step", models, [batches, *times, fitting, predicting])
    weights = column(results, _PLAIT, "number")._replace(show="{:+.1%}".format)
    yield prose(
        f"Without the small MLP, the means are {fitting.among(REAL).mean()}, and "
        f"{predicting.among(REAL).mean()} for `predict`.",
        *(
            f"`{x}` changes the time of the MLP's epoch by {weights.at(name)}."
            for name, x in WEIGHTED.items()
        ),
    )
    firsts = _columns(results, "first_call_seconds")
    starting = ratio(firsts[0], firsts[-1])
    yield table("The first step", models, [*firsts, starting])
    yield prose(f"Without the small MLP, the mean is {starting.among(REAL).mean()}.")
    added = [x.titled(f"Added, {x.title}") for x in _columns(results, "later_call_peak_bytes")]
    whole = [x.titled(f"Whole, {x.title}") for x in _columns(results, "process_peak_bytes")]
    yield table("Peak memory", models, [*added, *whole])
    yield prose(f"Eager layers run at {fitting.among(EAGER).span()} the speed of the fastest peer.")
    yield details(
        "Eager layers, and losses",
        table("An eager call", list(EAGER), [*times, fitting]),
        table("Relative difference from JAX's loss", models, _loss_columns(results)),
    )


def headlines(results):
    gains = _against_fastest(results, "seconds").among(REAL)
    first = column(results, _PLAIT, "first_call_seconds").among(REAL)
    yield (
        f"A Keras training step of {gains.count()} real models",
        f"{gains.span()} that of the faster of the JAX and PyTorch backends. "
        f"The first step compiles, for up to {first.most()}",
    )
