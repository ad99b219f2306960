"""A long list of the caller's small arrays is stacked, unless the program could tell."""

import numpy as np
import pytest
from oracle import assert_same, check

import plait

RNG = np.random.default_rng(0)
X = RNG.random(2)


def matrices(count=40, size=2):
    return list(map(np.copy, RNG.random((count, size, size))))


def chained(x, steps):
    for k in range(len(steps) - 1, -1, -1):
        x = np.tanh(steps[k] @ x)
    return x.sum()


def test_a_loop_over_it_is_not_unrolled():
    lengths = [len(plait.explain(chained, X, matrices(n)).stage("capture").splitlines()) for n in (40, 400)]
    assert lengths[0] == lengths[1]
    compiled = plait.jit(chained, strict=True)
    for count in (40, 41, 42, 43, 50):
        check(chained, X, matrices(count), rtol=1e-12, compiled=compiled)
    assert compiled.cache_info().compiles <= 3


def test_items_of_another_kind_are_noticed():
    def function(steps):
        return steps[-1].ravel("K") * 1

    compiled = check(function, steps := matrices())
    for last in (steps[0].T, steps[0].astype("f4"), np.ones((3, 3)), np.ones(4)):
        check(function, [*steps, last][1:], compiled=compiled)
    check(function, matrices(size=3), compiled=compiled)


def written(steps):
    steps[3][0] += 1
    return steps[3].sum()


def through_a_view(steps):
    np.asarray(steps[3]).ravel()[1] = 5


def appended(steps):
    steps.append(steps[0] * 2)


def chosen(steps):
    return steps[1][0] if steps[0][0, 0] >= 0 else steps[2][0] * 2


def reversed_in_place(steps):
    steps.reverse()


@pytest.mark.parametrize(
    "function",
    [
        *(written, through_a_view, appended, chosen, reversed_in_place),
        *(lambda s: s[2], lambda s: s[2].T, lambda s: s[1:], lambda s: s, lambda s: [x[0] for x in s]),
        *(lambda s: s[0] is s[0], lambda s: np.array(s), lambda s: np.concatenate(s), lambda s: sum(s)),
        *(lambda s: np.vstack(s), lambda s: np.linalg.multi_dot(s), lambda s: s[2].reshape(-1)),
    ],
)
def test_its_items_are_still_the_callers(function):
    check(function, matrices(33), rtol=1e-12)


def test_the_list_keeps_its_own_items():
    before = [*(steps := matrices())]
    plait.jit(appended, strict=True)(steps)
    assert all(x is y for x, y in zip(before, steps))


def test_an_item_may_be_written_under_another_name():
    def function(out, steps):
        out[0] = 7
        return steps[5].sum()

    compiled, steps = plait.jit(function, strict=True), matrices()
    for out in (np.ones((2, 2)), steps[5], steps[5][::-1]):
        assert_same(compiled(out, steps), steps[5].sum(), rtol=1e-14)


def test_derivatives():
    steps = matrices(33)
    expected = plait.grad(chained, wrt=(0, 1))(X, np.array(steps))
    assert_same(plait.grad(chained)(X, steps), expected[0], rtol=1e-10)
    assert_same(plait.grad(chained, wrt=1)(X, steps), list(expected[1]), rtol=1e-10)


def test_windows_whose_width_is_data():
    def windows(x, widths):
        return [np.array([x[i : i + n] for i in range(0, len(x) - n, n // 2)]).sum(0)[1] for n in widths]

    def ragged(x, widths):
        return np.stack([x[:n] for n in widths])

    x, widths = np.arange(50.0), np.arange(2, 42)
    check(windows, x, widths)
    check(ragged, x, widths * 0 + 3, compiled=check(ragged, x, widths, raises=ValueError))


@pytest.mark.parametrize(
    ("join", "rank"),
    [(np.concatenate, 1), (np.vstack, 2), (np.hstack, 2), (lambda x: np.concatenate(x, axis=-2), 2)],
)
def test_joining_arrays_of_different_lengths(join, rank):
    def joined(x, counts):
        parts = []
        for count in counts:
            if count:
                parts.append(x[:count] * count)
        return join(parts)

    x, counts = np.arange(6.0).reshape(3, 2) if rank == 2 else np.arange(3.0), np.array([1, 0, 3, 2])
    compiled = check(joined, x, counts, raises=...)
    check(joined, x, counts * 0 + 2, compiled=compiled)
    check(joined, x, counts * 0, raises=ValueError, compiled=compiled)
    if rank == 1:
        np.testing.assert_array_equal(plait.grad(lambda x: joined(x, counts).sum())(x), [6, 5, 3])


def test_a_starred_list_of_run_time_length():
    check(lambda x: [0.0, *(y for y in x if y > 1), *x.tolist()], np.arange(40.0))
