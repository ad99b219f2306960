"""Attributes that are read by name, through `operator` or a format string, are as fresh as any."""

from operator import attrgetter, itemgetter

import numpy as np
import pytest
from oracle import check

import plait

X = np.array([1.0, -2.0, 3.0, 0.5])
BY_SIZE, SECOND = attrgetter("size", "weight.real"), itemgetter(1)


class Config:
    rate = 1.0


class Job:
    def __init__(self, size, weight=1.0):
        self.size, self.weight = size, weight


def test_a_getter_sees_a_class_change(monkeypatch):
    def scaled(x):
        return x * attrgetter("rate")(Config)

    compiled = check(scaled, X)
    monkeypatch.setattr(Config, "rate", 3.0)
    check(scaled, X, compiled=compiled)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize(
    "read",
    [lambda: "{.rate}".format(Config), lambda: vars(Config)["rate"], lambda: Config.__dict__["rate"]],  # noqa: UP032
)
def test_other_ways_to_read_a_class_see_it_too(read, monkeypatch):
    def with_setting(x):
        return np.sin(x).max(), read()

    x = np.ones(30_000)
    compiled = check(with_setting, x, rtol=1e-14, compiled=plait.jit(with_setting))
    monkeypatch.setattr(Config, "rate", 3.0)
    check(with_setting, x, rtol=1e-14, compiled=compiled)


@pytest.mark.parametrize("count", [2, 300])
def test_a_getter_as_a_key_while_small_ints_change(count):
    def largest(jobs):
        try:
            return max(jobs, key=BY_SIZE).size, sum(map(attrgetter("weight"), jobs))
        except Exception:
            return -1, -1

    compiled = plait.jit(largest, strict=True)
    for first in (2, 3, 4):
        check(largest, [Job(first), *(Job(1) for _ in range(count))], compiled=compiled)


def test_a_getter_of_positions_that_data_chooses():
    def picked(x):
        rows = [(value, k) for k, value in enumerate(x) if value > 0]
        return itemgetter(int(x[0]), 0)(rows), max(rows, key=SECOND)

    check(picked, X)
