"""A `DeviceArray` does what an ndarray does, inside compiled code and outside it."""

import collections
import copy
import ctypes
import dataclasses
import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
from oracle import assert_same

import plait

matrix = np.random.default_rng(0).random((12, 9))


def home(tree):
    return plait.to_device(tree, "cpu")


def assign(a):
    a[a > 0.5] = 0
    a[0] = np.arange(9)
    a[1, 2] = 7
    a.T[3] += 1
    a[2].fill(4)
    a[5].sort()
    return np.multiply(a, 2, out=a) is a


USES = [
    lambda a: (a.shape, a.dtype, a.ndim, a.size, a.nbytes, a.strides, len(a), a.flags.c_contiguous),
    lambda a: (
        a[3],
        a[-1, 2],
        a[::-2, None, 1:],
        a[..., 0],
        a[[1, 1, 5]],
        a[a > 0.9],
        a[2:2],
        a.T,
        a.real,
        a.imag,
    ),
    lambda a: (a + 1, 2 * a, -a, a @ a.T, a > a[0], a - matrix, matrix / a, abs(a) ** 2),
    lambda a: (
        a.sum(),
        a.mean(0),
        a.argmax(),
        a.copy(),
        a.astype("f4"),
        a.reshape(3, -1),
        a.ravel(),
        a.std(1),
    ),
    lambda a: (
        np.exp(a),
        np.concatenate([a, a]),
        np.add.reduce(a),
        np.sort(a),
        np.zeros_like(a),
        np.linalg.norm(a),
    ),
    lambda a: (np.shape(a), np.ndim(a), np.allclose(a, matrix), np.linalg.svd(a).S, np.transpose(a)),
    lambda a: (
        a.tolist(),
        list(a)[1],
        list(a[0]),
        float(a[:1, 0][0]),
        bool(a[:1, :1]),
        a.item(4),
        7 in a,
        str(a),
    ),
    lambda a: (copy.deepcopy(a), pickle.loads(pickle.dumps(a[::2])), np.asarray(a[:, ::3]), a.view("i8")),
    assign,
]


@pytest.mark.parametrize("use", USES)
def test_outside_compiled_code(use):
    expected, array = matrix.copy(), plait.to_device(matrix, "cuda")
    assert_same(home((use(array), array)), (use(expected), expected), rtol=1e-13)


def test_its_errors():
    array = plait.to_device(matrix, "cuda")
    for use, error in [
        (lambda: array[12], IndexError),
        (lambda: array[[12]], IndexError),
        (lambda: bool(array), ValueError),
        (lambda: array + array.T, ValueError),
        (lambda: array.ctypes, AttributeError),
        (lambda: np.asarray(array, copy=False), ValueError),
        (lambda: plait.to_device(np.array(["text"]), "cuda"), TypeError),
        (lambda: plait.to_device(np.ma.masked_less(matrix, 0.5), "cuda"), TypeError),
    ]:
        with pytest.raises(error):
            use()


def test_it_prints():
    array = plait.to_device(np.arange(3, dtype="f4"), "cuda:1")
    assert repr(array) == "DeviceArray([0., 1., 2.], dtype=float32, device='cuda:1')"


def test_results_are_views_where_numpys_are():
    def views(a):
        b = a * 2
        return a, a[1:, ::2], b.T, b[3], a.sum(), [row.max() for row in a], a[a[:, 0] > 0.5]

    results = plait.jit(views, strict=True)(array := plait.to_device(matrix, "cuda"))
    assert_same(home(results), views(matrix), rtol=1e-14)
    assert results[0] is array and {type(results[k]) for k in (1, 2, 3, 6)} == {plait.DeviceArray}
    results[1][0, 0], results[2][0, 3] = -1, -2
    assert (array[1, 0], results[3][0]) == (-1, -2)


def test_an_object_keeps_its_state_on_the_device(cuda):
    @dataclasses.dataclass
    class Particle:
        position: np.ndarray
        path: list

        @plait.jit(strict=True)
        def move(self, steps):
            for _ in range(steps):
                self.position = self.position * 0.5 + 1
                self.path.append(self.position)

    particle = plait.to_device(Particle(np.zeros(5000), []), "cuda")
    for steps in (1, 2, 3):
        particle.move(steps)
    assert {type(x) for x in (particle.position, *particle.path)} == {plait.DeviceArray}
    assert [x[0] for x in particle.path] == [2 - 0.5**k for k in range(6)]


def test_work_on_the_cpu_sees_and_changes_it():
    def smooth(a):
        for i in range(1, len(a)):
            a[i] += 0.5 * a[i - 1]
        return np.median(a)

    expected, array = np.arange(5000.0), plait.to_device(np.arange(5000.0), "cuda")
    compiled = plait.jit(smooth, strict=True)
    for _ in range(2):
        assert compiled(array[100:]) == smooth(expected[100:])
        array += 1
        expected += 1
    assert_same(home(array), expected)


