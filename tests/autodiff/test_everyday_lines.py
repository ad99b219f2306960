"""Lines of working programs that a gradient passes through, or beside."""

import itertools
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


def test_a_list_that_is_rewritten_in_an_endless_count():
    def replaced(x):
        live, total = [(x[k : k + 2] * 2, x[k] ** 2) for k in range(34)], 0.0
        for _ in itertools.count():
            worst = min(range(34), key=lambda k: live[k][1])
            total = np.logaddexp(total, live[worst][1])
            live[worst] = (x[:2] * total, total)
            if total > 3:
                return total

    step = np.cos(np.arange(40)) * 1e-7
    assert plait.grad(replaced)(X) @ step == pytest.approx(
        (replaced(X + step) - replaced(X - step)) / 2, rel=1e-4
    )


def test_a_list_that_grows_after_a_library_has_read_it():
    def bootstrapped(x):
        knots, heights = [0.0, 1.0], [x[0], x[1]]
        total = np.interp(0.3, knots, heights)
        for k in range(2, 40):
            knots.append(float(k))
            heights.append(x[k])
        return total

    np.testing.assert_allclose(plait.grad(bootstrapped)(X)[:3], [0.7, 0.3, 0])


def test_a_result_that_is_a_number_on_the_paths_taken():
    def best(x):
        found = None
        for a in x:
            found = a * a if a > 1 else found
        return found

    assert plait.grad(best)(np.array([0.5, 3.0])).tolist() == [0, 6]
    with pytest.raises(plait.CompileError, match="return a number on every path"):
        plait.grad(best)(np.zeros(2))
