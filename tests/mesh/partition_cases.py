"""Programs on sharded arrays, held against NumPy on whole ones. Every mesh has the axes x and y."""

import inspect
import random
import warnings

import ml_dtypes
import numpy as np
from generated import generate

import plait

CASES, NEED_A_GRID = {}, set()
ROWS, COLUMNS, BOTH = ("x", None), (None, "x"), ("x", "y")


def case(function):
    CASES[function.__name__] = function
    return function


def grid_case(function):
    """One that cuts along both axes of the mesh."""
    NEED_A_GRID.add(function.__name__)
    return case(function)


def run(name, mesh):
    with warnings.catch_warnings(action="ignore"):
        if name.startswith(("exact-", "smooth-")):
            generated_program(mesh, int(name.split("-")[1]), name.startswith("smooth"))
        else:
            CASES[name](mesh)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def copied(x):
    return x.copy() if isinstance(x, np.ndarray) else x


def laid_out(mesh, args, layouts):
    pairs = zip(args, [*layouts, *[None] * len(args)])
    return [plait.shard(x, plait.Layout(axes, mesh)) if axes else copied(x) for x, axes in pairs]


def leaves(tree):
    return [leaf for x in tree for leaf in leaves(x)] if isinstance(tree, tuple | list) else [tree]


def outcome(function, args):
    try:
        return function(*args), None
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        return None, type(error)


def check(mesh, function, args, layouts, *, tolerance=1e-10, compiled=None, reference=None):
    """Compares results, exceptions and what is left in the arguments, and gives the sharded results."""
    sharded, plain = laid_out(mesh, args, layouts), [copied(x) for x in args]
    results, error = outcome(compiled or plait.jit(function, strict=True), sharded)
    expected, expected_error = outcome(reference or function, plain)
    assert error is expected_error
    actual = [plait.gather(x) for x in leaves([results, sharded])]
    for position, (got, want) in enumerate(zip(actual, leaves([expected, plain]), strict=True)):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"value {position}"
        if got.dtype == ml_dtypes.bfloat16:
            got, want = got.astype(np.float32), want.astype(np.float32)
        if tolerance and got.dtype.kind in "fc":
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=f"value {position}")
        else:
            np.testing.assert_array_equal(got, want, err_msg=f"value {position}")
    return results


def collectives(mesh, function, args, layouts):
    return plait.explain(function, *laid_out(mesh, args, layouts)).collectives


def expect(mesh, function, args, layouts, *wanted):
    """Also that it communicates along x in just these ways: a kind, with "!" after it for a fallback."""
    results = check(mesh, function, args, layouts)
    found = collectives(mesh, function, args, layouts)
    kinds = [x.kind + "!" * bool(x.fallback) for x in found]
    assert kinds == list(wanted if mesh.length("x") > 1 else ()), kinds
    return results, found


def axes_of(array):
    return array.layout.names if hasattr(array, "layout") else None


@grid_case
def an_empty_group_helps_to_make_the_communicators(mesh):
    check(mesh, lambda a: np.cumsum(a, 0), [normal(4, 1)], [BOTH])


@grid_case
def elementwise(mesh):
    def function(a, b, row, column):
        return a * b + row, np.where(a > 0, column, b), (a + 1).astype(np.float32), row * column

    args = normal(5, 4), normal(5, 4, seed=1), normal(4), normal(5, 1)
    for layouts in ([ROWS, COLUMNS, ("x",), ROWS], [BOTH, ("y", "x"), None, ("y", "x")]):
        check(mesh, function, args, layouts, tolerance=0)


@grid_case
def reductions(mesh):
    def function(a):
        sums = a.sum(), a.prod(0), a.mean(0, keepdims=True), a.var(1), np.nansum(a, 0)
        extremes = a.max(0), a.min(), np.nanmax(a, 0), np.fmin.reduce(a, 0), a.argmax(), a.argmin(0)
        return sums, extremes, (a > 0).any(0), (a > 0).all(), np.count_nonzero(a > 0)

    compiled = plait.jit(function, strict=True)
    for last in (1.0, np.nan):
        a = np.array([[1.0, -2, last], [1, -3, last]])
        check(mesh, function, [a], [BOTH], compiled=compiled)
    check(mesh, function, [np.array([[-1.0, np.nan, -3]])], [BOTH], compiled=compiled)


