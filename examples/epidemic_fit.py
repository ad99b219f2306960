"""Fits the rates of an epidemic to noisy daily counts. The model calls `solve_ivp` as it always did.

python examples/epidemic_fit.py [plot.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy import integrate, optimize

import plait

POPULATION, DAYS = 50_000, np.arange(70.0)
RECOVERY = 0.25


def infectious(log_parameters):
    """The number who are infectious on each day, in a model of susceptible, exposed and infectious people."""
    contact, onset, first_cases = np.exp(log_parameters)

    def change(t, state):
        susceptible, exposed, sick = state
        caught = contact * susceptible * sick / POPULATION
        return [-caught, caught - onset * exposed, onset * exposed - RECOVERY * sick]

    start = [POPULATION - first_cases, 0.0, first_cases]
    return integrate.solve_ivp(change, (0, DAYS[-1]), start, t_eval=DAYS, rtol=1e-8, atol=1e-8).y[2]


def deviance(log_parameters, counts):
    expected = infectious(log_parameters)
    return np.sum(expected - counts + counts * np.log(np.maximum(counts, 1) / expected))


def plot(path, counts, guess, fitted):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(DAYS, counts, "o", color="black", markersize=3, label="counted")
    axes.plot(DAYS, infectious(guess), ":", color="gray", label="first guess")
    axes.plot(DAYS, infectious(fitted), label="fitted")
    axes.set(title="An epidemic", xlabel="day", ylabel="infectious people")
    axes.legend()
    figure.savefig(path, dpi=110)


def main(path="epidemic_fit.png"):
    truth, guess = np.log([0.9, 0.3, 20.0]), np.log([0.6, 0.5, 10.0])
    counts = np.random.default_rng(0).poisson(infectious(truth))
    fit = optimize.minimize(plait.value_and_grad(deviance), guess, (counts,), "L-BFGS-B", jac=True)
    errors = np.sqrt(np.diag(np.linalg.inv(plait.hessian(deviance)(fit.x, counts))))
    for name, true, found, error in zip(("contact", "onset", "first cases"), truth, fit.x, errors):
        print(f"{name}: {np.exp(found):.3f} +- {error:.1%}, truly {np.exp(true):.3f}")
    print(f"largest miss, in standard errors: {np.max(np.abs(fit.x - truth) / errors):.2f}")
    plot(path, counts, guess, fit.x)
    print(f"saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
