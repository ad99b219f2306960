"""A computed array that is multiplied by its own transpose is stored once."""

import numpy as np
import pytest
from oracle import check
from test_structured_products import normal

from plait.lower import transposed_products


@pytest.fixture
def stored(monkeypatch):
    arrays, storer = [], transposed_products._Storer
    monkeypatch.setattr(
        transposed_products, "_Storer", lambda sources: arrays.extend(sources) or storer(sources)
    )
    return arrays


def centred_gram(a):
    centred = a - a.mean(axis=0)
    return centred.T @ centred / len(a)


@pytest.mark.parametrize("function", [centred_gram, lambda a: np.cov(a), lambda a: np.cov(a, rowvar=False)])
def test_covariances_are_exactly_symmetric(function, stored):
    a = normal((150, 77), "d")
    result = check(function, a, rtol=1e-12)(a)
    assert np.array_equal(result, result.T) and len(stored) == 1


def overwritten_between(a):
    doubled = 2 * a
    a[0] = 0
    return doubled @ doubled.T, doubled


def in_a_loop(a):
    total = np.zeros((a.shape[1],) * 2)
    for step in range(3):
        a = a + step
        total += a.T @ a
    return total, a


def unlike(a):
    b = a + 1
    return b[:40] @ b[40:80].T, b[:, :50] @ b[:50, :50]


@pytest.mark.parametrize(("function", "count"), [(overwritten_between, 1), (in_a_loop, 1), (unlike, 0)])
def test_only_a_shared_operand_is_stored(function, count, stored):
    check(function, normal((90, 60), "d"), rtol=1e-12)
    assert len(stored) == count