@case
def every_dtype(mesh):
    def function(*arrays):
        return [(a.sum(0, dtype=a.dtype), a.max(0), a[::-1], a[3]) for a in arrays]

    names = [bool, np.int8, np.uint16, np.uint64, np.float16, ml_dtypes.bfloat16, np.float32, np.complex64]
    values = np.array([[96, 0], [64, 0], [0, 0], [32, 1]])
    check(mesh, function, [values.astype(x) for x in names], [ROWS] * len(names), tolerance=0)


@grid_case
def matmul_table(mesh):
    table = [
        (ROWS, None, ROWS, []),
        (COLUMNS, ROWS, None, ["all-reduce"]),
        (COLUMNS, None, None, ["all-reduce"]),
        (ROWS, ROWS, ROWS, ["all-gather!"]),
        (COLUMNS, COLUMNS, COLUMNS, ["all-gather!"]),
        (ROWS, COLUMNS, ROWS, ["all-gather!"]),
        (ROWS, (None, "y"), BOTH, []),
    ]
    args = normal(5, 4), normal(4, 2)
    for left, right, result, kinds in table:
        product, _ = expect(mesh, lambda a, b: a @ b, args, [left, right], *kinds)
        assert axes_of(product) == result
    check(mesh, lambda a, b: a @ b, args, [COLUMNS, ("y", None)])


@grid_case
def einsum(mesh):
    def function(a, b):
        return np.einsum("bij,bjk->bik", a, b), np.einsum("bij,bjk->k", a, b), np.einsum("bii", a)

    check(mesh, function, [normal(2, 3, 3), normal(2, 3, 4)], [("x", None, "y"), (None, "x", "y")])


@grid_case
def views(mesh):
    def function(a):
        a = a + 1
        shapes = a.reshape(-1), a.reshape(2, -1), a.T.reshape(7, 2, 2), a.T, a[None], np.diagonal(a)
        slices = a[1::2], a[::-1], a[5:0:-2, ::-1], a[:1], a[3:3], a[2], a[-1, 1], a[4:] - a[:-4]
        return shapes, slices, np.roll(a, 2, 0), np.concatenate([a, a[:2]]), np.pad(a, 1)

    for layout in (BOTH, COLUMNS):
        check(mesh, function, [normal(7, 4)], [layout], tolerance=0)


@grid_case
def index_arrays_and_masks(mesh):
    def function(a, i, k):
        taken = a[i], a[:, i], a[i, i], a[a > 0], a[a[:, 0] > 0], a[k], a[k:] * 1, a[np.argmax(a[:, 1])] * 1
        return [x * 2 for x in taken]

    for layouts in ([BOTH], [ROWS, ("x",)]):
        check(mesh, function, [normal(5, 4), np.array([3, -1, 0, 3]), 2], layouts, tolerance=0)


@case
def an_element_reaches_every_rank_exactly(mesh):
    def function(a, big):
        return a[0] * big, np.signbit(a[1]), np.signbit(-a[2]), a[3] / 0.0, (a[0] + a[3]) * 0.3 + a[4]

    check(mesh, function, [np.array([0.1, -0.0, 0.0, 0.7, 1e-3]), np.inf], [("x",)], tolerance=0)


@case
def a_sum_divided_by_zero_is_infinite(mesh):
    def function(a, b, zero):
        return a.sum() / zero, b.sum() * np.inf

    a = np.array([3.0, 3, -1, -1])
    check(mesh, function, [a, a, 0.0], [("x",), ("x",)])


@grid_case
def a_mean_is_the_global_sum_over_the_global_count(mesh):
    def function(a):
        return a.mean(), a.mean(0), a.mean(1).astype(np.float32), a.mean(0)[::-1] + 1

    check(mesh, function, [np.arange(42.0).reshape(7, 6) ** 2 % 11], [BOTH], tolerance=0)


@grid_case
def writes(mesh):
    def function(a, b, whole, i):
        a[1:] += a[:-1]
        a[::2, 1:] = b[::2, :-1]
        a[::-1] = a * 2
        a[3] = b[0]
        a[-1, -1] = 5
        b[i] = 1
        np.add.at(a, i, 2.0)
        b[a > 0] = 0
        np.fill_diagonal(b, 7)
        whole += a

    args = normal(5, 4), normal(5, 4, seed=1), normal(5, 4, seed=2), np.array([4, 0, 4])
    for layouts in ([BOTH, BOTH], [ROWS, COLUMNS]):
        check(mesh, function, args, layouts, tolerance=0)


