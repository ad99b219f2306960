"""Python runs what cannot be compiled, and only that."""

import contextlib
import io
import itertools
import os
import sys
import traceback
import warnings
import weakref

import numpy as np
import pytest
from oracle import check
from scipy import integrate, optimize

import plait
from plait.capture.core.budget import Budget
from plait.dispatch.frames import running, savings

X = np.linspace(0.1, 1, 12)
SEEN = []


def show(*values):
    """It stands for a plot: no compiler could follow it."""
    os.getpid()
    SEEN.append([np.array(x) for x in values])


def partly(function, *args, compiled=None, **options):
    """Requires NumPy's outcome, and the same calls of `show`. Gives the function and the warnings' texts."""
    compiled, seen, said = compiled or plait.jit(function), [], []

    def noting(run):
        def call(*args):
            SEEN.clear()
            with warnings.catch_warnings(record=True, action="always") as new:
                try:
                    return run(*args), list(SEEN)
                finally:
                    seen.append(len(SEEN))
                    said.extend(new)

        return call

    check(noting(function), *args, compiled=noting(compiled), **{"rtol": 1e-13} | options)
    assert len(set(seen[:2])) == 1
    return compiled, [str(x.message) for x in said if x.category is plait.FallbackWarning]


@pytest.fixture(autouse=True)
def small_pieces_repay(monkeypatch):
    monkeypatch.setattr(savings, "repays", lambda *_: True)


def entries(compiled):
    """How often compiled code has been entered."""
    selectors = [x for python in compiled._pythons.values() for x in python.selectors]
    return sum(int(repr(x._hits)[6:-1]) + len(x.recompiles) for x in selectors)


def test_the_statements_around_an_awkward_one_are_compiled_and_one_warning_names_them_all():
    def main(x, steps):
        y = np.sin(x) * 2
        os.getpid()
        for _ in range(steps):
            y += np.roll(y, 1) / 3
        os.getcwd()
        return y.sum() + x

    x = np.linspace(0, 1, 20_000)
    compiled, (warning,) = partly(main, x, 50)
    assert "os.getpid()" in warning and "os.getcwd()" in warning and entries(compiled) == 3
    assert partly(main, x, 50, compiled=compiled)[1] == [] and compiled.cache_info()[1::2] == (3, 2)
    with pytest.raises(plait.CompileError, match="getpid"):
        plait.jit(main, strict=True)(X, 5)


ITERABLES = {
    "range": lambda n, x: range(3, 3 * n, 3),
    "array": lambda n, x: np.arange(n),
    "list": lambda n, x: [float(k) for k in range(n)],
}


@pytest.mark.parametrize("kind", ITERABLES)
def test_a_loop_stays_native_between_the_iterations_that_need_python(kind):
    def simulate(items, u):
        total = 0.0
        for step, item in enumerate(items):
            u = u * 0.999 + item / 1e4
            if step % 250 == 7:
                half = u / 2
                show(step, half)
                total -= half[0]
            total += u[0]
        return total, u, step

    compiled, _ = partly(simulate, ITERABLES[kind](1000, X), X)
    assert entries(compiled) < 20


def test_nested_loops_are_entered_where_they_were_left():
    def search(a, limit):
        found, laps = [], 0
        while laps < 3:
            laps += 1
            for i, (p, q) in enumerate(zip(a, a[::-1] * laps)):
                for j in range(i):
                    if p * j > limit:
                        show(i, j)
                        if j % 2:
                            continue
                        found.append(q)
                        break
                    elif j == 9:
                        show(q)
                        a[j] *= 0.9
                    limit += 0.01
                if laps == 3 and i == 10:
                    os.getpid()
                    return found, limit
        return None

    compiled, _ = partly(search, X, 4.0)
    for limit in (0.5, 100.0):
        partly(search, X, limit, compiled=compiled)


def test_a_path_that_never_runs_costs_nothing():
    def relax(u, steps):
        for step in range(steps):
            u[1:] = (u[1:] + u[:-1]) / 2
            if u[0] > 5:
                breakpoint()
                show(step)
        return u

    compiled, _ = partly(relax, X, 1000)
    assert entries(compiled) == 1


def test_python_drives_a_loop_over_what_only_it_can_iterate():
    class Progress:
        def __init__(self, count):
            self.left = count

        def __iter__(self):
            return self

        def __next__(self):
            self.left -= 1 + 0 * os.getpid()
            if self.left < 0:
                raise StopIteration
            return self.left

    def train(w):
        for epoch in Progress(20):
            w = w - 0.01 * np.tanh(w * epoch)
            if w.sum() < 0.01:
                break
        else:
            w = -w
        return w, epoch

    compiled, _ = partly(train, X)
    partly(train, X * 1e3, compiled=compiled)
    assert 20 < entries(compiled) <= 42 and compiled.cache_info().compiles <= 4


