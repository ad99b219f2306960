"""Lines of working programs that a gradient passes through, or beside."""

import random

import numpy as np
import pytest

import plait

X = np.random.default_rng(0).normal(size=40)


def from_pythons_generator(x):
    rng = random.Random(1)
    return rng.gauss(x[0], x[1]) ** 2 + rng.uniform(x[2], 3) + rng.expovariate(x[3] ** 2)


def resampled(x):
    rng, y = np.random.default_rng(0), x * x
    rng.shuffle(y)
    return np.sum(rng.choice(x, 5, replace=False) ** 2) + np.sum(rng.permutation(x)[:3]) + np.sum(y[:5])


@pytest.mark.parametrize(
    "function", [from_pythons_generator, resampled, lambda x: np.median([a for a in x if a > 0])]
)
def test_against_differences(function):
    value, gradient = plait.value_and_grad(function)(X)
    steps = np.eye(len(X)) * 1e-6
    assert value == pytest.approx(function(X), rel=1e-12)
    np.testing.assert_allclose(
        gradient, [(function(X + h) - function(X - h)) / 2e-6 for h in steps], atol=1e-5
    )


def test_pyplot_and_a_bar_over_a_dict(tmp_path):
    pyplot, tqdm = pytest.importorskip("matplotlib.pyplot"), pytest.importorskip("tqdm").tqdm
    pyplot.switch_backend("Agg")
    pyplot.close("all")
    path = str(tmp_path / "figure.png")

    def plotted(x):
        parts, total = {"sine": np.sin(x), "square": x * x}, 0.0
        pyplot.figure()
        for _, part in tqdm(parts.items(), disable=True):
            total += part.sum()
        pyplot.plot(x)
        pyplot.savefig(path)
        pyplot.close()
        return total

    with pytest.warns(plait.FallbackWarning):
        np.testing.assert_allclose(plait.grad(plotted)(X), np.cos(X) + 2 * X)
    assert (tmp_path / "figure.png").exists() and not pyplot.get_fignums()
