"""`scipy.sparse`: values against SciPy, and derivatives against differences of SciPy."""

import ctypes

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import integrate
from scipy.linalg import solve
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


ELEMENTS = np.tile([[0, 1], [1, 2], [2, 3], [3, 4], [4, 0]], (9, 1))


def by_blocks(k):
    a = sp.lil_matrix((N, N))
    for e, nodes in enumerate(ELEMENTS):
        a[np.ix_(nodes, nodes)] += k[e % N] * np.array([[1.0, -1], [-1, 1]])
    a[0, :] = 0
    a[0, 0] = 1
    return linalg.spsolve(a.tocsr(), B) @ B


def by_items(k):
    u = B
    for _ in range(int(9 * k[1])):
        a = sp.dok_array((N, N))
        for i in range(len(k)):
            a[i, i] += 2 + k[i] * u[i] ** 2
            if i > 0:
                a[i, i - 1] = -k[i]
        u = linalg.spsolve(sp.csc_array(a), u + 1)
    return u @ B


def from_a_constant(k):
    a, u = sp.eye(N).tolil(), B
    a.setdiag(k[1:], k=1)
    before = a.copy()
    for j in range(int(9 * k[0])):
        a[j, :2] = k[:2] * k[j]
        u = a @ u
    return u @ (before @ B) + a[ROWS, COLUMNS].sum()


def with_lists_that_python_changes(k):
    a = sp.lil_matrix((N, N))
    for nodes in ELEMENTS:
        a[nodes[0], nodes[1]] += 1
    for i in ROWS:
        a.rows[i], a.data[i] = [i], [1.0]
    return k @ (a @ k)


def normalised(k):
    w = abs(sp.coo_matrix((k - 1, (ROWS, COLUMNS)), shape=(N, N))) + abs(SPD)
    walk, other = w.multiply(1 / w.sum(axis=1)), sp.csr_array(w)
    other = other / other.sum(axis=1)[:, None]
    return B @ (walk @ (other @ k)) + np.sum(np.linalg.solve(w.todense(), B)) + np.sum(w)


def chain(k):
    rates = -9 * D.T @ sp.diags(k[1:]) @ D
    lower = sp.tril(SPD * k[0]).tocsr()
    return linalg.spsolve_triangular(A=lower, b=linalg.expm_multiply(rates, k)) @ B


def vibrations(k):
    values, vectors = linalg.eigsh(SPD + sp.diags(k), k=2, M=sp.diags(k**2) + SPD / 9, sigma=0)
    return values @ B[:2] + B @ vectors**2 @ B[:2]


@pytest.mark.parametrize(
    "f",
    [
        *(
            by_blocks,
            by_items,
            from_a_constant,
            with_lists_that_python_changes,
            normalised,
            chain,
            vibrations,
        ),
        *(assembled, diffusion, laplacian, conjugate_gradients, implicit_steps, newton),
        *(blocks, stored, edited, iterative, modes, callers_factors, flow),
    ],
)
@pytest.mark.filterwarnings("ignore:with_lists_that_python_changes runs partly")
def test_gradients(f):
    agree(f)


def test_second_derivatives_and_forward_mode():
    wanted = slopes(plait.grad(diffusion), K)
    np.testing.assert_allclose(plait.hessian(diffusion)(K), wanted, rtol=1e-5)


def test_a_conjugate_without_a_copy_and_a_row_of_a_list_array():
    def f(k):
        matrix = sp.csr_array(np.outer(k, B))
        return (matrix.conj(False) @ B) @ B + matrix.tolil().getrow(-2).sum()

    agree(f)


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


