"""Holds the rules of NumPy's and SciPy's rarer functions against differences, to second order in every mode.

`python tests/library_slopes.py [NAME ...]` sweeps every case, also in single precision and under `vmap`.
"""

import sys

import numpy as np
import scipy.linalg as sla
import scipy.special as sp
import slopes
from numpy import linalg as la
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial
from slopes import normal

import plait

A, B = normal(3, 3) + 4 * np.eye(3), normal(3, 3, seed=1)
Z, TALL = A + 1j * B, normal(5, 3)
V, W, X = normal(3), normal(4), normal(7)
SPINNING = np.array([[0.3, -2, 0.1], [1.1, 0.2, 0.4], [0.2, 0.1, 3]])
REAL_SPECTRUM = np.diag([1.0, 3, 6]) + 0.3 * B
DEFECTIVE = np.array([[2.0, 1, 0], [0, 2, 1], [0, 0, 2]])
GAPS = np.where(normal(5, 3, seed=2) > 0.7, np.nan, 0)
METHODS = (
    "inverted_cdf",
    "interpolated_inverted_cdf",
    "hazen",
    "weibull",
    "median_unbiased",
    "normal_unbiased",
)
EDGES, AROUND_ZERO = np.linspace(-1, 1, 3), np.array([0, -1.5, 4])


def weights(b):
    return b @ b.conj().T + np.eye(len(b))


def written(x, v):
    y = x * 2
    np.put(y, [0, 9, 2, 0], v, mode="wrap")
    return y


def stationary(rates):
    flows = rates * rates
    (state,) = sla.null_space((flows - np.diag(flows.sum(1))).T).T
    return state / state.sum()


def projector(basis):
    return basis @ basis.conj().T


def _series(module, prefix):
    names = "val val2d val3d grid2d grid3d vander vander2d vander3d der int add sub mul mulx pow div line"
    val, val2d, val3d, grid2d, grid3d, vander, vander2d, vander3d, *calculus = (
        getattr(module, prefix + name) for name in names.split()
    )
    der, integral, add, sub, mul, mulx, power, div, line = calculus
    fit, fromroots, roots, companion = (
        getattr(module, prefix + name) for name in ("fit", "fromroots", "roots", "companion")
    )
    cases = {
        "val": (lambda x, c: (val(x, c), val(x[0], c[:, 0]), val(x, c, False), vander(x, 2)), V, TALL),
        "2d": (lambda x, c: (val2d(x, x * x, c), grid2d(x, x[1:], c), vander2d(x, -x, [1, 2])), V, B),
        "3d": (
            lambda x, c: (val3d(x, -x, x, c), grid3d(x, x, x[0], c), vander3d(x, x, -x, (1, 0, 2))),
            V,
            normal(2, 2, 2),
        ),
        "calculus": (lambda c, s: (der(c, 2, s, 1), integral(c, 2, [s], s, 0.5), der(c[0], 4)), B, 0.7),
        "arithmetic": (lambda c, d: (add(c, d), sub(c, d), mul(c, d), mulx(c), power(c, 2)), V / 3, W / 3),
        "div": (lambda c, d: (div(c, d), line(d[0], d[1])), W, V),
        "fit": (lambda x, y: fit(x, y, 2, w=1 + x * x), X, normal(7, 2)),
        "roots": (lambda c: (fromroots(c), roots(c), companion(c)), W),
    }
    if module is not polynomial:
        names = f"{prefix}2poly", f"poly2{prefix}", f"{prefix}weight"
        to_powers, from_powers, weight = (getattr(module, name) for name in names)
        cases["2poly"] = lambda c: (to_powers(c), from_powers(c), weight(c)), W / 4
    return {prefix + name: case for name, case in cases.items()}


