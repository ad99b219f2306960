"""`profile` and `compare` make many calls, but leave everything as one call would."""

import collections
import io
import logging
import os
import random
import sys
import threading
import types
import warnings

import numpy as np
import pytest
import scipy.interpolate

import plait
from plait.api import comparison, profiling

TOTAL = 0.0


def agreeing(function, *args):
    outcome = plait.compare(function, *args)
    assert outcome.compiled and outcome.agree, outcome
    return outcome


@pytest.fixture(params=[plait.profile, agreeing])
def tool(request):
    return request.param


@pytest.fixture(autouse=True)
def few_runs(monkeypatch):
    for module in (comparison, profiling):
        monkeypatch.setattr(module, "_MOST_RUNS", 3)
    monkeypatch.setattr(profiling, "_bytes_per_second", lambda *_: 1e9)


class Optimiser:
    __slots__ = ("last", "velocity")
    made = 0


def trainer():
    """A function that changes one thing of every kind, and one that gives what they hold."""
    weights, steps, history, kinds = np.ones((2, 4)), 0, [], set()
    optimiser, named = Optimiser(), collections.OrderedDict(old=1.0, bias=np.zeros(4))
    row, model, optimiser.velocity = weights[1], types.SimpleNamespace(layers=[np.ones(4)]), np.zeros(4)
    rng, legacy, own = np.random.default_rng(1), np.random.RandomState(2), random.Random(3)
    draw = np.random.default_rng(4).normal

    def step(x):
        global TOTAL
        nonlocal steps, weights
        noise = rng.random(4) + legacy.rand() + own.random() + draw() + np.random.rand() + random.random()
        weights += x * noise
        optimiser.velocity, optimiser.last = optimiser.velocity * 0.5 + row, noise[0]
        model.layers[0] -= optimiser.velocity
        named["bias"] += 1
        named["new"] = named.pop("old", 0.0) + 1
        history.append(noise[1]), kinds.add("step")
        TOTAL, steps, Optimiser.made = TOTAL + noise[2], steps + 1, Optimiser.made + 1
        return weights[0]

    def held():
        draws = [
            source() for source in (rng.random, legacy.rand, own.random, draw, np.random.rand, random.random)
        ]
        objects = optimiser.velocity.tolist(), optimiser.last, model, named, Optimiser.made
        return repr((weights.tolist(), steps, history, kinds, objects, TOTAL, draws))

    return step, held


@pytest.mark.parametrize("wrap", [lambda f: f, plait.jit], ids=["plain", "jit"])
def test_outside_state_is_left_as_by_one_call(tool, wrap):
    found = []
    for call in (lambda f, x: f(x), lambda f, x: tool(wrap(f), x)):
        globals()["TOTAL"] = Optimiser.made = 0
        np.random.seed(5), random.seed(6)
        step, held = trainer()
        call(step, np.arange(4.0))
        found.append(held())
    assert found[0] == found[1]


def test_messages_appear_once(tool, capsys, caplog, tmp_path):
    text, logger = io.StringIO(), logging.getLogger("repeated")
    with (
        open(tmp_path / "log.txt", "w") as log,
        warnings.catch_warnings(record=True, action="always") as warned,
    ):

        def talk(x, given):
            print("out", x[0]), print("err", file=sys.stderr), print("given", file=given)
            log.write("line\n"), logger.warning("logged"), warnings.warn("careful", stacklevel=1)
            return x + 1

        tool(talk, np.ones(2), text)
        print("after", file=log)
    assert (tmp_path / "log.txt").read_text() == "line\nafter\n" and text.getvalue() == "given\n"
    assert capsys.readouterr() == ("out 1.0\n", "err\n")
    assert caplog.messages == ["logged"] and [str(x.message) for x in warned] == ["careful"]


