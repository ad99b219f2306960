"""Keras's operations, as plain NumPy that runs on ndarrays and on tracers alike."""

from keras_plait.src.ops import core, image, linalg, math, nn, numpy
from keras_plait.src.ops.core import *  # noqa: F403

__all__ = ["core", "image", "linalg", "math", "nn", "numpy"]
