"""At ties, singular matrices and dependent columns, a derivative is right or it is refused."""

import itertools

import numpy as np
import pytest
import scipy.linalg as sla
from numpy import linalg as la
from numpy.testing import assert_allclose
from slopes import normal

import plait

TURN = la.qr(normal(3, 3))[0]
LOWER_TIE = TURN * [1.0, 1.0, 3.0] @ TURN.T
WEIGHTS, DIRECTION = normal(3, 3, seed=1), normal(3, 3, seed=2)
RANK_TWO = TURN * [2.0, 1.0, 0.0] @ la.qr(WEIGHTS)[0]
TALL_OF_RANK_ONE = np.outer(normal(4), normal(3))


def forward(function, direction):
    return lambda a: plait.jvp(function, (a,), (direction,))[1]


def reverse(function, direction):
    return lambda a: np.sum(plait.grad(function)(a).conj() * direction).real


def differences(function, direction, step=1e-5):
    return lambda a: (function(a + step * direction) - function(a - step * direction)) / (2 * step)


def assert_right(function, a, modes=(forward, reverse)):
    direction = normal(*a.shape, seed=2) + (1j * normal(*a.shape) if np.iscomplexobj(a) else 0)
    for mode in modes:
        assert_allclose(mode(function, direction)(a), differences(function, direction)(a), 1e-6, 1e-8)


def assert_refused(function, a, words, modes=(forward, reverse)):
    for mode in modes:
        with pytest.raises(plait.CompileError, match=words) as caught:
            mode(function, normal(*a.shape, seed=2).astype(a.dtype))(a)
        assert caught.value.location.file == __file__


def logarithm(a):
    w, v = la.eigh(a)
    return (v * np.log(w) @ v.T)[1, 0]


def one_element(a):
    w, v = la.eigh(a)
    return np.sum(np.log(w) * v[0] * v[1])


def test_a_function_of_a_matrix_is_refused_at_a_tie_even_if_every_cotangent_is_zero():
    for a in (np.eye(3), np.diag([1.0, 1, 2]), LOWER_TIE, np.diag([1, 1 + 1e-12, 2])):
        assert_refused(logarithm, a, "eigenvalues are equal")
    assert_refused(one_element, LOWER_TIE, "eigenvalues are equal", [reverse])
    assert_right(logarithm, np.diag([1, 1 + 1e-7, 2]))


def test_values_from_another_call_count_as_paired_with_tied_vectors():
    def from_two_calls(a):
        return (la.eigh(a)[1] @ np.diag(np.log(la.eigvalsh(a))) @ la.eigh(a)[1].T)[1, 0]

    def squared_values(a):
        u, _, vh = la.svd(a)
        return np.sum(u * la.svd(a, compute_uv=False) ** 2 @ vh * WEIGHTS)

    def only_added(a):
        v = la.eigh(a)[1][:, :2]
        return np.sum(v @ v.T * WEIGHTS) + la.eigvalsh(a)[2]

    assert_refused(from_two_calls, np.eye(3), "eigenvalues are equal", [forward])
    assert_refused(squared_values, LOWER_TIE, "singular values are equal", [reverse])
    assert_right(only_added, LOWER_TIE, [reverse])


def leading_components(a):
    w, v = la.eigh(a)
    order = np.argsort(w)[::-1]
    return np.sum(np.sqrt(w[order])[:1] * v[:, order][:, :1] ** 2 * WEIGHTS[:, :1]) + np.sum(w**3)


def projector(a):
    w, v = sla.eigh(a)
    return np.sum(v[:, :2] @ v[:, :2].T * WEIGHTS) * np.sum(w[:2] * np.log(w[:2]))


def polar(a):
    u, _, vh = la.svd(a)
    return np.sum(u @ vh * WEIGHTS)


