"""Class numbers as indicator vectors. A number that is no class sets nothing."""

from __future__ import annotations

from typing import Any

import numpy as np
from keras.src.backend.common.backend_utils import canonicalize_axis

from keras_plait.src import eager
from keras_plait.src.tensors import Tensor, convert_to_tensor, is_traced, numpy_dtype


def _matches(x: Tensor, num_classes: int, axis: int, sparse: bool) -> Tensor:
    if sparse:
        raise ValueError("Unsupported value `sparse=True` with the Plait backend. Use `sparse=False`.")
    if int(num_classes) < 0:
        raise ValueError(f"`num_classes` must not be negative. Received: num_classes={num_classes}")
    axis = canonicalize_axis(axis, x.ndim + 1)
    classes = np.arange(int(num_classes), dtype=np.int32 if x.dtype.kind in "biu" else np.float32)
    return np.expand_dims(x, axis) == np.expand_dims(classes, tuple(range(1, x.ndim - axis + 1)))


def one_hot(
    x: Any, num_classes: Any, axis: int | None = None, dtype: Any = None, sparse: bool = False
) -> Tensor:
    """`to_categorical`, which gives no axis, takes every ndarray for a tensor and sends it here.

    On other backends it accepts digits as text and no number of classes, and checks the labels.
    """
    x = convert_to_tensor(x)
    x = x.astype(np.int64) if x.dtype.kind in "USO" else x
    num_classes = int(np.max(x)) + 1 if num_classes is None else num_classes
    if axis is None and not is_traced(x) and not eager.is_in_keras():
        x = np.arange(num_classes)[x.astype(np.int64)]
    return _matches(x, num_classes, -1 if axis is None else axis, sparse).astype(numpy_dtype(dtype))


def multi_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Tensor:
    x = convert_to_tensor(x)
    is_present = np.any(_matches(x, num_classes, axis, sparse), axis=1 if x.ndim > 1 else 0)
    return convert_to_tensor(is_present, numpy_dtype(dtype))
