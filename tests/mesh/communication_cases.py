"""More of `partition_cases`: how few collectives a program needs, and what goes on while they travel."""

import linecache
import os
import random

import numpy as np
from partition_cases import (
    BOTH,
    COLUMNS,
    ROWS,
    axes_of,
    case,
    check,
    collectives,
    expect,
    grid_case,
    normal,
)

import plait
from plait.mesh.world import world

VECTOR = ("x",)
IS_THOROUGH = "PLAIT_ALL_MESHES" in os.environ


def overlapped(found):
    return [x.is_overlapped for x in found]


@case
def small_reductions_of_any_kind_share_one_message(mesh):
    def function(a):
        spread = np.sqrt(a.max() - a.min())
        count = (a > 0).sum() * spread
        return count, (a < -9).any(), np.log(a.astype(np.float32).max(0) + 9), a[3] * 1, np.sin(a.sum(0))

    expect(mesh, function, [normal(7, 3)], [ROWS], "all-reduce")
    expect(mesh, lambda a: a.std(0) + a.max() * np.sin(a).std(), [normal(7, 3)], [ROWS], *["all-reduce"] * 2)


def deep_step(weights, x):
    def loss(weights):
        h = x
        for weight in weights:
            h = np.tanh(h @ weight)
        return h.mean()

    for weight, gradient in zip(weights, plait.grad(loss)(weights)):
        weight -= 0.1 * gradient


@case
def a_large_gradient_travels_while_the_next_is_computed(mesh):
    def function(u, v, w, x):
        deep_step([u, v, w], x)

    args = [normal(170, 200) / 9, normal(200, 180) / 9, normal(180, 2), normal(7, 170)]
    _, found = expect(mesh, function, args, [None, None, None, ROWS], *["all-reduce"] * 3)
    if found:
        assert [x.nbytes for x in found[:2]] == [args[1].nbytes, args[0].nbytes] and overlapped(found)[0]


@case
def a_transfer_survives_its_memory_and_an_exception(mesh):
    def function(x, scratch, i):
        gram = x.T @ x
        x[...] = 0
        scratch[i] = 1
        return gram

    compiled = plait.jit(function, strict=True)
    for i in (9, 1, 9, 2):
        check(mesh, function, [normal(5, 190, seed=i), np.zeros(3), i], [ROWS], compiled=compiled)
    found = collectives(mesh, function, [normal(5, 190), np.zeros(3), 1], [ROWS])
    assert mesh.size == 1 or (overlapped(found) == [True] and not world()._unfinished)


@case
def a_halo_travels_while_other_arrays_are_written(mesh):
    def function(u, v):
        u += 1
        v *= u
        v[1:] += u[:-1]

    _, found = expect(mesh, function, [normal(7, 2), normal(7, 2, seed=1)], [ROWS, ROWS], "halo exchange")
    assert all(overlapped(found))


def jacobi(a, b, source, steps):
    time = 0.0
    for step in range(steps):
        b[1:-1, 1:-1] = (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2]) / 4 + source[1:-1, 1:-1]
        b[0], b[:, -1] = b[1], time * step
        a, b, time = b, a, time + 0.5
    return time


@case
def a_stencil_takes_several_steps_between_exchanges(mesh):
    compiled, arrays = plait.jit(jacobi, strict=True), [normal(40, 5, seed=k) for k in range(3)]
    for steps in (23, 0, 2, 12):
        check(mesh, jacobi, [*arrays, steps], [ROWS] * 3, tolerance=0, compiled=compiled)
    found = collectives(mesh, jacobi, [*arrays, 23], [ROWS, ROWS, None])
    assert mesh.size == 1 or (overlapped(found) == [True] and found[0].iterations > 1), found


