"""A matmul's right operand stays packed through a loop, and is never stale."""

import numpy as np
import pytest
from looking import statements, whole_numbers

import plait
from plait.loops.ir import statements as s


def recurrent(h, W, x):
    for t in range(len(x)):
        h = (h @ W + x[t]) % 7
    return h


def transposed(h, W, x):
    for t in range(len(x)):
        h = (h @ W.T + x[t]) % 7
    return h


def until_done(h, W, x):
    while h[0, 0] < 12:
        step = h[0, 0] + 1
        h = h @ W % 7
        h[0, 0] = step
    return h


def sometimes(h, W, x):
    for t in range(len(x)):
        if t % 3:
            h = h @ W % 7
        h = h + x[t]
    return h


def changed_between_passes(h, W, x):
    for epoch in range(len(x) // 2):
        h = recurrent(h, W, x)
        W[epoch] += 1
    return h


def replaced_between_passes(h, W, x):
    for _ in range(len(x) // 2):
        h = recurrent(h, W, x)
        W = (W.T + h[0]) % 5
    return h


def one_of_a_stack_at_a_time(h, W, x):
    for layer in np.stack([W, W + 1, W.T, W + 2, W + 3]):
        h = recurrent(h, layer, x)
    return h


def changed_at_one_step(h, W, x):
    for t in range(len(x)):
        h = h @ W % 7
        if t == 4:
            W[3, 5] += 1
    return h


def scaled_by_the_step(h, W, x):
    for t in range(len(x)):
        h = h @ (W + t) % 7
    return h


def ever_deeper(h, W, x):
    for t in range(len(x)):
        h = h[:, : 80 + t] @ W[: 80 + t] % 7
    return h


def changed_by_a_library(h, W, x):
    rng = np.random.default_rng(0)
    for _ in range(len(x)):
        h = h @ W % 7
        rng.shuffle(W)
    return h


def arguments(steps=8, width=100):
    return whole_numbers(20, width), whole_numbers(width, width), whole_numbers(steps, 20, width)


def agrees(compiled, function, args):
    return np.array_equal(compiled(*(x.copy() for x in args)), function(*(x.copy() for x in args)))


KEPT = [recurrent, transposed, until_done, sometimes]
KEPT += [changed_between_passes, replaced_between_passes, one_of_a_stack_at_a_time]


@pytest.mark.parametrize(
    "function", [*KEPT, changed_at_one_step, scaled_by_the_step, ever_deeper, changed_by_a_library]
)
def test_only_what_a_loop_leaves_alone_is_kept(function):
    compiled = plait.jit(function, strict=True)
    (matmul,) = (x for x in statements(compiled, *arguments()) if isinstance(x, s.Matmul))
    assert bool(matmul.kept) == (function in KEPT)
    assert agrees(compiled, function, arguments()) and agrees(compiled, function, arguments())


def test_later_calls_may_have_other_sizes():
    compiled = plait.jit(recurrent, strict=True)
    for steps, width in [(8, 100), (0, 100), (1, 101), (2, 99), (9, 127), (5, 400)]:
        assert agrees(compiled, recurrent, arguments(steps, width))


def test_weights_written_under_another_name_are_not_kept():
    def function(h, W, other):
        for t in range(8):
            h = h @ W % 7
            other[t] += 1
        return h

    compiled, (h, W, _) = plait.jit(function, strict=True), arguments()
    compiled(h, W, W.copy())
    first, second = W.copy(), W.copy()
    assert np.array_equal(compiled(h, first, first.T), function(h, second, second.T))