def test_trees_move_whole():
    Pair = collections.namedtuple("Pair", "first second")
    tree = {"a": [matrix, Pair(matrix.T, 3)], "b": (np.float32(1), "text", np.zeros((0, 2)), np.array(2.0))}
    moved = plait.to_device(tree, "cuda")
    assert isinstance(moved["a"][1], Pair) and moved["a"][1].first.flags.f_contiguous
    assert plait.to_device(moved, "cuda")["a"][0] is moved["a"][0]
    assert_same(home(plait.to_device(moved, "cuda:1")), tree)


def test_its_memory_goes_with_its_last_view(cuda):
    gc.collect()
    before, row = cuda.used_bytes, plait.to_device(matrix, "cuda")[3]
    assert cuda.used_bytes == before + matrix.nbytes
    del row
    assert cuda.used_bytes == before


class Foreign:
    """Another library's array, which speaks only DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "f2", "f8", "c8", ml_dtypes.bfloat16])
def test_it_passes_through_dlpack_without_a_copy(dtype, cuda):
    gc.collect()
    before, expected = cuda.used_bytes, (matrix * 9).astype(dtype)
    view = plait.to_device(expected, "cuda")[::-2, 1:].T
    cuda.log.clear()
    taken = plait.to_device(Foreign(view), "cuda")
    assert (taken.address, taken.strides) == (view.address, view.strides) and not cuda.log
    del view
    assert_same(home(taken.copy()), expected[::-2, 1:].T.copy())
    del taken
    gc.collect()
    assert cuda.used_bytes == before


def test_a_capsule_has_the_layout_of_dlpack(cuda):
    view = plait.to_device(matrix, "cuda:1")[1:, ::2]
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = view.__dlpack__(stream=0xABC0)
    address = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    assert (ctypes.c_uint64.from_address(address).value, *(ctypes.c_int32 * 3).from_address(address + 8)) == (
        view.address,
        *(2, 1, 2),
    )
    assert ("order", 0xABC0) in cuda.log
    described = view.__cuda_array_interface__
    assert [described[x] for x in ("data", "shape", "strides", "typestr")] == [
        (view.address, False),
        (11, 5),
        (72, 16),
        "<f8",
    ]


def test_two_imports_of_one_memory_are_not_taken_for_separate_arrays():
    array = plait.to_device(np.arange(100.0), "cuda")
    with pytest.raises(plait.DeviceError, match="shares its memory"):
        array[1:] += plait.to_device(Foreign(array), "cuda")[:-1]
    assert array[99] == 99


def test_a_fallback_gets_ndarrays_and_its_writes_go_back():
    def plain(a, row):
        class Uncompilable: ...

        np.asarray(a).flat[::4] = 5
        return isinstance(a, np.ndarray), row[1], a, a[2], {"new": a * 2}

    a = plait.to_device(np.ones((3, 3)), "cuda")
    with pytest.warns(plait.FallbackWarning):
        is_plain, middle, same, view, made = plait.jit(plain)(a, row=a[1])
    view += 1
    assert is_plain and middle == 5 and same is a and isinstance(made["new"], plait.DeviceArray)
    assert a.tolist() == [[5, 1, 1], [1, 5, 1], [2, 2, 6]]
    with pytest.raises(plait.CompileError, match="class"):
        plait.jit(lambda arrays: plain(*arrays))([a, a[1]])


def test_what_cannot_be_compiled_is_done_on_the_host(tmp_path):
    a = plait.to_device(host := np.arange(6.0), "cuda")
    np.savez(tmp_path / "saved", a=a)
    np.testing.assert_array_equal(np.load(tmp_path / "saved.npz")["a"], host, strict=True)
    assert a.tobytes() == host.tobytes() and a.astype(str)[1] == "1.0" and np.shares_memory(a, a[2:])
    assert not np.equal(a, None).any()


def test_an_attribute_stays_on_the_device_after_an_exception():
    class State: ...

    def step(state, index):
        state.u = state.u + 1
        return state.u[index].sum()

    (state := State()).u = plait.to_device(np.ones(300), "cuda")
    with pytest.raises(IndexError):
        plait.jit(step, strict=True)(state, np.arange(9) + 299)
    assert isinstance(state.u, plait.DeviceArray) and state.u[0] == 2


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("generator", [np.random.default_rng(0), np.random.RandomState(0)])
def test_shuffling_rows_outside_a_compiled_function_is_refused_before_any_is_lost(generator, cuda):
    rows = np.arange(40.0).reshape(20, 2)
    x = plait.to_device(rows, "cuda")
    with pytest.raises(TypeError, match="shuffle"):
        generator.shuffle(x)
    np.testing.assert_array_equal(np.asarray(x), rows)
    x[0] = x[1]
    assert np.asarray(x)[0].tolist() == [2, 3]
