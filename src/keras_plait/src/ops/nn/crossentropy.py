"""Softmax, sigmoid, and the cross-entropies, which start from the logits wherever those are known."""

from __future__ import annotations

from typing import Any

import numpy as np
from keras.src.backend.common.backend_utils import canonicalize_axis
from keras.src.backend.config import epsilon

import plait
from keras_plait.src.kernels import converted, widened
from keras_plait.src.logits import origin_of, remember
from keras_plait.src.tensors import Tensor, as_float, convert_to_tensor, together
from plait.nn.logistic import logistic


def _shifted(x: Tensor, axis: int | None) -> Tensor:
    return x - plait.stop_gradient(np.max(x, axis, keepdims=True, initial=-np.inf))


def softmax(x: Any, axis: int | None = -1) -> Tensor:
    x = as_float(x)
    with np.errstate(invalid="ignore"):
        powers = np.exp(_shifted(widened(x), axis))
    result = converted(powers / np.sum(powers, axis, keepdims=True), x.dtype)
    return remember(result, x, axis % x.ndim) if isinstance(axis, int) and x.ndim else result


def sigmoid(x: Any) -> Tensor:
    x = as_float(x)
    return remember(converted(logistic(widened(x)), x.dtype), x, None)


def _logits_of(output: Tensor, from_logits: bool, axis: int | None) -> Tensor | None:
    origin = None if from_logits else origin_of(output)
    return (
        widened(output) if from_logits else widened(origin.logits) if origin and origin.axis == axis else None
    )


def _clipped(probabilities: Tensor) -> Tensor:
    return np.minimum(np.maximum(probabilities, epsilon()), 1 - epsilon())


def _log_probabilities(output: Tensor, from_logits: bool, axis: int) -> Tensor:
    logits = _logits_of(output, from_logits, axis)
    with np.errstate(all="ignore"):
        if logits is None:
            return np.log(_clipped(widened(output) / np.sum(widened(output), axis, keepdims=True)))
        shifted = _shifted(logits, axis)
        return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def _mismatch(problem: str, target: Tensor, output: Tensor) -> ValueError:
    shapes = f"target.shape={target.shape}, output.shape={output.shape}"
    return ValueError(f"Arguments `target` and `output` must {problem}. Received: {shapes}")


def _alike(target: Any, output: Any) -> tuple[Tensor, Tensor]:
    target, output = convert_to_tensor(target), as_float(output)
    if target.shape != output.shape:
        raise _mismatch("have the same shape", target, output)
    return convert_to_tensor(target, widened(output).dtype), output


def categorical_crossentropy(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> Tensor:
    target, output = _alike(target, output)
    if not output.ndim:
        raise _mismatch("be at least rank 1", target, output)
    axis = canonicalize_axis(axis, output.ndim)
    logs = _log_probabilities(output, from_logits, axis)
    # A class that has been masked out has a logit of -inf, and its target of zero must cancel that.
    terms = target * np.where((target == 0) & (logs == -np.inf), 0, logs)
    return (-np.sum(terms, axis)).astype(output.dtype)


def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    target, output = convert_to_tensor(target, "int32"), as_float(output)
    if not output.ndim:
        raise ValueError(f"Argument `output` must be at least rank 1. Received: output.shape={output.shape}")
    axis = canonicalize_axis(axis, output.ndim)
    if target.ndim == output.ndim and target.shape[axis] == 1:
        target = np.squeeze(target, axis)
    if target.shape != output.shape[:axis] + output.shape[axis + 1 :]:
        raise _mismatch("have the same shape up until the last dimension", target, output)
    classes = np.arange(output.shape[axis], dtype=np.int32).reshape(-1, *[1] * (output.ndim - axis - 1))
    is_target, logs = together(
        np.expand_dims(target, axis) == classes, _log_probabilities(output, from_logits, axis)
    )
    return (-np.sum(np.where(is_target, logs, 0), axis)).astype(output.dtype)


def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Tensor:
    target, output = _alike(target, output)
    logits = _logits_of(output, from_logits, None)
    if logits is None:
        clipped = _clipped(widened(output))
        return (-(target * np.log(clipped) + (1 - target) * np.log(1 - clipped))).astype(output.dtype)
    is_positive = logits > 0  # by cases, as `abs` and `maximum` together have the wrong slope at zero
    tail = np.log1p(np.exp(np.where(is_positive, -logits, logits)))
    return (np.where(is_positive, 1 - target, -target) * logits + tail).astype(output.dtype)
