"""Special functions, segment reductions, rankings and Fourier transforms."""

from keras_plait.src.ops.math.fourier import _get_complex_tensor_from_tuple as _get_complex_tensor_from_tuple
from keras_plait.src.ops.math.fourier import extract_sequences, fft, fft2, ifft2, irfft, istft, rfft, stft
from keras_plait.src.ops.math.ranking import in_top_k, top_k
from keras_plait.src.ops.math.segments import segment_max, segment_min, segment_prod, segment_sum
from keras_plait.src.ops.math.special import (
    cdist,
    erf,
    erfc,
    erfinv,
    gammainc,
    lgamma,
    logdet,
    logsumexp,
    rsqrt,
)

__all__ = [
    "cdist",
    "erf",
    "erfc",
    "erfinv",
    "extract_sequences",
    "fft",
    "fft2",
    "gammainc",
    "ifft2",
    "in_top_k",
    "irfft",
    "istft",
    "lgamma",
    "logdet",
    "logsumexp",
    "rfft",
    "rsqrt",
    "segment_max",
    "segment_min",
    "segment_prod",
    "segment_sum",
    "stft",
    "top_k",
]
