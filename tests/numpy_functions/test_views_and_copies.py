"""A write through `ravel` or `reshape` reaches the array exactly when it does in NumPy."""

import numpy as np
import pytest
from natively import agree, agree_at_sizes, floats, ints
from oracle import check


def spoiled(y):
    y.reshape(-1)[:1] = 5
    y.ravel()[-1:] = 7
    y.T.reshape(-1)[1:2] = 9
    return y


MAKERS = {
    "columns": lambda x, i: x[0][:, i],
    "a mask of columns": lambda x, i: x[0][:, x[0, 0] > -9],
    "rows of a transpose": lambda x, i: x.T[i],
    "coordinates": lambda x, i: np.nonzero(x[0] > -9)[0],
    "einsum": lambda x, i: np.einsum("ijk,ijk->kj", x, x),
    "a copy of a broadcast": lambda x, i: np.copy(np.broadcast_to(x[0, 0], x.shape[1:])),
    "a polynomial": lambda x, i: np.polyval(x[0, 0], x[0].T),
    "select": lambda x, i: np.select([x.T > 0], [x.T]),
    "batched products": lambda x, i: x.swapaxes(0, 1)[..., None] @ np.ones((1, 2)),
    "a run-time step": lambda x, i: x[0][:, :: len(i) - 2] * 2,
    "the transpose of a run-time slice": lambda x, i: (x[0][:, len(i) - 2 :] * 2).T + 1,
}


@pytest.mark.parametrize("name", MAKERS)
def test_results_are_laid_out_as_numpy_lays_them_out(name):
    make = MAKERS[name]
    agree_at_sizes(
        lambda x, i: spoiled(make(x, i)), lambda n: (floats(2, n, n + 1), ints(n, high=2)), (3, 4), rtol=1e-14
    )


def test_a_reshape_is_a_view_at_the_sizes_where_numpys_is():
    def clear(x, columns, rows):
        part = x[:, :, :columns].reshape(rows, -1)
        part[0] = 0
        part[-1].ravel()[-1] = 1
        return part.flags.c_contiguous

    sizes = ((2, 6), (3, 2), (4, 3), (2, 3), (3, 6), (1, 3), (2, 2))
    agree(clear, *((floats(2, 3, 4), columns, rows) for columns, rows in sizes))


def test_a_dense_copy_is_made_of_what_has_gaps_on_one_path():
    def clear(x, flag):
        chosen = x[::2] if flag[0] else x[:3]
        np.ascontiguousarray(chosen)[0] = 0
        return chosen.flags.c_contiguous, chosen.strides

    agree(clear, (floats(6), np.array([True])), (floats(6), np.array([False])))


def test_refusing_to_copy_depends_on_the_sizes():
    def regroup(x, rows):
        view = x[:, :2]
        view.shape = (rows, -1)
        return view

    compiled = check(regroup, floats(6, 4), 6)
    for rows in (3, 6, 2):
        check(regroup, floats(6, 4), rows, compiled=compiled, raises=...)
