"""A slice of generated_calls.py."""

import re

import pytest
from generated_calls import PATTERNS, report

import plait.capture.program  # noqa: F401  (importing it fills the table)
from plait.capture.core import table


@pytest.mark.parametrize("round", range(4))
def test_each_pattern_agrees_with_numpy_or_is_refused(round):
    lines = (report(seed) for seed in range(round * len(PATTERNS), (round + 1) * len(PATTERNS)))
    assert [line for line in lines if line and "# refused" not in line] == []


def test_the_patterns_call_the_native_functions():
    words = set(re.findall(r"\w+", " ".join(PATTERNS)))
    functions = (x for x in table.FUNCTIONS if type(x).__name__ == "_ArrayFunctionDispatcher")
    names = {function.__name__ for function in functions}
    others = {"amax", "amin", "around", "shares_memory", "may_share_memory"}
    assert len(names) > 100 and names - words <= others
