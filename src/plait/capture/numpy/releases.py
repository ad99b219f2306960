"""Where the releases of NumPy 2 differ from each other. The one that is installed is asked."""

import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np


def answer(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """What the function returns for these small operands, or the exception that it raises."""
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return function(*args, **options)
    except Exception as error:
        return error.with_traceback(None)


def _allows(function: Callable[..., Any], *args: Any, **options: Any) -> bool:
    return not isinstance(answer(function, *args, **options), Exception)


_INTEGERS, _BYTE = np.arange(2), np.ones(1, np.uint8)
CHECKS_UNUSED_INDICES = not _allows(operator.getitem, np.zeros((0, 1)), (slice(None), [1]))
"""Whether an index array must be in range even if another axis makes the result empty."""
COUNTS_AS_PYTHON_INT = type(np.count_nonzero(_INTEGERS)) is int
ROUNDS_INTEGERS_WITHOUT_COPYING = np.round(_INTEGERS) is _INTEGERS
CONVERTS_ONE_ELEMENT = _allows(float, _BYTE)
"""Whether an array with axes and one element passes for a number."""
FINDS_NONZERO_SCALARS = _allows(np.nonzero, 1)
INTERPOLATES_NOTHING = _allows(np.interp, [], [], [])
RESHAPE_TAKES_COPY = _allows(np.reshape, _BYTE, 1, copy=True)
EMPTY_IS_FALSE = _allows(bool, _BYTE[:0])
WHERE_WRAPS_INTS = _allows(np.where, True, _BYTE, -1)
CONCATENATE_WRAPS_INTS = _allows(np.concatenate, [_BYTE, -1], axis=None)
CLIPS_TO_ANY_INT = _allows(np.clip, _BYTE, -1, 1)
CASTS_PYTHON_NUMBERS_UNSAFELY = _allows(np.add, _BYTE, 0.5, dtype=np.uint8)
COMPLEX_RECIPROCAL_OF_ZERO = complex(answer(np.reciprocal, np.zeros(1, complex))[0])
SIMPLE_POWERS_KEEP_THE_DTYPE = (_BYTE ** np.int64(2)).dtype == _BYTE.dtype
SPARSE_GRIDS: type = type(np.meshgrid(_INTEGERS, sparse=True, copy=False))
DIGITIZES_WITH_NAN = _allows(np.digitize, 0.0, [0.0, np.nan])
SEARCHES_FROM_THE_LAST_KEY = bool(np.searchsorted([0, 2, 0], [1, 2])[1] != np.searchsorted([0, 2, 0], 2))
COV_TRANSPOSES_ONE_ROW = np.ndim(answer(np.cov, np.ones((1, 2)), rowvar=False)) == 2