@grid_case
def library_calls(mesh):
    def function(a, b):
        doubled = b * 2
        a.sort(axis=0)
        np.random.default_rng(0).shuffle(b)
        return np.linalg.svd(doubled, compute_uv=False), doubled

    _, doubled = check(mesh, function, [normal(5, 3), normal(5, 3, seed=1)], [BOTH, ROWS])
    assert axes_of(doubled) == ROWS


@case
def loops_and_branches(mesh):
    def function(x, w, steps):
        h, total = np.zeros(x.shape), 0.0
        for t in range(steps):
            h = np.tanh(h @ w + x)
            total += h[t % 2].sum()
            if h.sum() > 0:
                h = -h
        while np.abs(h).max() > 0.1:
            h = h / 2
        return h, total

    compiled = plait.jit(function, strict=True)
    for rows, steps in ((5, 3), (5, 0), (5, 4), (2, 2)):
        h, _ = check(mesh, function, [normal(rows, 3), normal(3, 3), steps], [ROWS], compiled=compiled)
        assert not steps or axes_of(h) == ROWS


@case
def swapped_buffers(mesh):
    def function(u, other, steps):
        v = other.copy()
        for _ in range(steps):
            v[1:-1] = (u[2:] + u[:-2]) / 2
            u, v = v, u
        return u * 1

    for layouts in ([ROWS, None], [ROWS, COLUMNS], [None, ROWS]):
        check(mesh, function, [normal(7, 3), normal(7, 3, seed=1), 3], layouts, tolerance=0)


@case
def exceptions(mesh):
    def function(a, i):
        a += 1
        if a.max() > 100:
            raise ValueError("too large")
        return a[i]

    compiled = plait.jit(function, strict=True)
    for last, index in ((0, 1), (200, 1), (0, 9)):
        check(mesh, function, [np.array([0.0, 1, 2, last]), np.array([index])], [("x",)], compiled=compiled)


@grid_case
def relayouts(mesh):
    columns, swapped = plait.Layout(COLUMNS, mesh), plait.Layout(("y", "x"), mesh)

    def function(a):
        return plait.shard(a * 2, columns), plait.gather(a + 1)

    a = normal(5, 2)
    moved, whole = check(mesh, function, [a], [ROWS], reference=lambda a: (a * 2, a + 1))
    assert axes_of(moved) == COLUMNS and type(whole) is np.ndarray
    found = [(x.kind, x.fallback) for x in collectives(mesh, function, [a], [ROWS])]
    assert mesh.size == 1 or found == [("all-to-all", ""), ("all-gather", "")]
    check(mesh, lambda a: plait.shard(a, swapped), [a], [BOTH], reference=lambda a: a)
    deep = plait.Layout((None, "y", "x"), mesh)
    check(mesh, lambda a: plait.shard(a, deep), [normal(3, 5, 3)], [(*BOTH, None)], reference=lambda a: a)


def mlp(w, v, x, y):
    return ((np.tanh(x @ w) @ v - y) ** 2).mean()


def mlp_step(w, v, x, y):
    loss, (dw, dv) = plait.value_and_grad(mlp, (0, 1))(w, v, x, y)
    w -= 0.1 * dw
    v -= 0.1 * dv
    return loss


MLP = normal(5, 8), normal(8, 3), normal(11, 5), normal(11, 3)


@case
def data_parallel_gradients_share_one_message(mesh):
    _, found = expect(mesh, mlp_step, MLP, [None, None, ROWS, ROWS], "all-reduce")
    assert all(x.nbytes == 8 * (5 * 8 + 8 * 3 + 1) for x in found)


@case
def a_tensor_parallel_step_has_one_all_reduce(mesh):
    _, found = expect(mesh, mlp_step, MLP, [COLUMNS, ROWS], "all-reduce")
    assert all(x.nbytes == 8 * 11 * 3 for x in found)


@case
def a_pending_sum_passes_through_linear_operations(mesh):
    def function(a, b, c, bias, rate):
        return ((a @ b) * rate - (a @ c) / 4).T.sum(1) + bias

    args = normal(3, 7), normal(7, 2), normal(7, 2, seed=1), normal(2), 0.3
    _, found = expect(mesh, function, args, [COLUMNS, ROWS, ROWS], "all-reduce")
    line = inspect.getsourcelines(function)[1] + 1
    assert all((x.nbytes, x.lines[0].line) == (16, line) for x in found)


