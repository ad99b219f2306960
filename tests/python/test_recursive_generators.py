"""Generators that yield from themselves run on a stack."""

import itertools

import numpy as np
import pytest
from oracle import check

import plait

X = np.random.default_rng(1).normal(size=40)


class Node:
    def __init__(self, value):
        self.value, self.left, self.right = value, None, None

    def __iter__(self):
        return self.in_order()

    def in_order(self):
        if self.left is not None:
            yield from self.left.in_order()
        yield self
        if self.right is not None:
            for node in self.right.in_order():  # noqa: UP028
                yield node


def tree_of(x):
    root = Node(x[0])
    for value in x[1:]:
        node = root
        while (child := node.left if value < node.value else node.right) is not None:
            node = child
        if value < node.value:
            node.left = Node(value)
        else:
            node.right = Node(value)
    return root


def pieces(x, low, high):
    if high - low < 3 or x[low:high].std() < 0.5:
        yield from range(low, high)
        return
    yield -1
    yield from pieces(x, low, (low + high) // 2)
    yield from pieces(x, (low + high) // 2, high)


def halvings(value):
    yield value
    yield from halvings(value / 2)


def walked(x):
    return [node.value for node in tree_of(x)]


def left_early(x):
    for count, node in enumerate(tree_of(x).in_order()):
        if node.value > 0:
            return count, node.value
    return None


def pruned_while_it_is_walked(x):
    total = 0.0
    for node in tree_of(x).in_order():
        total += node.value
        if node.value > 0.3:
            node.right = None
    return total


def with_plain_items_too(x):
    return list(pieces(x, 0, len(x)))


def endless(x):
    return list(itertools.takewhile(lambda v: v > 1e-9, halvings(abs(x[0]))))


@pytest.mark.parametrize(
    "function", [walked, left_early, pruned_while_it_is_walked, with_plain_items_too, endless]
)
def test_it_agrees_with_python(function):
    check(function, -X, compiled=check(function, X))


def test_its_items_have_derivatives():
    def ranked(x):
        return sum(k * node.value for k, node in enumerate(tree_of(x).in_order()))

    np.testing.assert_array_equal(plait.grad(ranked)(X), X.argsort().argsort())


def doubled(value):
    yield value
    if value > 1:
        for inner in doubled(value - 1):
            yield 2 * inner


def test_one_that_changes_its_own_items_is_refused():
    def total(x):
        return sum(doubled(x[0] + 40))

    with pytest.raises(plait.CompileError):
        plait.jit(total, strict=True)(X)
