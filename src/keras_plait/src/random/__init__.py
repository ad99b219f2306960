"""What Keras reaches as `backend.random`."""

from keras.src.random.seed_generator import SeedGenerator, draw_seed, make_default_seed

from keras_plait.src.random.direct import (
    categorical,
    dropout,
    normal,
    randint,
    shuffle,
    truncated_normal,
    uniform,
)
from keras_plait.src.random.iterative import beta, binomial, gamma
from keras_plait.src.random.source import seed_dtype

__all__ = [
    "SeedGenerator",
    "beta",
    "binomial",
    "categorical",
    "draw_seed",
    "dropout",
    "gamma",
    "make_default_seed",
    "normal",
    "randint",
    "seed_dtype",
    "shuffle",
    "truncated_normal",
    "uniform",
]