@pytest.mark.parametrize("kind", [sp.csc_matrix, sp.coo_array, sp.dia_array])
def test_a_derivative_by_a_sparse_argument_has_its_pattern(kind):
    def f(a):
        return linalg.spsolve(a.tocsc() + a.T, B) @ (a @ B)

    a, dense = kind(SPD), SPD.toarray()
    wanted = plait.grad(lambda a: np.linalg.solve(a + a.T, B) @ (a @ B))(dense) * (dense != 0)
    gradient = plait.grad(f)(a)
    assert type(gradient) is kind
    np.testing.assert_allclose(gradient.toarray(), wanted, atol=1e-13)


def test_other_uses_of_a_sparse_argument():
    def f(a):
        return a.data**2 @ B[a.indices]

    def doubling(a):
        a.data *= 2
        return a.sum()

    assert plait.check_grad(f, SPD, wrt=0)
    np.testing.assert_allclose(plait.jvp(f, (SPD,), (SPD,))[1], 2 * f(SPD))
    with pytest.raises(ValueError, match="pattern"):
        plait.jvp(f, (SPD,), (sp.eye(N).tocsc(),))
    with pytest.raises(plait.CompileError, match="may be changed"):
        plait.grad(doubling)(SPD.copy())
    with pytest.raises(plait.CompileError, match="no Jacobian"):
        plait.jacobian(lambda a: a @ B)(SPD)


def test_a_rule_may_read_a_constant_matrix():
    def apply(a, x):
        return a @ x

    with plait.scoped_rules():
        plait.derivative(of=apply, wrt=1)(lambda a, x: (apply(a, x), lambda g: 2 * (D.T @ g)))
        np.testing.assert_allclose(plait.grad(lambda x: apply(D, x) @ B[1:])(K), 2 * D.T @ B[1:])


def changed_after_a_use(k):
    a, x = sp.diags(k).tocsr(), B
    for j in range(int(9 * k[0])):
        x = a @ x
        a[j, j] = k[j] ** 2
    return B @ x


def changed_after_a_call(k):
    a, total = SPD * 2, 0.0
    for j in range(int(9 * k[0])):
        total += a.max()
        a[j, j] = 99 * k[j]
    return total


def changed_through_an_alias(k):
    a = sp.diags(k).tocsr()
    a.T.data[0] = k[1]
    return B @ (a @ B)


@pytest.mark.parametrize(
    "f",
    [
        changed_after_a_use,
        changed_after_a_call,
        lambda k: linalg.cg(D.T @ sp.diags(k[1:]) @ D, B - B.mean(), rtol=1e-13)[0] @ B,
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


def test_an_error_names_the_call_that_has_no_derivative():
    with pytest.raises(plait.CompileError, match=r"`scipy\.sparse\.linalg\.lsqr` is on"):
        plait.grad(lambda k: linalg.lsqr(SPD + sp.diags(k), B)[0] @ B)(K)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_statement_that_python_runs_may_not_change_a_matrix_unseen():
    def f(k):
        a = sp.diags(k).tocsr()
        ctypes.memset(a.data.ctypes.data, 0, 8)
        return B @ (a @ B)

    with pytest.raises(plait.CompileError):
        plait.grad(f)(K)


def test_a_batch_of_solves():
    def solution(k):
        return linalg.spsolve((SPD + sp.diags(k)).tocsc(), k)

    np.testing.assert_allclose(plait.vmap(solution)(np.stack([K, B])), [solution(K), solution(B)])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_functions_of_a_dense_result_keep_its_class():
    def f(a):
        dense = a.todense()
        return (
            np.tanh(dense) * np.tanh(dense),
            np.mean(dense, 0),
            np.concatenate([dense, dense]),
            np.diag(dense),
        )

    for got, wanted in zip(plait.jit(f, strict=True)(SPD), f(SPD)):
        assert type(got) is type(wanted)
        np.testing.assert_allclose(got, wanted, strict=True)
    agree(lambda k: sum(np.sum(x) for x in f(SPD + sp.diags(k))[:2]))
    agree(lambda k: np.linalg.inv((SPD + sp.diags(k)).todense())[0, 1] + solve(SPD.todense(), k) @ B)