def test_other_threads_are_still_heard(capsys):
    state = plait.api.repetition.Repetition(plait.jit(lambda x: x), (1.0,), {}).state
    with state.muted():
        print("mine")
        (thread := threading.Thread(target=print, args=["theirs"])).start()
        thread.join()
    assert capsys.readouterr().out == "theirs\n"


def test_a_file_is_read_once(tool):
    lines = io.StringIO("one\nthree\nseventeen\n")
    tool(lambda x: (lines.readline(), x * 2), np.ones(2))
    assert lines.readline() == "three\n"


def test_a_pipe_is_never_read_twice():
    reading, writing = os.pipe()
    os.write(writing, b"one\ntwo\n"), os.close(writing)
    with open(reading) as lines:
        with pytest.raises(ValueError, match="rewound"):
            plait.compare(lambda x: (lines.readline(), x * 2), np.ones(2))
        plait.profile(lambda x: (lines.readline(), x * 2), np.ones(2))
        assert lines.read() == "two\n"


def test_what_cannot_be_compiled_runs_once(tmp_path):
    def save(x):
        with open(tmp_path / "results.txt", "a") as file:
            file.write(f"{x.sum()}\n")

    with pytest.warns(plait.FallbackWarning):
        outcome = plait.compare(save, np.ones(2))
    assert outcome.agree and not outcome.compiled and (tmp_path / "results.txt").read_text() == "2.0\n"


def test_an_exception_leaves_the_writes_before_it(tool):
    count = np.zeros(1)

    def fail(x):
        count[0] += 1
        return x[int(count[0]) + 5]

    with pytest.raises(IndexError):
        tool(fail, np.ones(2))
    assert count[0] == 1


def test_state_beyond_a_call_that_needs_real_arguments(tool):
    total = np.zeros(1)

    def fit(x, y):
        smooth = scipy.interpolate.make_interp_spline(x, y, k=1, t=np.array([0.0, 0, 10, 20, 20]))(x)
        total[0] += smooth.sum()

    tool(fit, np.array([0.0, 10, 20]), np.ones(3))
    assert total[0] == 3


def test_a_method_changes_its_object_at_most_once(tool):
    class Counter:
        count = 0

        def step(self, x):
            self.count += 1
            return x * self.count

    tool((counter := Counter()).step, np.ones(2))
    assert counter.count == (tool is plait.profile)


def test_arguments_are_left_alone(tool):
    def update(x, model, rng):
        x += np.random.rand() + rng.random()
        model.scale *= 2
        return {"total": x.sum()}

    x, model, rng = np.zeros(10), types.SimpleNamespace(scale=np.ones(2)), np.random.default_rng(0)
    tool(update, x, model, rng)
    assert not x.any() and model.scale[0] == 1 and rng.random() == np.random.default_rng(0).random()


def test_compare_reports_differences_in_results_and_in_outside_state():
    state = {"error": np.zeros(1)}

    def rounding_error(x, minus_square):
        state["error"][:] = x * x + minus_square
        return state["error"]

    x = np.array([1 + 2.0**-30])
    assert agreeing(rounding_error, x, -x * x).speedup > 0
    if plait.llvm.target.host().has_fma:
        outcome = plait.compare(plait.jit(rounding_error, fastmath=True), x, -x * x)
        assert [text.partition(" differs by ")[0] for text in outcome.differences] == [
            "result",
            "state['error']",
        ]
        assert not outcome and "disagree" in str(outcome)


def test_the_profile_of_a_gradient_has_source_lines():
    def loss(x, unused):
        squares = np.sin(x) ** 2
        return squares.sum()

    gradient, arguments = plait.grad(loss, wrt=(0, 1)), (np.ones(500), np.ones(90))
    for kernels in (plait.profile(gradient, *arguments).kernels, plait.explain(gradient, *arguments).kernels):
        lines = [line for kernel in kernels for line in kernel.lines]
        assert {line.file for line in lines} == {__file__}
        assert all(kernel.lines for kernel in kernels)
        assert "squares = np.sin(x) ** 2" in {line.text for line in lines}
