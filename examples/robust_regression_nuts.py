"""Samples the posterior of a line through data with outliers, by the no-U-turn sampler.

The model uses `scipy.stats`, and the sampler is plain recursive Python. They compile as one program.

    python examples/robust_regression_nuts.py [plot.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import plait

STEP, DEEPEST, DIVERGENCE = 0.03, 8, 1000.0


def log_posterior(position, x, y):
    intercept, slope, log_scale = position
    prior = stats.norm.logpdf(position, 0, 5).sum()
    return prior + stats.t.logpdf(y, 3, intercept + slope * x, np.exp(log_scale)).sum()


def leapfrog(position, momentum, step, x, y):
    momentum = momentum + step / 2 * plait.grad(log_posterior)(position, x, y)
    position = position + step * momentum
    height, slope = plait.value_and_grad(log_posterior)(position, x, y)
    momentum = momentum + step / 2 * slope
    return position, momentum, height - momentum @ momentum / 2


def has_turned(span, one_momentum, other_momentum):
    return span @ one_momentum < 0 or span @ other_momentum < 0


def extend(position, momentum, step, depth, floor, rng, x, y):
    """`2**depth` steps: both ends, a point above the floor, how many there are, and whether to stop."""
    if depth == 0:
        position, momentum, height = leapfrog(position, momentum, step, x, y)
        return (
            position,
            momentum,
            position,
            momentum,
            position,
            int(height > floor),
            height < floor - DIVERGENCE,
        )
    near, near_momentum, far, far_momentum, chosen, count, stop = extend(
        position, momentum, step, depth - 1, floor, rng, x, y
    )
    if not stop:
        _, _, far, far_momentum, other, more, stop = extend(
            far, far_momentum, step, depth - 1, floor, rng, x, y
        )
        count += more
        if rng.random() * count < more:
            chosen = other
        stop = stop or has_turned(np.sign(step) * (far - near), near_momentum, far_momentum)
    return near, near_momentum, far, far_momentum, chosen, count, stop


@plait.jit(strict=True)
def sample(position, draws, rng, x, y):
    chain = np.empty((draws, len(position)))
    for draw in range(draws):
        momentum = rng.standard_normal(len(position))
        floor = log_posterior(position, x, y) - momentum @ momentum / 2 - rng.exponential()
        ends, momenta, count = np.stack([position, position]), np.stack([momentum, momentum]), 1
        for depth in range(DEEPEST):
            side = int(rng.random() < 0.5)
            step = STEP * (2 * side - 1)
            _, _, end, momentum, chosen, more, stop = extend(
                ends[side].copy(), momenta[side].copy(), step, depth, floor, rng, x, y
            )
            ends[side], momenta[side] = end, momentum
            if not stop and rng.random() * count < more:
                position = chosen
            count += more
            if stop or has_turned(ends[1] - ends[0], momenta[0], momenta[1]):
                break
        chain[draw] = position
    return chain


def plot(path, x, y, chain):
    figure = Figure(figsize=(10, 4), layout="constrained")
    data, posterior = figure.subplots(1, 2)
    data.plot(x, (chain[::100, :1] + chain[::100, 1:2] * x).T, color="tab:blue", alpha=0.1)
    data.plot(x, y, "o", color="black", markersize=3)
    data.set(title="Lines drawn from the posterior", xlabel="x", ylabel="y")
    posterior.hexbin(chain[:, 0], chain[:, 1], gridsize=30, cmap="Blues")
    posterior.set(title="The posterior", xlabel="intercept", ylabel="slope")
    figure.savefig(path, dpi=110)


def main(path="robust_regression_nuts.png"):
    rng, x = np.random.default_rng(0), np.linspace(-2, 2, 60)
    y = 1 + 2 * x + rng.normal(0, 0.4, len(x))
    y[::12] += 6
    chain = sample(np.zeros(3), 5000, rng, x, y)[500:]
    for name, mean, spread in zip(("intercept", "slope"), chain.mean(0), chain.std(0)):
        print(f"{name}: {mean:.3f} +- {spread:.3f}")
    plot(path, x, y, chain)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
