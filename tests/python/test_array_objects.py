"""Subclasses of ndarray that the compiled function makes."""

import numpy as np
import pytest
from oracle import assert_same, check

import plait

X = np.array([0.5, -1.0, 2.0, 1.5])


class Sampled(np.ndarray):
    def __new__(cls, values, step=1.0):
        made = np.asarray(values, float).view(cls)
        made.step = step
        return made

    def __array_finalize__(self, obj):
        if obj is None:
            return
        self.step = getattr(obj, "step", 1.0)

    def area(self):
        return float(self.sum() * self.step)


class Rotor(np.ndarray):
    def __new__(cls, values):
        values = np.array(values, float)
        made = super().__new__(cls, values.shape, float, values)
        made.values = values
        return made

    def __array_finalize__(self, obj):
        self.values = getattr(obj, "values", np.ones(1))

    def __mul__(self, other):
        return Rotor(self.values[::-1] * np.asarray(other))

    def __rmul__(self, other):
        return "reflected"

    def __getitem__(self, key):
        return 2 * super().__getitem__(key)

    def sum(self, *args, **kwargs):
        return 7.0


def described(value):
    if isinstance(value, tuple | list):
        return [described(x) for x in value]
    return (value, dict(vars(value))) if isinstance(value, Sampled | Rotor) else value


SAMPLED = {
    "area": lambda s, x: (s[1:] ** 2).area(),
    "ufuncs": lambda s, x: (np.negative(s), x + s, 2 * s, x[0] * s, s > 0, s @ x),
    "two": lambda s, x: (Sampled(x, 3.0) + s, s + Sampled(x, 3.0)),
    "functions": lambda s, x: (np.concatenate([s, x]), np.clip(s, 0, 1), np.where(x > 0, s, 0), x.dot(s)),
    "methods": lambda s, x: (s.max(), s.reshape(2, 2).T, s.copy(), s.tolist(), s.view(np.ndarray), s[s > 0]),
    "questions": lambda s, x: (
        len(s),
        s.shape,
        isinstance(s, np.ndarray),
        type(s) is Sampled,
        2.0 in s,
        [*s],
    ),
    "plain": lambda s, x: (np.asarray(s), np.array([s, s]), np.asanyarray(s) is s, np.asarray(s) is s),
}


@pytest.mark.parametrize("name", SAMPLED)
def test_results_inherit_attributes(name):
    def use(x):
        return SAMPLED[name](Sampled(x.copy(), x[2]), x)

    assert_same(described(plait.jit(use, strict=True)(X)), described(use(X)), 1e-15)


def test_writes_reach_the_original():
    def written(x):
        own = Sampled(x, 2.0)
        before, tail = own, own[2:]
        own += 1
        own.step = 3.0
        tail[0] = 9
        x[:2] = tail
        return own is before, tail.step, own

    check(written, X)


def test_in_a_loop_and_under_a_derivative():
    def area(x):
        total = Sampled(x, x[0])
        for _ in range(50):
            total = Sampled(np.sin(total) + x, total.step * 1.01)
        return total.area()

    check(area, X, rtol=1e-13)
    assert plait.check_grad(area, X)


def test_replaced_members_are_followed():
    def use(x):
        rotor = Rotor(x)
        first, *_ = rotor
        return rotor * x, x * rotor, x[0] * rotor, first, rotor.sum(), rotor / np.linalg.norm(rotor)

    assert_same(described(plait.jit(use, strict=True)(X)), described(use(X)), 1e-15)


@pytest.mark.parametrize("function", [np.sum, np.diff])
def test_numpy_may_not_use_a_replaced_member(function):
    with pytest.raises(plait.CompileError, match="may use what the class Rotor has replaced"):
        plait.jit(lambda x: function(Rotor(x)), strict=True)(X)