def test_a_callee_with_an_awkward_line_is_itself_taken_apart():
    class Solver:
        def __init__(self, u):
            self.u, self.__steps = u.copy(), 0

        def __call__(self, count):
            for _ in range(count):
                self.u[1:] += self.u[:-1] / 50
                self.__steps += 1
            show(self.__steps)
            return self.u.max()

    class Logged(Solver):
        def __call__(self, count):
            os.getpid()
            return super().__call__(count) * np.sqrt(self.u)

    def main(u):
        solver = Logged(u)
        return [solver(100), solver(200)], solver.u

    compiled, (warning,) = partly(main, X)
    assert warning.count("Fix:") == 2 and entries(compiled) >= 4


def test_variables_that_may_be_unbound():
    def late(x, flag):
        if x.sum() > flag:
            y = x * 2
        for k in range(flag):  # noqa: B007
            x = x + 1
        os.getpid()
        z = y + k
        del y
        return z * x

    compiled, _ = partly(late, X, 3)
    for flag in (0, 50):
        partly(late, X, flag, raises=UnboundLocalError, compiled=compiled)


def test_inner_functions_see_the_variables_that_pieces_set():
    def main(x):
        scale = x * 1

        def scaled(v):
            nonlocal calls
            calls += 1
            return v * scale

        calls = 0
        os.getpid()
        for _ in range(5):
            scale = scale + 1
            x = scaled(x) / 3
        lazy = (v * scale for v in x)
        os.getpid()
        scale = scale * 2
        return x, calls, list(lazy), scaled.__qualname__

    partly(main, X)


COUNT = 0


def test_globals_and_closures():
    def make(offset):
        def main(x):
            global COUNT
            nonlocal offset
            COUNT = 0
            os.getpid()
            for v in x:
                COUNT += v > 0.5
            kept, offset = offset, offset * 1
            return x + kept + COUNT

        return main

    def both(x):
        os.getpid()
        return make(1.0)(x), make(x)(x)

    partly(both, X)


class Ignoring(contextlib.suppress):
    """Only Python can run it."""


def test_handlers_and_managers_see_what_a_piece_had_set_when_it_raised():
    def careful(x, index):
        total, last = 0.0, None
        with Ignoring(IndexError):
            for k in index:
                total += x[k]
        try:
            os.getpid()
            for k in index:
                last = x[k] * 2
        except IndexError as error:
            show(last, isinstance(error, IndexError))
        finally:
            total *= k
        return total, last

    compiled, _ = partly(careful, X, np.array([1, 2, 3]))
    partly(careful, X, np.array([1, 2, 50, 3]), compiled=compiled)
    assert entries(compiled) >= 4


def test_a_traceback_shows_the_users_line():
    def failing(x):
        y = x * 2
        os.stat("no such file")
        return y

    with pytest.raises(FileNotFoundError) as caught, pytest.warns(plait.FallbackWarning):
        plait.jit(failing)(X)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.name, last.line) == ("failing", 'os.stat("no such file")')


def test_views_and_identities_pass_between_pieces():
    def aliases(x):
        a = x * 2
        b, c, holder = a[::2], a, {"a": a}
        os.getpid()
        b += 1
        show(a)
        c[0] = x.sum()
        os.getpid()
        return holder["a"] is a, b, np.shares_memory(a, b)

    partly(aliases, X)


def test_an_object_lives_as_long_as_its_variable():
    def main(x):
        stream = io.BytesIO()
        watch = weakref.ref(stream)
        y = np.sin(x) + 1
        os.getpid()
        was_alive, stream = watch() is not None, y * 2
        stream = y * 3
        os.getpid()
        return was_alive, watch() is None

    partly(main, X)


def test_code_that_finds_variables_by_name():
    def main(x):
        hidden = x * 2
        hidden = hidden + 1
        return eval("hidden + x")

    def listing(x):
        y = x * 2
        return sorted(locals())

    partly(main, X)
    partly(listing, X)


def test_an_int_that_outgrows_64_bits_in_a_piece(capsys):
    def main(n):
        os.getpid()
        total = 1
        for k in range(1, n):
            if k == 2:
                print("started")
            total *= k
        return total

    with pytest.warns(plait.FallbackWarning):
        assert plait.jit(main)(40) == main(40)
    assert capsys.readouterr().out == "started\n" * 2


