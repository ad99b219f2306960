import numpy as np
import pytest
from natively import agree, agree_at_sizes, complexes, floats, ints, rejected

import plait

CLOSE = 1e-13


def test_einsum_of_one_operand_is_a_view_unless_it_sums():
    def f(a, t):
        np.einsum("ii->i", a)[...] += 1
        views = np.einsum("ji", a), np.einsum("ij", a), np.einsum("...ii->i...", t), np.einsum(t, [2, 0, 1])
        return (
            views,
            np.einsum("ii", a),
            np.einsum("kij->j", t),
            np.einsum("i...->...", t),
            np.einsum("", 2.0),
        )

    agree_at_sizes(f, lambda n: (floats(n, n), floats(3, n, n)), rtol=CLOSE)


def test_einsum_of_several_operands():
    def f(a, t, v):
        return (
            np.einsum("ij,kj", a, a),
            np.einsum("...j, ij -> i...", t, a),
            np.einsum("bij,bkj->bik", t, t, optimize=True),
            np.einsum("i,ij,kj,k", v, a, a, v),
            np.einsum("ij,i->", a, v),
            np.einsum(a, [0, 1], v, [0], [1]),
            np.einsum("Ba,a", a.T, v),
        )

    agree_at_sizes(f, lambda n: (floats(n, 4), floats(2, 3, 4), floats(n)), rtol=CLOSE)


def test_einsum_broadcasts_axes_of_length_one():
    shapes = [((3, 1), (4, 2)), ((2, 5), (5, 3)), ((2, 5), (1, 3)), ((2, 1), (0, 3)), ((2, 3), (4, 3))]
    calls = [(floats(*a), floats(*b)) for a, b in shapes]
    agree(lambda a, b: np.einsum("ij,jk", a, b), *calls, rtol=CLOSE)


def test_einsum_dtypes_and_out():
    def f(small, flags, x, out):
        return (
            np.einsum("ij->i", small),
            np.einsum("ij,kj", flags, flags),
            np.einsum("ij,ij->ij", small, small, dtype=float),
            np.einsum("i,j,i->ij", x, -0.0 * x, x),
            np.einsum("ij,ij->j", small, flags, out=out),
        )

    agree(f, (ints(3, 4, high=120, dtype=np.int8), ints(3, 4) > 6, floats(3), np.zeros(4)))


@pytest.mark.cpu
def test_a_batched_einsum_is_one_matmul():
    q = floats(2, 64, 32)
    (kernel,) = plait.explain(lambda q, k: np.einsum("bid,bjd->bij", q, k), q, q + 1).kernels
    assert kernel.description.startswith("matmul")


def test_vector_products():
    def f(a, v, z):
        crosses = np.cross(a, a[::-1] + 1), np.cross(a.T, v, axisa=0, axisc=0), np.cross(v, v[::-1])
        traces = np.trace(a), a.trace(-1), np.linalg.trace(z[None], offset=1)
        dots = np.vdot(z, a), np.vecdot(z, v), np.vecdot(z, z, axis=0), np.linalg.vecdot(v, v)
        return np.inner(a, a), np.inner(v, v), np.inner(a, 2), dots, crosses, traces

    agree_at_sizes(f, lambda n: (floats(n, 3), floats(3), complexes(n, 3)), rtol=CLOSE)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="new in NumPy 2.2")
def test_matvec_and_vecmat():
    agree(lambda a, z: (np.matvec(a, z), np.vecmat(z, a)), (floats(2, 3, 3), complexes(2, 3)), rtol=CLOSE)


def test_matrix_products():
    def f(a, t, v):
        products = a @ v, v @ v, t @ a.T, v @ t.mT, t @ t.mT, np.dot(t, a.T), a.dot(2)
        return products, np.tensordot(t, a, ([2], [1])), np.tensordot(a, a), np.outer(a, v), np.kron(a, t)

    agree_at_sizes(f, lambda n: (floats(3, n), floats(2, 4, n), ints(n)), rtol=CLOSE)


@pytest.mark.parametrize("make", [floats, complexes])
def test_norms(make):
    def f(a):
        vectors = [np.linalg.norm(a, p, axis=1) for p in (None, 0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)]
        matrices = [np.linalg.norm(a, p) for p in (None, "fro", 1, -1, np.inf)]
        kept = np.linalg.norm(a, 1, (1, 0), True), np.linalg.vector_norm(a, ord=3, keepdims=True)
        return vectors, matrices, kept, np.linalg.norm([3, 4]), np.linalg.matrix_norm(a)

    agree_at_sizes(f, lambda n: (make(n, 3),), sizes=(4, 1, 6), rtol=CLOSE)


test_bad_arguments = rejected(
    lambda a: np.einsum("ii", a),
    lambda a: np.einsum("i", a),
    lambda a: np.einsum("ij->k", a),
    lambda a: np.einsum("ij,jk", a, a),
    lambda a: np.einsum("ij,ij", a, a, dtype=int),
    lambda a: np.inner(a, a.T),
    lambda a: np.vecdot(a, a[:, :1]),
    lambda a: np.cross(a, a),
    lambda a: np.trace(a[0]),
    lambda a: np.linalg.norm(a[0], "fro"),
    lambda a: np.linalg.norm(a, 3),
    lambda a: a @ a,
    arguments=[floats(3, 4)],
)
