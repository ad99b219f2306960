"""Derivatives through loops, branches and writes, and the room that their tapes take."""

import ctypes
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import oracle
import pytest
import slopes
from numpy.testing import assert_allclose
from slopes import normal

import plait
from plait.graph.autodiff import checkpoints
from plait.runtime import arena


def early_exits(x, steps):
    for i in range(steps):
        for j in range(i, len(x)):
            if x[j, 0] > 1.2:
                break
            if x[j, 1] < -1:
                continue
            x[j] = np.sin(x[j] * x[i % len(x)]) + 0.4
        if x[0, 0] > 1.3:
            return x * 2
    return x


def shrinking(x, steps):
    while len(x) > 1:
        x = np.sin(x[1:] * x[:-1]) + 1
    return x


def growing(x, steps):
    v = x[0]
    for _ in range(steps):
        v = np.concatenate([np.sin(v), v[:1] * v[-1]])
    return v


def filtered(x, steps):
    v = x.ravel()
    for _ in range(steps):
        v = np.cos(v[v > -0.5] * 2)
    return v


def newton(x, steps):
    target, root = x * x + 1, np.ones_like(x)
    while np.abs(root * root - target).max() > 1e-13:
        root -= (root * root - target) / (2 * root)
    return root


def carried_view(x, steps):
    row = x[0]
    for i in range(steps):
        row *= np.cos(x[-1])
        row = x[i % len(x)] if row[0] > 0 else row + 1
    return row, x


def lu_by_updates(a, steps=0):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def lu_by_dots(a, steps=0):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return a


def lu_by_scalars(a, steps=0):
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k] /= a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= a[i, k] * a[k, j]
    return a


def lu_by_scalar_sums(a, steps=0):
    for i in range(len(a)):
        for j in range(len(a)):
            total = a[i, j]
            for k in range(min(i, j)):
                total -= a[i, k] * a[k, j]
            a[i, j] = total / a[j, j] if j < i else total
    return a


