"""What is known of an integer on one path must not be believed on another."""

import numpy as np
import pytest
from oracle import check
from slopes import Slopes

import plait


def test_a_vectorised_loop_keeps_its_clamps():
    def scaled(ks, table, A, out):
        for j in range(A.shape[1]):
            k = min(max(int(ks[j]), 0), len(table) - 1)
            out[k, j] = table[k] * A[:, j].sum()

    check(scaled, np.arange(-5, 15), np.arange(1.0, 11), np.ones((30, 20)), np.zeros((10, 20)))


def test_a_batched_integer_may_be_negative():
    assert plait.vmap(lambda x: abs(int(x)))(np.array([-2, 3], np.int32)).tolist() == [2, 3]


def test_a_guarded_index_stays_guarded_in_a_batch():
    def at(a, k):
        k = int(k)
        return a[k] + a[k // 2] if 0 <= k < len(a) else 0.0

    def column_sums(a, ks, A, out):
        for j in range(len(ks)):
            k, total = int(ks[j]), A[:, j].sum()
            if k >= 0 and k < len(a):
                total += a[k]
            out[j] = total

    a, ks = np.arange(5.0), np.array([4, -(2**40), 2**40, 1] * 4)
    assert plait.vmap(at, (None, 0))(a, ks).tolist() == [6, 0, 0, 1] * 4
    check(column_sums, a, ks, np.ones((30, 16)), np.zeros(16))


def shared_quotient(a, k):
    k, total = int(k[0]), 0.0
    q = k // 3
    if k >= 0:
        total = a[k // 3]
    a[q] += 1
    return total + a[q]


def shared_remainder(a, k):
    m = int(k[0])
    q, r = 7 % m, 0
    if m > 0:
        r = 7 % m
    return q < 0, r


def shared_choice(a, k):
    total = 0
    for j in range(len(a)):
        n, is_odd, m = int(k[0]) + j, a[j] % 2 == 1, 0
        if n >= 0:
            m = n if is_odd else 0
        total += m + max(n if is_odd else 0, 0)
    return total


def maybe_ones(a, k):
    k, w = int(k[0]), None
    if k > 0:
        w = np.ones((k, k))
    return w


def maybe_a_copy(a, k):
    k = int(k[0])
    if k > 0 and k < len(a):
        w = a[:k] * 2
    return w.sum() if k > 0 and k < len(a) else 0.0


@pytest.mark.parametrize(
    "function", [shared_quotient, shared_remainder, shared_choice, maybe_ones, maybe_a_copy]
)
def test_the_facts_of_a_branch_end_with_it(function):
    compiled = None
    for k in (-4, 4):
        compiled = check(function, np.arange(10.0), np.array([k]), compiled=compiled)


def sines_if_any(x, k):
    k, total = int(k[0]), x.sum()
    if k > 0 and k < len(x):
        total = np.sum(np.sin(np.cumsum(np.outer(x[:k], x[:k]), axis=0))) * total
    return total**2


def sines_in_a_loop(x, k):
    k = int(k[0])
    for i in range(3):
        if k > 0 and k < len(x):
            x = x * np.sum(np.sin(np.cumsum(x[:k]))) / 3
        x = np.sin(x + i)
    return x.sum()


@pytest.mark.parametrize("function", [sines_if_any, sines_in_a_loop])
def test_a_gradient_keeps_nothing_of_a_branch_that_is_not_taken(function):
    checker = Slopes(function)
    for k in (-4, -(2**40), 2**40, 4):
        checker.check(np.linspace(0.1, 1, 10), np.array([k]))
