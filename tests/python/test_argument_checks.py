"""How libraries look at their arguments before they compute: introspection, caches, messages and flags."""

import collections.abc
import functools
import importlib.metadata
import inspect
import warnings

import numpy as np
import pytest
import scipy.linalg
from oracle import check

import plait

X = np.array([0.5, 0.0, 2.0, 1.5])
SETTINGS = {"method": "sum"}


def refused(function, *args, match):
    with pytest.raises(plait.CompileError, match=match):
        plait.jit(function, strict=True)(*args)


class Bound:
    kind = "lower"

    def __init__(self, limit):
        self.limit = limit

    def __repr__(self):
        return f"Bound({self.limit})"


class Scaling(Bound):
    def __call__(self, x):
        return x * self.limit

    def __str__(self):
        return "a scaling"


class Table(collections.abc.Mapping):
    def __init__(self, **items):
        self.data = items

    def __getitem__(self, key):
        return self.data[key]

    def __iter__(self):
        return iter(self.data)

    def __len__(self):
        return len(self.data)


@functools.cache
def chosen_method(name):
    return SETTINGS[name].lower()


@functools.cache
def plugins():
    return importlib.metadata.entry_points(group="plait.tests.nothing")


def test_callable():
    def ask(*given):
        return [callable(x) for x in (*given, Bound(1), Scaling(1), ValueError("no"))]

    check(ask, X, Bound(1.0), Scaling(2.0), chosen_method, np.sin)


def test_static_attributes():
    def ask(x, bound):
        names = ("limit", "kind", "__frame__")
        return [inspect.getattr_static(bound, name, None) for name in names], inspect.getattr_static(
            x, "a", 0
        )

    check(ask, X, Bound(1.0))


def test_a_cached_choice_is_compiled_in_and_confirmed(monkeypatch):
    def reduced(x):
        return getattr(np, chosen_method("method"))(x) + len([*plugins()])

    compiled = check(reduced, X)
    monkeypatch.setitem(SETTINGS, "method", "max")
    refused(reduced, X, match="holds another result")
    chosen_method.cache_clear()
    assert compiled(X) == X.max()
    chosen_method.cache_clear()


def test_the_text_of_an_object():
    def limited(x, bound):
        if x.min() < bound.limit:
            raise ValueError(f"below {bound}, {bound!r} and {', '.join([str(Bound(2))])}")
        return x

    with pytest.raises(ValueError, match=r"below a scaling, Bound\(1.0\) and Bound\(2\)"):
        plait.jit(limited, strict=True)(X, Scaling(1.0))


def test_the_mixins_of_a_mapping():
    def total(table):
        return sum(x for _, x in table.items()) * table.get("c", 2), "a" in table, list(table.keys())

    check(total, Table(a=X, b=1.5))


def test_signatures_that_were_kept_or_are_numpys():
    def scaled(x, factor=2.0, *, shift=1.0):
        return x * factor + shift

    kept = inspect.signature(scaled)

    def wrapper(*args, **kwargs):
        given = kept.bind(*args, **kwargs)
        given.apply_defaults()
        return scaled(*given.args, **given.kwargs), "axis" in inspect.signature(np.unique).parameters

    check(wrapper, X, shift=3.0)


def test_a_warning_that_is_an_object():
    def warning(x):
        warnings.warn(RuntimeWarning(f"the largest is {x.max()}"), stacklevel=1)

    with pytest.warns(RuntimeWarning, match="largest is 2.0"):
        plait.jit(warning, strict=True)(X)


def test_shared_memory():
    def ask(x):
        pairs = [(x, x), (x, x[1:]), (x, x[:0]), (x, x.copy()), (np.from_dlpack(x), x)]
        return [(np.may_share_memory(a, b), np.shares_memory(a, b)) for a, b in pairs]

    check(ask, X)
    refused(lambda x, y: np.may_share_memory(x, y), X, X[1:], match="run time")
    refused(lambda x: np.shares_memory(x[::2], x[1::2]), X, match="run time")


def test_making_an_array_read_only():
    def frozen(x, is_written):
        view = (own := x * 2)[1:]
        own.flags.writeable = False
        view[0] = 7
        if is_written:
            own[0] = 1
        return own

    assert not check(frozen, X, False)(X, False).flags.writeable
    check(frozen, X, True, raises=ValueError)
    refused(lambda x: x.setflags(write=False), X, match="flags")


def test_a_bound_of_a_slice_that_may_be_none():
    def doubled(x):
        x[1 if x[0] > 0 else None : -1 if x[1] > 0 else None] *= 2

    compiled = check(doubled, X)
    check(doubled, 0.2 - X, compiled=compiled)


def test_a_short_loop_over_constants_gives_constants():
    def halved(x):
        sizes = [6]
        while sizes[-1] > 1:
            sizes.append(sizes[-1] / 2 if sizes[-1] % 2 == 0 else 1)
        return x.reshape(*[1] * len(sizes), -1), sizes

    check(halved, X)


def test_popping_the_only_item_of_a_set_whose_order_is_unknown(monkeypatch):
    monkeypatch.setattr("plait.capture.python.stored.slots.are_this_pythons", lambda: False)

    def common(labels):
        return {int(x) for x in labels}.pop()

    compiled = check(common, np.full(50, 3))
    with pytest.raises(plait.CompileError, match="several"):
        compiled(np.arange(50))


def test_least_squares_at_any_rank():
    def fit(a, b):
        return scipy.linalg.lstsq(a, b)

    compiled = check(fit, np.vander(X, 2), X**2, rtol=1e-12)
    check(fit, np.ones((4, 2)), X**2, rtol=1e-12, compiled=compiled)


def test_a_library_call_inside_try_is_made_once():
    def solved(a):
        try:
            return scipy.linalg.expm(a)
        except ValueError:
            return a

    assert len([x for x in plait.explain(solved, np.eye(3)).library_calls if "results" in str(x)]) == 1


def test_a_rule_inside_try_and_finally():
    def guarded(x):
        try:
            try:
                return np.median(x) * np.interp(x.flat, X[:1], X[:1]).sum()
            finally:
                pass
        except ValueError:
            return 0.0

    assert list(plait.grad(guarded)(X)) == [1, 0, 0, 1]


class InvalidOption(ValueError):
    pass


def test_a_handler_of_the_users_own_exception_ignores_library_calls():
    def powered(a, count, log):
        try:
            try:
                for _ in range(count):
                    a = scipy.linalg.solve(a, a @ a + 1)
                    if a[0, 0] > 1e3:
                        raise InvalidOption
            finally:
                log[0] += 1
        except InvalidOption:
            return -a
        return a

    compiled = check(powered, np.eye(20), 2, np.zeros(1), rtol=1e-9)
    check(powered, 1e4 * np.eye(20), 2, np.zeros(1), rtol=1e-9, compiled=compiled)
    check(powered, np.zeros((20, 20)), 2, np.zeros(1), raises=np.linalg.LinAlgError, compiled=compiled)


def test_squeezing_what_the_data_have_selected():
    def positions(x):
        return np.where(x.__array__() > 1)[0].squeeze()

    compiled = None
    for x in (X, X - 0.7):
        compiled = check(positions, x, compiled=compiled)


def test_a_shape_that_a_loop_builds_as_a_list():
    def along_each_axis(x):
        total = 0.0
        for axis in range(3):
            total = total + np.reshape(x, [1] * axis + [-1] + [1] * (2 - axis))
        return total

    check(along_each_axis, X)
