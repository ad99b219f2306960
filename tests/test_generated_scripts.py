"""A seeded sample of `tests/fuzz.py --python`, and of the other scripts, and proof that the judge works."""

import contextlib
import copy
import io
import os
import textwrap
import time

import numpy as np
import pytest
from generated.aliases import aliasing_script
from generated.call_scripts import call_script
from generated.frames import framed_script
from generated.handlers import handler_script
from generated.python_scripts import python_script
from generated.scripts import Script, judge_script, shrink_script
from generated.worker import Lost, Worker

import plait


@pytest.mark.parametrize(
    ("write", "seeds", "least_compiled"),
    [
        (python_script, range(100), 0.6),
        (call_script, range(70), 0.85),
        (aliasing_script, [*range(12), 15, 650, 765, 776, 3015], 0.6),
        (handler_script, range(30), 0.8),
        (framed_script, [*range(100), 408, 725, 1093], 0),
    ],
)
def test_scripts_agree_with_python_and_most_compile(write, seeds, least_compiled):
    verdicts = {seed: judge_script(write(seed)) for seed in seeds}
    assert {seed: verdict.fault for seed, verdict in verdicts.items() if verdict.fault} == {}
    assert sum(not verdict.refusal for verdict in verdicts.values()) >= least_compiled * len(seeds)


@pytest.mark.parametrize("write", [python_script, call_script])
def test_a_seed_always_gives_the_same_script(write):
    assert write(7) == write(7) != write(8)


SCRIPT = Script(
    0,
    textwrap.dedent("""
    class Tally:
        count = 0
    def program(x, items):
        print("called")
        Tally.count += 1
        items.append(np.random.rand())
        return 1 // (len(items) - 2), x[1:]
    items = []
    call(program, np.zeros(3), items)
    call(program, np.zeros(3), items)
    x = np.zeros(3)
    call(program, x, items)
    """),
)


def silenced(function, x, items):
    with contextlib.redirect_stdout(io.StringIO()):
        return function(x, items)


def forgiving(function, x, items):
    with contextlib.suppress(ZeroDivisionError):
        return function(x, items)


def rounded(function, x, items):
    number, view = function(x, items)
    return float(number), view


def drawing(function, x, items):
    return (function(x, items), np.random.rand())[0]


def forgetful(function, x, items):
    result = function(x, items)
    function.__globals__["Tally"].count = 0
    return result


@pytest.mark.parametrize(
    ("miscompiled", "complaint"),
    [
        (silenced, "printed"),
        (forgiving, "ZeroDivisionError"),
        (rounded, "'float', not 'int'"),
        (drawing, "np.random"),
        (forgetful, "Tally.count"),
        (lambda function, x, items: function(x, list(items)), "items"),
        (lambda function, x, items: copy.deepcopy(function(x, items)), "shares"),
    ],
)
def test_judge_sees_a_fault(monkeypatch, miscompiled, complaint):
    monkeypatch.setattr(plait, "jit", lambda function, strict: lambda *args: miscompiled(function, *args))
    assert complaint in judge_script(SCRIPT).fault


def test_refusal_is_counted_and_is_no_fault(monkeypatch):
    def refuse(*_):
        raise plait.CompileError("too hard")

    monkeypatch.setattr(plait, "jit", lambda function, strict: refuse)
    verdict = judge_script(SCRIPT)
    assert (verdict.fault, verdict.refusal) == (None, "too hard")


def test_shrinking_keeps_only_what_matters():
    script = Script(0, "a = 3\nwhile a:\n    a -= 1\n    if a:\n        print(a + 2, 'culprit')\nb = [a]")
    assert (
        shrink_script(script, lambda x: "fault" if "culprit" in x.source else None).source.strip("'\"")
        == "culprit"
    )


def test_worker_outlives_a_crash_and_a_hang():
    with Worker(seconds_for_a_job=60, most_jobs=10) as worker:
        with pytest.raises(Lost, match="crashed"):
            worker.run(os._exit, 1)
        assert worker.run(abs, -2) == 2
        worker.seconds_for_a_job = 0.05
        with pytest.raises(Lost, match="hung"):
            worker.run(time.sleep, 60)
