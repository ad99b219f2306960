"""Fourier transforms. Keras passes a complex tensor as a pair of real ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_plait.src.ops.math.widths import canonical, narrowed, widened
from keras_plait.src.tensors import Tensor, applied, as_float, convert_to_tensor

# Each window is `c - (1 - c) * cos(phase)` over one period.
_WINDOW_CONSTANTS = {"hann": 0.5, "hamming": 0.54}


def _get_complex_tensor_from_tuple(x: Any) -> Tensor:
    expected = "Input `x` should be a tuple of two tensors - real and imaginary."
    if not isinstance(x, tuple | list) or len(x) != 2:
        raise ValueError(f"{expected} Received: x={x}")
    real, imag = map(canonical, x)
    if real.shape != imag.shape:
        raise ValueError(
            f"{expected} Both the real and imaginary parts should have the same shape. "
            f"Received: x[0].shape = {real.shape}, x[1].shape = {imag.shape}"
        )
    if real.dtype.kind in "biuc" or imag.dtype.kind in "biuc":
        raise ValueError(
            "At least one tensor in input `x` is not of type float. Cast both to a float dtype. "
            f"Received: x[0].dtype = {real.dtype}, x[1].dtype = {imag.dtype}"
        )
    return widened(real) + 1j * widened(imag)


def _parts(spectrum: Tensor, like: Any) -> tuple[Tensor, Tensor]:
    like = convert_to_tensor(like)
    return narrowed(spectrum.real, like), narrowed(spectrum.imag, like)


def fft(x: Any) -> tuple[Tensor, Tensor]:
    return _parts(np.fft.fft(_get_complex_tensor_from_tuple(x)), x[0])


def fft2(x: Any) -> tuple[Tensor, Tensor]:
    return _parts(np.fft.fft2(_get_complex_tensor_from_tuple(x)), x[0])


def ifft2(x: Any) -> tuple[Tensor, Tensor]:
    return _parts(np.fft.ifft2(_get_complex_tensor_from_tuple(x)), x[0])


def rfft(x: Any, fft_length: int | None = None) -> tuple[Tensor, Tensor]:
    x = as_float(x)
    return _parts(np.fft.rfft(widened(x), fft_length), x)


def irfft(x: Any, fft_length: int | None = None) -> Tensor:
    return narrowed(np.fft.irfft(_get_complex_tensor_from_tuple(x), fft_length), convert_to_tensor(x[0]))


def _frames(x: Tensor, length: int, stride: int) -> Tensor:
    if length > x.shape[-1]:
        return np.zeros_like(x, shape=(*x.shape[:-1], 0, length))
    return applied(sliding_window_view, x, length, axis=-1)[..., ::stride, :]


def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> Tensor:
    return _frames(canonical(x), sequence_length, sequence_stride).copy()


def _padded(x: Tensor, before: int, after: int, mode: Any = "constant") -> Tensor:
    return np.pad(x, [*[(0, 0)] * (x.ndim - 1), (before, after)], mode)


def _window(window: Any, sequence_length: int, fft_length: int) -> Tensor:
    """In the middle of a frame of `fft_length`. None stays None."""
    spare = fft_length - sequence_length
    if spare < 0:
        raise ValueError(
            "`fft_length` must equal or larger than `sequence_length`. "
            f"Received: sequence_length={sequence_length}, fft_length={fft_length}"
        )
    if window is None:
        return None
    if isinstance(window, str):
        if window not in _WINDOW_CONSTANTS:
            raise ValueError(
                'If a string is passed to `window`, it must be one of `"hann"`, `"hamming"`. '
                f"Received: window={window}"
            )
        constant, phase = _WINDOW_CONSTANTS[window], 2 * np.pi * np.arange(sequence_length) / sequence_length
        window = constant - (1 - constant) * np.cos(phase) if sequence_length > 1 else [1.0]
    window = convert_to_tensor(window, "float32")
    if window.shape != (sequence_length,):
        raise ValueError(
            f"The shape of `window` must be equal to [sequence_length]. Received: window shape={window.shape}"
        )
    return _padded(window, spare // 2, spare - spare // 2)


def stft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> tuple[Tensor, Tensor]:
    x = canonical(x)
    if x.dtype.kind in "biuc":
        raise TypeError(
            f"Invalid input type. Expected `float32` or `float64`. Received: input type={x.dtype}"
        )
    window, signal = _window(window, sequence_length, fft_length), widened(x)
    if center:
        signal = _padded(signal, fft_length // 2, fft_length // 2, "reflect")
    frames = _frames(signal, fft_length, sequence_stride)
    return _parts(np.fft.rfft(frames if window is None else frames * window), x)


def _in_hops(x: Tensor, stride: int) -> Tensor:
    """With the last axis cut into rows of `stride`."""
    hops = -(-x.shape[-1] // stride)
    return _padded(x, 0, hops * stride - x.shape[-1]).reshape(*x.shape[:-1], hops, stride)


def _overlap_added(frames: Tensor, stride: int) -> Tensor:
    *batch, count, length = frames.shape
    pieces = _in_hops(frames, stride)
    rows = count + pieces.shape[-2] - 1
    total = np.zeros_like(frames, shape=(*batch, rows, stride))
    for hop in range(pieces.shape[-2]):
        total[..., hop : hop + count, :] += pieces[..., hop, :]
    return total.reshape(*batch, rows * stride)[..., : (count - 1) * stride + length]


def _window_energy(window: Tensor, count: int, stride: int) -> Tensor:
    """What the frames' windows, applied twice, add up to. It is 1 where they have lost the signal."""
    energy = _overlap_added(np.broadcast_to(np.square(window), (count, window.shape[0])), stride)
    return np.where(energy > 1e-10, energy, 1)


def istft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Tensor:
    spectra = _get_complex_tensor_from_tuple(x)
    if spectra.ndim < 2:
        raise ValueError(f"Input `x` must have at least 2 dimensions. Received shape: {spectra.shape}")
    window, frames = _window(window, sequence_length, fft_length), np.fft.irfft(spectra, fft_length)
    gain = fft_length / sequence_stride if window is None else 1  # other backends add bare frames up
    window = np.ones(fft_length, "float32") if window is None else window
    energy = _window_energy(window, frames.shape[-2], sequence_stride) / gain
    signal, start = _overlap_added(frames * window, sequence_stride) / energy, fft_length // 2 * bool(center)
    end = signal.shape[-1] - start if length is None else start + length
    return narrowed(
        _padded(signal, 0, max(end - signal.shape[-1], 0))[..., start:end], convert_to_tensor(x[0])
    )
