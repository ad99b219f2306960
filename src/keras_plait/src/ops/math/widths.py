"""16-bit floats are computed in float32: LAPACK and SciPy lack them, and sums of them drift."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_plait.src.tensors import Tensor, convert_to_tensor, dtype_name, promoted


def widened(x: Tensor) -> Tensor:
    return x.astype(np.float32) if dtype_name(x) in ("float16", "bfloat16") else x


def narrowed(result: Tensor, like: Tensor) -> Tensor:
    """A float32 result in the dtype of the 16-bit operand that it came from. Any other is kept."""
    is_narrow = dtype_name(like) in ("float16", "bfloat16") and result.dtype == np.float32
    return convert_to_tensor(result, like.dtype if is_narrow else None)


def canonical(x: Any) -> Tensor:
    """As a tensor of at most 32 bits an element, or complex64."""
    return promoted(x)[0]
