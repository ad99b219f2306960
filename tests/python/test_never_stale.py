"""Whatever a compiled function reads may change between calls."""

import builtins
import contextlib
import importlib.util
import io
import linecache
import os
import sys
import types
import warnings

import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, check
from python_programs import MIXED

import plait

CELL = """
import numpy as np
table, rate, steps, mode, options = np.ones(8), 0.5, 2, "add", {"shifts": [1.0]}

class Settings:
    scale = 2.0
    _hidden = 1.0
    def apply(self, x):
        self.seen.append(x[0])
        return x * self.scale + Settings._hidden

settings = Settings()
settings.seen = []

def helper(x, offset=1.0):
    return x + offset

def make(k):
    return lambda x: x * k

closure = make(3.0)

def program(x):
    for _ in range(steps):
        x = x * rate + table if mode == "add" else x - table
    return abs(closure(settings.apply(helper(x)))) + sum(options["shifts"])
"""
CHANGES = [
    "table[0] = 5",
    "table = np.arange(8)",
    "rate = 0.25",
    "rate = 2",
    "steps = 3",
    "mode = 'subtract'",
    "options['shifts'].append(2.0)",
    "options = {'shifts': (4,)}",
    "Settings.scale = 3.0",
    "Settings._hidden = 3.0",
    "settings.scale = 4.0",
    "helper.__defaults__ = (7.0,)",
    "closure.__closure__[0].cell_contents = -1.0",
    "helper = np.negative",
    "Settings.apply = lambda self, x: x * 9",
    "abs = np.square",
]


def run_cell(source, namespace, file=None):
    """As IPython runs a cell, if it is given a file name; otherwise there is no source."""
    if file:
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file or "<stdin>", "exec"), namespace)
    return namespace


@pytest.mark.parametrize("file", ["<ipython-input-1-abc>", None])
def test_every_change_is_seen(file):
    plain, traced = (run_cell(CELL, {"__name__": "__main__"}, file) for _ in range(2))
    compiled = plait.jit(traced["program"], strict=True)
    for change in ["pass", *CHANGES]:
        run_cell(change, plain), run_cell(change, traced)
        assert_same(compiled(MIXED), plain["program"](MIXED), path=change)
        assert traced["settings"].seen == plain["settings"].seen


def test_edited_file_does_not_change_the_function(tmp_path):
    file = tmp_path / "edited.py"
    file.write_text("def f(x):\n    return x + 1\n")
    spec = importlib.util.spec_from_file_location("edited", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    file.write_text("def f(x):\n    return x + 2\n")
    check(module.f, MIXED)


@pytest.mark.parametrize(
    ("body", "cause"),
    [("while True: x = x", "unrolled"), ("return f(x)", "deep"), ("return 1 if x[0] else 2", "plait.cond")],
)
def test_limits_without_source(body, cause):
    with pytest.raises(plait.CompileError, match=cause):
        plait.jit(run_cell(f"def f(x):\n    {body}", {})["f"], strict=True)(MIXED)


def test_patched_libraries_are_seen(monkeypatch):
    def program(x):
        return np.square(x) * np.pi + round(x[1])

    compiled = check(program, MIXED)
    with monkeypatch.context() as patch:
        patch.setattr(np, "pi", 3.0)
        check(program, MIXED, compiled=compiled)
        patch.setattr(builtins, "round", lambda x, *digits: x)
        check(program, MIXED, compiled=compiled)


def test_environment_and_streams_are_not_frozen(monkeypatch):
    scale = plait.jit(lambda x: x * float(os.environ["PLAIT_TEST_SCALE"]))
    report = plait.jit(lambda x: print(x[0], file=sys.stdout), strict=True)
    for text in ("2", "3"):
        monkeypatch.setenv("PLAIT_TEST_SCALE", text)
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()) as stream:
            assert_same(scale(MIXED), MIXED * float(text))
            report(MIXED)
        assert stream.getvalue() == "0.5\n"


def test_bound_method_of_a_list_runs_on_every_call():
    seen = []
    note = seen.append
    compiled = plait.jit(lambda x: note(x[0]), strict=True)
    for k in range(4):
        compiled(MIXED + k)
    assert seen == [0.5, 1.5, 2.5, 3.5]


def test_arguments_that_are_or_stop_being_one_object():
    def program(a, b, p, q):
        a += b
        b *= 2
        return a is b, p is q

    x, y, p, q, compiled = MIXED, MIXED + 1, [1.0], [1.0], None
    for args in [(x, y, p, q), (x, y, p, p), (x, x, p, q), (x, x[::-1], p, p), (x, y, p, q)]:
        compiled = check(program, *args, compiled=compiled)


@pytest.mark.parametrize(
    "odd", [np.ma.masked_less(MIXED, 0), MIXED[:4].reshape(2, 2).view(np.matrix), pd.Series(MIXED)], ids=type
)
@pytest.mark.parametrize(
    "use",
    [
        lambda x: x * x,
        np.sum,
        lambda x: x.mean(),
        lambda x: np.array([x]),
        lambda x: sorted(x)[:0],
        lambda x: np.sort(x),
    ],
)
def test_subclasses_are_not_plain_arrays(odd, use):
    holder = types.SimpleNamespace(items=[np.asarray(odd)])
    compiled = plait.jit(lambda: use(holder.items[0]))
    with warnings.catch_warnings(action="ignore"):
        with contextlib.suppress(ValueError):
            compiled()
        holder.items[0] = odd
        before = compiled.cache_info().fallbacks
        with contextlib.suppress(ValueError):
            assert repr(compiled()) == repr(use(odd))
    assert compiled.cache_info().fallbacks == before + 1


def test_fallback_runs_whole_and_warns_once(capsys):
    def program(x, log):
        x += 1
        log.append(1)
        print("once")
        return os.getpid()

    x, log, compiled = np.zeros(2), [], plait.jit(program)
    with pytest.warns(plait.FallbackWarning, match=r"(?s)test_never_stale.py:\d+.*getpid.*Fix") as caught:
        for _ in range(3):
            compiled(x, log)
    assert (len(caught), x[0], log, capsys.readouterr().out) == (1, 3, [1] * 3, "once\n" * 3)
    with pytest.raises(plait.CompileError):
        plait.jit(program, strict=True)(x, log)
    assert (x[0], len(log)) == (3, 3)


ORDERS = {
    "up": list(range(20)),
    "down": list(range(20, 0, -1)),
    "shuffled": [5, 20, 1, 3, 0, 14, 2, 9, 8, 7, 30, 4, 6, 11, 12, 13, 15, 16, 17, 18],
}
CALLS = {
    "equal sizes": lambda n: (np.ones(n), np.ones((n, 3)), n, n / 7),
    "strided": lambda n: (np.ones(2 * n)[::2], np.ones((3, n)).T, 2, 0.5),
    "unrelated sizes": lambda n: (np.ones(n), np.ones((n * 7 % 20, 3)), n * 3 % 19, 0.5),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("call", CALLS)
def test_twenty_sizes_cost_three_compiles(order, call):
    def program(x, y, n, rate):
        return x * rate, y + n

    compiled = None
    for n in ORDERS[order]:
        compiled = check(program, *CALLS[call](n), compiled=compiled)
    assert compiled.cache_info().compiles <= 3, compiled.recompiles
