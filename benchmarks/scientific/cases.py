"""The arguments of each program, at each scale."""

from functools import partial

import numpy as np

from ..case import SCALES, Case, Limit
from .with_numpy import discrete, fluids, learning, physics, products, solvers, stencils

# {scale: {name: Case}}. The default sizes take tens of milliseconds in NumPy.
CASES_AT = {scale: {} for scale in SCALES}

ALPHA, BETA = 1.25, 0.75


def _add(function, sizes, recipe, *, writes=False, rtol=1e-9, limit=None):
    """`recipe(rng, n)` gives the arguments, in which a tuple is the shape of a random array."""
    for scale, n in zip(SCALES, sizes, strict=True):
        CASES_AT[scale][function.__name__] = Case(
            function,
            partial(_arguments, recipe, n),
            rtol,
            needs_fresh_arguments=writes,
            returns_what_it_writes=True,
            # Smaller runs are bound by overheads.
            limit=limit(n) if limit and scale == "default" else None,
            seconds_to_measure=0.15,
        )


def _arguments(recipe, n):
    rng = np.random.default_rng(n)
    return tuple(rng.random(x) if isinstance(x, tuple) else x for x in recipe(rng, n))


def _matmuls(count):
    return lambda n: Limit("float64", count * 2 * n**3)


def _passes(count):
    """Reading or writing `count` matrices of 8-byte elements."""
    return lambda n: Limit("copy", count * 8 * n**2)


