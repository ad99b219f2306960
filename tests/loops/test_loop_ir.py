"""The verifier finds malformed loops, and the interpreter shows up a false claim about one."""

import numpy as np
import pytest
import tiny
from looking import scheduled, whole_numbers

from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s
from plait.loops.ir.interpret import interpret
from plait.loops.ir.verify import InvalidLoops, verify

FLOAT = np.dtype(float)
RESULT = ex.dense(ex.Memory(FLOAT, "result"), (4,))
INDEX, TOTAL, ONE = s.new_index(4), ex.new_variable(FLOAT), ex.constant(1, FLOAT)
COUNT_UP = (
    s.assign(TOTAL, ex.apply("add", ex.variable(TOTAL), ONE)),
    s.Store(RESULT.at(INDEX.size), ex.variable(TOTAL)),
)


def program_of(*body):
    return s.Program([], [], [(RESULT.memory, RESULT.shape)], body)


def counting(**details):
    return program_of(s.assign(TOTAL, ONE), s.over(INDEX, *COUNT_UP, **details))


@pytest.mark.parametrize(
    ("program", "rule"),
    [
        (program_of(*COUNT_UP), "what it uses is defined"),
        (counting(is_independent=False), "it says what it carries"),
        (counting(carries=(TOTAL,)), "independent iterations carry nothing"),
        (counting(carries=(TOTAL,), is_independent=False, lanes=4), "it may run at once"),
        (program_of(s.Accumulate(TOTAL, "add", ONE)), "a total belongs to a reduction"),
        (program_of(s.Store(RESULT.at(0), ex.size(1))), "dtypes agree"),
        (program_of(s.Store(RESULT.at(0, 0), ONE)), "one index for each axis"),
        (program_of(s.over(INDEX, s.over(INDEX))), "its index is its own"),
        (
            program_of(
                s.Reduce((s.over(INDEX, s.Accumulate(TOTAL, "add", ONE), is_threaded=True),), (TOTAL,))
            ),
            "threads share no total",
        ),
    ],
)
def test_the_verifier_names_the_broken_rule(program, rule):
    with pytest.raises(InvalidLoops, match=rule):
        verify(program)


def test_the_interpreter_runs_independent_iterations_backwards():
    verify(program := counting(carries=(TOTAL,), is_independent=False))
    assert interpret(program, [])[0].tolist() == [2, 3, 4, 5]
    assert interpret(counting(), [])[0].tolist() == [5, 4, 3, 2]


def test_the_interpreter_refuses_an_access_out_of_range():
    with pytest.raises(AssertionError, match="out of range"):
        interpret(program_of(s.over(INDEX, s.Store(RESULT.at(INDEX.size + 1), ONE))), [])


def test_a_scheduled_program_runs_on_the_interpreter():
    def mixed(a, b):
        for _ in range(6):
            a[1:-1] = (a[2:] + a[:-2] + b[1:-1]) % 7
        return np.cumsum((a @ b.T).max(0)) + a.sum()

    a, b = whole_numbers(24, 11), whole_numbers(24, 11)
    program, expected = scheduled(tiny.jit(mixed), a, b), a.copy()
    (result,) = interpret(program, [a, b])
    np.testing.assert_array_equal(result, mixed(expected, b))
    np.testing.assert_array_equal(a, expected)
