"""Loops over what SciPy's k-d trees find."""

import numpy as np
import pytest
from oracle import check
from scipy.spatial import KDTree, cKDTree

import plait

POINTS = np.random.default_rng(0).random((40, 2))


@pytest.mark.parametrize("tree", [KDTree, cKDTree])
@pytest.mark.parametrize("reach", [0.2, 1e-9])
def test_pairs_come_in_the_order_of_their_set(tree, reach):
    def contacts(points, reach):
        pairs = tree(points).query_pairs(reach)
        return [(i, j) for i, j in pairs], sorted(pairs), len(pairs)

    check(contacts, POINTS, reach)


def test_the_neighbours_of_a_point_are_a_list():
    def crowding(points):
        tree, total = KDTree(points), 0.0
        for k, point in enumerate(points):
            near = tree.query_ball_point(point, r=0.2)
            near.remove(k)
            total += sum(points[j, 0] for j in near)
        return total, near

    check(crowding, POINTS)


def test_a_derivative_passes_by_the_pairs():
    def energy(points):
        return sum(np.sum((points[i] - points[j]) ** 2) for i, j in KDTree(points).query_pairs(0.2))

    expected = np.zeros_like(POINTS)
    for i, j in KDTree(POINTS).query_pairs(0.2):
        expected[[i, j]] += np.outer([2, -2], POINTS[i] - POINTS[j])
    np.testing.assert_allclose(plait.grad(energy)(POINTS), expected, atol=1e-14)


def copied(points):
    return [*set(KDTree(points).query_pairs(0.3))]


def emptied(points):
    for pair in (pairs := KDTree(points).query_pairs(0.3)):
        pairs.discard(pair)


@pytest.mark.parametrize("function", [copied, emptied])
def test_only_python_copies_or_changes_the_set(function):
    with pytest.raises(plait.CompileError, match="query_pairs"):
        plait.jit(function, strict=True)(POINTS)
