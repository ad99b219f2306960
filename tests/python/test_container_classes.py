"""Subclasses of dict and list that add methods, or attribute access."""

import copy

import numpy as np
import pytest
from oracle import check

import plait

X = np.array([0.5, -1.0, 2.0])


class Bunch(dict):
    def __init__(self, **items):
        super().__init__(items)

    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __setattr__(self, name, value):
        self[name] = value


class Dotted(dict):
    __getattr__ = dict.get
    __setattr__ = dict.__setitem__


class OwnNamespace(dict):
    def __init__(self, *args, **kwargs):
        dict.__init__(self, *args, **kwargs)
        self.__dict__ = self


class Track(list):
    def __init__(self, items=(), unit=1.0):
        super().__init__(items)
        self.unit = unit

    def mean(self):
        return sum(self) / len(self) * self.unit


class Doubling(dict):
    def __getitem__(self, key):
        return 2 * super().__getitem__(key)

    def __setitem__(self, key, value):
        super().__setitem__(key, value + 1)


class Hiding(dict):
    def __iter__(self):
        return iter(())


DICTS = (Bunch, Dotted, OwnNamespace)


def line(x, slope=1.0, offset=0.0):
    return slope * x + offset


@pytest.mark.parametrize("cls", DICTS)
def test_settings_of_the_callers(cls):
    def step(settings, x):
        for value in x:
            settings.offset += settings.slope * value
        settings["count"] = len(settings)
        del settings["spare"]
        questions = isinstance(settings, dict), "slope" in settings, getattr(settings, "other", None)
        return settings, questions, {**settings}, dict(settings) == settings.copy(), sorted(settings)

    compiled = plait.jit(step, strict=True)
    for slope in (2.0, 3.0):
        ours, theirs = (cls(slope=slope, offset=1.0, spare=None) for _ in range(2))
        (same, *got), (_, *expected) = compiled(ours, X), step(theirs, X)
        assert same is ours and got == expected and [*ours.items()] == [*theirs.items()]
    assert compiled.cache_info().compiles == 1


@pytest.mark.parametrize("cls", DICTS)
def test_a_result_that_is_made_inside(cls):
    def fit(x):
        found = cls(slope=x.max())
        found.offset = x[0] if x[1] > 0 else x[2]
        found.y = line(x, **found)
        return found

    got = plait.jit(fit, strict=True)(X)
    assert type(got) is cls and [*got] == ["slope", "offset", "y"] and got.y is got["y"]
    np.testing.assert_array_equal(got.y, fit(X).y)


@pytest.mark.parametrize("cls", DICTS)
def test_a_gradient_has_the_class(cls):
    slopes = plait.grad(lambda p: line(X, p.slope, p["offset"]).sum())(cls(slope=2.0, offset=1.0))
    assert type(slopes) is cls and (slopes.slope, slopes.offset) == (X.sum(), 3.0)


def test_a_list_with_methods():
    def summary(x):
        kept = Track(unit=2.0)
        for value in x:
            if value > 0:
                kept.append(value)
        kept += [4.0]
        return kept.mean(), np.array(kept), kept[-1], [1.0] + kept, [*reversed(kept)], bool(kept), kept

    *got, kept = plait.jit(summary, strict=True)(X)
    np.testing.assert_equal(got, summary(X)[:-1])
    assert type(kept) is Track and kept == [0.5, 2.0, 4.0] and vars(kept) == {"unit": 2.0}
    np.testing.assert_allclose(plait.grad(lambda x: summary(x)[0])(X), [2 / 3, 0, 2 / 3])


def test_the_callers_list_grows():
    def record(track, x):
        track.append(x * track.unit)
        return track

    compiled, track = plait.jit(record, strict=True), Track([1.0], 2.0)
    assert all(compiled(track, float(k)) is track for k in range(5))
    assert track == [1, 0, 2, 4, 6, 8]
    assert compiled.cache_info().compiles == 2
    check(lambda: Track([1, 2]) == [1, 2] and Track([1]) < Track([2]) and vars(Track()) == {"unit": 1.0})


def test_a_dicts_own_subscripts_run_once():
    def stepped(items, x):
        items["a"] += x[0]
        items["b"] = items.get("a")
        return {**items}, Doubling(c=1)["c"]

    ours, theirs = Doubling(a=1.0), Doubling(a=1.0)
    assert plait.jit(stepped, strict=True)(ours, X) == stepped(theirs, X) and ours == theirs


def test_what_python_itself_would_call_is_refused():
    for function in (lambda: dict(Hiding(a=1)), lambda: copy.copy(Track())):
        with pytest.raises(plait.CompileError):
            plait.jit(function, strict=True)()

    class Late(dict):
        pass

    compiled = plait.jit(lambda items: [*items])
    assert compiled(Late(a=1)) == ["a"]
    Late.__iter__ = lambda self: iter("b")
    with pytest.warns(plait.FallbackWarning):
        assert compiled(Late(a=1)) == ["b"]
