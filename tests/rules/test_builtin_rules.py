"""The built-in rules: their values against the libraries', and their derivatives against differences."""

import types

import numpy as np
import pytest
import scipy.fft
import scipy.linalg as sla
import scipy.special as sp
from numpy import linalg as la
from slopes import slice_of

import plait

rng = np.random.default_rng(0)


def real(*shape):
    return rng.normal(size=shape)


def complex_(*shape):
    return real(*shape) + 1j * real(*shape)


# Neither is symmetric, but each triangle of each makes a positive definite matrix.
A, Z = real(3, 3) + 5 * np.eye(3), complex_(3, 3) + 6 * np.eye(3)
BATCH = real(2, 3, 3) + 5 * np.eye(3)
P = np.array([0.2, 0.5, 0.9])


def projectors(decomposition):
    """Free of the phases of the vectors."""
    w, v = decomposition
    return w, v[..., :, None, :] * v[..., None, :, :].conj()


def svd_terms(decomposition):
    u, s, vh = decomposition
    rank = s.shape[-1]
    return s, (u[..., :rank] * np.arange(rank)) @ vh[..., :rank, :], u[..., rank:] @ u[..., rank:].conj().mT


def qr_terms(decomposition):
    q, r = decomposition
    return q[:, :2], q[:, 2:] @ q[:, 2:].conj().T, r


def sorted_in_place(x):
    y = x * 2
    y[1:].sort(axis=0)
    y[0].partition(1)
    return y


