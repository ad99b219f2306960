"""However an update of state is spelt, its small steps survive."""

import types

import numpy as np
import pytest

import plait

RNG = np.random.default_rng(0)
x, START = RNG.uniform(0.1, 0.5, (2, 8, 8)).astype(np.float32)
RATE, STEPS = 2.0**-16, 6
SPELLINGS = []


def spelling(function):
    """It takes weights and a count, and gives the new weights and perhaps a product that used them."""
    SPELLINGS.append(function)
    return function


def slope(W):
    return x.T @ (x @ W)


@spelling
def returned(W, count):
    W = W - RATE * slope(W)
    return W.T.copy().T, x @ W


@spelling
def carried(W, count):
    for _ in range(count):
        W = W - RATE * slope(W)
    return W, x @ W


@spelling
def unrolled_and_never_returned(W, count):
    first = W
    for _ in (1, 2, 3):
        W = W - RATE * slope(W)
    return first + (W - first) @ np.eye(8, dtype=np.float32), x @ W


@spelling
def local_and_in_place(W, count):
    W = W.copy()
    for k in range(count):
        W[k] -= RATE * slope(W)[k]
    return W * 1, x @ W


@spelling
def in_containers(W, count):
    model = types.SimpleNamespace(layers=[{"W": W}])
    while count > 0:
        if count != 2:
            model.layers[0]["W"] = model.layers[0]["W"] - RATE * slope(model.layers[0]["W"])
        count -= 1
    return model.layers[0]["W"], x @ model.layers[0]["W"]


@spelling
def adam(W, count):
    first, second = np.zeros_like(W), np.zeros_like(W)
    for _ in range(count):
        g = slope(W - RATE * first)
        first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g * g
        W = W - RATE * first / (np.sqrt(second) + 1e-3)
    return W, x @ W


@spelling
def moving_average(W, count):
    for _ in range(count):
        W = (1 - RATE) * W + RATE * (x @ x)
    return W, x @ W


@spelling
def multiplied(W, count):
    for _ in range(count):
        W = W * (1 - RATE * slope(W))
    return W, x @ W


@spelling
def projected(W, count):
    W = np.where(x > 0.3, np.clip(W - RATE * slope(W), 0, 1), W)
    return W, x @ W


@spelling
def swapped_by_a_midpoint_integrator(W, count):
    old, new = W.copy(), W.copy()
    for _ in range(count):
        new[:] = old + RATE * (x @ (old + RATE / 2 * (x @ old)))
        old, new = new, old
    return old + 0, x @ old


@spelling
def kept_in_a_list(W, count):
    path = [W]
    for _ in range(count):
        path.append(path[-1] + RATE * (x @ path[-1]))
    return path[-1] + 0, x @ path[-1]


@spelling
def by_way_of_float64(W, count):
    W = W.astype(np.float64).astype(np.float32) - RATE * slope(W)
    return W.astype(np.float64), x @ W


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("function", SPELLINGS)
def test_small_steps_survive(function, dtype):
    compiled = plait.jit(function, strict=True, precision=plait.MixedPrecision(dtype, force=True))
    arguments = START, np.int64(STEPS)
    steps, expected = (f(*arguments)[0] - START for f in (compiled, function))
    assert 0 < np.abs(expected).max() < 2.0**-10
    np.testing.assert_allclose(steps, expected, rtol=0.02, atol=2e-7)
    colours = plait.explain(compiled, *arguments).colours
    assert {item.colour for item in colours if item.operation == "matmul"} == {"half"}


def test_an_attribute_keeps_its_steps_from_call_to_call():
    def step(model):
        model.W = model.W - RATE * slope(model.W)
        return x @ model.W

    narrow = plait.jit(step, strict=True, precision=plait.MixedPrecision(force=True))
    models = [types.SimpleNamespace(W=START) for _ in range(2)]
    for _ in range(STEPS):
        narrow(models[0]), step(models[1])
    np.testing.assert_allclose(models[0].W - START, models[1].W - START, rtol=0.02)