def thresholded(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return np.sum((u * np.maximum(s - 0.01, 0) @ vh)[:3] * WEIGHTS)


@pytest.mark.parametrize(
    ("function", "a"),
    [(leading_components, LOWER_TIE), (projector, LOWER_TIE), (polar, TURN), (thresholded, TALL_OF_RANK_ONE)],
)
def test_results_that_do_not_depend_on_the_choice_of_tied_vectors(function, a):
    assert_right(function, a)


def test_tied_values_share_their_slope():
    assert_right(lambda a: la.eigvalsh(a)[0] + 2 * la.svdvals(a)[1], LOWER_TIE)


def test_single_vectors_of_a_tie_are_refused():
    assert_refused(lambda a: la.eigh(a)[1][0, 0], LOWER_TIE, "eigenvalues are equal")
    assert_refused(lambda a: np.sum(la.svd(a)[0] * WEIGHTS), TURN, "singular values are equal", [reverse])
    with pytest.raises(plait.CompileError, match="eigenvalues are equal"):
        plait.jvp(lambda a: la.eigh(a)[1], (np.eye(3),), (DIRECTION,))


def test_a_null_space_is_used_whole_or_refused():
    def rebuilt(a):
        u, s, vh = la.svd(a, full_matrices=False)
        return np.sum(u * s @ vh)

    assert_refused(rebuilt, np.array([[1.0, 2], [2, 4], [3, 6]]), "singular values")
    assert_refused(lambda a: la.svd(a)[0][0, 3], normal(4, 2), "complete a basis", [forward])
    assert_refused(lambda a: np.sum(la.svd(a)[0] ** 3), normal(4, 2), "complete a basis", [reverse])


@pytest.mark.parametrize(("inner", "outer"), list(itertools.product((forward, reverse), repeat=2)))
def test_second_derivatives_at_a_tie(inner, outer):
    def smooth(a):
        return la.eigvalsh(a)[-1] ** 2 + la.svdvals(a).sum()

    def strain(a):
        return np.sum((la.svdvals(a) - 1) ** 2)

    expected = differences(differences(smooth, WEIGHTS, 1e-4), DIRECTION, 1e-4)(LOWER_TIE)
    assert_allclose(outer(inner(smooth, WEIGHTS), DIRECTION)(LOWER_TIE), expected, 1e-5)
    assert_refused(inner(strain, WEIGHTS), np.eye(3), "singular values are equal", [outer])


def test_phases_follow_lapack_or_are_refused():
    z = normal(3, 3) + 1j * WEIGHTS

    def with_phases(a):
        u, _, vh = la.svd(a)
        return np.sum((la.eigh(a)[1] + sla.eigh(a, lower=False)[1] + u + vh).imag * WEIGHTS)

    assert_right(with_phases, z)
    assert_refused(lambda a: la.svd(a, full_matrices=False)[0].real.sum(), z[:2], "phase", [reverse])


def test_qr():
    assert_right(lambda a: np.sum(sla.qr(a)[0] ** 3).real, normal(4, 2) + 1j * normal(4, 2, seed=1))
    assert_right(lambda a: np.sum(la.qr(a)[0][:, :1] ** 3) + la.qr(a)[1][0].sum(), TALL_OF_RANK_ONE)
    assert_refused(lambda a: np.sum(la.qr(a)[0] ** 3), TALL_OF_RANK_ONE, "depends on those before it")


def test_pseudo_inverses_that_cut_off_more_than_rounding():
    a = la.qr(normal(4, 3))[0] * [2, 1, 0.3] @ TURN

    def solved(a):
        return np.sum(la.pinv(a, 0.2) ** 3 + sla.pinv(a, atol=0.5)) + la.lstsq(a, a[:, 0] ** 2, 0.2)[0][1]

    assert_right(solved, a)


def inverted(a):
    return np.sum(la.pinv(a) * WEIGHTS)


def test_a_direction_that_raises_the_rank_is_refused():
    assert_refused(inverted, RANK_TWO, "the result jumps", [forward])
    assert_refused(lambda a: la.lstsq(a, WEIGHTS[0])[0][0], RANK_TWO, "the result jumps", [forward])
    assert_right(lambda b: inverted(b @ b.T), normal(3, 2))
    assert_right(lambda b: np.sum(la.lstsq(RANK_TWO, b)[0] ** 2), normal(3), [reverse])


def test_a_rank_that_rises_at_second_order_is_refused():
    def bordered(x):
        return la.pinv(np.array([[1, x[0]], [x[0], 0]])).sum()

    assert_refused(forward(bordered, np.ones(1)), np.zeros(1), "the result jumps", [forward])


def test_second_derivative_where_a_cutoff_leaves_zeros_room_to_grow():
    def truncated(a):
        return np.sum(la.pinv(a, 0.01) * WEIGHTS)

    expected = differences(differences(truncated, WEIGHTS, 1e-4), DIRECTION, 1e-4)(RANK_TWO)
    assert_allclose(forward(forward(truncated, WEIGHTS), DIRECTION)(RANK_TWO), expected, 1e-5)


@pytest.mark.parametrize(("inner", "outer"), list(itertools.product((forward, reverse), repeat=2)))
def test_second_derivative_of_a_determinant(inner, outer):
    def written_out(a):
        return a[0] @ np.cross(a[1], a[2])

    second = plait.jit(outer(inner(lambda a: la.det(a), WEIGHTS), DIRECTION), strict=True)
    for values in ([3, 2, 1], [3, 2, 1e-9], [3, 2, 0], [3, 1e-12, 0], [0, 0, 0]):
        for a in (TURN * values @ TURN.T, np.diag(np.array(values, float))):
            expected = differences(differences(written_out, WEIGHTS, 1), DIRECTION, 1)(a)
            assert_allclose(second(a), expected, 1e-10, 1e-12)


def test_third_derivative_of_a_determinant():
    second = forward(reverse(lambda a: la.det(a), DIRECTION), DIRECTION)
    assert_allclose(forward(second, DIRECTION)(WEIGHTS), 6 * la.det(DIRECTION))
    with pytest.raises(plait.CompileError, match="only twice"):
        forward(second, DIRECTION)(TURN * [3, 2, 0] @ TURN.T)


def test_lu_factors_of_any_shape_and_of_a_singular_matrix():
    def squares(a):
        return np.sum(sla.lu_factor(a)[0] ** 2)

    for a in (normal(4, 2), normal(2, 4), np.arange(1.0, 10).reshape(3, 3) / 10):
        assert_right(squares, a)
