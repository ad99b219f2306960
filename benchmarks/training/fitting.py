"""Times `fit`, in a process that has not yet imported Keras."""

import importlib
import os
import warnings
from functools import partial

import numpy as np

from ..case import Measurement
from ..measure import best_seconds_on_copies, timed, with_peak_bytes

BATCH = 64
STEPS = {"mlp": 100, "convolutions": 40, "masked_lstm": 20, "transformer_encoder": 20}
WEIGHTED = {"mlp_with_sample_weight": "sample_weight", "mlp_with_class_weight": "class_weight"}
_SECONDS_OF_EPOCHS, _PAIRS_OF_EPOCHS = 0.8, 15


def _models(backend):
    os.environ.update(KERAS_BACKEND=backend, KERAS_ALLOW_UNOFFICIAL_BACKEND="1", JAX_PLATFORMS="cpu")
    if backend == "plait":
        warnings.simplefilter("error", importlib.import_module("plait").FallbackWarning)
    return importlib.import_module(f"{__package__}.models")


def _epoch(models, name, **options):
    model, x, y = models.build(getattr(models, name), STEPS[name] * BATCH)
    return partial(model.fit, x, y, batch_size=BATCH, verbose=0, **options)


def _speed(models, name):
    fit, losses = _epoch(models, name), []

    def epoch():
        losses.append(fit().history["loss"][0])

    def train():
        return timed(epoch)[1], best_seconds_on_copies(epoch, tuple, _SECONDS_OF_EPOCHS)

    (first, best), peak = with_peak_bytes(train)
    if not losses[-1] < losses[0]:
        return Measurement(failure=f"WRONG ANSWER: the loss went from {losses[0]:.4f} to {losses[-1]:.4f}")
    return Measurement(best / STEPS[name], first, later_call_peak_bytes=peak)


def _cost_of_weights(models, option):
    """Plain and weighted epochs take turns, so that both meet the same noise."""
    rng = np.random.default_rng(0)
    weights = {
        "sample_weight": rng.uniform(0.5, 2, STEPS["mlp"] * BATCH),
        "class_weight": dict(enumerate(rng.uniform(0.5, 2, models.CLASSES))),
    }
    epochs = _epoch(models, "mlp"), _epoch(models, "mlp", **{option: weights[option]})
    plain, weighted = np.min([[timed(fit)[1] for fit in epochs] for _ in range(_PAIRS_OF_EPOCHS)], axis=0)
    return Measurement(float(weighted), number=float(weighted / plain - 1))


def measure_row(backend, name):
    models = _models(backend)
    return _cost_of_weights(models, WEIGHTED[name]) if name in WEIGHTED else _speed(models, name)
