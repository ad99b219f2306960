"""The rarer parts of Python's object model: descriptors, `__dict__`, `__new__` and iterators."""

import abc
import collections
import dataclasses
import functools
import itertools
import re

import numpy as np
import pytest
from oracle import check

import plait

X = np.array([0.5, -1.0, 2.0])


class Magnitude:
    def __set_name__(self, owner, name):
        self.name = name

    def __get__(self, instance, owner=None):
        return self if instance is None else instance.__dict__[self.name] + 1

    def __set__(self, instance, value):
        vars(instance)[self.name] = 2 * abs(value)


class Body:
    mass = Magnitude()

    def __init__(self, mass, **others):
        self.mass = mass
        self.__dict__.update(others)

    @functools.cache  # noqa: B019
    def weights(self, count):
        return np.arange(count) * self.mass


def test_a_descriptor_runs_once_for_each_use():
    def heavier(body, x):
        for value in x:
            body.mass = body.mass * value
        return body.mass, Body(x[1], charge=x), Body.mass.name

    check(heavier, Body(-3.0), X)
    np.testing.assert_array_equal(plait.grad(lambda x: Body(x[1]).mass)(X), [0, -2, 0])


def test_the_dict_of_an_object_is_live():
    def edited(body, x):
        own = body.__dict__
        body.speed = x[0]
        own["spin"] = own.pop("speed") + own.get("charge", 1) + own.setdefault("size", 4)
        if x[0] > 0:
            own["size"] = x[2]
        return body.spin, "speed" in own, len(own), {**own}, sorted(own), own is vars(body), f"{own}"

    check(edited, Body(1.0, charge=2.0), X)
    with pytest.raises(plait.CompileError, match="__dict__"):
        plait.jit(lambda x: vars(Body(x)), strict=True)(X)


def test_deleting_an_attribute():
    def neutral(body, x):
        if x[0] > 0:
            del body.charge
        return getattr(body, "charge", None)

    compiled = check(neutral, Body(1.0, charge=2.0), X)
    check(neutral, Body(1.0, charge=2.0), -X, compiled=compiled)
    check(neutral, Body(1.0), X, raises=AttributeError, compiled=compiled)


def test_a_cached_method():
    body = Body(1.0)
    np.testing.assert_array_equal(plait.jit(lambda x: x * body.weights(3), strict=True)(X), X * [0, 3, 6])


class Counted:
    made = 0

    def __new__(cls, x):
        cls.made += 1
        return super().__new__(cls) if x is not None else 0

    def __init__(self, x):
        self.x = x


def test_new():
    before = Counted.made
    made, other = plait.jit(lambda x: (Counted(x), Counted(None)), strict=True)(X)
    assert made.x is X and other == 0 and Counted.made == before + 2


def test_an_abstract_class_has_no_objects():
    class Model(abc.ABC):
        @abc.abstractmethod
        def step(self): ...

    check(lambda: Model(), raises=TypeError)


class Halving:
    def __init__(self, x):
        self.x = x

    def __iter__(self):
        return self

    def __next__(self):
        if self.x < 0.01:
            raise StopIteration
        self.x /= 2
        return self.x


class Squares:
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return len(self.x)

    def __getitem__(self, position):
        return self.x[position] ** 2


def test_objects_that_iterate_by_next_or_by_position():
    def used(x):
        steps = Halving(x[2])
        first = next(iter(steps))
        for value in steps:
            if value < 0.2:
                break
        return first, sum(steps), list(Squares(x)), [*reversed(Squares(x))], 4 in Squares(x)

    check(used, X)
    np.testing.assert_array_equal(plait.grad(lambda x: sum(Squares(x)))(X), 2 * X)


@dataclasses.dataclass
class State:
    x: object
    inner: object = None


def test_dataclass_functions():
    def converted(x):
        state = State(x, [State(x[0], {"a": x})])
        names = [field.name for field in dataclasses.fields(state)]
        return dataclasses.asdict(state), dataclasses.astuple(state), names, dataclasses.is_dataclass(x)

    check(converted, X)


def test_more_of_the_standard_library():
    def used(x, pattern=re.compile("[a-z]+")):
        parts = collections.OrderedDict(a=x)
        parts[pattern.match("bc1").group()] = sum(a * b for a, b in zip(x, itertools.cycle([1, -1])))
        return parts, re.sub(r"\.", ",", f"{x[0]}"), {"a": x[0]} == {"a": 0.5}

    check(used, X)
