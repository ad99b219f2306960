"""The native routines that guard and allocate arrays, against what NumPy says in Python."""

import itertools
import pickle
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import plait
from plait.runtime import loader, ndarrays

FLOAT = np.dtype(float)


class Subclass(np.ndarray):
    pass


def arrays():
    grid = np.zeros((3, 4))
    return [
        *(grid, grid.T, grid[:, ::2], grid[:0], grid[0], grid[:1], grid.view(Subclass), np.zeros(())),
        *(grid.astype(dtype) for dtype in (">f8", "f4", np.int64, np.longlong, ml_dtypes.bfloat16, object)),
        pickle.loads(pickle.dumps(grid)),  # its dtype is equal, but another object
        np.broadcast_to(grid, (3, 4)),
        np.zeros(97, np.uint8)[1:].view(float).reshape(3, 4),
        np.zeros((1,) * 64),
    ]


@pytest.mark.parametrize("mask", [0, 0x101, 0x102, 0x501])
def test_the_first_difference(mask):
    for array, model in itertools.product(arrays(), repeat=2):
        flags = model.flags.num & mask
        same = [True, array.dtype == model.dtype, array.flags.num & mask == flags, array.ndim == model.ndim]
        difference = ndarrays.routines().difference
        found = difference(array, model.dtype, mask, flags, *[ndarrays.ANY_EXTENT] * model.ndim)
        assert found == (0 if all(same) else same.index(False) + 1)
        same += [a == b for a, b in zip(array.shape, model.shape)]
        found = difference(array, model.dtype, mask, flags, *model.shape)
        assert found == (0 if all(same) else same.index(False) + 1)


@pytest.mark.parametrize("other", [None, 1.0, np.float64(1), [1.0], memoryview(b"12345678"), np.ndarray])
def test_only_an_array_is_read_as_one(other):
    assert ndarrays.routines().difference(other, FLOAT, 0, 0) == 1


@pytest.mark.parametrize("dtype", [bool, np.int16, np.complex128, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 0, 3), (2, 3, 4), (1,) * 64])
def test_empty(dtype, shape):
    def described(x):
        return type(x), x.dtype, x.shape, x.strides, x.flags.num, x.base

    assert described(ndarrays.routines().empty(np.dtype(dtype), *shape)) == described(np.empty(shape, dtype))


@pytest.mark.parametrize("shape", [(-1,), (2**58,), (2**40, 2**40), (0, 2**70), (-(2**70),), (1,) * 200])
def test_empty_fails_as_numpy_does(shape):
    with pytest.raises((ValueError, MemoryError)) as expected:
        np.empty(shape)
    with pytest.raises(expected.type) as found:
        ndarrays.routines().empty(FLOAT, *shape)
    assert len(shape) > 64 or str(found.value) == str(expected.value)


def test_nothing_is_leaked_or_freed_twice():
    dtype = pickle.loads(pickle.dumps(FLOAT))
    (difference, empty), references = ndarrays.routines(), sys.getrefcount(dtype)
    tracemalloc.start()
    try:
        for _ in range(1000):
            assert difference(empty(dtype, 1000), dtype, 0, 0, 1000) == 0
            with pytest.raises(ValueError):
                empty(dtype, -1)
        held, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 10**6 and most >= 8000 and sys.getrefcount(dtype) == references


@pytest.mark.parametrize(
    ("earlier", "shapes", "reason"),
    [
        ([], [(9, 3), (9,)], "the shape of x changed"),
        ([], [(8, 3), (8, 1)], "the shape of y changed"),
        ([], [(), (8,)], "the shape of x changed"),
        ([9], [(12, 4), (12,)], "the shape of x changed"),
        ([9], [(12, 3), (13,)], "y.shape[0] no longer equals another size"),
        ([9], [(2, 3), (2,)], "x.shape[0] is too small or too large for the compiled code"),
    ],
)
def test_why_a_shape_was_compiled_for(earlier, shapes, reason):
    compiled = plait.jit(lambda x, y: x.sum() + y.sum(), strict=True)
    for n in [8, *earlier]:
        compiled(np.ones((n, 3)), np.ones(n))
    x, y = map(np.ones, shapes)
    assert compiled(x, y) == x.size + y.size
    assert compiled.recompiles[1 + len(earlier) :] == [reason]


def test_the_reason_is_that_of_the_nearest_variant():
    compiled = plait.jit(lambda x: x + 1, strict=True)
    for x in (np.ones((2, 3), "f4"), np.ones((2, 3)), np.ones((2, 3), order="F"), np.ones((2, 4), "f4")):
        compiled(x)
    assert compiled.recompiles[1:] == [
        f"the {x} of x changed" for x in ("dtype", "layout or the flags", "shape")
    ]


def test_two_axes_that_shared_a_size():
    compiled = plait.jit(lambda x: x.sum(axis=0), strict=True)
    for shape in ((8, 8), (9, 9), (10, 10), (10, 11), (12, 10)):
        assert compiled(np.ones(shape)).tolist() == [shape[0]] * shape[1]
    assert compiled.recompiles[2:] == ["x.shape[1] no longer equals another size"]


def test_routines_that_cannot_be_loaded(monkeypatch):
    def refuse(*_):
        raise error

    compiled, x = plait.jit(lambda x: x + 1), np.ones(2)
    ndarrays.routines.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(loader, "image_for", refuse)
        error = OSError("machine code cannot be mapped")
        with pytest.warns(plait.FallbackWarning, match="cannot be mapped"):
            assert plait.jit(lambda x: x + 1)(x).tolist() == [2, 2]
        error = MemoryError()
        with pytest.raises(MemoryError):
            compiled(x)
    assert compiled(x).tolist() == [2, 2] and compiled.cache_info().fallbacks == 0
