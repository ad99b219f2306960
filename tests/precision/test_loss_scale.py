"""`LossScale`, in plain loops and in compiled code."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import plait


@dataclass
class Layer:
    weight: np.ndarray


def step(scale, total, gradient):
    def apply(gradients):
        total[:] += gradients["layers"][0].weight

    return scale.step({"layers": [Layer(scale.scale(gradient))], "unused": None}, apply)


@pytest.mark.parametrize("compiles", [False, True])
def test_growth_and_skipping(compiles):
    run = plait.jit(step, strict=True) if compiles else step
    scale, total = plait.LossScale(8, growth_interval=2), np.zeros(3, np.float32)
    history = []
    for value in (1, 1, 1, np.inf, 1, np.nan, 1, 1):
        assert run(scale, total, np.array([1, 1, value], np.float32)) == np.isfinite(value)
        history.append(scale.value)
    assert history == [8, 16, 16, 8, 8, 4, 4, 8]
    assert total.tolist() == [6, 6, 6]
    assert pickle.loads(pickle.dumps(scale)).skipped_steps == 2
    assert not compiles or run.cache_info().compiles == 1


def test_inside_a_compiled_loop():
    @plait.jit(strict=True)
    def train(scale, total, gradients):
        for gradient in gradients:
            step(scale, total, gradient)

    scale, total = plait.LossScale(8, growth_interval=2), np.zeros(1, np.float32)
    train(scale, total, np.array([[1], [1], [np.inf], [1], [np.inf]], np.float32))
    assert (scale.value, scale.skipped_steps, total[0]) == (4, 2, 3)


def test_it_saves_a_gradient_that_float16_would_lose():
    def loss(weight, x, scale):
        return scale.scale((x @ weight).sum() * 1e-8)

    slope = plait.jit(plait.grad(loss), precision=plait.MixedPrecision("float16", force=True))
    ones, scale = np.ones((4, 4), np.float32), plait.LossScale()
    assert not slope(ones, ones, plait.LossScale(1)).any()
    np.testing.assert_allclose(scale.unscale(slope(ones, ones, scale)), 4e-8, rtol=0.01)


@pytest.mark.parametrize(
    "arguments", [{"initial": 0}, {"initial": np.inf}, {"growth_interval": 0}, {"factor": 1}]
)
def test_mistakes(arguments):
    with pytest.raises(ValueError, match="LossScale needs"):
        plait.LossScale(**arguments)
