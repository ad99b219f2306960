"""Fusion, proved by counting kernels and temporaries."""

import numpy as np
import pytest
from oracle import check

import plait

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def counts(function, *args):
    explanation = plait.explain(function, *args)
    return len(explanation.kernels), explanation.temporary_bytes


def by_broadcasting(W, lr, h, v, h_neg, v_neg):
    W += lr * (h[:, None] * v - h_neg[:, None] * v_neg[None, :])


def by_outer(W, lr, h, v, h_neg, v_neg):
    W += lr * (np.outer(h, v) - np.outer(h_neg, v_neg))


def by_kron(W, lr, h, v, h_neg, v_neg):
    W += lr * (np.kron(h, v) - np.kron(h_neg, v_neg)).reshape(W.shape)


def by_kron_of_matrices(W, lr, h, v, h_neg, v_neg):
    W += lr * (np.kron(h[:, None], v[None]) - np.kron(v_neg, h_neg.reshape(-1, 1)))


def by_column_and_row(W, lr, h, v, h_neg, v_neg):
    W += lr * (h[:, None] @ v[None] - h_neg.reshape(-1, 1).dot(v_neg.reshape(1, -1)))


def by_transposing(W, lr, h, v, h_neg, v_neg):
    W += lr * (np.outer(v, h) - np.outer(v_neg, h_neg)).T


def by_einsum(W, lr, h, v, h_neg, v_neg):
    W[...] = W + lr * (np.einsum("i,j->ij", h, v) - np.multiply.outer(h_neg, v_neg))


@pytest.mark.parametrize(
    "update",
    [by_broadcasting, by_outer, by_kron, by_kron_of_matrices, by_column_and_row, by_transposing, by_einsum],
)
def test_rank_two_update_is_one_kernel(update):
    def arguments(m, n):
        return normal(m, n), 0.01, normal(m), normal(n), normal(m), normal(n)

    assert counts(update, *arguments(500, 784)) == (1, 0)
    compiled = check(update, *arguments(500, 784))
    check(update, *arguments(37, 21), compiled=compiled)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * x[0] + x[1]


def nearest_distance(x):
    return np.sqrt(((x[:, None, :3] - x[None, :, 3:6]) ** 2).sum(axis=-1)).min(axis=1)


@pytest.mark.parametrize("function", [softmax, layer_norm, nearest_distance])
@pytest.mark.parametrize("shape", [(300, 700), (20, 33)])
def test_row_reductions_need_no_temporary(function, shape):
    assert counts(function, normal(*shape)) == (1, 0)
    check(function, normal(*shape), rtol=1e-5)


@pytest.mark.cpu
def test_matmul_takes_its_prologue_and_epilogue():
    def layer(x, W, b):
        return np.maximum((x * 2) @ W.T + b, 0)

    arguments = normal(3, 50, 70), normal(90, 70), normal(90)
    assert counts(layer, *arguments) == (1, 0)
    check(layer, *arguments, rtol=1e-5)


def test_updates_of_several_arrays_share_a_kernel():
    def adam(w, m, v, g):
        m *= 0.9
        m += 0.1 * g
        v[:] = 0.99 * v + 0.01 * g * g
        w -= 0.001 * m / (np.sqrt(v) + 1e-8)

    arguments = normal(90, 70), normal(90, 70), abs(normal(90, 70)), normal(90, 70)
    assert counts(adam, *arguments) == (1, 0)
    check(adam, *arguments)


def test_kernels_that_see_each_others_neighbours_stay_apart():
    def sweep(a, b):
        a[1:] = b[1:] * 2
        b[1:] = a[:-1] + 1

    assert counts(sweep, normal(5000), normal(5000)) == (2, 0)
    check(sweep, normal(5000), normal(5000))


def test_a_returned_buffer_is_filled_in_place():
    def table(x):
        out = np.empty((9, len(x)), x.dtype)
        for k in range(9):
            out[k] = x * k
        return out

    assert counts(table, normal(1000)) == (1, 0)
    check(table, normal(1000))


def test_only_real_overlap_needs_a_temporary():
    def eliminate(A):
        for k in range(len(A) - 1):
            A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])

    def antisymmetrise(A):
        A -= A.T

    A = normal(40, 40) / 40
    assert counts(eliminate, A) == (1, 0)
    assert counts(antisymmetrise, A) == (2, A.nbytes)
    assert "computed from the array that it is written to" in str(plait.explain(antisymmetrise, A))
    check(eliminate, A)
    check(antisymmetrise, A)


