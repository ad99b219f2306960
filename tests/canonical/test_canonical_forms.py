"""Different spellings of one computation reach one form."""

import numpy as np
import pytest
import tiny
from oracle import check

RNG = np.random.default_rng(0)


def whole_numbers(*shape):
    return RNG.integers(1, 5, shape).astype(float)


def final_form(function, *args, **options):
    """The scheduled loops, once the results are seen to be right."""
    check(function, *args, compiled=tiny.jit(function), **options)
    return tiny.explain(function, *args).stage("memory")


def counting_up(x, n):
    i = 0
    while i < n:
        x[i % 5] += i
        i += 1
    return i


def counting_down(x, n):
    while n > 0:
        x[n % 5] += 1
        n -= 3
    return n


def counting_inclusively(x, n):
    i, total = 2, 0.0
    while i <= n:
        total += x[i % 5]
        i += 2
    return total, i


@pytest.mark.parametrize("function", [counting_up, counting_down, counting_inclusively])
def test_a_counted_while_is_a_for(function):
    compiled = tiny.jit(function)
    for n in (20, 7, 0, -3, 2, 1):
        check(function, whole_numbers(5), n, compiled=compiled)
    assert "while" not in final_form(function, whole_numbers(5), 20)


def test_a_while_whose_counter_depends_on_the_data_stays():
    def skipping(x):
        i = steps = 0
        while i < len(x):
            i += int(x[i])
            steps += 1
        return steps

    assert "while" in final_form(skipping, whole_numbers(40))


@pytest.mark.cpu
def test_a_second_counter_does_not_keep_a_loop_in_order():
    def every_other(x):
        y, k = np.zeros(2 * len(x)), 0
        for v in x:
            y[k] = v * 2
            k += 2
        return y, k

    assert "vector" in final_form(every_other, whole_numbers(40)).split("for", 2)[1]


def test_a_count_under_a_branch_is_a_reduction():
    def count_large(x):
        count = 0
        for v in x:
            if v > 2:
                count += 1
        return count

    form = final_form(count_large, whole_numbers(40))
    assert "vector" in form and "check" not in form


def test_a_sum_that_no_iteration_changes_is_taken_once():
    def shares(x):
        y = np.empty_like(x)
        for i in range(len(x)):
            y[i] = x[i] / x.sum()
        return y

    x = whole_numbers(40)
    final_form(shares, x)
    before, _, inside = tiny.explain(shares, x).stage("motion").partition("loop")
    assert "reduce" in before and "reduce" not in inside


@pytest.mark.parametrize(("steps", "raises"), [(0, None), (3, IndexError)])
def test_a_check_that_leaves_its_loop_fails_only_if_the_loop_runs(steps, raises):
    def repeated(x, where, steps):
        total = 0.0
        for _ in range(steps[0]):
            total += x[where[0]]
        return total

    check(repeated, whole_numbers(4), np.array([9]), np.array([steps]), raises=raises)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, labels: np.array([x[labels == k].sum() for k in range(40)]),
        lambda x, labels: np.array([(labels == k).sum() for k in range(3, 40)]),
        lambda x, labels: np.array([np.where(labels == k, x, -np.inf).max() for k in range(40)]),
    ],
)
def test_a_loop_over_labels_makes_one_pass(function):
    args = whole_numbers(300), RNG.integers(-2, 25, 300)
    final_form(function, *args)
    assert "reduce" not in tiny.explain(function, *args).stage("bins")


def test_one_pass_over_labels_is_as_accurate_as_numpy():
    x = np.concatenate([[1.0], np.full(10**5, 1e-16)])
    check(lambda x, at: np.array([x[at == k].sum() for k in range(40)]), x, np.zeros(len(x), int), rtol=1e-14)


def dots(a, b):
    c = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            c[i, j] = np.tanh(a[i] / 99) @ b[j] + 1
    return c


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a[:, None] * b).sum(-1),
        lambda a, b: np.array([(row * b).sum(1) for row in a]),
        lambda a, b: np.array([b @ (2 * row) for row in a]),
        dots,
    ],
)
@pytest.mark.cpu
def test_products_and_sums_are_a_matmul(function):
    assert "matmul" in final_form(function, whole_numbers(40, 25), whole_numbers(26, 25), rtol=1e-14)
