"""The samplers that are a formula of a fixed number of random words."""

from __future__ import annotations

from typing import Any

import numpy as np

import plait
from keras_plait.src.random.source import Source, drawn
from keras_plait.src.tensors import Tensor, as_float, convert_to_tensor, numpy_dtype, result_dtype, together
from plait.nn.windows import widened

_MASS_WITHIN_TWO_DEVIATIONS = 0.9544997361036416
# A least-squares fit of `x / v` as a polynomial in `-log(1 - v**2)`, where `v = erf(x / sqrt(2))`.
# It gives `x` to 2e-6 from -2 to 2.
_NORMAL_QUANTILE = 4.64760451e-05, -1.00856537e-04, -3.41362047e-03, 0.0163973774, 0.328103865, 1.25331455


def _parameters(dtype: Any, *values: Any) -> list[Tensor]:
    return [
        convert_to_tensor(x, "float64" if numpy_dtype(dtype) == np.float64 else "float32") for x in values
    ]


def uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None) -> Tensor:
    narrow = numpy_dtype(dtype)

    def sample(source: Source, low: Tensor, high: Tensor) -> Tensor:
        x = (low + source.uniform() * (high - low)).astype(narrow)
        # Rounding can reach the upper end, which is excluded, and leaves the lower end half of its share.
        return np.where(x == high.astype(narrow), low.astype(narrow), x)

    return drawn(sample, shape, dtype, seed, *_parameters(dtype, minval, maxval))


def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Tensor:
    def sample(source: Source, mean: Tensor, stddev: Tensor) -> Tensor:
        return mean + stddev * source.normal()

    return drawn(sample, shape, dtype, seed, *_parameters(dtype, mean, stddev))


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Tensor:
    def sample(source: Source, mean: Tensor, stddev: Tensor) -> Tensor:
        mass = (2 * source.uniform() - 1) * _MASS_WITHIN_TWO_DEVIATIONS
        depth, ratio = -np.log(1 - mass * mass), _NORMAL_QUANTILE[0]
        for coefficient in _NORMAL_QUANTILE[1:]:
            ratio = ratio * depth + coefficient
        return mean + stddev * np.clip(mass * ratio, -2, 2)

    return drawn(sample, shape, dtype, seed, *_parameters(dtype, mean, stddev))


def randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Any = None) -> Tensor:
    """The range is cut to that of the dtype. An empty one gives `minval`."""
    limits = np.iinfo(numpy_dtype(dtype or "int32"))
    low, high = (
        convert_to_tensor(x, "uint64" if limits.dtype == np.uint64 else "int64") for x in (minval, maxval)
    )
    if limits.bits < 64:
        low, high = np.clip(low, limits.min, limits.max), np.minimum(high, limits.max + 1)

    def sample(source: Source, low: Tensor, high: Tensor) -> Tensor:
        # The remainder of 32 bits would favour the small numbers of a wide range.
        upper, lower = (source.fork(half).words().astype(np.uint64) for half in range(2))
        count = np.where(high > low, high - low, 1).astype(np.uint64)
        return low + (((upper << 32) | lower) % count).astype(low.dtype)

    return drawn(sample, shape, limits.dtype, seed, low, high)


def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: Any = None) -> Tensor:
    logits = plait.stop_gradient(widened(as_float(logits)))
    peak, classes = np.max(logits, 1, keepdims=True), logits.shape[1]
    with np.errstate(invalid="ignore"):
        totals = np.cumsum(np.where(logits == peak, 1, np.exp(logits - peak)).astype(np.float64), 1)
    shares = drawn(Source.fine_uniform, (logits.shape[0], num_samples), "float64", seed)
    totals, targets = together(totals, shares * totals[:, -1:])
    # Bisect for the first class whose running total passes the target, one bit of its number at a time.
    found = np.zeros_like(targets, np.int32)
    for bit in reversed(range((classes - 1).bit_length())):
        further = np.minimum(found + (1 << bit), classes - 1)
        found = np.where(np.take_along_axis(totals, further - 1, 1) <= targets, further, found)
    return found.astype(numpy_dtype(dtype or "int32"))


def shuffle(x: Any, axis: int = 0, seed: Any = None) -> Tensor:
    x = convert_to_tensor(x, result_dtype(x))
    length = x.shape[np.lib.array_utils.normalize_axis_index(axis, x.ndim)]
    x, order = together(x, np.argsort(drawn(Source.words, (length,), "uint32", seed)))
    return np.take(x, order, axis)


def _mask_shape(shape: tuple[int, ...], noise_shape: Any) -> tuple[int, ...]:
    if noise_shape is None:
        return shape
    given = list(noise_shape)
    pairs = list(zip(given[::-1], shape[::-1]))
    if len(given) > len(shape) or any(extent not in (None, 1, length) for extent, length in pairs):
        raise ValueError(
            f"`noise_shape` must broadcast to the inputs' shape {shape}. Received: {noise_shape}"
        )
    return tuple(length if extent is None else extent for extent, length in pairs[::-1])


def dropout(inputs: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Tensor:
    x = as_float(inputs)
    wide, rate = widened(x), convert_to_tensor(rate, "float32")
    shape = _mask_shape(x.shape, noise_shape)
    is_kept = drawn(lambda source, rate: source.uniform() >= rate, shape, "bool", seed, rate)
    gain = 1 / np.where(rate < 1, 1 - rate, 1)
    return convert_to_tensor(np.where(is_kept, wide * gain, 0), x.dtype)
