"""A loop over Python lists stays a loop if its body is long, so that compiling it takes no longer."""

import datetime
import enum
import itertools

import numpy as np
import pytest
from oracle import check

import plait


class Probe:
    def __init__(self, place, gain):
        self.place, self.gain = place, gain


class Crop(enum.Enum):
    WHEAT, BEANS = 2.0, 0.5


def relaxed(values, scale):
    for _ in range(5):
        values = np.tanh(values * scale) + np.cos(values) / (2 + np.abs(values).max())
        if values.sum() > 3:
            values = values - values.mean() / np.sqrt(1 + values.var())
    return values.sum()


def over_arrays(x, series):
    return sum(relaxed(one, x[0]) for one in series)


def over_pairs(x, series):
    total = 0.0
    for k, (one, other, scale) in enumerate(zip(series[:-1], series[1:], x)):
        total += k * relaxed(one - other, scale)
    return total


def over_objects(x, series):
    probes = [Probe(one, x[0]) for one in series]
    return sum([relaxed(probe.place, probe.gain) for probe in probes])


def over_a_cycle(x, series):
    total = 0.0
    for crop, value in zip(itertools.cycle([Crop.WHEAT, Crop.BEANS, Crop.WHEAT]), x[: len(series)]):
        total += relaxed(series[0] * value, crop.value)
    return total


def arguments(count):
    random = np.random.default_rng(2)
    return random.normal(size=30), list(random.normal(size=(count, 6)))


@pytest.mark.parametrize("function", [over_arrays, over_pairs, over_objects, over_a_cycle])
def test_the_body_is_compiled_twice_at_most(function):
    check(function, *arguments(24), rtol=1e-12)
    assert plait.explain(function, *arguments(24)).stage("capture").count("tanh") <= 2


def test_its_derivative_reaches_each_array():
    x, series = arguments(24)
    each = plait.grad(relaxed)
    expected = [each(one, x[0]) for one in series]
    np.testing.assert_allclose(plait.grad(over_arrays, wrt=1)(x, series), expected, rtol=1e-10)


def writing_the_items(x, series):
    for one in series:
        one *= relaxed(one, x[0])


def writing_later_items(x, series):
    for one, scale in zip(series, x):
        series[-1][0] += relaxed(one, scale)
        x[-8] = series[-1][0]


def writing_afterwards(x, series):
    series[3][:] = sum(relaxed(one, x[0]) for one in series)


def replacing_later_items(x, series):
    for one in series:
        series[-1] = series[-1] + relaxed(one, x[0])


def changing_the_objects(x, series):
    probes = [Probe(one, x[0]) for one in series]
    for probe in probes:
        probe.gain = relaxed(probe.place, probe.gain)
    return [probe.gain for probe in probes]


@pytest.mark.parametrize(
    "function",
    [writing_the_items, writing_later_items, writing_afterwards, replacing_later_items, changing_the_objects],
)
def test_no_change_is_lost(function):
    check(function, *arguments(12), rtol=1e-11, atol=1e-13)


TODAY = datetime.date(2024, 6, 1)


def decayed(x, events):
    total = 0.0
    for day, weight in events:
        total += weight * np.exp(-x[0] * (TODAY - day).days)
    return total, max(day for day, _ in events) + datetime.timedelta(days=int(x[1]))


def test_a_long_list_of_dates_is_data():
    compiled = plait.jit(decayed, strict=True)
    for step in (1, 3):
        events = [(TODAY - datetime.timedelta(step * k), k % 7 / 2) for k in range(200)]
        check(decayed, np.array([0.01, 4.0]), events, rtol=1e-13, compiled=compiled)
    assert compiled.cache_info().compiles == 1