@pytest.mark.parametrize("shape", [(3000,), (70, 45), (9, 11, 40)])
def test_shifted_updates_become_one_pass(shape):
    def roughness(u):
        return np.sum((u[..., 2:] - 2 * u[..., 1:-1] + u[..., :-2]) ** 2) + np.sum(u[1:] * u[:-1])

    def expected(u):
        g, bend = np.zeros_like(u), 2 * (u[..., 2:] - 2 * u[..., 1:-1] + u[..., :-2])
        g[..., 2:] += bend
        g[..., 1:-1] -= 2 * bend
        g[..., :-2] += bend
        g[1:] += u[:-1]
        g[:-1] += u[1:]
        return g

    gradient = plait.grad(roughness)
    assert len(plait.explain(gradient, normal(*shape)).kernels) <= 2
    for extra in range(3):
        u = normal(*(n + extra for n in shape), dtype=np.float64)
        np.testing.assert_allclose(gradient(u), expected(u), atol=1e-12)


def test_costly_work_after_a_row_reduction():
    def predict(X, w):
        return 1 / (1 + np.exp(-(X @ w)))

    assert counts(predict, normal(999, 20), normal(20)) == (1, 0)
    check(predict, normal(999, 20), normal(20), rtol=1e-5)


def test_swapped_array_that_may_still_be_an_argument():
    def program(b, c, n):
        while b[0] > n:
            c = c[::-1].copy()
            n += 1
        for _ in range(3):
            c, b = b, c
            c[1] += c[1]

    for n in (0.0, 5.0):
        check(program, np.arange(1.0, 5.0), np.arange(6.0, 10.0), n)


@pytest.mark.cpu
def test_explain_shows_every_stage():
    explanation = plait.explain(softmax, normal(30, 40))
    assert {"capture", "simplify", "fuse", "memory", "llvm", "assembly"} <= set(explanation.stages)
    assert "reduce" in explanation.stage("simplify") and "reduction" in explanation.stage("fuse")
    assert "define" in explanation.stage("llvm") and "kernel0" in explanation.stage("assembly")
    assert "e / e.sum" in str(explanation) and "<table>" in explanation._repr_html_()
    with pytest.raises(ValueError, match="the stages are"):
        explanation.stage("nonsense")


def test_buffer_that_takes_over_a_temporary_outlives_the_iteration():
    def program(x):
        m, last = x * 2, x
        for _ in range(3):
            m -= 0.5 * m.T
            last = m.copy()
        return last + 1, m.sum()

    check(program, np.arange(25.0).reshape(5, 5))


@pytest.mark.parametrize("joins_at", [None, 2, 99])
def test_swapped_buffers_need_a_temporary_only_if_they_may_be_one(joins_at):
    def relax(u, v, joins_at):
        for step in range(5):
            v[1:-1] = (u[2:] + u[:-2]) / 2
            u, v = v, u
            if joins_at is not None and step == joins_at[0]:
                v = u
        return u

    arguments = normal(100), normal(100), joins_at and np.array([joins_at])
    assert len(plait.explain(relax, *arguments).temporaries) == (joins_at is not None)
    check(relax, *arguments)


def roughness(x):
    return ((x[:, 1:] - x[:, :-1]) ** 2).sum()


@pytest.mark.cpu
def test_the_first_and_last_columns_are_peeled_off_a_loop():
    x, gradient = normal(400, 300, dtype=np.float64), plait.grad(roughness)
    np.testing.assert_allclose(gradient(x), -2 * np.diff(x, 2, 1, x[:, :1], x[:, -1:]), atol=1e-12)
    scheduled = plait.explain(gradient, x).stage("vectors")
    assert scheduled.count(" for ") == 2 and "where" not in scheduled


@pytest.mark.parametrize(("side", "temporaries"), [(300, 0), (800, 1)])
@pytest.mark.cpu
def test_only_a_large_left_operand_is_stored(side, temporaries):
    x = normal(side, side)
    assert len(plait.explain(lambda a, b: (2 * a) @ (3 * b), x, x).temporaries) == temporaries
