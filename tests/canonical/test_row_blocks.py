"""Thin products that only sums and products use are made a block of rows at a time."""

import dataclasses

import numpy as np
import pytest
import tiny
from oracle import assert_same, check

import plait

RNG = np.random.default_rng(0)

pytestmark = pytest.mark.cpu


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def attention(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) / 2) @ v


def causal(q, k, v):
    seen = np.tril(np.ones((q.shape[-2], k.shape[-2]), bool))
    return softmax(np.where(seen, q @ k.swapaxes(-1, -2), -np.inf)) @ v


def padded(q, k, v):
    scores = np.einsum("bhsd,bhtd->hbst", k, q)
    return np.einsum("hbst,bhsd->bthd", softmax(scores - 9 * (v[..., 0] > 1).swapaxes(0, 1)[..., None], 2), v)


def shared_keys(q, k, v):
    scores = (q.reshape(len(q), -1, q.shape[-1]) @ k[:, 0].swapaxes(1, 2)).reshape(*q.shape[:-1], -1)
    return softmax(scores).reshape(len(q), -1, k.shape[-2]) @ v[:, 0]


def squared_distances(a, b):
    return (a * a).sum(-1)[..., None] + (b * b).sum(-1)[..., None, :] - 2 * a @ b.swapaxes(-1, -2)


def nearest(q, k, v):
    return squared_distances(q, k).min(-1)


def chamfer(q, k, v):
    distances = squared_distances(q, k)
    return distances.min(-1).sum() + distances.min(-2).sum()


def ties_with_the_least(q, k, v):
    distances = squared_distances(q, k)
    return (distances == distances.min()).sum() * v


def balanced_kernel(q, k, v):
    weights = np.exp(-squared_distances(q, k) / 8)
    return (weights / weights.sum(-2, keepdims=True) / np.sqrt(weights.sum(-1, keepdims=True))) @ v


def in_a_loop(q, k, v):
    for _ in range(q.shape[-2] // 10):
        q = q + attention(q, k, v)
    return q


def arrays(rows=26, columns=21, batch=(2, 3), depth=4):
    return [RNG.normal(size=(*batch, n, depth)) for n in (rows, columns, columns)]


def is_blocked(function, *args):
    stages = tiny.explain(function, *args)
    return stages.stage("blocks") != stages.stage("contractions")


@pytest.mark.parametrize(
    "function",
    [attention, causal, padded, shared_keys, chamfer, balanced_kernel, in_a_loop],
)
def test_values_are_numpys(function):
    compiled = tiny.jit(function)
    assert is_blocked(function, *arrays())
    for sizes in [(26, 21), (32, 17), (19, 40)][: 3 if function in (causal, chamfer) else 1]:
        check(function, *arrays(*sizes), rtol=1e-12, atol=1e-14, compiled=compiled)


@pytest.mark.parametrize(
    ("function", "batch"), [(causal, (2, 3)), (attention, (1, 1)), (padded, (2, 3)), (nearest, ())]
)
def test_gradients_are_those_of_the_stored_form(function, batch):
    slope, given = plait.grad(lambda given: np.sin(function(*given)).sum()), arrays(35, 33, batch)
    assert is_blocked(slope, given)
    assert_same(tiny.jit(slope)(given), slope(given), 1e-10, atol=1e-12)


def test_scores_that_are_needed_whole_are_left_alone():
    def with_weights(q, k, v):
        weights = softmax(q @ k.swapaxes(-1, -2))
        return weights @ v, weights

    assert not is_blocked(with_weights, *arrays())


def test_an_extreme_is_not_sought_in_a_product_that_is_made_again():
    assert not is_blocked(ties_with_the_least, *arrays())
    assert not is_blocked(plait.grad(chamfer), *arrays())


def test_a_costly_bias_is_computed_once_for_the_batch():
    def biased(q, k, v):
        distances = np.abs(np.arange(q.shape[-2])[:, None] - np.arange(k.shape[-2]))
        return softmax(q @ k.swapaxes(-1, -2) - np.log1p(distances)) @ v

    before, loops = tiny.explain(biased, *arrays()).stage("blocks").split("loop", 1)
    assert "log1p" in before and "log1p" not in loops
    check(biased, *arrays(), rtol=1e-12, atol=1e-14, compiled=tiny.jit(biased))


def test_a_deep_product_is_made_twice_only_to_save_much_memory():
    def balanced(a, b):
        kernel = np.exp(a @ b)
        return np.log1p(kernel / kernel.sum()).sum(1)

    def is_made_twice(side, depth):
        stages = plait.explain(tiny.jit(balanced, machine), np.ones((side, depth)), np.ones((depth, side)))
        return stages.stage("blocks") != stages.stage("contractions")

    machine = dataclasses.replace(tiny.TINY, level2_bytes=2**18)
    assert [is_made_twice(*x) for x in [(900, 20), (900, 200), (1500, 200)]] == [True, False, True]


def test_memory_is_linear_in_the_length():
    def memory(length):
        given = [x.astype(np.float32) for x in arrays(length, length, (2,), 32)]
        return plait.explain(plait.grad(lambda given: np.sin(causal(*given)).sum()), given).temporary_bytes

    assert memory(8192) < 2.5 * memory(4096) < 2 * 4 * 4096**2 / 2
