"""Lets a test module list programs together with the arguments to try them on."""

import numpy as np
import pytest
from oracle import check

MIXED = np.array([0.5, -1.25, 3.0, 0.0, -2.0, 4.5, 1.0, -0.75])
POSITIVE = np.abs(MIXED) + 1
VECTORS = [(MIXED,), (POSITIVE,), (-POSITIVE,)]
COUNTS = [(np.array([3, 1, 4, 1, 5, 9, 2, 6]),), (np.array([0, 0, 2, 7, 1, 8, 2, 8]),)]


def agrees(calls=VECTORS, rtol=0.0, raises=None):
    """Turns a program into a test that one compiled function does what it does, on each set of arguments."""

    def decorate(program):
        def test():
            compiled = None
            for args in calls:
                compiled = check(program, *args, rtol=rtol, raises=raises, compiled=compiled)

        return pytest.mark.filterwarnings("ignore::RuntimeWarning")(test)

    return decorate
