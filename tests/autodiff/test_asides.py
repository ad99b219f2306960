"""Under a transformation, Python runs what cannot be compiled, unless a derivative needs it."""

import io
import os
import pickle
import warnings

import numpy as np
import pytest

import plait

X = np.linspace(0.1, 1, 6)
EVENTS = []


def plot(*values):
    EVENTS.append(pickle.loads(pickle.dumps([np.round(x * 1.0, 9).tolist() for x in values])))


INSTALLED = """
import contextlib


class Progress:
    def __init__(self, items, change=0):
        self.items, self.change, self.process = items, change, os.getpid()

    def __iter__(self):
        for item in self.items:
            EVENTS.append("step")
            yield item + self.change
        EVENTS.append("done")


@contextlib.contextmanager
def timer(name):
    EVENTS.append(name)
    try:
        yield [os.getpid()]
    except Exception:
        EVENTS.append("failed")
        raise
    EVENTS.append("closed")


def store(array):
    if os.getpid() and not array.flags.writeable:
        raise RuntimeError("the variable is not writeable")
"""
exec(compile(INSTALLED, "site-packages/bars.py", "exec"), bars := globals().copy())
Progress, timer, store = bars["Progress"], bars["timer"], bars["store"]


def differentiated(function, x=X):
    """Requires the slopes of finite differences, and the effects of one plain call. Gives the warning."""
    EVENTS.clear()
    function(x)
    expected, gradient = list(EVENTS), plait.grad(function)
    with pytest.warns(plait.FallbackWarning) as said:
        gradient(x)
    EVENTS.clear()
    slopes = gradient(x)
    assert EVENTS == expected and len(said) == 1  # noqa: SIM300
    differences = [(function(x + step) - function(x - step)) / 2e-6 for step in np.eye(len(x)) * 1e-6]
    np.testing.assert_allclose(slopes, differences, rtol=1e-6)
    return str(said[0].message)


def test_a_plot_in_a_time_loop():
    def simulate(u):
        start = os.getpid()
        for step in range(30):
            u = u + 0.1 * np.roll(u, 1) * (1 - u)
            if step % 10 == 0:
                plot(step, u)
        plot(start > 0)
        return np.sum(u**2)

    warning = differentiated(simulate)
    assert "start = os.getpid()" in warning and "pickle" in warning
    assert len(plait.explain(plait.grad(simulate), X).interpreted) == 2
    with pytest.raises(plait.CompileError, match="getpid"):
        plait.grad(plait.jit(simulate, strict=True))(X)


def test_progress_bars_managers_and_tests():
    def train(w):
        bar = Progress(range(4))
        with timer("all") as started:
            for epoch in bar:
                for k, row in enumerate(Progress(X)):
                    w = w * (1 + row * epoch / 50) + k / 100
                if os.path.exists("no such file") or not started:
                    break
            while os.getpid() and w[0] < 3:
                w = w * 1.5
            return w.prod()

    differentiated(train)


def test_a_variable_that_holds_a_number_can_be_set():
    def scaled(x):
        rate = 0.0
        rate = 0.5 * os.path.isdir(os.sep)
        return np.sum(x**2) * rate

    differentiated(scaled)


def test_other_transformations():
    def noisy(x):
        plot(len(x))
        return np.sum(x**3)

    with warnings.catch_warnings(action="ignore", category=plait.FallbackWarning):
        np.testing.assert_allclose(plait.hessian(noisy)(X), np.diag(6 * X))
        np.testing.assert_allclose(plait.jvp(noisy, (X,), (X,))[1], 3 * np.sum(X**3))
        np.testing.assert_allclose(plait.vjp(noisy, X)[1](1.0)[0], 3 * X**2)
        np.testing.assert_allclose(plait.vmap(noisy)(np.stack([X, -X])), [np.sum(X**3), -np.sum(X**3)])


def test_a_manager_hears_of_an_exception():
    def failing(x, k):
        with timer("start"):
            return x[k] * 2

    EVENTS.clear()
    with pytest.raises(IndexError), warnings.catch_warnings(action="ignore"):
        plait.grad(failing)(X, np.array([9])[0])
    assert EVENTS == ["start", "failed"]


class Settings:
    rate = 1.0
    table = np.ones(3)
    large = np.ones(50_000)


STASH = {}


def through_the_result(x):
    y = x * 2
    y = eval("np").frombuffer(y.tobytes()) if os.getpid() else y
    return y.sum()


def through_a_new_variable(x):
    y = os.getpid() * x
    return y.sum()


def through_an_earlier_statement(x):
    total = 0.0
    keep = STASH.setdefault
    keep(os.getpid(), x.sum())
    total = float(STASH.pop(os.getpid()))
    return total + x[0]


