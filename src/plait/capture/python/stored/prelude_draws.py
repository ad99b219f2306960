# mypy: disable-error-code="attr-defined, arg-type, index"
"""Draws among items, made of simpler ones that take the same stream. Capture follows this code."""

from __future__ import annotations

from typing import Any

import numpy as np


def sampled_positions(generator: Any, count: int, wanted: int, most_pooled: int) -> Any:
    """Those that `random.sample` takes, by the same draws."""
    if count < wanted:
        raise ValueError("Sample larger than population or is negative")
    chosen = np.zeros(wanted, np.int64)
    if count <= most_pooled:
        pool = np.arange(count)
        for k in range(wanted):
            place = generator.randrange(count - k)
            chosen[k], pool[place] = pool[place], pool[count - k - 1]
        return chosen
    for k in range(wanted):
        place = generator.randrange(count)
        while any(chosen[j] == place for j in range(k)):
            place = generator.randrange(count)
        chosen[k] = place
    return chosen


def distinct_positions(generator: Any, count: int, wanted: int) -> Any:
    """Those that `Generator.choice` takes without replacement, by the same draws: Floyd's, then shuffled."""
    chosen = np.zeros(wanted, np.int64)
    for k in range(wanted):
        top = count - wanted + k
        place = generator.integers(top + 1)
        chosen[k] = top if any(chosen[j] == place for j in range(k)) else place
    for k in range(wanted - 1, 0, -1):
        place = generator.integers(k + 1)
        chosen[k], chosen[place] = chosen[place], chosen[k]
    return chosen


def shuffle(generator: Any, items: Any) -> None:
    """Every generator makes the same draws for a list as for an array of its length."""
    order = np.arange(len(items))
    generator.shuffle(order)
    items[:] = [items[k] for k in order]


def choice(generator: Any, seq: Any) -> Any:
    return seq[generator.choice(range(len(seq)))]


def choices(
    generator: Any, population: Any, weights: Any = None, *, cum_weights: Any = None, k: int = 1
) -> Any:
    places = generator.choices(range(len(population)), weights, cum_weights=cum_weights, k=k)
    return [population[places[j]] for j in range(k)]


def sample(generator: Any, population: Any, k: int) -> Any:
    places = generator.sample(range(len(population)), k)
    return [population[places[j]] for j in range(k)]
