"""Logs, warnings and clocks inside compiled code."""

import logging
import time
import warnings

import numpy as np
import pytest
from scripts import on_linux

import plait

log = logging.getLogger("plait-tests.messages")


def report(x):
    log.warning("sum %g", x.sum())
    logging.error("again")


def logs(x):
    report(x)
    return x * 2


def test_records_name_the_users_line(caplog):
    logs(np.ones(2))
    plait.jit(logs, strict=True)(np.ones(2))
    places = [(x.pathname, x.lineno, x.funcName, x.getMessage()) for x in caplog.records]
    assert len(places) == 4 and places[:2] == places[2:]


@pytest.mark.parametrize("level", [1, 2, 3])
def test_warnings_name_the_frame_that_was_asked_for(level):
    def inner(x):
        warnings.warn("careful", RuntimeWarning, stacklevel=level)

    def outer(x):
        inner(x)
        return x * 2

    with warnings.catch_warnings(record=True, action="always") as said:
        for function in (outer, plait.jit(outer, strict=True)):
            function(np.ones(2))
    plain, compiled = ((x.filename, x.lineno, x.category) for x in said)
    assert plain == compiled


def chatty(x):
    for k in range(len(x)):
        log.debug(f"item {k} is {x[k]:.2f}")
        if log.isEnabledFor(logging.DEBUG):
            log.debug("more")
        x[k] += 1


def test_a_record_that_no_one_would_see_is_not_made_until_the_level_changes(caplog):
    x, compiled = np.zeros(3), plait.jit(chatty, strict=True)
    assert not plait.explain(compiled, x).library_calls
    compiled(x)
    with caplog.at_level(logging.DEBUG, log.name):
        compiled(x)
    compiled(x)
    assert caplog.messages[::2] == [f"item {k} is 1.00" for k in range(3)] and len(caplog.messages) == 6


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_level_that_the_function_changes(caplog):
    def louder(x):
        for k in range(len(x)):
            log.debug("item %d", k)
            log.setLevel(logging.DEBUG)
        log.setLevel(logging.NOTSET)

    plait.jit(louder)(np.zeros(3))
    assert caplog.messages == ["item 1", "item 2"]


@on_linux
@pytest.mark.parametrize("clock", [time.time, time.monotonic, time.perf_counter, time.perf_counter_ns])
def test_a_loop_reads_the_clock_each_time_without_python(clock):
    def readings(n):
        return [clock() for _ in range(n)]

    compiled = plait.jit(readings, strict=True)
    compiled(100)
    before, found, after = clock(), compiled(100), clock()
    assert [before, *found, after] == sorted([before, *found, after]) and found[0] < found[-1]
    assert type(found[0]) is type(before) and "= call" in plait.explain(compiled, 100).stage("memory")
    assert "time." not in str(plait.explain(compiled, 100).library_calls)


def test_a_message_shows_a_value_whose_kind_the_data_chose(capsys):
    def report(x):
        kind = "high" if x > 2 else "low"
        print(f"{kind:>5} {x if x > 2 else None}")

    compiled = plait.jit(report, strict=True)
    compiled(1.0), compiled(3.0)
    assert capsys.readouterr().out == "  low None\n high 3.0\n"


def described(x):
    y = x * 2
    return y if y[0] > 0 else f"{y[0]}"


@pytest.mark.parametrize(
    "use",
    [
        lambda x: plait.vmap(described)(x[None]),
        lambda x: plait.jvp(described, (x,), (x,)),
        lambda x: plait.vjp(described, x),
        lambda x: plait.grad(plait.vmap(described))(x[None]),
    ],
)
def test_a_result_that_a_transformation_refuses_names_its_line(use):
    with pytest.raises(plait.CompileError) as caught:
        use(np.ones(2))
    assert caught.value.location.text.startswith("return y if")
