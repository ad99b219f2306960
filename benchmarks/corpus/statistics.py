"""Histograms, radial binning, moments and filters over noisy data."""

import numpy as np

from .program import arguments_of


def correlation_matrix(data):
    samples, features = data.shape
    spread = data.std(axis=0)
    spread[spread < 1e-8] = 1.0
    data -= data.mean(axis=0)
    data /= spread * np.sqrt(samples)
    correlation = np.identity(features)
    for i in range(features - 1):
        correlation[i, i + 1 :] = correlation[i + 1 :, i] = data[:, i] @ data[:, i + 1 :]
    return correlation


@arguments_of(correlation_matrix, large_size=800)
def _correlation_matrix(rng, n):
    data = rng.standard_normal((n + 10, n))
    data[:, 2] = 1.0
    return (data,)


def radial_profile_by_masks(intensity, radius, rings):
    edges = np.linspace(0, radius.max(), rings + 1)
    profile = np.zeros(rings)
    for ring in range(rings):
        inside = np.logical_and(radius >= edges[ring], radius < edges[ring + 1])
        if inside.any():
            profile[ring] = intensity[inside].mean()
    return profile


@arguments_of(radial_profile_by_masks, large_size=500)
def _radial_profile_by_masks(rng, n):
    return rng.random(n * n), rng.random(n * n), n // 2


def radial_profile_by_histogram(image, centre, rings):
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    radius = np.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2)
    counts, edges = np.histogram(radius, bins=rings)
    totals = np.histogram(radius, bins=rings, weights=image)[0]
    return 0.5 * (edges[1:] + edges[:-1]), totals / np.maximum(counts, 1)


@arguments_of(radial_profile_by_histogram, large_size=1200)
def _radial_profile_by_histogram(rng, n):
    return rng.random((n, n + 1)), (0.43 * n, 0.52 * n), n // 2


def pair_distance_counts(points, bins, longest):
    counts = np.zeros(bins, dtype=np.int64)
    for i in range(len(points)):
        for j in range(i):
            squared = 0.0
            for axis in range(points.shape[1]):
                squared += (points[i, axis] - points[j, axis]) ** 2
            slot = int(np.sqrt(squared) / longest * bins)
            if slot < bins:
                counts[slot] += 2
    return counts


@arguments_of(pair_distance_counts, large_size=320, loop_heavy=True)
def _pair_distance_counts(rng, n):
    return rng.random((n, 3)), 20, 1.0


def equalise_histogram(image):
    cumulative = np.bincount(image.ravel(), minlength=256).cumsum()
    darkest = cumulative[cumulative > 0][0]
    table = np.round(255 * (cumulative - darkest).clip(0) / (image.size - darkest)).astype(np.uint8)
    return table[image]


@arguments_of(equalise_histogram, large_size=2800)
def _equalise_histogram(rng, n):
    return (rng.integers(40, 180, (n, n + 1), dtype=np.uint8),)


def sigma_clipped_stack(frames, sigmas, rounds):
    frames = frames.copy()
    for _ in range(rounds):
        deviation = np.abs(frames - np.nanmean(frames, axis=0))
        frames[deviation > sigmas * np.nanstd(frames, axis=0)] = np.nan
    return {"image": np.nanmean(frames, axis=0), "rejected": np.isnan(frames).sum(axis=0)}


@arguments_of(sigma_clipped_stack, large_size=300)
def _sigma_clipped_stack(rng, n):
    return rng.standard_t(2, (12, n, n + 1)), 2.5, 3


def kalman_filter(measurements, F, H, Q, R):
    x = np.zeros(F.shape[0])
    P = np.eye(F.shape[0])
    estimates = []
    for z in measurements:
        x = F @ x
        P = F @ P @ F.T + Q
        if not np.isnan(z).any():
            gain = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
            x = x + gain @ (z - H @ x)
            P = P - gain @ H @ P
        estimates.append(x)
    return np.vstack(estimates), P


@arguments_of(kalman_filter, large_size=3000, rtol=1e-7, loop_heavy=True)
def _kalman_filter(rng, n):
    measurements = np.cumsum(rng.standard_normal((n, 2)), axis=0)
    measurements[3::7] = np.nan
    return measurements, 0.95 * np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), 0.1 * np.eye(4), np.eye(2)


def resample_particles(weights, states, offset):
    n = len(weights)
    cumulative = np.cumsum(weights / weights.sum())
    chosen = np.searchsorted(cumulative, (np.arange(n) + offset) / n)
    survivors = states[np.minimum(chosen, n - 1)]
    return survivors.mean(axis=0), np.cov(survivors.T), np.percentile(survivors[:, 0], [5, 50, 95])


@arguments_of(resample_particles, large_size=500_000)
def _resample_particles(rng, n):
    return rng.random(n), rng.standard_normal((n, 3)), 0.37


def american_put(spot, strike, rate, volatility, steps):
    up = np.exp(volatility / np.sqrt(steps))
    growth = np.exp(rate / steps)
    p = (growth - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    value = np.maximum(strike - prices, 0)
    while len(value) > 1:
        prices = prices[:-1] * up
        value = np.maximum((p * value[1:] + (1 - p) * value[:-1]) / growth, strike - prices)
    return float(value[0])


@arguments_of(american_put, large_size=5000)
def _american_put(rng, n):
    return 100.0, 105.0, 0.03, 0.25, n
