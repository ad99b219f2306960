"""Compiled code shares its objects with other threads and with signal handlers."""

import collections
import io
import signal
import threading
import time
import types

import numpy as np
import pytest
from oracle import check

import plait
from plait.capture.core import mirrors

RUNNING = True


def test_only_what_changes_is_written():
    def f(items, table, members, state, x, stream):
        print(end="|", file=stream)
        items[0] = x[0]
        items.append(x[1])
        table["a"] += 1
        del table["b"]
        members.add(3)
        if x[0] > 5:
            state.best = items[1] = x[0]

    class OtherThread(io.StringIO):
        def write(self, text):
            items[1:] = [7.0, 8.0]
            table["c"] = table["d"] = 9
            members.add(4)
            state.best = 6.0

    items, table, members = [0.0, np.nan], {"a": 0, "b": 0, "c": 0}, {1}
    state = types.SimpleNamespace(best=0.0)
    plait.jit(f, strict=True)(items, table, members, state, np.array([1.0, 2.0]), OtherThread())
    assert (items, table, members, state.best) == ([1, 7, 8, 2], {"a": 1, "c": 9, "d": 9}, {1, 3, 4}, 6)


def test_the_order_of_keys_and_the_signs_of_zeros_are_written():
    def f(table, ordered, items):
        table["a"] = table.pop("a")
        ordered.move_to_end("b", last=False)
        items[0] = -items[0]
        items.insert(1, 5.0)

    arguments = {"a": 1, "b": 2}, collections.OrderedDict(a=1, b=2), [0.0, 1.0]
    plait.jit(f, strict=True)(*arguments)
    assert repr(arguments) == repr(({"b": 2, "a": 1}, collections.OrderedDict(b=2, a=1), [-0.0, 5.0, 1.0]))


