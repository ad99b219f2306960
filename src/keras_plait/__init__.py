"""Plait as a backend of Keras: `KERAS_ALLOW_UNOFFICIAL_BACKEND=1 KERAS_BACKEND=plait python train.py`."""

# Keras imports `keras_plait.src` while it loads, and fails if that import is under way already.
import keras  # noqa: F401

from keras_plait.precision import set_precision

__all__ = ["set_precision"]
