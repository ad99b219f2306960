"""Convolution and pooling, on `plait.nn`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.common import backend_utils
from keras.src.backend.config import standardize_data_format

from keras_plait.src.kernels import converted, widened_if_eager
from keras_plait.src.ops.nn import long_kernels
from keras_plait.src.tensors import Tensor, convert_to_tensor, is_traced, promoted
from plait import nn
from plait.nn.windows import per_axis


def _channels_last(
    function: Callable[..., Tensor], data_format: Any, x: Tensor, *args: Any, **options: Any
) -> Tensor:
    if options["padding"] not in ("valid", "same") and isinstance(options["padding"], str):
        raise ValueError(f"Invalid padding '{options['padding']}', must be 'same' or 'valid'.")
    dtype, (x, *others) = x.dtype, map(widened_if_eager, (x, *args))
    if standardize_data_format(data_format) == "channels_last":
        return converted(function(x, *others, **options), dtype)
    result = np.moveaxis(converted(function(np.moveaxis(x, 1, -1), *others, **options), dtype), -1, 1)
    return result if is_traced(result) else np.ascontiguousarray(result)


def _spatial(x: Tensor, data_format: Any) -> tuple[tuple[int, ...], int]:
    """The spatial extents, and the number of channels."""
    is_last = standardize_data_format(data_format) == "channels_last"
    return (x.shape[1:-1], x.shape[-1]) if is_last else (x.shape[2:], x.shape[1])


def max_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: Any = None
) -> Tensor:
    (inputs,) = promoted(inputs)
    return _channels_last(nn.max_pool, data_format, inputs, pool_size, strides=strides, padding=padding)


def average_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: Any = None
) -> Tensor:
    (inputs,) = promoted(inputs, inexact=True)
    return _channels_last(nn.avg_pool, data_format, inputs, pool_size, strides=strides, padding=padding)


def _operands(inputs: Any, kernel: Any) -> tuple[Tensor, Tensor]:
    """The kernel decides the dtype, as it has the layer's."""
    (kernel,) = promoted(kernel, inexact=True)
    return convert_to_tensor(inputs, kernel.dtype), kernel


def conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Tensor:
    inputs, kernel = _operands(inputs, kernel)
    lengths, channels = _spatial(inputs, data_format)
    if channels % kernel.shape[-2]:
        raise ValueError(
            "The number of input channels must be evenly divisible by kernel's in_channels. "
            f"Received input channels {channels} and kernel in_channels {kernel.shape[-2]}."
        )
    rates = per_axis(dilation_rate, len(lengths), "dilation_rate")
    if padding == "valid" and any(n <= (k - 1) * rate for n, k, rate in zip(lengths, kernel.shape, rates)):
        raise ValueError(
            f"The convolution operation resulted in an empty output: inputs of shape {inputs.shape} are too "
            f"small for a kernel of shape {kernel.shape}. Use a smaller kernel, or padding='same'."
        )
    options = {
        "strides": strides,
        "padding": padding,
        "dilation": rates,
        "groups": channels // kernel.shape[-2],
    }
    is_long = isinstance(padding, str) and long_kernels.is_long(inputs, kernel, rates)
    return _channels_last(long_kernels.conv if is_long else nn.conv, data_format, inputs, kernel, **options)


def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Tensor:
    inputs, kernel = _operands(inputs, kernel)
    backend_utils.check_conv_input_channels(inputs, kernel, standardize_data_format(data_format))
    return conv(
        inputs, kernel.reshape(*kernel.shape[:-2], 1, -1), strides, padding, data_format, dilation_rate
    )


def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Tensor:
    separate = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(separate, pointwise_kernel, data_format=data_format)


def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Tensor:
    inputs, kernel = _operands(inputs, kernel)
    backend_utils.check_conv_transpose_input_channels(inputs, kernel, standardize_data_format(data_format))
    # Keras gives the zeros around the spread-out inputs. What they lack of a full window is cropped.
    zeros = backend_utils.compute_conv_transpose_padding_args_for_jax(
        inputs.shape, kernel.shape, strides, padding, output_padding, dilation_rate
    )
    rates = per_axis(dilation_rate, inputs.ndim - 2, "dilation_rate")
    crops = [[(k - 1) * rate - side for side in pair] for k, rate, pair in zip(kernel.shape, rates, zeros)]
    options = {"strides": strides, "padding": crops, "dilation": rates}
    return _channels_last(nn.conv_transpose, data_format, inputs, kernel, **options)