def test_threads_keep_each_others_appends():
    compiled, log, x = plait.jit(lambda log, x: log.append(np.sin(x).sum()), strict=True), [], np.ones(10**5)
    threads = [threading.Thread(target=lambda: [compiled(log, x) for _ in range(25)]) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(log) == 100


def in_a_loop(s):
    while True:
        s.u += 1
        s.v = s.v + 1
        s.table["t"] += 1


def with_an_inner_loop(s):
    for _ in range(2**60):
        for k in range(4):
            s.u[k] += 1
        s.v = s.v + 1
        s.table["t"] += 1


def in_an_inner_loop(s):
    for _ in range(3):
        for _ in range(2**50):
            s.u += 1
            s.v = s.v + 1
            s.table["t"] += 1


def with_a_finally(s):
    v = s.v
    try:
        while True:
            s.u += 1
            v = v + 1
    finally:
        s.v, s.table["t"] = v, float(v[0])


def with_a_handler(s):
    t = 0.0
    try:
        for _ in range(2**50):
            s.u += 1
            t += 1
    except KeyboardInterrupt:
        s.v, s.table["t"] = s.v + t, t
        raise


def before_a_loop(s):
    s.u += 1
    s.v = s.v + 1
    s.table["t"] += 1
    while s.work[0] >= 0:
        s.work[0] += 1


def one_long_step(s):
    s.u += 1
    s.work[0] = np.sin(np.arange(3 * 10**7) * s.u[0]).sum()
    s.v = s.v + 1
    s.table["t"] += 1


def a_long_step_before_a_loop(s):
    one_long_step(s)
    while s.work[0] < 1e300:
        s.work[0] += 1


@pytest.mark.parametrize(
    "function",
    [
        a_long_step_before_a_loop,
        in_a_loop,
        with_an_inner_loop,
        in_an_inner_loop,
        with_a_finally,
        with_a_handler,
        before_a_loop,
        one_long_step,
    ],
)
@pytest.mark.cpu
def test_an_interrupt_leaves_objects_in_step_with_arrays(function, monkeypatch):
    s = types.SimpleNamespace(u=np.zeros(4), v=np.zeros(4), work=np.zeros(1), table={"t": 0.0})
    compiled, deadline = plait.jit(function, strict=True), threading.Event()

    def interrupt():
        while not s.u[0] and not deadline.wait(0.001):
            pass
        signal.raise_signal(signal.SIGINT)

    # Python drops an exception that is raised in a finaliser.
    monkeypatch.setattr("sys.unraisablehook", lambda _: threading.Timer(0.01, interrupt).start())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            while True:
                compiled(s)
    finally:
        deadline.set()
        signal.signal(signal.SIGINT, previous)
    assert s.u[0] == s.v[0] == s.table["t"] > 0


def until_attribute(s):
    while not s.stop:
        s.u += 1
    return s.stop


def until_global(s):
    while RUNNING and s.u[0] >= 0:
        s.u += 1
    return not RUNNING


def until_item(s):
    for _ in range(2**60):
        if s.flags["stop"] == 1:
            return True
        s.u[0] += 1


def until_element(s):
    while not s.array[0]:
        s.u[0] += 1
    return True


def in_an_inner_test(s):
    for _ in range(2**30):
        for _ in range(2**30):
            s.u += 1
            if s.stop:
                return True


def also_set_by_the_loop(s):
    while not s.stop:
        s.u += 1
        if s.u[0] < 0:
            s.stop = True
    return True


def paused(s):
    for _ in range(20):
        while not s.stop:
            s.u += 1
    return True


@pytest.mark.parametrize(
    "function",
    [
        until_attribute,
        until_global,
        until_item,
        until_element,
        in_an_inner_test,
        also_set_by_the_loop,
        paused,
    ],
)
@pytest.mark.cpu
def test_a_loop_sees_another_threads_flag(function, monkeypatch):
    s = types.SimpleNamespace(u=np.zeros(4), stop=False, flags={"stop": 0}, array=np.zeros(1, bool))
    compiled, results = plait.jit(function, strict=True), []
    worker = threading.Thread(target=lambda: results.append(compiled(s)), daemon=True)
    worker.start()
    while not s.u[0] and worker.is_alive():
        worker.join(0.01)
    s.stop = s.array[0] = True
    s.flags["stop"] = 1
    monkeypatch.setitem(globals(), "RUNNING", False)
    worker.join(30)
    assert (results, s.stop, s.flags) == ([True], True, {"stop": 1})


@pytest.mark.parametrize(
    "ends", [lambda s: s.state == "stop", lambda s: s.result is not None, lambda s: len(s.commands) > 0]
)
@pytest.mark.cpu
def test_a_change_to_a_constant_of_an_exit_test_is_an_error(ends):
    def f(s):
        for _ in range(2**60):
            s.u += 1
            if ends(s):
                break

    def change_when_running():
        while not s.u[0]:
            time.sleep(0.01)
        s.state, s.result = "stop", 1.0
        s.commands.append("stop")

    s = types.SimpleNamespace(u=np.zeros(4), state="run", result=None, commands=[])
    threading.Thread(target=change_when_running, daemon=True).start()
    with pytest.raises(plait.CompileError, match="stop the loop with a bool"):
        plait.jit(f, strict=True)(s)


def test_what_a_flag_switches_on_need_not_compile():
    def f(x, options):
        while x[0] < 9:
            x += 1
            if options["debug"]:
                breakpoint()
                break

    check(f, np.zeros(2), {"debug": False})


def test_the_callers_object_comes_back_as_itself():
    def f(x, first, others):
        if x[0] > 0:
            first = types.SimpleNamespace(v=2.0)
        return first, [other for other in others if other.v > x[0]]

    first, *others = (types.SimpleNamespace(v=v) for v in (1.0, -3.0, 4.0, 5.0))
    same, chosen = plait.jit(f, strict=True)(np.zeros(1), first, others)
    assert list(map(id, [same, *chosen])) == list(map(id, [first, *others[1:]]))


def test_stop_iteration_leaves_a_function_that_changes_objects():
    def f(x, state):
        state.calls += 1
        if x[0] > 0:
            raise StopIteration

    check(f, np.ones(1), types.SimpleNamespace(calls=0), raises=StopIteration)


def test_a_list_that_only_grows_is_written_back_item_by_item(monkeypatch):
    def f(log, rng):
        for _ in range(100):
            log.append(rng.random())

    built, update_from = [], mirrors.ListMirror.update_from
    monkeypatch.setattr(
        mirrors.ListMirror,
        "update_from",
        lambda self, k, rest: (built.extend(rest), update_from(self, k, rest)),
    )
    check(f, [0.5], np.random.default_rng(0))
    assert len(built) <= 102


def test_a_loop_that_waits_for_what_cannot_be_watched_is_refused():
    def f(s):
        while s.state == "running":
            s.u += 1

    with pytest.raises(plait.CompileError, match="another thread"):
        plait.jit(f, strict=True)(types.SimpleNamespace(state="running", u=np.zeros(2)))