CASES = {
    "solve": (lambda a, b: la.solve(a, b), A, real(3)),
    "solve, batched vector": (lambda a, b: la.solve(a, b), BATCH, real(3)),
    "solve, broadcast": (lambda a, b: la.solve(a, b), BATCH, complex_(1, 3, 2)),
    "solve, complex": (lambda a, b: la.solve(a, b), Z, real(3, 2)),
    "inv": (lambda a: (la.inv(a), sla.inv(a)), Z),
    "det": (lambda a: (la.det(a), sla.det(a)), BATCH),
    "det, singular": (lambda a: la.det(a), np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])),
    "slogdet": (lambda a, z: (la.slogdet(a), la.slogdet(z)), BATCH, Z),
    "cholesky": (lambda a, z: (la.cholesky(a), la.cholesky(z, upper=True)), BATCH, Z),
    "eigh": (lambda a: (la.eigh(a).eigenvectors, la.eigvalsh(a, "U")), BATCH),
    "eigh, complex": (lambda z: projectors(la.eigh(z, UPLO="U")), Z),
    "svd": (lambda a: la.svd(a, full_matrices=False), real(2, 2, 3)),
    "svd, full": (lambda z: svd_terms(la.svd(z)), complex_(4, 2)),
    "singular values": (lambda a: (la.svdvals(a), la.svd(a, compute_uv=False, hermitian=True)), Z),
    "qr": (lambda a, z: (la.qr(a), la.qr(z, "r")), real(2, 2, 3), complex_(3, 2)),
    "qr, complete": (lambda a: qr_terms(sla.qr(a)), complex_(4, 2)),
    "pinv": (lambda a, z: (la.pinv(a), sla.pinv(z)), real(2, 3, 2), complex_(2, 3)),
    "lstsq, tall": (lambda a, b: la.lstsq(a, b), real(4, 2), real(4)),
    "lstsq, wide": (lambda a, b: la.lstsq(a, b)[0], complex_(2, 3), real(2, 2)),
    "powers": (lambda a: [la.matrix_power(a, n) for n in (-2, 0, 5)], BATCH / 4),
    "multi_dot": (lambda a, b: (la.multi_dot([b, a, a, b]), la.multi_dot([a, a, a])), A, real(3)),
    "norm": (lambda a: (la.norm(a[0], 2), la.norm(a, "nuc", (2, 0), True), sla.norm(a)), BATCH),
    "scipy solve": (lambda a, b: sla.solve(a, b, assume_a="pos"), Z, real(3)),
    "scipy solve, transposed": (lambda a, b: sla.solve(a=a, b=b, transposed=True), A, real(3, 2)),
    "triangular": (lambda a, b: sla.solve_triangular(a, b, lower=True), BATCH, real(2, 3, 2)),
    "triangular, T": (lambda a, b: sla.solve_triangular(a, b, "T", unit_diagonal=True), Z, complex_(3)),
    "cho_solve": (lambda a, b: (sla.cho_solve(sla.cho_factor(a), b), sla.cholesky(a, True)), Z, real(3)),
    "lu_solve": (lambda a, b: sla.lu_solve(sla.lu_factor(a), b, trans=2), Z[[1, 2, 0]], real(3)),
    "banded": (lambda ab, b: sla.solve_banded((2, 1), ab, b), real(4, 5) + [[0], [5], [0], [0]], real(5, 2)),
    "scipy eigh": (lambda a, b: projectors(sla.eigh(a, b)), complex_(3, 3), A),
    "scipy eigvalsh": (lambda a: sla.eigvalsh(a, lower=False, subset_by_index=(0, 1)), A),
    "scipy svd": (lambda a: (sla.svd(a), sla.svdvals(a)), A),
    "expm": (lambda a: sla.expm(a), Z / 6),
    "fft": (lambda z: (np.fft.fft(z, 6, 0), scipy.fft.ifft(z, n=2, norm="ortho")), complex_(4, 3)),
    "rfft": (lambda x: (np.fft.rfft(x, axis=0), scipy.fft.rfft(x, 7, norm="forward")), real(4, 3)),
    "irfft": (lambda z: (np.fft.irfft(z), np.fft.irfft(z, 5, 0), scipy.fft.irfft(z, 8)), complex_(4, 3)),
    "fftn": (lambda x: (np.fft.fft2(x), scipy.fft.ifftn(x, s=(2, 5), axes=(2, 0))), real(2, 3, 4)),
    "rfftn": (lambda x: np.fft.irfftn(scipy.fft.rfft2(x) ** 2, s=(4, 5), axes=(0, 1)), real(3, 4)),
    "hfft": (lambda z: np.fft.ihfft(np.fft.hfft(z) ** 2), complex_(4)),
    "shifts": (lambda x: (np.fft.fftshift(x), scipy.fft.ifftshift(x, axes=1)), real(3, 5)),
    "dct": (lambda x: [scipy.fft.dct(x, t, 5) + scipy.fft.idst(x, t, 5) for t in (1, 2, 3, 4)], real(4)),
    "dctn": (lambda x: (scipy.fft.dctn(x, norm="ortho"), scipy.fft.idct(x, axis=0)), real(4, 3)),
    "sort": (lambda x: (np.sort(x, 0), np.sort(x, axis=None), np.partition(x, 1)), real(3, 4)),
    "sort in place": (sorted_in_place, real(4, 3)),
    "median": (lambda x: (np.median(x), np.median(x, (0, 2), keepdims=True)), real(3, 2, 3)),
    "quantile": (lambda x, q: (np.quantile(x, q, 1), np.percentile(x, 30, method="higher")), real(2, 4), P),
    "error functions": (lambda p: (sp.erf(p), sp.erfc(p), sp.erfinv(p), sp.erfcinv(p), sp.erfcx(p)), P),
    "normal": (lambda p: (sp.ndtr(p), sp.ndtri(p), sp.log_ndtr(p), sp.log_ndtr(-9 * p)), P),
    "gamma": (lambda p: (sp.gamma(p), sp.gammaln(p), sp.digamma(p), sp.polygamma(2, p + 1)), P),
    "beta": (lambda p, a: (sp.betaln(p, a), sp.beta(2, p)), P, 1.5),
    "logistic": (lambda p: (sp.expit(p), sp.logit(p), sp.log_expit(p - 0.5)), P),
    "entropies": (lambda p: (sp.xlogy(p - 0.5, p), sp.xlog1py(2.0, p), sp.entr(p), sp.rel_entr(p, p[0])), P),
    "softmax": (lambda a: (sp.softmax(a, 0), sp.log_softmax(a), sp.logsumexp(a, 1)), A),
    "logsumexp, weighted": (lambda a, p: sp.logsumexp(a, 1, b=p), A, P),
    "bessel": (lambda x: (sp.i0(x), sp.i1(x), sp.j0(x), sp.j1(x)), P - 0.5),
    "more bessel": (lambda x: (sp.i0e(x), sp.i1e(x), sp.y0(x), sp.k0(x), sp.jv(1.5, x)), P),
}
IN_EVERY_MIX_OF_MODES = ("solve", "det, singular", "eigh", "cho_solve", "expm", "rfft", "sort", "gamma")


