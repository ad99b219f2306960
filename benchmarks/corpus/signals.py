"""Fourier transforms, filters and image processing."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .program import arguments_of


def stockham_fft(x, stages):
    n = 2**stages
    y = x.astype(np.complex128)
    for stage in range(stages):
        done, left = 2**stage, n // 2 ** (stage + 1)
        halves = y.reshape(done, 2, left)
        twiddle = np.exp(-1j * np.pi * np.arange(done) / done)
        even, odd = halves[:, 0, :], twiddle[:, None] * halves[:, 1, :]
        y = np.concatenate((even + odd, even - odd)).reshape(n)
    return y


@arguments_of(stockham_fft, large_size=18, small_sizes=(3, 4, 6))
def _stockham_fft(rng, stages):
    return rng.standard_normal(2**stages), stages


def fft_in_place(a):
    n = len(a)
    j = 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j |= bit
        if i < j:
            a[i], a[j] = a[j], a[i]
    length = 2
    while length <= n:
        root = np.exp(-2j * np.pi / length)
        for start in range(0, n, length):
            w = 1
            for k in range(start, start + length // 2):
                top, bottom = a[k], w * a[k + length // 2]
                a[k], a[k + length // 2] = top + bottom, top - bottom
                w *= root
        length *= 2


@arguments_of(fft_in_place, large_size=14, small_sizes=(3, 4, 6), loop_heavy=True)
def _fft_in_place(rng, stages):
    return (rng.standard_normal(2**stages) + 1j * rng.standard_normal(2**stages),)


def welch_spectrum(signal, segment):
    window = np.hanning(segment)
    spectra = []
    for start in range(0, len(signal) - segment + 1, segment // 2):
        piece = signal[start : start + segment]
        spectra.append(np.abs(np.fft.rfft((piece - piece.mean()) * window)) ** 2)
    return 10 * np.log10(np.mean(spectra, axis=0) / np.sum(window**2))


@arguments_of(welch_spectrum, large_size=256)
def _welch_spectrum(rng, n):
    return rng.standard_normal(5 * n * n), n


class Biquad:
    def __init__(self, b, a):
        self.b, self.a = b, a
        self.z1 = self.z2 = 0.0

    def step(self, x):
        y = self.b[0] * x + self.z1
        self.z1 = self.b[1] * x - self.a[0] * y + self.z2
        self.z2 = self.b[2] * x - self.a[1] * y
        return y


def filter_cascade(sections, samples):
    filtered = np.empty_like(samples)
    for i, sample in enumerate(samples):
        for section in sections:
            sample = section.step(sample)
        filtered[i] = sample
    return filtered


@arguments_of(filter_cascade, large_size=50_000, loop_heavy=True)
def _filter_cascade(rng, n):
    sections = [Biquad((0.2, 0.4, 0.2), (-0.4, 0.2)), Biquad((0.6, -1.2, 0.6), (-1.1, 0.4))]
    return sections, rng.standard_normal(n)


def resample_and_find_peaks(times, values, samples):
    grid = np.linspace(times[0], times[-1], samples)
    smoothed = np.convolve(np.interp(grid, times, values), np.ones(5) / 5, mode="same")
    middle = smoothed[1:-1]
    peaks = np.flatnonzero((middle > smoothed[:-2]) & (middle > smoothed[2:]) & (middle > 0.1)) + 1
    return grid[peaks], smoothed[peaks]


@arguments_of(resample_and_find_peaks, large_size=600_000)
def _resample_and_find_peaks(rng, n):
    return np.cumsum(0.5 + rng.random(n)), rng.standard_normal(n), 3 * n


def sobel_edges(rgb, threshold):
    grey = rgb.astype(np.float32) @ np.array([0.299, 0.587, 0.114], dtype=np.float32)
    kernel = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]], dtype=np.float32)
    patches = sliding_window_view(np.pad(grey, 1, mode="edge"), (3, 3))
    gx = (patches * kernel).sum(axis=(2, 3))
    gy = (patches * kernel.T).sum(axis=(2, 3))
    return np.maximum(np.sqrt(gx**2 + gy**2) - threshold, 0)


@arguments_of(sobel_edges, large_size=700, rtol=1e-4)
def _sobel_edges(rng, n):
    return rng.integers(0, 256, (n, n + 3, 3), dtype=np.uint8), 40.0


def rotate_bilinear(image, angle):
    h, w = image.shape
    row, col = np.indices((h, w))
    y = np.cos(angle) * (row - h / 2) - np.sin(angle) * (col - w / 2) + h / 2
    x = np.sin(angle) * (row - h / 2) + np.cos(angle) * (col - w / 2) + w / 2
    y0 = np.clip(np.floor(y).astype(np.int64), 0, h - 2)
    x0 = np.clip(np.floor(x).astype(np.int64), 0, w - 2)
    fy, fx = y - y0, x - x0
    top = (1 - fx) * image[y0, x0] + fx * image[y0, x0 + 1]
    bottom = (1 - fx) * image[y0 + 1, x0] + fx * image[y0 + 1, x0 + 1]
    rotated = (1 - fy) * top + fy * bottom
    rotated[(y < 0) | (y > h - 1) | (x < 0) | (x > w - 1)] = 0
    return rotated


@arguments_of(rotate_bilinear, large_size=800)
def _rotate_bilinear(rng, n):
    return rng.random((n, n + 2)), 0.4
