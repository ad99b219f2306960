"""Functions, closures, classes and their instances."""

import dataclasses
import enum
import functools
from typing import NamedTuple

import numpy as np
import pytest
from oracle import check
from python_programs import MIXED, POSITIVE, agrees

import plait


def scaled(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return factor * function(*args, **kwargs)

        return wrapper

    return decorate


@scaled(3)
def affine(x, /, a=2.0, *more, b=1, **rest):
    return a * x + b + sum(more) + len(rest)


@agrees()
def test_calls_and_closures(x):
    count = 0

    def bump(by=1):
        nonlocal count
        count += by

    for value in x:
        if value > 0:
            bump(int(value))
    adders = [lambda y, k=k: y + k for k in range(3)]
    shifted = functools.partial(affine, b=count)
    return shifted(x, *x[:2], **{"c": 1}), [add(x) for add in adders], (np.abs if count else np.negative)(x)


class Body:
    made = 0
    _gravity = 9.8

    def __init__(self, x):
        self.x, self.__steps, self.trail = x, 0, []
        Body.made += 1

    @property
    def height(self):
        return self.x[0]

    @height.setter
    def height(self, value):
        self.x[0] = value

    @functools.cached_property
    def weight(self):
        return Body._gravity * self.x[1]

    def step(self, dt):
        self.__steps += 1
        self.x = self.x - dt * self._gravity
        self.trail.append(self.height)

    @classmethod
    def at_rest(cls, n):
        return cls(np.zeros(n))


class Bouncing(Body):
    def step(self, dt):
        if dt > 1:
            dt = 1.0
        super().step(dt)

    def __call__(self, dt):
        for _ in range(5):
            self.step(dt)
            if self.height < 0:
                self.height = -self.height
        return self.weight


@agrees([(Bouncing(MIXED), 0.1), (Bouncing(POSITIVE), 2.0)])
def test_methods_read_and_write_self(body, dt):
    return body(dt), Bouncing.at_rest(3)(dt)


def test_class_attribute_is_written():
    compiled, before = plait.jit(lambda x: Body(x).height, strict=True), Body.made
    for _ in range(3):
        compiled(MIXED)
    assert Body.made == before + 3


@dataclasses.dataclass
class State:
    x: np.ndarray
    t: float = 0.0
    log: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    a: float
    b: float

    def __add__(self, other):
        return Point(self.a + other.a, self.b + other.b)

    def __rmul__(self, k):
        return Point(k * self.a, k * self.b)


@agrees()
def test_dataclasses(x):
    state, point = State(x), Point(x[0], 0.0)
    while state.t < 1:
        state = dataclasses.replace(state, x=state.x * 0.5, t=state.t + 0.3)
        point += 2.0 * Point(state.t, x[1])
    return state, point, Point(x[0], 1.0) == Point(0.5, 1.0), Point(x[0], 1.0) != Point(0.5, 1.0)


@agrees()
def test_one_of_two_objects_is_changed(x):
    first, second = State(x), State(-x)
    chosen = first if x[0] > 0 else second
    chosen.t += 1
    is_first, latest = chosen is first, chosen
    if x[1] < 0:
        latest = State(x, 5.0)
    return first.t, second.t, is_first, latest.t


@agrees()
def test_best_of_many_objects(x):
    return max([State(x * k, x[k % 8] * k) for k in range(10)], key=lambda state: state.t).x


SCALE = 2.0


class Pair(NamedTuple):
    low: float
    high: float = 1.0

    def width(self):
        return self.high - self.low

    def __add__(self, other):
        return Pair(self.low + other.low, SCALE * self.high)


class Mode(enum.Enum):
    UP = 1
    DOWN = -1

    @property
    def factor(self):
        return SCALE * self.value


def test_named_tuples_and_enums(monkeypatch):
    def program(x, pair, mode):
        for value in x:
            pair = pair._replace(low=value) + Pair(value)
            mode = Mode.UP if pair.width() > 9 else mode
        return pair, mode, mode.factor, Mode(-1).name, [m.value for m in Mode]

    compiled = check(program, MIXED, Pair(0.0), Mode.DOWN)
    monkeypatch.setitem(globals(), "SCALE", 0.5)
    check(program, MIXED, Pair(0.0), Mode.DOWN, compiled=compiled)


def relu(x):
    return np.maximum(x, 0)


SLOPES = {relu: lambda x: x > 0, np.negative: lambda x: -1}


@agrees([(MIXED, relu), (MIXED, np.negative)])
def test_functions_as_values(x, activation):
    return SLOPES[activation](x), activation == relu, activation is relu, activation in SLOPES


@agrees()
def test_errstate_and_shape_assignment(x):
    with np.errstate(divide="ignore"):
        y = 1 / x
    y.shape = (2, -1)
    return y


def pairwise_sum(x):
    return x[0] if len(x) == 1 else pairwise_sum(x[: len(x) // 2]) + pairwise_sum(x[len(x) // 2 :])


def test_recursion_on_sizes():
    check(pairwise_sum, MIXED[:5], compiled=check(pairwise_sum, MIXED))


def test_compiled_methods_call_compiled_functions():
    inner = plait.jit(affine)

    class Model:
        def __init__(self):
            self.w, self.calls = np.ones(8), 0

        @plait.jit(strict=True, static="power")
        def update(self, x, power=1):
            self.calls += 1
            self.w += inner(x) ** power

    model = Model()
    for _ in range(12):
        model.update(MIXED, power=2)
    assert model.calls == 12 and Model.update.cache_info().compiles <= 3
    np.testing.assert_allclose(model.w, 1 + 12 * affine(MIXED) ** 2)


@agrees([(State(MIXED),), (State(POSITIVE),)], raises=...)
def test_attributes_after_an_exception(state):
    for value in state.x:
        state.t += 1 / float(value)
        state.log.append(state.t)


def test_attribute_is_restored_after_a_library_call():
    def program(state):
        before, state.t = state.t, 5.0
        result = np.linalg.inv(np.diag(state.x))
        state.t = before
        return result

    check(program, State(POSITIVE))


def fibonacci(n):
    return n if n < 2 else earlier(n, 1) + earlier(n, 2)


def earlier(n, steps):
    return sum(map(fibonacci, [n - steps]))


def endless(x):
    text = ""
    while True:
        text += "."


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (lambda x: fibonacci(30), "recursion"),
        (lambda x: fibonacci(x[0]), "recursion"),
        (endless, "unrolled"),
    ],
)
def test_limits_give_a_refusal(program, cause):
    with pytest.raises(plait.CompileError, match=cause):
        plait.jit(program, strict=True)(MIXED)
