"""A check that needs a cotangent, or a tangent, is made in either mode."""

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose
from slopes import normal

import plait

WEIGHTS, TIED = normal(3, 3), np.diag([1.0, 1, 3])


def along_itself(function):
    return lambda a: plait.jvp(function, (a,), (a,))[1]


@pytest.mark.parametrize(
    ("function", "a", "words"),
    [
        (lambda a: np.sum(la.eigh(a)[1] * WEIGHTS), TIED, "eigenvalues are equal"),
        (lambda a: np.sum(la.svd(a)[0] ** 3), normal(4, 2), "complete a basis"),
        (lambda a: la.svd(a, full_matrices=False)[0].real.sum(), WEIGHTS[:2] + 1j * WEIGHTS[1:], "phase"),
    ],
)
def test_forward_mode_refuses_an_arbitrary_basis(function, a, words):
    with pytest.raises(plait.CompileError, match=words):
        along_itself(function)(a)


def test_a_result_that_is_only_stationary_at_lapacks_basis_is_refused():
    with pytest.raises(plait.CompileError, match="eigenvalues are equal"):
        plait.grad(lambda a: np.sum(la.eigh(a)[1] ** 4))(TIED)


@pytest.mark.parametrize("inverse", [la.pinv, plait.checkpoint(lambda a: la.pinv(a))])
def test_reverse_mode_refuses_a_rank_that_can_rise(inverse):
    with pytest.raises(plait.CompileError, match="the result jumps"):
        plait.grad(lambda a: inverse(a).sum())(np.diag([2.0, 1, 0]))


def test_effects_happen_once(capsys):
    def noisy(a, rng, calls):
        print("called")
        calls += 1
        v = la.eigh(a)[1][:, :2]
        return np.sum(v @ v.T * WEIGHTS) * rng.normal()

    rng, calls, draws = np.random.default_rng(0), np.zeros(1), np.random.default_rng(0).normal(size=2)
    gradient = plait.grad(noisy)(TIED, rng, calls)
    assert_allclose(gradient[2, 0], -(WEIGHTS[2, 0] + WEIGHTS[0, 2]) / 2 * draws[0])
    assert (capsys.readouterr().out, calls[0], rng.normal()) == ("called\n", 1, draws[1])