def random_stencil(rng, rows):
    lines = ["def function(a, b, c, plain, steps):", "    d = c * 2", "    for t in range(steps):"]

    def window(name, length):
        start = rng.randint(0, rows - length)
        return f"{name}[{start}:{start + length}]"

    for _ in range(rng.randint(1, 3)):
        length, row = rows - rng.randint(1, 2), rng.randrange(rows - 1)
        x, y, z = (window(rng.choice(["a", "b", "c", "d", "plain"]), length) for _ in range(3))
        target = window(rng.choice("ab"), length)
        choices = [
            f"{target} = ({x} + {y}) / 2 + t",
            f"{target} -= np.maximum({x}, {y}[:, ::-1]) / 4",
            f"{target} += {window('(a - b * plain)', length)} / 8 + {z}",
            f"a[{row}] = b[{row + 1}] + a[{row + 1}, 0]; {target} = {x}",
            f"old = a.copy(); a[...] = b; {target} = {window('old', length)}",
            f"a, b = b, a; {target} = {x}",
            f"new = d.copy(); {window('new', length)} += {window('d', length)} - {x}; d = new / 2",
            f"new = np.zeros_like(d); {window('new', length)} = {window('d', length)} + {x}; d = new",
        ]
        lines.append(f"        {rng.choice(choices)}")
    return "\n".join([*lines, "    return d"])


@case
def random_stencils(mesh):
    for seed in range(30 if IS_THOROUGH else 2):
        rng, names = random.Random(seed), {"np": np}
        source = random_stencil(rng, rows := rng.randint(14, 50))
        file = f"<stencil {seed}>"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), names)
        args = [*(normal(rows, 3, seed=k) for k in range(4)), rng.randint(1, 30)]
        try:
            check(mesh, names["function"], args, [ROWS] * 3, tolerance=0)
        except Exception as error:
            error.add_note(source)
            raise


@case
def a_stencil_may_be_spelt_in_other_ways(mesh):
    def function(u, wraps):
        for _ in range(7):
            flux = u[:, 1:] - u[:, :-1]
            u[:, 1:-1] += (flux[:, 1:] - flux[:, :-1]) / 4
            if wraps is not None:
                u[:, 0] = u[:, -2]

    def renewing(u):
        for _ in range(17):
            new = np.zeros_like(u)
            new[1:-1] = (u[2:] + u[:-2]) / 2
            u = new
        return u

    expect(mesh, renewing, [normal(31)], [VECTOR], "halo exchange")
    expect(mesh, lambda u: function(u, None), [normal(2, 31)], [COLUMNS], "halo exchange")
    check(mesh, lambda u: function(u, True), [normal(2, 31)], [COLUMNS], tolerance=0)


@case
def masks_move_only_what_they_select(mesh):
    def assign(a, values):
        a[a > 1] = values

    a = normal(41, 9)
    positions = "all-reduce", "all-gather of positions"
    expect(mesh, lambda a: np.nonzero(a > 1), [a], [ROWS], *positions)
    expect(mesh, lambda a: a[a > 1], [a], [COLUMNS], *positions, "all-reduce")
    expect(mesh, assign, [a, normal((a > 1).sum())], [ROWS], *positions)
    expect(mesh, assign, [a, 0.0], [ROWS])
    check(mesh, assign, [a, normal(2)], [ROWS])


@grid_case
def masks_and_index_arrays_on_a_grid(mesh):
    def function(a, i):
        rows = a[a[:, 0] > 0]
        a[a[:, 1] > 9] = a[a[:, 0] > 9]
        a[i] = a[:4] + 1
        return rows, a[a > 0], np.sort(a, 0)

    check(mesh, function, [normal(260, 3), np.array([7, 259, 7, 0])], [BOTH, ("y",)], tolerance=0)
    slope = plait.grad(lambda a: (np.sort(a[a > 0]) ** 2)[::2].sum())
    check(mesh, slope, [normal(90, 3)], [BOTH])


