"""Times `fit` and `predict`, in a process that has not yet imported Keras."""

import importlib
import os
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np

from ..case import Measurement
from ..measure import best_seconds, best_seconds_on_copies, high_water_bytes, timed, with_peak_bytes


class Epoch(NamedTuple):
    batch: int
    steps: int


REAL = {
    "resnet50": Epoch(8, 4),
    "mobilenet_v2": Epoch(8, 6),
    "efficientnet_b0": Epoch(8, 6),
    "transformer": Epoch(16, 6),
    "masked_lstm": Epoch(64, 20),
}
EPOCHS = REAL | {"mlp": Epoch(64, 100)}  # The smallest shows what a step costs besides its arithmetic.
WEIGHTED = {"mlp_with_sample_weight": "sample_weight", "mlp_with_class_weight": "class_weight"}
EAGER = {
    f"eager_{name}_{dtype}": (name, dtype)
    for name in ("dense_block", "convolution_block", "recurrence")
    for dtype in ("float32", "float16")
} | {f"eager_{name}": (name, "float32") for name in ("spectrogram", "long_filter")}
_SECONDS_OF_EPOCHS, _PAIRS_OF_EPOCHS = 1.5, 15


def _models(backend):
    os.environ.update(KERAS_BACKEND=backend, KERAS_ALLOW_UNOFFICIAL_BACKEND="1", JAX_PLATFORMS="cpu")
    if backend == "plait":
        warnings.simplefilter("error", importlib.import_module("plait").FallbackWarning)
    return importlib.import_module(f"{__package__}.models")


def _built(models, name, **options):
    return models.build(getattr(models, name), EPOCHS[name].batch * EPOCHS[name].steps, **options)


def _speed(models, name):
    batch, steps = EPOCHS[name]

    def one_step(model, x, y):
        history = model.fit(x[:batch], y[:batch], batch_size=batch, shuffle=False, verbose=0).history
        return history["loss"][0]

    def seconds_a_step(method, *data):
        epoch = partial(method, *data, batch_size=batch, verbose=0)
        return best_seconds_on_copies(epoch, tuple, _SECONDS_OF_EPOCHS) / steps

    def train():
        loss, first_seconds = timed(lambda: one_step(model, x, y))
        losses = [loss, one_step(model, x, y)]
        return Measurement(seconds_a_step(model.fit, x, y), first_seconds, losses=losses)

    model, x, y = _built(models, name)
    found, peak = with_peak_bytes(train)
    if peak is not None:
        found.later_call_peak_bytes, found.process_peak_bytes = peak, high_water_bytes()
    found.predict_seconds = seconds_a_step(model.predict, x)
    if models.dropouts(model):  # Its draws differ between backends.
        steady = _built(models, name, has_dropout=False)
        found.losses = [one_step(*steady), one_step(*steady)]
    return found


def _cost_of_weights(models, option):
    """Plain and weighted epochs take turns, so that both meet the same noise."""
    rng, (batch, steps) = np.random.default_rng(0), EPOCHS["mlp"]
    weights = {
        "sample_weight": rng.uniform(0.5, 2, steps * batch),
        "class_weight": dict(enumerate(rng.uniform(0.5, 2, models.CLASSES))),
    }

    def epoch(**options):
        model, x, y = _built(models, "mlp")
        return partial(model.fit, x, y, batch_size=batch, verbose=0, **options)

    epochs = epoch(), epoch(**{option: weights[option]})
    plain, weighted = np.min([[timed(fit)[1] for fit in epochs] for _ in range(_PAIRS_OF_EPOCHS)], axis=0)
    return Measurement(float(weighted), number=float(weighted / plain - 1))


def _eager_call(name, dtype):
    return Measurement(best_seconds(importlib.import_module(f"{__package__}.eager").call_of(name, dtype)))


def measure_row(backend, name):
    models = _models(backend)
    if name in EAGER:
        return _eager_call(*EAGER[name])
    return _cost_of_weights(models, WEIGHTED[name]) if name in WEIGHTED else _speed(models, name)
