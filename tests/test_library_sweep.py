"""The numeric functions of NumPy and SciPy compile, with fixed sizes and then with symbolic ones."""

import linecache

import numpy as np
import pytest
import scipy
import scipy.fft
import scipy.linalg
import scipy.special
from oracle import check

# x, y: vectors; s: sorted; p: probabilities; i: indices; A: square; S: positive definite; B: tall; k: int.
CALLS = """
np.sort(x); np.argsort(B, axis=0); np.partition(x, k); np.argpartition(x, -k); np.lexsort((x, i))
np.unique(i); np.unique(i, return_counts=True, return_inverse=True); np.unique_counts(i); np.unique_all(i)
np.median(B, axis=0); np.percentile(x, [10, 90]); np.quantile(B, p[:3], axis=1); np.nanmedian(x)
np.histogram(x, bins=k); np.histogram(x, s); np.histogram2d(x, y, bins=4); np.histogramdd(B, bins=2)
np.histogram_bin_edges(x, "auto"); np.digitize(x, s); np.cov(B.T); np.corrcoef(x, y); np.polyfit(x, y, 2)
np.polyfit(x, y, k, full=True); np.polyval(x[:3], y); np.polyder(x); np.polyint(x); np.polymul(x, y)
np.polydiv(x, y[:3]); np.polyadd(x, y[1:]); np.roots(x[:5]); np.roots(np.poly(s[:3])); np.poly(S[:3, :3])
np.intersect1d(i, i[::2]); np.union1d(i, i + 1); np.setdiff1d(i, i[:2]); np.setxor1d(i, i + 2)
np.isin(i, i[:3]); np.gradient(B); np.gradient(x, s); np.trapezoid(y, s); np.unwrap(9 * x); np.ediff1d(x)
np.cross(B, B[::-1]); np.vander(x, 3); np.insert(x, k, 0.5); np.delete(B, i[:2], axis=0); np.append(x, y)
np.resize(x, (k, 5)); np.compress(x > 0, y); np.extract(x > 0, y); np.choose(i % 2, [x, y])
np.select([x > 0], [y]); np.argwhere(A > 0); np.unravel_index(i, (len(i), 2))
np.ravel_multi_index((i, i), A.shape); np.packbits(x > 0); np.trim_zeros(i); np.rot90(B); np.array_split(x, 3)
np.hsplit(B, 3); np.block([[A, A]]); np.diagflat(x); np.correlate(x, y, "full"); np.average(x, weights=p)
np.ptp(B, axis=0); np.sort_complex(x); np.sinc(x); np.i0(x); np.angle(x + 1j * y); np.hanning(len(x))
np.kaiser(len(x), 2.0); np.geomspace(1, 9, len(x)); np.tril_indices(len(x)); np.round(x, k)
np.real_if_close(x + 0j); np.real_if_close(x + 1j); np.nan_to_num(x); np.asarray_chkfinite(x)
np.allclose(x, y); np.emath.sqrt(x); np.emath.sqrt(p); np.emath.log(x[0]); np.emath.power(x, 0.5)
np.pad(x, k, "median"); np.poly1d(x[:3])(y); np.polynomial.legendre.leggauss(k)
np.polynomial.chebyshev.chebfit(x, y, 2); np.linalg.solve(A, x); np.linalg.solve(S, B)
np.linalg.solve(S[None], B); np.linalg.inv(A); np.linalg.det(S); np.linalg.cholesky(S); np.linalg.eigh(S)
np.linalg.eigvalsh(S); np.linalg.eig(A); np.linalg.eig(S); np.linalg.eigvals(A); np.linalg.svd(B)
np.linalg.svd(B.T, False); np.linalg.svd(B, compute_uv=False); np.linalg.svdvals(B); np.linalg.qr(B)
np.linalg.qr(B, "complete"); np.linalg.qr(B.T, mode="r"); np.linalg.pinv(B); np.linalg.lstsq(B, x)
np.linalg.slogdet(A); np.linalg.matrix_rank(B); np.linalg.cond(S); np.linalg.norm(B, 2)
np.linalg.matrix_power(A, k); np.linalg.multi_dot([A, S, B]); np.linalg.tensorinv(S, 1)
np.linalg.tensorsolve(S, x); np.linalg.solve(S[x > 0][:, x > 0], y[x > 0]); np.linalg.inv(S[:k, :k])
np.linalg.solve(S[1:, 1:], x[:-1]); np.fft.fft(x); np.fft.ifft(B, axis=0); np.fft.rfft(x); np.fft.irfft(x)
np.fft.irfft(x, len(x)); np.fft.fft(x, 4096); np.fft.fft2(B); np.fft.rfft2(B); np.fft.irfft2(B)
np.fft.irfft2(A, A.shape); np.fft.rfftn(B, axes=(1, 0)); np.fft.hfft(x); np.fft.ihfft(x, k)
np.fft.fftshift(B); np.fft.fftfreq(len(x), 0.1); np.fft.rfftfreq(len(x)); scipy.fft.dct(x); scipy.fft.dstn(B)
scipy.fft.rfft(B, 8, 0); scipy.fft.next_fast_len(len(x)); scipy.special.gamma(x); scipy.special.jv(k, B)
scipy.special.airy(x); scipy.special.betainc(2, 3, p); scipy.special.comb(i, 2); scipy.special.factorial(i)
scipy.special.polygamma(1, p); scipy.special.lambertw(x); scipy.special.eval_legendre(i[:, None], p)
scipy.special.roots_hermite(k); scipy.special.zeta(2 + p)
scipy.special.logsumexp(B, axis=1, b=B, return_sign=True); scipy.special.jn_zeros(0, k)
scipy.linalg.solve(S, x, assume_a="pos"); scipy.linalg.solve_triangular(S, B, lower=True); scipy.linalg.lu(B)
scipy.linalg.lu_solve(scipy.linalg.lu_factor(A), x); scipy.linalg.cho_solve(scipy.linalg.cho_factor(S), B)
scipy.linalg.expm(A); scipy.linalg.sqrtm(S); scipy.linalg.sqrtm(A); scipy.linalg.logm(S)
scipy.linalg.schur(A); scipy.linalg.eig(A); scipy.linalg.eig(S); scipy.linalg.eigvals(A)
scipy.linalg.eigh(A + A.T, S); scipy.linalg.eigh(S, subset_by_index=[0, 2])
scipy.linalg.eigh_tridiagonal(x, y[1:]); scipy.linalg.svd(B); scipy.linalg.solve_banded((1, 1), B.T, x)
scipy.linalg.qr(B); scipy.linalg.qr(B, mode="economic", pivoting=True); scipy.linalg.null_space(B.T)
scipy.linalg.orth(B); scipy.linalg.toeplitz(x, y); scipy.linalg.block_diag(A, B); scipy.linalg.lstsq(B, x)
scipy.linalg.solve_sylvester(S, S, A); scipy.linalg.hessenberg(A); scipy.linalg.polar(B)
scipy.linalg.solve_toeplitz(x, y); scipy.linalg.inv(A, overwrite_a=False); scipy.linalg.det(A)
scipy.linalg.ldl(S); scipy.linalg.solve_continuous_are(A, B, S, np.eye(3)); scipy.linalg.hilbert(len(x))
scipy.linalg.circulant(x); x.argsort(); B.round(2); x.tobytes(); B.tolist(); s.searchsorted(x)
x.argpartition(k); B.compress(x > 0, 0)
"""
EXPRESSIONS = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(";")]


def function_of(expression):
    source, file = f"def f(x, y, s, p, i, A, S, B, k):\n    return {expression}\n", f"<{expression}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"np": np, "scipy": scipy}
    exec(compile(source, file, "exec"), namespace)
    return namespace["f"]


def arguments(n, k):
    rng = np.random.default_rng(n)
    (x, y), A, B = rng.normal(size=(2, n)), rng.normal(size=(n, n)), rng.normal(size=(n, 3))
    p, i = rng.dirichlet(np.ones(n)), rng.integers(0, n, n)
    return x.copy(), y.copy(), np.sort(x), p, i, A, A @ A.T + n * np.eye(n), B, k


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_call_matches_numpy(expression):
    function = function_of(expression)
    compiled = check(function, *arguments(40, 2), rtol=1e-7)
    check(function, *arguments(9, 3), rtol=1e-7, compiled=compiled)
