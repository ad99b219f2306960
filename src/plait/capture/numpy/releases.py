"""Where the releases of NumPy 2 differ from each other. The one that is installed is asked."""

import warnings

import numpy as np


def _checks_unused_indices() -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            np.zeros((0, 1))[:, [1]]
    except IndexError:
        return True
    return False


_INTEGERS = np.arange(2)
CHECKS_UNUSED_INDICES = _checks_unused_indices()
"""Whether an index array must be in range even if another axis makes the result empty."""
COUNTS_AS_PYTHON_INT = type(np.count_nonzero(_INTEGERS)) is int
ROUNDS_INTEGERS_WITHOUT_COPYING = np.round(_INTEGERS) is _INTEGERS