def lu_with_pivots(a, steps=0):
    for k in range(len(a) - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        a[[k, p]] = a[[p, k]]
        for i in range(k + 1, len(a)):
            factor = a[i, k] / a[k, k]
            a[i, k:] = a[i, k:] - factor * a[k, k:]
    return a


def in_place(x, steps):
    for _ in range(steps):
        x[1:-1] += 0.1 * np.tanh(x[2:] - x[:-2])
    return x


def by_carries(x, steps):
    for _ in range(steps):
        x = x + 0.1 * np.sin(x[::-1])
    return x


def until_time(x, steps):
    time = 0.0
    while time < steps:
        x += 0.1 * np.sin(x[::-1])
        time += 1.0 + 1e-3 * x[0, 0] ** 2
    return x


def double_buffered(x, steps):
    new = x.copy()
    for _ in range(steps):
        new[1:-1] = x[1:-1] + 0.1 * np.tanh(x[2:] - x[:-2])
        x, new = new, x
    return x


def with_history(x, steps):
    energies = []
    for _ in range(steps):
        x = x + 0.1 * np.sin(x[::-1])
        energies.append(np.sum(x * x))
    return np.array(energies)


def nested(x, steps):
    for _ in range(2):
        x = in_place(x, steps // 2) * 0.9
    return x


FACTORISATIONS = [lu_by_updates, lu_by_dots, lu_by_scalars, lu_by_scalar_sums, lu_with_pivots]
LONG_LOOPS = [in_place, by_carries, until_time, double_buffered, with_history, nested]
IRREGULAR = [early_exits, shrinking, growing, filtered, newton, carried_view]


def calls():
    return [(normal(n, n), steps) for n, steps in ((4, 3), (5, 6))]


@pytest.fixture
def no_budget(monkeypatch):
    monkeypatch.setattr(checkpoints, "TAPE_BUDGET_BYTES", 1)

    monkeypatch.setattr(checkpoints, "_TAPE_PER_APPENDED_BYTE", 0)


@pytest.mark.parametrize("function", [*IRREGULAR, lu_by_dots, lu_by_scalars, lu_with_pivots])
def test_first_order_with_changing_sizes(function):
    slopes.check(function, *calls())


@pytest.mark.parametrize("function", [early_exits, filtered, lu_by_dots])
def test_second_order(function):
    plait.check_grad(function, normal(3, 3), 3, order=2)


@pytest.mark.parametrize("function", [shrinking, with_history])
def test_hessian_is_symmetric_and_matches_products(function):
    def loss(x):
        return slopes.squashed(function(x.reshape(3, 3).copy(), 3))

    x, v = normal(9), normal(9, seed=1)
    assert_allclose(v @ plait.hessian(loss)(x), plait.jvp(plait.grad(loss), (x,), (v,))[1], atol=1e-9)


def test_third_order():
    plait.check_grad(lu_by_updates, normal(3, 3) + 3 * np.eye(3), order=3, modes=["reverse"])


@pytest.mark.parametrize("function", [early_exits, growing, *LONG_LOOPS])
def test_checkpoints_leave_the_gradient_unchanged(function, no_budget):
    slopes.check(function, (normal(4, 4), 20))


def test_checkpoints_with_symbolic_sizes(no_budget):
    slopes.check(in_place, (normal(4, 4), 20), (normal(5, 5), 23), (normal(3, 3), 0))


def test_second_order_through_checkpoints(no_budget):
    plait.check_grad(in_place, normal(3, 3), 20, order=2)


def test_a_read_after_a_loop_sees_its_writes():
    def program(x):
        carried = first = x.copy()
        for _ in range(2):
            carried[1:] += 1
            carried = carried * 0.9
        return first * carried

    oracle.check(program, normal(3))
    slopes.check(program, (normal(3),))


def test_a_choice_between_a_varying_and_a_constant_buffer():
    def program(x, flag):
        first, second = np.ones(3), np.ones(3)
        first[1:] = x[1:]
        chosen = first if flag[0] else second
        return chosen * x

    slopes.check(program, (normal(3), np.array([True])), (normal(3), np.array([False])))


def test_a_shuffle_in_a_checkpoint_is_not_lost():
    def program(x, rng):
        order = np.arange(5)
        rng.shuffle(order)
        return np.sum(x[order] * np.arange(5))

    plain, saving = (plait.grad(f) for f in (program, plait.checkpoint(program)))
    assert_allclose(saving(normal(5), np.random.default_rng(0)), plain(normal(5), np.random.default_rng(0)))


def scratch_bytes(cases, budget):
    """All the memory that some gradients work in. The arena keeps it, so this needs a fresh process."""
    arena.LIMIT_BYTES, checkpoints.TAPE_BUDGET_BYTES = 2**40, budget
    kept = {}
    for function, lengths, steps in cases:
        gradient = plait.grad(lambda x, steps, function=function: np.sum(function(x, steps) ** 2))
        for extra, n in enumerate(lengths):
            ctypes.memset(arena._kept, 0, ctypes.sizeof(arena._kept))
            gradient(normal(n, n) + n * np.eye(n), steps + extra)
        kept[function.__name__, len(lengths)] = arena.kept_bytes()
    return kept


def assert_scratch_is_under(limit, cases, budget=checkpoints.TAPE_BUDGET_BYTES):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        kept = pool.submit(scratch_bytes, cases, budget).result()
    assert all(0 < used < limit for used in kept.values()), kept


def test_factorisations_do_not_tape_a_cube():
    """One float for each innermost step would take 333 MB."""
    cases = [(function, [500], 0) for function in FACTORISATIONS]
    assert_scratch_is_under(120e6, cases)


def test_long_loops_keep_to_the_budget():
    """One state for each step would take 131 MB. The earlier, smaller calls make the sizes symbolic."""
    cases = [(function, [64], 4000) for function in LONG_LOOPS]
    cases += [(function, [9, 64], 4000) for function in (in_place, by_carries, until_time)]
    assert_scratch_is_under(25e6, cases, budget=2**20)


def test_a_pullback_keeps_only_its_own_tape():
    plait.grad(lambda x: by_carries(x, 3).sum())(normal(500, 500))
    _, pull = plait.vjp(newton, normal(2, 2), 0)
    assert sum(array.size for array in pull.args[0]) < 1000


def small_steps(x, steps):
    x = x[0]
    for _ in range(steps * 100):
        x = np.sin(x)
    return x


def small_steps_until(x, steps):
    x, time = x[0], 0.0
    while time < steps:
        x, time = np.sin(x), time + 0.01
    return x


def noisy_steps(x, steps):
    for _ in range(steps):
        x = np.sin(x) + np.random.normal(size=x.shape)
    return x


def steps_between_outputs(x, steps):
    for _ in range(steps // 2000 + 1):
        x = until_time(x, steps // 2)
    return x


def test_an_inner_loop_keeps_to_the_budget(monkeypatch):
    assert_scratch_is_under(25e6, [(steps_between_outputs, [9, 64], 4000)], budget=2**20)
    x, slopes = normal(9, 9), []
    for budget in (2**40, 2**12):
        monkeypatch.setattr(checkpoints, "TAPE_BUDGET_BYTES", budget)
        gradient = plait.grad(lambda x, steps: steps_between_outputs(x, steps).sum())
        slopes.append([gradient(x.copy(), steps) for steps in (3, 40, 2001)])
    assert_allclose(*slopes, rtol=1e-12)


def recorded_steps(x, steps):
    rows = []
    for _ in range(steps):
        x = np.sin(x)
        rows.append(x[0].copy())
    return np.array(rows)


def test_small_steps_draws_and_records_keep_to_the_budget():
    functions = (small_steps, small_steps_until, noisy_steps, recorded_steps)
    cases = [(function, [9, 64], 2000) for function in functions]
    assert_scratch_is_under(25e6, cases, budget=2**20)


def test_draws_are_repeated_on_copies_of_their_generators(monkeypatch):
    def walk(x, rng, steps):
        for _ in range(steps):
            x = np.sin(x * rng.random(3) * np.random.rand()) + random.random()
        return x.sum()

    outcomes = []
    for budget in (2**26, 1):
        monkeypatch.setattr(checkpoints, "TAPE_BUDGET_BYTES", budget)
        np.random.seed(0)
        random.seed(0)
        value, slope = plait.value_and_grad(walk)(normal(3), rng := np.random.default_rng(0), 40)
        outcomes.append([value, *slope, rng.random(), np.random.rand(), random.random()])
    assert_allclose(*outcomes, rtol=1e-12)


def steps_then_an_index_error(u, places):
    for k in range(40):
        u[:] = np.sin(u)
        u[places[k]] += 1
    return u.sum()


def steps_then_a_singular_matrix(u, places):
    for k in range(40):
        u[:] = np.sin(u)
        u += np.linalg.solve(np.eye(3) * (places[k] < 3), u)
    return u.sum()


@pytest.mark.parametrize("function", [steps_then_an_index_error, steps_then_a_singular_matrix])
def test_an_exception_in_a_checkpoint_leaves_the_writes_before_it(function, monkeypatch):
    places = np.arange(40) % 3
    plain = plait.grad(function)(normal(3), places)
    monkeypatch.setattr(checkpoints, "TAPE_BUDGET_BYTES", 1)
    for gradient in (plait.grad(function), plait.grad(plait.checkpoint(function))):
        assert_allclose(gradient(normal(3), places), plain, rtol=1e-12)
        ours, numpys, bad = normal(3), normal(3), np.where(np.arange(40) == 30, 3, places)
        for call, u in ((gradient, ours), (function, numpys)):
            with pytest.raises((IndexError, np.linalg.LinAlgError)):
                call(u, bad)
        assert_allclose(ours, numpys, rtol=1e-12)