def changing(change):
    def function(x):
        own, items = x * 2, [1.0]
        before = Settings.rate + Settings.table[0] + Settings.large[0]
        change(own, items, os.getpid())
        return own.sum() * items[0] * (before + Settings.rate + Settings.table[0] + Settings.large[0])

    return function


def other_items(x):
    for k in Progress(range(3), change=1):
        x = x * k
    return x.sum()


def writing_the_same_values(x):
    Settings.table[:] = pickle.loads(pickle.dumps(x[:3] / X[:3]))
    return Settings.table.sum()


def writing_through_a_holder(x):
    scale = np.ones(6)
    holder = memoryview(scale)
    holder[0] = 3.0
    return scale @ x


def reading_an_old_copy(x):
    items, count = [1.0], 0
    holder = Progress(items)
    items.append(2.0)
    count = len(holder.items)
    return count * x.sum()


def changing_a_librarys_object(x):
    polynomial = np.poly1d([1.0, 1.0])
    np.copyto(polynomial.coeffs, pickle.loads(pickle.dumps(x[:2])))
    return polynomial(2.0) + x[0]


STREAM = io.StringIO("0")


def through_the_callers_object(x):
    os.getpid(), STREAM.seek(0), STREAM.write(f"{x[0]:f}")
    return float(STREAM.getvalue()) + x[1]


LOUD = {
    "callers object": through_the_callers_object,
    "object": changing_a_librarys_object,
    "same values": writing_the_same_values,
    "holder": writing_through_a_holder,
    "old copy": reading_an_old_copy,
    "result": through_the_result,
    "new variable": through_a_new_variable,
    "earlier statement": through_an_earlier_statement,
    "own array": changing(lambda own, items, _: own.fill(0)),
    "own list": changing(lambda own, items, _: items.insert(0, 2.0)),
    "attribute": changing(lambda *_: setattr(Settings, "rate", Settings.rate + 1)),
    "callers array": changing(lambda *_: Settings.table.fill(Settings.table[0] + 1)),
    "large array": changing(lambda *_: Settings.large.fill(2)),
    "items": other_items,
}


@pytest.mark.parametrize("name", LOUD)
def test_what_would_change_the_answer_is_an_error(name):
    with pytest.raises(plait.CompileError) as caught, warnings.catch_warnings(action="ignore"):
        plait.grad(LOUD[name])(X)
    assert caught.value.location.chain()[0].file == __file__ and Settings.large.flags.writeable


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_write_to_a_kept_copy_of_a_container_is_loud():
    def loss(x, writes):
        weights = [1.0]
        kept = (weights, os.getpid())
        if writes:
            kept[0].append(os.getpid())
        return x * len(weights)

    assert plait.grad(loss)(1.0, False) == 1.0
    with pytest.raises(plait.CompileError, match="keeps a copy of a container"):
        plait.grad(loss)(1.0, True)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_the_bound_of_a_range_is_not_taken_for_a_progress_bar():
    def carrying(p):
        q = np.poly1d([1.0])
        for i in range(int(p)):
            q = q * np.poly1d([1.0, i])
        return q(2.0) * p

    def bar(items):
        os.getpid()
        return iter(items)

    def counting(p):
        total = 0.0
        for i in bar(range(int(np.ceil(p)))):
            total += p * i
        return total

    assert plait.grad(counting)(3.2) == 6.0
    with pytest.raises(plait.CompileError, match="a Python object made in a loop"):
        plait.grad(carrying)(3.2)


def test_a_loop_and_its_body_on_one_line():
    def with_a_bar(x):
        total = 0.0
        for k in Progress(range(3)): total = total + np.sum(x**k)  # fmt: skip  # noqa: E701
        return total

    def with_a_bar_and_a_plot(x):
        for k in Progress(range(2)): plot(k, x)  # fmt: skip  # noqa: E701
        return np.sum(x**2)

    differentiated(with_a_bar)
    differentiated(with_a_bar_and_a_plot)


def test_a_write_that_a_library_itself_finds_forbidden():
    def storing(x, kept):
        store(kept)
        return np.sum(x * kept)

    with pytest.warns(plait.FallbackWarning), pytest.raises(plait.CompileError, match="writes one of"):
        plait.grad(storing)(X, X.copy())


def test_resizing_counts_as_a_write():
    def grown(x):
        padded = x.copy()
        padded.resize(len(x) + 1)
        return np.sum(padded**2)

    with warnings.catch_warnings(action="ignore"), pytest.raises(plait.CompileError):
        plait.grad(grown)(X)