def leaves(tree):
    return [x for item in tree for x in leaves(item)] if isinstance(tree, tuple | list) else [tree]


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    function, *args = CASES[name]
    if name not in slice_of(CASES):
        plait.check_grad(function, *args)
    elif name in IN_EVERY_MIX_OF_MODES:
        plait.check_grad(function, *args, order=2)
    else:  # fewer programs to compile
        plait.check_grad(function, *args, order=2, modes=["reverse"])
        plait.check_grad(function, *args, modes=["forward"])


@pytest.mark.parametrize("name", CASES)
def test_values_under_differentiation_in_single_precision(name):
    function, *args = CASES[name]
    args = tuple(np.asarray(x, np.complex64 if np.iscomplexobj(x) else np.float32) for x in args)
    values, tangents = plait.jvp(function, args, args)
    for value, tangent, expected in zip(*map(leaves, (values, tangents, function(*args))), strict=True):
        np.testing.assert_allclose(value, expected, rtol=1e-3, atol=1e-4, strict=True)
        assert tangent is None or tangent.dtype == expected.dtype


@pytest.mark.parametrize(
    ("function", "points", "slopes"),
    [
        (sp.expit, [-800, 0, 800], [0, 0.25, 0]),
        (sp.log_expit, [-800, 0, 800], [1, 0.5, 0]),
        (sp.logit, [0.5, 1e-200], [4, 1e200]),
        (sp.log_ndtr, [-1e8, 50], [1e8, 0]),
        (sp.ndtr, [-1e200, 50], [0, 0]),
        (sp.gammaln, [1e-100, 1e100, -0.5], sp.digamma([1e-100, 1e100, -0.5])),
        (sp.logsumexp, [-np.inf, 1000, 1000], [0, 0.5, 0.5]),
        (sp.log_softmax, [-1000, 1000], [1, -1]),
        (lambda y: sp.xlogy(np.array([0.0, 2.0]), y), [0, 4], [0, 0.5]),
        (lambda x: sp.xlogy(x, np.e), [0, 1], [1, 1]),
    ],
)
def test_extreme_arguments(function, points, slopes):
    gradient = plait.grad(lambda x: np.sum(function(x)))(np.array(points, float))
    np.testing.assert_allclose(gradient, slopes, rtol=1e-12)


@pytest.mark.cpu
def test_sizes_that_change_between_calls():
    def loss(a, b):
        x = la.solve(a, b) + la.eigh(a)[0] + la.svd(a)[2][0] ** 2 + la.qr(a)[1][0] + np.median(a, 0)
        return np.sum(abs(np.fft.rfft(x))) + la.cholesky(a).sum() + la.slogdet(a)[1] + np.quantile(b, 0.3)

    gradient = plait.grad(loss, wrt=(0, 1))
    for n in (3, 4, 5):
        a, b, da, db = real(n, n) + 7 * np.eye(n), real(n), 1e-6 * real(n, n), 1e-6 * real(n)
        ga, gb = gradient(a, b)
        change = (loss(a + da, b + db) - loss(a - da, b - db)) / 2
        assert np.sum(ga * da) + gb @ db == pytest.approx(change, rel=1e-5)
    assert gradient.cache_info().compiles == 2


@pytest.mark.cpu
def test_the_gradient_of_a_solve_takes_one_more_solve():
    gradient = plait.grad(lambda a, b: np.sum(la.solve(a, b) ** 2), wrt=(0, 1))
    assert len(plait.explain(gradient, A, P).library_calls) == 2


def test_equal_eigenvalues_and_singular_values():
    np.testing.assert_allclose(plait.grad(lambda a: np.sum(la.eigh(a)[0] ** 2))(np.eye(3)), 2 * np.eye(3))
    np.testing.assert_allclose(plait.grad(lambda a: la.svd(a)[1].sum())(np.eye(3)), np.eye(3))


def test_under_vmap():
    gradients = plait.vmap(plait.grad(la.det))(BATCH)
    np.testing.assert_allclose(gradients, la.det(BATCH)[:, None, None] * la.inv(BATCH).mT)


def test_an_option_with_no_derivative_is_refused():
    with pytest.raises(plait.CompileError, match="no derivative rule"):
        plait.grad(lambda x: np.quantile(x, 0.3, method="closest_observation"))(P)


def test_a_rule_is_used_after_an_attribute_has_been_set():
    state = types.SimpleNamespace(x=None)

    def step(z):
        state.x = 2 * z
        return np.sum(np.linalg.inv(np.diag(z)) @ state.x**2)

    np.testing.assert_allclose(plait.grad(step)(np.array([1.0, 2])), [4, 4])
    np.testing.assert_allclose(state.x, [2, 4])
