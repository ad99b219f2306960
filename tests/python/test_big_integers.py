"""An int that outgrows 64 bits after an effect gives Python's outcome, with each effect once."""

import io
import logging
import random
import types

import numpy as np
import pytest
from oracle import assert_same

import plait

pytestmark = pytest.mark.filterwarnings("ignore::plait.FallbackWarning")


def products(x, state, rng):
    p = 1
    for i in range(25):
        p *= i + 1
        x[i] += p
    return p


def sums_of_two(x, state, rng):
    a, b = 0, 1
    for i in range(100):
        a, b = b, a + b
        x[i % 7] *= 1.5
    return b


def every_kind_of_effect(x, state, rng):
    state.calls += 1
    state.table["a"] += 1
    seed = state.calls
    for i in range(9):
        x[i] += rng.random() + np.random.rand() + random.random()
        state.log.append(i)
        print("step", i, end=";\n")
        seed = seed * 6364136223846793
    return seed


def cube_of_a_size(x, state, rng):
    x += 1
    state.calls += 10**6
    return x.sum() / (state.calls * state.calls * state.calls * state.calls)


def huge_float(x, state, rng):
    x += 1
    return int(x[0] * 1e30)


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (products, 10**4),
        (sums_of_two, 10**4),
        (every_kind_of_effect, 9),
        (huge_float, 9),
        (cube_of_a_size, 10**5),
    ],
)
def test_the_call_is_taken_back_and_made_by_python(function, size, capsys):
    outcomes = []
    for each in (function, plait.jit(function)):
        np.random.seed(0)
        random.seed(0)
        state = (
            np.ones(size),
            types.SimpleNamespace(calls=0, log=[], table={"a": 0}),
            np.random.default_rng(0),
        )
        results = [each(*state) for _ in range(3)]
        outcomes.append((results, state, np.random.rand(), random.random(), capsys.readouterr().out))
    assert_same(*outcomes)


def test_it_is_loud_after_an_effect_that_cannot_be_taken_back():
    def f(n, file):
        file.write("once")
        return n**60

    compiled, file = plait.jit(f), io.StringIO()
    compiled(1, file)
    with pytest.raises(plait.CompileError, match="64 bits"):
        compiled(9, file)
    assert file.getvalue() == "once" * 2


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("log", [logging, logging.getLogger("growth")])
def test_records_are_not_logged_twice(log, caplog):
    def f(n):
        total = 1
        for k in range(n):
            total *= 7
            log.warning("step %d", k)
            log.debug("unseen")
        return total

    assert plait.jit(f)(30) == 7**30
    assert caplog.messages == [f"step {k}" for k in range(30)]


@pytest.mark.parametrize(
    "grow", [lambda a: a * 2**40 * 2**40, lambda a: a << 70, lambda a: a + 2**63, lambda a: (a * 2**40) ** 2]
)
def test_an_int_that_might_have_been_numpys_outgrows_64_bits(grow):
    def f(counts, least):
        for count in counts:
            least = min(least, count)
        return grow(least)

    with pytest.warns(plait.FallbackWarning):
        assert plait.jit(f)(np.array([5, 7]), 3) == grow(3)
