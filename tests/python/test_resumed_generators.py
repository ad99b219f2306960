"""Generators that `next` or a second loop takes up again."""

import itertools

import numpy as np
import pytest
from oracle import check

import plait

X = np.random.default_rng(0).normal(size=40)


def batches(x, size, rng):
    while True:
        order = rng.permutation(len(x))
        for start in range(0, len(x), size):
            yield x[order[start : start + size]]


def trained(x):
    stream, weight = batches(x, 12, np.random.default_rng(0)), 0.0
    for _ in range(100):
        weight += 0.1 * (next(stream).max() - weight)
    return weight


def positive(x):
    for k, a in enumerate(x):
        if a > 0:
            yield k, a


def after_a_break(x):
    items = positive(x)
    for _, a in items:
        if a > 1:
            break
    return next(items), list(itertools.islice(items, 2)), [k for k, _ in items], next(items, None)


def until_it_stops(x):
    items, total = positive(x), 0
    try:
        while True:
            total += next(items)[0]
    except StopIteration:
        return total


def merged(x):
    first, second, found = positive(x), positive(-x), []
    p, q = next(first, None), next(second, None)
    while p is not None and q is not None:
        if p[0] < q[0]:
            found.append(p[1])
            p = next(first, None)
        else:
            found.append(q[1])
            q = next(second, None)
    return found


def steps(u, is_in_place):
    while True:
        u = np.add(u, 1, out=u) if is_in_place else u + 1
        yield u


def written_between_steps(x):
    shared, fresh = steps(x, True), steps(x, False)
    a, b = next(shared), next(fresh)
    a[0] = b[1] = 100
    return a, b, next(shared), next(fresh)


def mixed(x):
    yield 1
    yield from x[:3]
    yield


def of_several_types(x):
    items = mixed(x)
    return next(items), next(items), list(items)


@pytest.mark.parametrize(
    "function", [trained, after_a_break, until_it_stops, merged, written_between_steps, of_several_types]
)
def test_programs(function):
    check(function, -X, compiled=check(function, X))


def test_the_end_is_an_error():
    def too_many(x):
        items = positive(x)
        return [next(items) for _ in x]

    check(too_many, X, raises=StopIteration)


def test_a_gradient():
    step = np.cos(np.arange(40)) * 1e-6
    assert plait.grad(trained)(X) @ step == pytest.approx((trained(X + step) - trained(X - step)) / 2)


def test_one_that_yields_inside_try_is_refused():
    def guarded(x):
        try:
            yield from x
        finally:
            x[0] = 0

    def twice(x):
        items = guarded(x)
        return next(items) + next(items)

    with pytest.raises(plait.CompileError):
        plait.jit(twice, strict=True)(X.copy())


def test_buffers_that_it_swaps_do_not_multiply_the_code():
    def sweeps(x):
        old, new = x * 1, x * 0
        while True:
            new[:] = old * 0.5 + 1
            old, new = new, old
            yield old

    def relaxed(x):
        steps = sweeps(x)
        u = next(steps)
        for _ in range(40):
            u = next(steps)
        return u

    with pytest.raises(plait.CompileError, match="any of many others"):
        plait.jit(relaxed, strict=True)(X)