def _complex(rng, *shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def _dominant(rng, n):
    A = rng.random((n, n))
    A[np.diag_indices(n)] += n
    return A


def _positive_definite(rng, n):
    A = _dominant(rng, n)
    return [A + A.T]


def _autocorrelations(rng, n):
    signal = rng.standard_normal(2 * n)
    lags = np.fft.irfft(np.abs(np.fft.rfft(signal, 4 * n)) ** 2)
    return [lags[1 : n + 1] / lags[0]]


def _sparse(rng, n):
    row_starts = np.concatenate(([0], np.cumsum(rng.integers(1, 32, n))))
    return row_starts, rng.integers(0, n, row_starts[-1]), (row_starts[-1],), (n,)


def _contour(rng, n):
    points = 0.3 + np.exp(2j * np.pi * rng.random(24))
    return _complex(rng, 3, n, n), _complex(rng, n, n // 2), points


def _columns_of_air(rng, n):
    return (n, n, n // 2), (n + 1, n, n // 2 + 1), (n, n, n // 2), 3.0


def _cavity(rng, n):
    u, v, p = np.zeros((3, n, n))
    u[-1] = 1
    h = 2 / (n - 1)
    return u.copy(), v.copy(), p.copy(), h, 0.5 * h**2, 0.1, n // 3, 30


def _detector(rng, n, rings):
    # Shuffled even spacing leaves no ring empty.
    return (n,), rng.permutation(n) + rng.random(n), rings


def _scattering(rng, n):
    blocks = _complex(rng, n, n, 4, 4), _complex(rng, n, 4, 3, 4, 4), _complex(rng, 3, n, 4, 3, 3)
    return *blocks, rng.integers(0, n, (n, 4))


def _normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def _layer(rng, *shape):
    return _normal(rng, *shape) / float(np.prod(shape[:-1])) ** 0.5, _normal(rng, shape[-1])


def _mlp(rng, n):
    return _normal(rng, n // 4, n), *_layer(rng, n, 2 * n), *_layer(rng, 2 * n, n), *_layer(rng, n, n // 2)


def _cnn(rng, n):
    side = ((n - 4) // 2 - 4) // 2
    convolutions = *_layer(rng, 5, 5, 1, 6), *_layer(rng, 5, 5, 6, 16)
    return _normal(rng, n // 2, n, n, 1), *convolutions, *_layer(rng, 16 * side**2, 96), *_layer(rng, 96, 10)


_writing = partial(_add, writes=True)
_single = partial(_add, rtol=1e-4)

_writing(products.scaled_gemm, (12, 120, 1200), lambda _, n: [ALPHA, BETA] + [(n, n)] * 3, limit=_matmuls(1))
_writing(products.two_matmuls, (12, 100, 1000), lambda _, n: [ALPHA, BETA] + [(n, n)] * 4, limit=_matmuls(2))
_add(products.three_matmuls, (12, 90, 900), lambda _, n: [(n, n)] * 4, limit=_matmuls(3))
_add(products.normal_matvec, (19, 500, 5600), lambda _, n: [(n, n), (n,)], limit=_passes(1))
_add(products.both_matvecs, (19, 500, 5600), lambda _, n: [(n, n), (n,), (n,)], limit=_passes(1))
_writing(
    products.rank_2_then_matvecs,
    (19, 220, 2400),
    lambda _, n: [ALPHA, BETA, (n, n)] + [(n,)] * 6,
    limit=_passes(3),
)
_add(
    products.summed_matvecs,
    (19, 300, 3000),
    lambda _, n: [ALPHA, BETA, (n, n), (n, n), (n,)],
    limit=_passes(2),
)
_writing(
    products.tensor_by_matrix,
    (5, 24, 96),
    lambda _, n: [(n, n, 2 * n), (2 * n, 2 * n)],
    limit=lambda n: Limit("float64", 2 * n**2 * (2 * n) ** 2),
)
_writing(products.symmetric_rank_k, (9, 30, 150), lambda _, n: [ALPHA, BETA, (n, n), (n, n - 2)])
_writing(products.symmetric_rank_2k, (9, 24, 110), lambda _, n: [ALPHA, BETA, (n, n), (n, n - 2), (n, n - 2)])
_writing(
    products.symmetric_multiply, (9, 24, 100), lambda _, n: [ALPHA, BETA, (n, n + 2), (n, n), (n, n + 2)]
)
_writing(products.triangular_multiply, (9, 30, 160), lambda _, n: [ALPHA, (n, n), (n, n + 2)])
_add(products.covariance, (9, 100, 600), lambda _, n: [(n + n // 4, n)])
_add(products.correlation, (9, 100, 600), lambda _, n: [(n + n // 4, n)])

_writing(solvers.cholesky, (11, 40, 220), _positive_definite)
_writing(solvers.lu, (11, 30, 160), lambda rng, n: [_dominant(rng, n)])
_writing(solvers.lu_and_solve, (11, 30, 160), lambda rng, n: [_dominant(rng, n), (n,)])
_add(solvers.triangular_solve, (19, 400, 5000), lambda rng, n: [_dominant(rng, n), (n,)], limit=_passes(0.5))
_add(solvers.gram_schmidt, (9, 24, 130), lambda _, n: [(n + n // 2, n)])
_add(solvers.levinson_durbin, (19, 250, 4000), _autocorrelations)
_add(solvers.csr_matvec, (19, 600, 16000), _sparse)
_add(solvers.contour_moments, (6, 24, 140), _contour)

_writing(stencils.jacobi_1d, (35, 800, 10000), lambda _, n: [(n,), (n,), n // 8])
_writing(stencils.jacobi_2d, (19, 80, 350), lambda _, n: [(n, n), (n, n), n // 8])
_writing(stencils.heat_3d, (7, 18, 48), lambda _, n: [(n, n, n), (n, n, n), n // 3])
_writing(stencils.fdtd_2d, (19, 80, 320), lambda _, n: [(n, n + 6)] * 3 + [(n // 5,)])
_writing(stencils.gauss_seidel, (11, 30, 120), lambda _, n: [(n, n), 2 + n // 20])
_writing(stencils.adi, (9, 24, 110), lambda _, n: [(n, n), 0.4, 2 + n // 12])
_add(stencils.recursive_filter, (11, 80, 900), lambda _, n: [(n, n + n // 3), 0.1, 0.05, 1.2, -0.36])

_add(
    fluids.horizontal_diffusion,
    (6, 40, 176),
    lambda _, n: [(n + 4, n + 4, n // 2), (n, n, n // 2)],
    limit=lambda n: Limit("copy", 3 * 8 * n * n * (n // 2)),
)
_add(fluids.vertical_advection, (8, 36, 128), _columns_of_air)
_writing(fluids.cavity_flow, (9, 21, 101), _cavity)

_writing(discrete.floyd_warshall, (11, 80, 400), lambda rng, n: [rng.integers(1, 999, (n, n), np.int32)])
_add(discrete.rna_folding, (11, 28, 100), lambda rng, n: [rng.integers(0, 4, n, np.int32)])
_add(discrete.crc_16, (19, 1500, 50000), lambda rng, n: [rng.integers(0, 256, n, np.uint8)])
_add(
    discrete.clip_and_combine,
    (11, 250, 2500),
    lambda rng, n: [rng.integers(0, 999, (n, n)), rng.integers(0, 999, (n, n)), 3, 7, 11],
    limit=_passes(3),
)

_writing(
    physics.n_body, (9, 50, 200), lambda rng, n: [(n, 3), (n, 3), rng.random((n, 1)) / n, 0.1, 0.01, n // 3]
)
_add(
    physics.mandelbrot, (11, 50, 300), lambda _, n: [np.linspace(-2.1, 0.7, n), np.linspace(-1.2, 1.2, n), 60]
)
_add(physics.stockham_fft, (5, 12, 18), lambda rng, n: [_complex(rng, 2**n), n])
_add(physics.radial_mean_by_masks, (64, 10000, 250000), lambda rng, n: _detector(rng, n, int(n**0.5) // 2))
_add(physics.radial_mean_by_histogram, (64, 30000, 1500000), lambda rng, n: _detector(rng, n, int(n**0.5)))
_add(physics.great_circle, (19, 15000, 700000), lambda _, n: [(n,)] * 4)
_add(physics.trace_of_tanh, (19, 300, 4000), lambda _, n: [(n, n)], limit=_passes(2))
_add(physics.self_energy, (2, 4, 10), _scattering)

_single(
    learning.softmax,
    (9, 64, 320),
    lambda rng, n: [_normal(rng, n // 4, 2, n, n)],
    limit=lambda n: Limit("copy", 2 * 4 * (n // 4) * 2 * n * n),
)
_single(learning.mlp, (12, 200, 1400), _mlp, limit=lambda n: Limit("float32", 2 * (n // 4) * 4.5 * n**2))
_single(
    learning.convolution, (6, 12, 36), lambda rng, n: [_normal(rng, 8, n, n, 6), *_layer(rng, 3, 3, 6, 16)]
)
_single(learning.small_cnn, (16, 20, 32), _cnn)