def test_scalar_work_between_python_statements_is_not_worth_entering():
    def main(n):
        total = 0.0
        for k in range(n):
            total += k * 0.5
            os.getpid()
        return total

    compiled, _ = partly(main, 500)
    assert entries(compiled) == 0


def test_a_piece_whose_inputs_keep_changing_is_given_up():
    def main(x):
        for k in range(40):
            name = os.fspath(f"mode{k}")
            x = x * len(name)
        return x

    assert partly(main, X)[0].cache_info().compiles <= 13


def test_many_awkward_lines_do_not_nest(tmp_path, monkeypatch):
    lines = "".join("    os.getpid()\n" for _ in range(300))
    (tmp_path / "plots.py").write_text(f"import os\ndef main(x):\n{lines}    return x * 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "lists 288 more" in partly(__import__("plots").main, X)[1][0]


def test_explain_lists_pythons_statements_without_running_any(tmp_path):
    def main(x, path):
        y = np.cumsum(x * 2)
        with open(path, "w") as file:
            for k in range(3):
                file.write(str(k))
        process = os.getpid()
        z = y + process
        for _ in iter(os.getcwd, None):
            y = np.tanh(y)
            break
        return y, z

    explanation = plait.explain(main, X, str(tmp_path / "never"))
    lines = [x.lines[0].text.split("(")[0] for x in explanation.interpreted]
    assert lines == ["with open", "process = os.getpid", "for _ in iter"] and not list(tmp_path.iterdir())
    assert "Python runs 3 statements" in str(explanation) and "tanh" in explanation.kernels[-1].description
    with pytest.raises(plait.CompileError):
        plait.explain(plait.jit(main, strict=True), X, "never")


def test_a_recursion_that_python_runs_goes_as_deep():
    def depth(n):
        for _ in range(1):
            os.getpid()
        return n and 1 + depth(n - 1)

    with pytest.warns(plait.FallbackWarning):
        assert plait.jit(depth)(600) == 600


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_solver_calls_compiled_callbacks():
    def model(t, height, rate):
        return height * np.exp(-rate * t)

    def reaches_zero(t, y):
        return (y * y).sum() - 0.25

    reaches_zero.terminal = True

    def main(t):
        best, _ = optimize.leastsq(lambda p: model(t, *p) - 2 * np.exp(-t / 2), [1.0, 1.0])
        return best, integrate.solve_ivp(lambda t, y: -best[1] * y, (0, 9), t[-1:], events=reaches_zero).t[-1]

    compiled, t = plait.jit(main), np.linspace(0, 3, 20_000)
    for ours, theirs in zip(compiled(t), main(t)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7)
    assert entries(compiled) > 5


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_refusal_that_unrolling_cannot_mend_unrolls_nothing(monkeypatch):
    def main(x):
        rows = []
        for k in range(300):
            rows.append(np.sin(x + k).sum())
        return os.path.join("a", str(len(rows)))

    followed = itertools.count()
    monkeypatch.setattr(Budget, "spend_expression", lambda _: next(followed))
    assert plait.jit(main)(np.ones(3)) == main(np.ones(3))
    assert next(followed) < 300
    with pytest.raises(plait.CompileError, match=r"`os\.path\.join` is neither"):
        plait.jit(main, strict=True)(np.ones(3))


def test_python_runs_a_loop_that_would_take_long_to_unroll():
    def main(x, names):
        for name in names:
            x = np.sin(x) * 0.1 * (name[0] == "1") + np.cos(x) / 2
        return x

    arguments = np.ones(3), ("1", "2") * 1500
    with pytest.warns(plait.FallbackWarning, match="unrolling this loop's 3000 iterations"):
        np.testing.assert_allclose(plait.jit(main)(*arguments), main(*arguments))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_pieces_are_compiled_only_at_sizes_that_repay_it(monkeypatch):
    monkeypatch.undo()

    def checked(x):
        os.getpid()
        return x + 1

    def main(x):
        os.getpid()
        return checked(x) * 2

    compiled, small, large = plait.jit(main), np.ones(3), np.ones(10**5)
    for x, expected in ((small, 0), (small, 0), (large, 1), (small, 1)):
        assert (compiled(x) == 4).all() and min(entries(compiled), 1) == expected


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_call_that_becomes_many_operations_counts_once(monkeypatch):
    monkeypatch.undo()

    def main(x, order):
        os.getpid()
        x[order] = x[3]
        x[0], x[1], x[2] = 1.0, 2.0, 3.0
        os.getpid()

    (compiled := plait.jit(main))(np.ones(8), np.arange(8))
    assert entries(compiled) == 0


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_piece_that_was_too_small_is_asked_seldom_but_is_asked_again(monkeypatch):
    monkeypatch.undo()

    def main(arrays):
        for x in arrays:
            x *= 2
            os.getpid()

    asked, dispatch = [], running._Compiled.dispatch
    monkeypatch.setattr(running._Compiled, "dispatch", lambda *args: asked.append(0) or dispatch(*args))
    small, large = np.zeros(3), np.zeros(10**4)
    (compiled := plait.jit(main))(iter([small] * 1000 + [large] * 100))
    assert 100 - 64 <= entries(compiled) <= 100 and len(asked) < 150


def test_only_the_modules_that_are_looked_up_are_guarded(monkeypatch):
    def scaled(x):
        return x * (2 if "plait_tests_absent" in sys.modules else sys.modules.get("numpy").pi)

    compiled = plait.jit(scaled, strict=True)
    assert compiled(1.0) == np.pi
    monkeypatch.setitem(sys.modules, "plait_tests_other", os)
    assert compiled(1.0) == np.pi and compiled.cache_info().compiles == 1
    monkeypatch.setitem(sys.modules, "plait_tests_absent", os)
    assert compiled(1.0) == 2


def _writes_an_item(x):
    rows = [x[:2] * i for i in range(int(x[0] * 3) + 3)]
    best = rows[1]
    show()
    best += 1
    return np.array(rows)


def _writes_a_list_that_was_copied(x):
    rows = [x[:2] * i for i in range(int(x[0] * 3) + 3)]
    old = rows[:]
    for row in rows:
        row[0] += 1
    return np.array(old)


def _writes_the_last_state(x):
    u, history = x * 2, []
    while u[0] < 9:
        u = u * 1.5
        history.append(u)
    show()
    u /= u.sum()
    return np.array(history)


def _writes_the_source_of_an_item(x):
    totals = {}
    for value in x:
        totals[int(value * 3)] = x[:2] * value
    first = totals[0]
    show()
    totals[0] += 1
    return first


def _changes_the_last_record(x):
    records = []
    for value in x:
        record = {"value": value}
        records.append(record)
    show()
    record["value"] = 5.0
    return records


def _extends_the_last_row(x):
    rows = []
    for value in x:
        row = [value, 1.0]
        rows.append(row)
    show()
    rows[-1].append(5.0)
    return row


def _changes_a_selection(x):
    x, rows, chosen = x * 2, [], []
    for value in x:
        rows.append(row := [value])
        if value > 0.5:
            chosen.append(row)
    show()
    for row in chosen:
        row[0] *= 2
    return rows


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize(
    "function",
    [
        _writes_an_item,
        _writes_a_list_that_was_copied,
        _writes_the_last_state,
        _writes_the_source_of_an_item,
        _changes_the_last_record,
        _extends_the_last_row,
        _changes_a_selection,
    ],
)
def test_a_later_write_reaches_the_containers_that_hold_its_target(function):
    check(function, X, rtol=1e-14, compiled=plait.jit(function))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_function_that_python_calls_writes_the_array_that_a_list_holds():
    def halve(u):
        os.getpid()
        u /= 2

    def main(u):
        history = []
        while u[0] < 9:
            u = u * 1.5
            history.append(u)
        halve(u)
        return np.array(history)

    np.testing.assert_array_equal(plait.jit(main)(np.ones(3)), main(np.ones(3)))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_variable_that_only_an_update_inside_try_reads_reaches_the_frame():
    def main(x):
        y = x[1:]
        for k in range(len(y)):
            y[k] *= 2
        os.getpid()
        try:
            y -= 1
        except AssertionError:
            os.getpid()

    plait.jit(main)(x := np.ones(100))
    np.testing.assert_array_equal(x, np.ones(100))


def test_an_early_exit_does_not_build_what_only_a_later_one_gives():
    def program(x):
        u, v, big = x * 2, x, 1
        h, g, pairs, d = [], [], [], {}
        r, q, boxes, others = 1, [1], [], []
        e = x[1]
        if e > 0.5:
            q = [e]
        else:
            os.getpid()
        if e < 0.75:
            os.getpid()
        return v, others, u, boxes, r, pairs, q, g, d, h, big

    partly(program, [0.8, 0.2, 0.6, 0.4])
