"""A narrowing store of the last few elements of a row writes nothing beyond them."""

import ml_dtypes
import numpy as np
import pytest

import plait


def narrowed(rows, shifts, out):
    out[...] = (rows - shifts[:, None]).astype(out.dtype)


@pytest.mark.parametrize("columns", [9, 17, 33])
@pytest.mark.parametrize(
    ("wide", "narrow"),
    [(np.int64, np.int8), (np.int64, np.int32), (np.int32, np.int16), (np.float32, ml_dtypes.bfloat16)],
)
def test_a_tail_of_one_element(wide, narrow, columns):
    rows, shifts = np.ones((13, columns), wide), np.arange(13, dtype=wide)
    actual, expected = (np.full(rows.size + 64, 77, narrow) for _ in range(2))
    plait.jit(narrowed, strict=True)(rows, shifts, actual[: rows.size].reshape(rows.shape))
    narrowed(rows, shifts, expected[: rows.size].reshape(rows.shape))
    assert actual.tobytes() == expected.tobytes()