CASES = {
    "eig, real spectrum": (lambda a: la.eig(a), REAL_SPECTRUM),
    "eig, complex pair": (lambda a: la.eig(a), SPINNING),
    "eig, complex": (lambda z: (la.eig(z), sla.eig(z)), Z),
    "eigvals": (lambda a: abs(la.eigvals(a)), np.stack([SPINNING, REAL_SPECTRUM])),
    "scipy eig": (lambda a, b: (sla.eig(a), sla.eigvals(a), sla.eigvals(a, b)), SPINNING, A),
    "tridiagonal": (lambda d, e: (sla.eigh_tridiagonal(d, e)[1] ** 2, sla.eigvalsh_tridiagonal(d, e)), W, V),
    "sqrtm": (lambda a, z: (sla.sqrtm(a), sla.sqrtm(z)), SPINNING, Z),
    "logm": (lambda a, z: (sla.logm(a), sla.logm(z)), SPINNING, Z),
    "defective roots": (lambda a: (sla.sqrtm(a), sla.logm(a)), DEFECTIVE),
    "fractional power": (lambda a, t: sla.fractional_matrix_power(a, t), REAL_SPECTRUM, 0.3),
    "cosm": (lambda a: (sla.cosm(a), sla.sinm(a), sla.tanm(a)), B / 3),
    "coshm": (lambda z: (sla.coshm(z), sla.sinhm(z), sla.tanhm(z)), Z / 5),
    "expm_frechet": (lambda a, e: sla.expm_frechet(a, e), B / 2, A),
    "polar": (lambda a, z: (sla.polar(a), sla.polar(z, "left")), np.eye(4, 3), Z[:2]),
    "procrustes": (lambda a, b: sla.orthogonal_procrustes(a, b), TALL, normal(5, 3, seed=1)),
    "sylvester": (lambda a, b, q: sla.solve_sylvester(a, b, q), Z, A[:2, :2].copy(), normal(3, 2)),
    "lyapunov": (lambda a, q: sla.solve_continuous_lyapunov(a, q), Z, 1j * A + B),
    "discrete lyapunov": (lambda a, q: sla.solve_discrete_lyapunov(a, q), Z / 9, B),
    "riccati": (lambda a, b: sla.solve_continuous_are(a, b, weights(b), weights(b.T)), B, A[:, :2]),
    "discrete riccati": (lambda a, b: sla.solve_discrete_are(a, b, weights(b), weights(b.T)), B, A[:, :2]),
    "scipy lstsq": (lambda a, b: (sla.lstsq(a, b), sla.lstsq(a.T, a[:3])[0]), TALL, normal(5)),
    "scipy lstsq, right side": (lambda b: sla.lstsq(TALL, b)[:2], normal(5, 2)),
    "lu": (lambda a: (sla.lu(a), sla.lu(a.T, permute_l=True), sla.lu(a, p_indices=True)), TALL),
    "pinvh": (lambda z: sla.pinvh(z, lower=False), Z),
    "solveh_banded": (
        lambda ab, b: (sla.solveh_banded(ab, b, lower=True), sla.solveh_banded(ab[::-1], b)),
        normal(3, 4) + [[9], [0], [0]],
        W,
    ),
    "toeplitz": (lambda z, w: (sla.toeplitz(z), sla.toeplitz(z, w), sla.circulant(w)), Z[0], W),
    "hankel": (lambda v, w: (sla.hankel(v), sla.hankel(v, w), sla.leslie(w, v), sla.companion(w)), V, W),
    "blocks": (lambda a, v: (sla.block_diag(a, v, 2.0), sla.khatri_rao(a, a), sla.diagsvd(v, 3, 4)), B, V),
    "convolution matrix": (lambda v: (sla.convolution_matrix(v, 4, "same"), sla.fiedler(v)), V),
    "structured solvers": (
        lambda c, b: (sla.solve_toeplitz((c, -c), b), sla.matmul_toeplitz(c, b), sla.solve_circulant(c, b)),
        A[0],
        B,
    ),
    "cond": (lambda a: [la.cond(a, p) for p in (None, -2, "fro", 1)], A),
    "tensors": (
        lambda a, b: (la.tensorinv(a), la.tensorsolve(a.T, b, (0,)), la.outer(b[0], b[1])),
        normal(2, 2, 4),
        normal(2, 2),
    ),
    "delete": (lambda a, v: (np.delete(a, [0, 2], 1), np.insert(a, 1, v, 0), np.resize(v, (2, 4))), B, V),
    "block": (lambda a, v: (np.block([[a, a], [v, 1.0, v[1:]]]), np.rollaxis(a, 1)), B, V),
    "choose": (lambda a, v: (np.choose([0, 2, 1], a), np.choose([0, 1, 3], [v, 2.0], mode="clip")), B, V),
    "put": (written, B, V),
    "apply_over_axes": (lambda a: np.apply_over_axes(np.sum, np.asarray_chkfinite(a), [0, -1]), B),
    "histograms": (
        lambda w: (
            np.histogram2d(X, -X, [EDGES, EDGES], weights=w)[0],
            np.histogramdd(normal(7, 2), 2, weights=w)[0],
        ),
        X,
    ),
    "edges": (lambda x: (np.histogram_bin_edges(x, 3), np.real_if_close(x + 0j)), X),
    "nanquantile": (
        lambda a: (np.nanmedian(a + GAPS, 0), np.nanpercentile(a + GAPS, [10, 80], keepdims=True)),
        TALL,
    ),
    "quantile methods": (
        lambda x: [np.quantile(x, [0, 0.05, 0.4, 3 / 7, 1], method=method) for method in METHODS],
        X,
    ),
    "unique": (lambda v, w: (np.unique(v), np.unique_counts(w).values, np.union1d(v, w)), V, W),
    "sort_complex": (lambda z: np.sort_complex(z), Z),
    "frexp": (lambda v: (np.frexp(v)[0], np.ldexp(v, np.array([[1], [-2]]))), V),
    "windows": (lambda x: (np.i0(x) * np.exp(-x), np.kaiser(5, x[1])), np.array([-0.1, 2, 24, 26, 60])),
    "sequences": (lambda v: (np.unwrap(9 * v), np.geomspace(v * v, 3.0, 4, axis=1)), V),
    "emath": (lambda v: (np.emath.sqrt(v), np.emath.log(v * v), np.emath.arccos(3 * v)), W),
    "emath, two arguments": (lambda v: (np.emath.power(v, 1.5), np.emath.logn(3, v)), W),
    "old arithmetic": (lambda p, q: (np.polyadd(p, q), np.polysub(p, q), np.polymul(p, q)), V, W),
    "old calculus": (lambda p: (np.polyder(p, 2), np.polyint(p, 2, p[:2]), np.polyint(p), np.vander(p)), W),
    "old division": (lambda p, q: [x[-2:] for x in np.polydiv(p, q)], X, V),
    "old fit": (lambda x, y: np.polyfit(x, y, 2), X, normal(7, seed=1)),
    "old roots": (lambda p, a: (np.roots(p), np.poly(p), np.poly(a)), W, SPINNING),
    "from roots": (lambda x, r: polynomial.polyvalfromroots(x, r), V, TALL),
    "complex waves": (lambda z: (sp.wofz(z), sp.dawsn(z / 2), sp.lambertw(z, -1), sp.exp1(z)), Z[0] * 2),
    "hankel functions": (
        lambda x: (sp.hankel1(1, x), sp.hankel2e(0.5, x), sp.jve(1, x), sp.kvp(1, x)),
        V * V + 1,
    ),
    "rare special": (
        lambda x: (sp.eval_sh_jacobi(3, 2.0, 1.5, x), sp.zeta(x + 5), sp.tandg(x), sp.cbrt(x)),
        V,
    ),
    "kelvin": (lambda x: (sp.ber(x), sp.beip(x), sp.kei(x + 2), sp.kelvin(x + 2)), AROUND_ZERO),
    "struve": (
        lambda x: (sp.struve([0, 1, 2], x), sp.modstruve(0, x), sp.itstruve0(x)),
        AROUND_ZERO,
    ),
    "keywords": (lambda x: sp.polygamma(n=1, x=x), V + 5),
    "null_space": (lambda a, r: (projector(sla.null_space(a.T)), stationary(r), sla.orth(a)), TALL, B),
    "schur": (lambda a, b: (sla.schur(a), sla.schur(b, sort="lhp")[:2]), SPINNING, -REAL_SPECTRUM),
    "complex schur": (lambda z: [abs(np.triu(x) + 1e-3 * np.tri(3, k=-1)) for x in sla.schur(z)], Z),
    "eigh, a subset": (
        lambda a, z: (
            sla.eigh(a, weights(a), subset_by_index=[0, 1]),
            sla.eigvalsh(z, subset_by_value=[3, 9]),
        ),
        B,
        Z,
    ),
    "tridiagonal, a subset": (lambda d, e: sla.eigh_tridiagonal(d, e, select="i", select_range=(1, 2)), W, V),
    "reduceat": (lambda a: (np.add.reduceat(a, [0, 3, 1, 1]), np.maximum.reduceat(a, [0, 2], 1)), TALL),
    "fromiter": (lambda v: np.fromiter((x * x for x in v), float, 2), V),
    "pad": (
        lambda a, end: (
            np.pad(a, ((2, 0), (1, 3)), "median", stat_length=(2, 9)),
            np.pad(a, 2, "linear_ramp", end_values=(end, 1)),
            np.pad(a[0], (2, 9), "reflect", reflect_type="odd"),
        ),
        B,
        0.3,
    ),
    "periodic interp": (lambda v, x, period: np.interp(9 * v, x, np.exp(1j * x), period=period), V, X, 2.5),
    "weighted cov": (lambda a, w: np.cov(a, fweights=[1, 2, 3], aweights=w * w), TALL, V),
    "fit with cov": (lambda x, y: np.polyfit(x, y, 1, w=x * x, cov=True), X, normal(7, 2)),
    **_series(polynomial, "poly"),
    **_series(chebyshev, "cheb"),
    **_series(legendre, "leg"),
    **_series(laguerre, "lag"),
    **_series(hermite, "herm"),
    **_series(hermite_e, "herme"),
}


def check(name):
    """Values against the library's, and slopes in both modes."""
    function, *args = CASES[name]
    slopes.check(function, tuple(args))


def check_thoroughly(name):
    function, *args = CASES[name]

    def total(*args):
        return slopes.squashed(function(*args))

    check(name)
    plait.check_grad(total, *args, order=2)
    gradient, batches = plait.grad(total), [np.stack([x, 1.01 * x]) for x in args]
    expected = [gradient(*row) for row in zip(*batches)]
    np.testing.assert_allclose(plait.vmap(gradient)(*batches), expected, rtol=1e-7, atol=1e-9)
    singles = [np.asarray(x, np.complex64 if np.iscomplexobj(x) else np.float32) for x in args]
    np.testing.assert_allclose(gradient(*singles), expected[0], atol=0.01 * abs(expected[0]).max())


def main(names):
    failed = False
    for name in names or CASES:
        try:
            check_thoroughly(name)
        except (AssertionError, plait.CompileError) as error:
            failed = True
            print(f"{name}: {error}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