@case
def sorts(mesh):
    def function(*vectors):
        return [(np.sort(x, stable=x is vectors[0]), np.argsort(x, kind="stable")) for x in vectors]

    awkward = np.random.default_rng(0).choice([0.0, -0.0, np.nan, 1, -np.inf], 50)
    vectors = [awkward, np.arange(20, dtype=np.int8)[::-1].copy(), np.array([True, False])]
    results, _ = expect(mesh, function, vectors, [VECTOR] * 3, *["sort"] * 6)
    assert {axes_of(x) for pair in results for x in pair} == {VECTOR}
    stable = np.signbit(np.sort(awkward, kind="stable"))
    np.testing.assert_array_equal(np.signbit(plait.gather(results[0][0])), stable)

    expect(mesh, lambda a: (np.sort(a), np.argsort(a.T, 0)), [normal(5, 5)], [ROWS])
    expect(mesh, lambda a: a.T.sort(), [normal(5, 2)], [ROWS], "all-to-all", "all-to-all")


@case
def sharded_indices_go_to_the_owners_of_their_rows(mesh):
    def store(table, ids, rows):
        table[ids] = rows
        np.add.at(table, (ids, ids % 3), 1.0)

    table, ids = normal(4, 3), np.random.default_rng(0).integers(-4, 4, (7, 2))
    rows, _ = expect(mesh, lambda t, i: t[i], [table, ids], [ROWS, ROWS], "all-reduce", "lookup")
    assert mesh.size == 1 or axes_of(rows) == ("x", None, None)
    expect(mesh, lambda t, i: t[:, i], [table.T.copy(), ids], [COLUMNS] * 2, "all-reduce", "lookup")
    args = [table, ids, normal(7, 2, 3)]
    check(mesh, store, args, [ROWS, ROWS, ("x", None, None)], tolerance=0)
    found = collectives(mesh, store, args, [ROWS, ROWS])
    assert {x.kind for x in found} <= {"all-reduce", "scatter"}
    check(mesh, store, args, [ROWS, COLUMNS], tolerance=0)
    expect(mesh, lambda v: v[np.argsort(v)], [normal(9)], [VECTOR], "sort", "all-reduce", "lookup")


@case
def a_loop_over_elements_communicates_once(mesh):
    def function(v, jumps):
        for k in range(1, len(v)):
            v[k] += v[k - 1] / 2 + v[jumps[k]]

    jumps = np.arange(30)[::-1].copy()
    expect(mesh, function, [normal(30), jumps], [VECTOR], "all-gather!")
    jumps[20] = 99
    check(mesh, function, [normal(30), jumps], [VECTOR], tolerance=0)


def compositions_of_masks_sorts_and_lookups(mesh):
    def reverse_selections(a):
        for k in range(3):
            a[a > k / 2] = a[a > k / 2][::-1]

    def sweep(a):
        for i in range(1, 40):
            for j in range(9):
                a[i, j] = a[i - 1, j] / 2 + a[i, 8 - j]

    a, ids = normal(40, 9), np.random.default_rng(0).integers(0, 40, (40, 9))
    for function, args, layouts in (
        (reverse_selections, [a], [BOTH]),
        (sweep, [a], [BOTH]),
        (lambda a, i: np.take_along_axis(a, i, 0), [a, ids], [ROWS, BOTH]),
        (lambda a, i: np.put_along_axis(a, i, a * 2, 0), [a, ids], [ROWS, ROWS]),
        (lambda a, i: np.maximum.at(a, i[:, 0], a * 2), [a, ids], [ROWS]),
        (lambda a, plain: a.sum() + plain[plain > 0], [a, a], [ROWS]),
        (lambda a: np.sort(a.transpose(2, 0, 1), 1), [normal(4, 4, 4)], [("x", None, "y")]),
        (plait.grad(lambda a, i: (a[i] ** 2).sum()), [a, ids], [ROWS, ROWS]),
        (plait.vmap(lambda row: row[row > 0][::2].sum()), [normal(4, 300)], [BOTH]),
    ):
        check(mesh, function, args, layouts)


if IS_THOROUGH:
    grid_case(compositions_of_masks_sorts_and_lookups)