def lines_of(function, found):
    source, first = inspect.getsourcelines(function)
    return [source[x.lines[0].line - first].strip() for x in found]


@grid_case
def totals_are_all_reduced_once_after_their_loop(mesh):
    def function(x, steps):
        gram, loss = np.ones((4, 4)), 1.0
        for i in range(steps):
            h = np.sin(x * i)
            loss += h.sum()
            for j in range(steps):
                if j != 1:
                    gram += h.T @ (h + j)
        return gram, loss

    _, found = expect(mesh, function, [normal(5, 4), 9], [ROWS], "all-reduce")
    assert set(lines_of(function, found)) <= {"for i in range(steps):"}
    compiled = plait.jit(function, strict=True)
    for steps in (9, 0, 3):
        check(mesh, function, [normal(2, 4), steps], [BOTH], compiled=compiled)


@case
def a_total_that_its_loop_looks_at_is_kept_whole(mesh):
    def function(x, steps):
        seen, stale, loss = np.zeros(4), np.zeros(4), 0.0
        for i in range(steps):
            seen += np.sin(x + seen).sum(0)
            loss += (x * loss).sum() / 9 + 1
            offer = stale + (x * i).sum(0)
            if i % 2:
                stale[...] = offer
        return seen, stale, loss

    check(mesh, function, [normal(5, 4), 9], [ROWS])


@case
def recurrent_weight_gradients_share_one_message(mesh):
    def function(w, bias, h, steps):
        for _ in range(steps):
            h = np.tanh(h @ w + bias)
        return h.sum()

    args = normal(3, 3), normal(3), normal(7, 3), 9
    _, found = expect(mesh, plait.grad(function, (0, 1)), args, [None, None, ROWS], "all-reduce")
    assert set(lines_of(function, found)) <= {"for _ in range(steps):"}


@case
def an_array_may_be_passed_twice(mesh):
    def function(a, b):
        a += 1
        b[1:] += a[:-1]
        return a + b

    a, plain = *laid_out(mesh, [normal(2, 3)], [ROWS]), normal(2, 3)
    compiled = plait.jit(function, strict=True)
    compiled(a.copy(), a.copy())
    result = compiled(a, a)
    np.testing.assert_array_equal(plait.gather(result), function(plain, plain))


def heat(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return (u**2).sum()


@grid_case
def a_stencil_and_its_gradient_only_exchange_halos(mesh):
    expect(mesh, heat, [normal(13, 6), 9], [ROWS], "halo exchange", "all-reduce")
    args, slope = [normal(13, 6), 9], plait.grad(heat)
    assert axes_of(check(mesh, slope, args, [BOTH])) == BOTH
    assert not any(x.fallback for x in collectives(mesh, slope, args, [ROWS]))


@grid_case
def gradients_have_their_primals_layouts(mesh):
    def function(u, w, steps):
        u = u.copy()
        for _ in range(steps):
            u[1:] = np.sin(u[:-1] * w) + u[1:]
        return plait.checkpoint(lambda h: np.tanh(h @ h.T).max(0))(u).sum()

    slopes = check(mesh, plait.grad(function, (0, 1)), [normal(5, 4), normal(4), 3], [BOTH, ("x",)])
    assert [axes_of(x) for x in slopes] == [BOTH, ("x",)]


@grid_case
def vmap_and_mixed_precision(mesh):
    check(mesh, plait.vmap(plait.grad(lambda row: np.sin(row).sum() * row[0])), [normal(5, 3)], [BOTH])
    mixed = plait.jit(plait.grad(mlp), strict=True, precision="bfloat16")
    args, layouts = [x.astype(np.float32) for x in MLP], [(None, "y"), ("y", None), ROWS, ROWS]
    check(mesh, mixed, args, layouts, compiled=mixed, tolerance=0.03)


def generated_program(mesh, seed, is_smooth):
    program, rng = generate(seed, is_smooth), random.Random(seed)
    function, args = program.function(), [copied(x) for x in program.arguments()]
    layouts = [tuple(rng.sample(["x", "y", *[None] * (np.ndim(x) - 1)], np.ndim(x))) for x in args]
    layouts = [axes if rng.random() < 0.8 else None for axes in layouts]
    try:
        check(
            mesh, plait.grad(function) if is_smooth else function, args, layouts, tolerance=1e-8 * is_smooth
        )
    except Exception as error:
        if "arrays that are swapped have different layouts" in str(error):
            return
        error.add_note(f"{program}\n{layouts}")
        raise
