"""What the loop passes must not change: how much memory a loop needs, and what Ctrl-C leaves behind."""

import dataclasses
import functools
import signal

import alarms
import numpy as np
import oracle
import pytest
import tiny
from looking import threaded

import plait
from plait.backends.cpu.program import machine_of
from plait.capture.core.guards import History
from plait.capture.program import capture, compiling
from plait.dispatch import pipeline
from plait.ir import sizes
from plait.llvm import target
from plait.loops.analysis.units import allocations
from plait.loops.ir import statements as s

RNG = np.random.default_rng(0)
check = functools.partial(oracle.check, rtol=1e-12)


def scratch_elements(function, earlier, arguments, shapes):
    """The largest array that is stored for arguments of these shapes, by code planned for other ones."""
    history, stages = History(), {}
    with compiling():
        history.record(capture(function, earlier, {}).outside.integers)
        captured = capture(function, arguments, {}, history)
        options, values = pipeline.Options(), captured.outside.values
        program = pipeline.lower(
            captured.graph, options, target.host(), stages.__setitem__, None, values
        ).program
    arrays = [param for param in captured.graph.params if param.is_buffer]
    extents = {
        sizes.as_symbol(extent): n
        for array, shape in zip(arrays, shapes, strict=True)
        for extent, n in zip(array.shape, shape, strict=True)
    }
    made = (x for statement in s.flattened(program.body) for x in allocations(statement))
    largest = max(sizes.evaluate(sizes.product(x.shape), lambda symbol: extents.get(symbol, 2)) for x in made)
    return largest, stages


def running_maxima(table, wave):
    out = np.zeros(table.shape[1])
    for j in range(table.shape[1]):
        peaks = np.maximum.accumulate(wave - table[1, j])
        out[j] = peaks[::-1][2] * peaks[3] + np.sum(table[:, j] ** 2)
    return out


def test_each_thread_stores_the_arrays_of_one_iteration():
    small = [(RNG.random((30 + k, 40 + k)), RNG.random(9 + k)) for k in range(2)]
    largest, _ = scratch_elements(running_maxima, *small, [(8, 50_000), (60_000,)])
    assert largest <= 2**18
    compiled = check(running_maxima, *small[1], compiled=check(running_maxima, *small[0]))
    check(running_maxima, RNG.random((8, 50)), RNG.random(70_000), compiled=compiled)


def test_a_later_block_fails_at_its_first_bad_iteration():
    def look_up(table, wave, places):
        out = np.zeros(table.shape[1])
        for j in range(table.shape[1]):
            out[j] = np.cumsum(wave * table[0, j])[places[j]] + table[:, j].sum()
        return out

    def arguments(rows, columns, length):
        return RNG.random((rows, columns)), RNG.random(length), RNG.integers(0, length, columns)

    compiled = check(look_up, *arguments(20, 30, 10), compiled=tiny.jit(look_up))
    check(look_up, *arguments(21, 31, 11), compiled=compiled)
    check(look_up, *(last := arguments(8, 25, 70)), compiled=compiled)
    last[2][[13, 20]] = 91, 92
    with pytest.raises(IndexError, match="91"):
        compiled(*last)


def best_matches(queries, keys):
    out = np.zeros(len(queries))
    for i in range(len(queries)):
        out[i] = np.max(queries[i] @ keys)
    return out


def test_a_block_of_products_is_no_larger_than_its_matrix():
    small = [(RNG.random((200 + k, 30 + k)), RNG.random((30 + k, 50 + k))) for k in range(2)]
    largest, stages = scratch_elements(best_matches, *small, [(500, 8), (8, 10**7)])
    assert stages["products"] is not stages["sums"] and largest <= 8 * 10**7
    compiled = check(best_matches, *small[1], compiled=check(best_matches, *small[0]))
    check(best_matches, RNG.random((100, 8)), RNG.random((8, 30_000)), compiled=compiled)


def test_one_pass_over_a_wide_matrix_keeps_few_rows_of_sums():
    def normal(A, x):
        return A.T @ (A @ x)

    tall = [(np.ones((40_000 + k, 20 + k)), np.ones(20 + k)) for k in range(2)]
    largest, stages = scratch_elements(normal, *tall, [(8, 10**7), (10**7,)])
    assert stages["totals"].body != stages["siblings"].body and largest <= 8 * 10**7
    compiled = check(normal, *tall[1], compiled=check(normal, *tall[0]))
    check(normal, RNG.random((9, 1000)), RNG.random(1000), compiled=compiled)


@pytest.mark.cpu
def test_overlapping_windows_are_not_copied():
    def by_columns(windows, total):
        for _ in range(8):
            for k in range(windows.shape[1]):
                total[:] = np.sin(total + windows[:, k])

    windows = np.lib.stride_tricks.sliding_window_view(RNG.random(599), 300)
    copied = [
        plait.explain(by_columns, array, np.zeros(300)).temporary_bytes >= array.nbytes
        for array in (
            windows.copy(),
            np.ones((300, 400))[:, :300],
            windows,
            np.broadcast_to(windows[0], (300, 300)),
        )
    ]
    assert copied == [True, True, False, False]


def interrupt(compiled, array, *args):
    """Once the program has written to the array, however long it takes to compile."""
    before = array.copy()

    def handle(*_):
        if not np.array_equal(array, before):
            raise KeyboardInterrupt
        alarms.set_alarm(0.05)

    previous = signal.signal(alarms.SIGNAL, handle)
    try:
        with pytest.raises(KeyboardInterrupt):
            alarms.set_alarm(0.05)
            compiled(array, *args)
    finally:
        alarms.set_alarm(0)
        signal.signal(alarms.SIGNAL, previous)


@pytest.fixture
def three_threads():
    before = plait.get_num_threads()
    plait.set_num_threads(3)
    yield
    plait.set_num_threads(before)


@pytest.mark.usefixtures("three_threads")
@pytest.mark.cpu
def test_ctrl_c_finds_every_tile_at_the_same_step():
    def drift(x, steps):
        for k in range(steps):
            x += np.sqrt(x * 0 + 1) + (k > steps)

    x = np.zeros(200_000)
    assert "independent" in plait.explain(drift, x, 10**9).stage("reuse").partition("\n    ")[2]
    compiled = check(drift, x, 20)
    compiled(x, 21)
    interrupt(compiled, x, 10**9)
    assert x.min() == x.max() > 21


@pytest.mark.usefixtures("three_threads")
@pytest.mark.cpu
def test_ctrl_c_leaves_the_first_iterations_of_a_threaded_loop_done():
    def orbits(out, steps):
        for i in range(len(out)):
            x = 0.3 + i / 1e7
            for _ in range(steps):
                x = 3.9 * x * (1 - x)
            out[i] = x

    # A busy machine also finishes this much in time.
    machine = dataclasses.replace(machine_of(target.host()), uninterrupted_work=2**26)
    compiled, out = tiny.jit(orbits, machine), np.zeros((10**6, 2))
    assert threaded(orbits, out, 10**5)
    compiled(out.copy(), 8), compiled(out.copy(), 9)
    interrupt(compiled, out, 10**5)
    done = np.count_nonzero(out[:, 0])
    assert 0 < done < len(out) and out[:done].all()
