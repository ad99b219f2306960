"""With `plait.jit` on its `main`, a whole program gives, logs and warns what it did without."""

import logging
import warnings

import pytest

import plait
from benchmarks.agreement import disagreement
from benchmarks.applications.catalogue import APPLICATIONS
from benchmarks.applications.hand_overs import STEPS


def outcome(function, arguments, caplog):
    caplog.clear()
    with warnings.catch_warnings(record=True, action="always") as said:
        result = function(*arguments)
    return {
        "result": result,
        "arguments": arguments,
        # The programs log durations, which differ from run to run, at the lowest level alone.
        "log": [x.msg if x.levelno == logging.DEBUG else x.getMessage() for x in caplog.records],
        "warnings": [str(x.message) for x in said if x.category is not plait.FallbackWarning],
    }


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("name", [name for name in APPLICATIONS if name.startswith("handing_")])
def test_every_step_of_a_hand_over_enters_compiled_code(name):
    compiled = plait.jit(APPLICATIONS[name].function)
    compiled(*APPLICATIONS[name].arguments(large=True))
    assert compiled._pythons[None].entries >= STEPS


@pytest.mark.parametrize("name", APPLICATIONS)
def test_application_matches_plain_python(name, caplog):
    caplog.set_level(logging.DEBUG, "benchmarks.applications")
    program = APPLICATIONS[name]
    compiled = plait.jit(program.function)
    # The first call finds out which statements are Python's, and the second relies on that.
    for call in ("first", "second"):
        expected = outcome(program.function, program.arguments(), caplog)
        actual = outcome(compiled, program.arguments(), caplog)
        difference = disagreement(actual, expected, program.rtol, same_types=True, name="outcome")
        assert difference is None, f"in the {call} call, {difference}"
