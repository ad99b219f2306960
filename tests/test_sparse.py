"""`scipy.sparse`: values against SciPy, and derivatives against differences of SciPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import integrate
from scipy.sparse import linalg

import plait

N = 5
RNG = np.random.default_rng(0)
DENSE = RNG.random((N, N + 1)) * (RNG.random((N, N + 1)) < 0.6)
WIDE = sp.csr_matrix(DENSE)
D = sp.diags([-1.0, 1.0], [0, 1], shape=(N - 1, N)).tocsr()
SPD = (D.T @ D + sp.eye(N)).tocsc()
LU, SOLVE = linalg.splu(SPD + sp.eye(N, k=1).tocsc()), linalg.factorized(SPD)
B, K = np.linspace(1, 2, N), np.linspace(0.5, 1.7, N)
ROWS, COLUMNS = np.array([0, 1, 1, 4, 1]), np.array([0, 2, 2, 3, 1])
FREE = np.array([0, 2, 3])


def slopes(f, x):
    return np.array([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))])


def agree(f, x=K):
    value, gradient = plait.value_and_grad(f)(x)
    np.testing.assert_allclose(value, f(x), rtol=1e-10)
    np.testing.assert_allclose(gradient, slopes(f, x), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csc_array, sp.coo_matrix, sp.dia_array])
def test_products_of_the_callers_matrices_are_native(kind):
    def f(a, x, m):
        return a @ x + 1, a.T @ m[:N], m.T @ a.T, a.dot(m), x[:N] @ a

    a, fast = kind(DENSE.astype(np.float32)), plait.jit(f, strict=True)
    args = a, np.arange(N + 1), RNG.random((N + 1, 2))
    for _ in range(2):
        for got, wanted in zip(fast(*args), f(*args)):
            np.testing.assert_allclose(got, wanted, strict=True)
        a.data *= 2
    assert not plait.explain(fast, *args).library_calls


def test_rows_go_to_threads_and_not_to_lanes():
    a = sp.eye(200_000, format="csr")
    text = plait.explain(plait.jit(lambda a, x: a @ x), a, np.ones(200_000)).stage("threads")
    assert "vector" not in text and ("threaded" in text or plait.get_num_threads() == 1)


def test_star_follows_the_class():
    fast = plait.jit(lambda a, x: a * x, strict=True)
    np.testing.assert_allclose(fast(SPD, B), SPD @ B)
    np.testing.assert_allclose(fast(sp.csc_array(SPD), B).toarray(), SPD.toarray() * B)


@pytest.mark.parametrize("index", [-1, N + 1])
@pytest.mark.parametrize("f", [lambda a: a @ np.ones(N + 1), lambda a: a.T @ B, lambda a: a.toarray()])
def test_an_index_out_of_range_raises(f, index):
    a, fast = WIDE.copy(), plait.jit(f, strict=True)
    fast(a)
    a.indices[1] = index
    with pytest.raises((IndexError, ValueError)):
        fast(a)


def test_other_uses_of_the_callers_matrices():
    def f(a):
        assert sp.issparse(a) and isinstance(a, sp.csc_matrix) and not hasattr(a, "values")
        return linalg.spsolve(a + a.T, np.ones(a.shape[0])) + a.diagonal(), 2 * a, a.T, a

    x, double, flipped, same = plait.jit(f, strict=True)(SPD)
    np.testing.assert_allclose(x, f(SPD)[0])
    assert (double != 2 * SPD).nnz == 0 and type(flipped) is sp.csr_matrix and same is SPD


def scale_through_an_alias(a):
    b = sp.csc_matrix(a)
    b.data[:] = 3
    return a @ B


def set_the_diagonal(a):
    a.setdiag(7.0)
    return a @ B


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("f", [scale_through_an_alias, set_the_diagonal])
def test_changes_reach_the_callers_matrix(f):
    ours, theirs = SPD.copy(), SPD.copy()
    np.testing.assert_allclose(plait.jit(f)(ours), f(theirs))
    assert (ours != theirs).nnz == 0


def assembled(k):
    stiffness = sp.coo_matrix((k, (ROWS, COLUMNS)), shape=(N, N)).tocsc()
    stiffness += SPD
    return B[:3] @ linalg.spsolve(stiffness[FREE, :][:, FREE], B[:3])


def diffusion(k):
    return np.sum(linalg.spsolve((D.T @ sp.diags(k[1:]) @ D + sp.eye(N)).tocsc(), B * k) ** 2)


def laplacian(k):
    w = sp.csr_matrix((k, (ROWS, COLUMNS)), shape=(N, N))
    w = w + w.T
    return B @ ((sp.diags(np.asarray(w.sum(axis=1)).ravel()) - w) @ k) + w.sum(0).A1 @ B


def conjugate_gradients(k):
    x, r = np.zeros(N), k.copy()
    p = r.copy()
    for _ in range(3):
        q = SPD @ p
        step, before = (r @ r) / (p @ q), r @ r
        x, r = x + step * p, r - step * q
        p = r + (r @ r) / before * p
    return x @ B


def implicit_steps(k):
    lu, u = linalg.splu((SPD + sp.diags([k, k[1:]], [0, 1])).tocsc()), B
    for _ in range(20):
        u = lu.solve(u + 1)
    return lu.solve(u, "T") @ k


def newton(k):
    u = np.zeros(N)
    for _ in range(12):
        u = u - linalg.spsolve(SPD + sp.diags(3 * k * u**2), SPD @ u + k * u**3 - B)
    return u @ B


def blocks(k):
    a = sp.spdiags(np.stack([k, k**2]), [0, -1], N, N)
    whole = sp.bmat([[a, None], [SPD.multiply(a), -a / 2]]).tocsr()
    return np.sum(sp.kron(whole, D).toarray() ** 2) + whole.diagonal() @ np.tile(B, 2) + whole[1, 0]


def stored(k):
    a = D.copy()
    a.data *= np.repeat(k[1:], 2)
    b = sp.csr_array((k, COLUMNS, np.array([0, 2, 2, 5])), shape=(3, N))
    return np.sum((a @ B) ** 2) + np.sum((2 * a).data ** 3) + b.data @ B + (b * b).sum()


def edited(k):
    a = (SPD + sp.diags(k)).tolil()
    a[0, :] = 0
    a[0, 0] = k[1]
    b = SPD.copy()
    b.data = b.data * k[0] + k[1]
    graph = sp.csgraph.laplacian(sp.csr_matrix(np.outer(k, B)), normed=True)
    return linalg.spsolve(a.tocsr(), b @ B) @ (graph @ k) + np.squeeze(np.asarray(b.mean(1))) @ B


def iterative(k):
    a = SPD + sp.diags(k)
    return linalg.cg(a, k, rtol=1e-13)[0] @ B + linalg.gmres(a + sp.eye(N, k=1), B, rtol=1e-13)[0] @ k


def modes(k):
    values, vectors = linalg.eigsh(SPD + sp.diags(k), k=2)
    return values @ B[:2] + B @ vectors**2 @ B[:2]


def callers_factors(k):
    return LU.solve(k) @ SOLVE(k**2)


def flow(k):
    a = sp.diags(k) @ SPD
    return integrate.solve_ivp(lambda t, y: SPD @ y - a @ y, (0, 0.3), B, rtol=1e-11, atol=1e-12).y[0, -1]


@pytest.mark.parametrize(
    "f",
    [
        *(assembled, diffusion, laplacian, conjugate_gradients, implicit_steps, newton),
        *(blocks, stored, edited, iterative, modes, callers_factors, flow),
    ],
)
def test_gradients(f):
    agree(f)


def test_second_derivatives_and_forward_mode():
    wanted = slopes(plait.grad(diffusion), K)
    np.testing.assert_allclose(plait.hessian(diffusion)(K), wanted, rtol=1e-5)


def test_an_entry_that_is_zero_keeps_its_derivative():
    def f(k):
        return B @ ((sp.diags(k).tocsr() @ SPD + sp.csr_matrix(np.outer(k, B))) @ B)

    agree(f, np.zeros(N))


def test_the_backward_pass_reuses_the_factorisation(monkeypatch):
    gradient, calls, splu = plait.grad(lambda k: linalg.spsolve(sp.diags(k).tocsc(), B) @ B), [], linalg.splu
    gradient(K)
    monkeypatch.setattr(linalg, "splu", lambda *args, **options: calls.append(1) or splu(*args, **options))
    np.testing.assert_allclose(gradient(K), -(B**2) / K**2)
    assert len(calls) == 1


def test_sizes_may_change_between_calls():
    def f(k, a):
        return np.sum(linalg.spsolve(a + sp.diags(k), a @ k) ** 2)

    gradient = plait.grad(f)
    for n in (4, 7, 9):
        k, a = np.linspace(1, 2, n), sp.diags([1.0, 3.0], [-1, 0], shape=(n, n)).tocsr()
        np.testing.assert_allclose(gradient(k, a), slopes(lambda x: f(x, a), k), rtol=1e-5)  # noqa: B023


def test_a_sparse_argument_is_not_differentiated():
    with pytest.raises(plait.CompileError, match="by a sparse matrix"):
        plait.grad(lambda a: B @ (a @ B))(SPD)
    with pytest.raises(plait.CompileError, match="by a sparse matrix"):
        plait.jvp(lambda a, x: a @ x, (SPD, B), (SPD, B))


def test_a_rule_may_read_a_constant_matrix():
    def apply(a, x):
        return a @ x

    with plait.scoped_rules():
        plait.derivative(of=apply, wrt=1)(lambda a, x: (apply(a, x), lambda g: 2 * (D.T @ g)))
        np.testing.assert_allclose(plait.grad(lambda x: apply(D, x) @ B[1:])(K), 2 * D.T @ B[1:])


def changed_afterwards(k):
    a = sp.diags(k).tocsr()
    for j in range(int(9 * k[0])):
        a[j, j] = k[j] ** 2
    return B @ (a @ B)


def changed_through_an_alias(k):
    a = sp.diags(k).tocsr()
    a.T.data[0] = k[1]
    return B @ (a @ B)


@pytest.mark.parametrize(
    "f",
    [
        changed_afterwards,
        changed_through_an_alias,
        lambda k: linalg.cg(SPD, k, maxiter=1)[0] @ B,
        lambda k: sp.diags(k - K).tocsr().data.sum(),
        lambda k: linalg.eigsh(sp.diags(k - K + 1), k=1)[0][0],
    ],
)
def test_what_has_no_derivative_says_so(f):
    with pytest.raises(plait.CompileError):
        plait.grad(f)(K)


def test_assembly_from_lists_that_a_loop_builds():
    def deflection(stiffness):
        rows, columns, values = [], [], []
        for element in range(len(stiffness)):
            for a, b in ((0, 0), (0, 1), (1, 0), (1, 1)):
                rows.append(element + a)
                columns.append(element + b)
                values.append(stiffness[element] * (1 if a == b else -1))
        matrix = sp.coo_matrix((values, (rows, columns))).tocsr()
        return linalg.spsolve(matrix[1:, 1:], np.ones(len(stiffness)))[-1]

    stiffness = np.linspace(1, 2, 50)
    np.testing.assert_allclose(plait.grad(deflection)(stiffness), -np.arange(50, 0, -1) / stiffness**2)
