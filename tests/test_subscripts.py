"""Indexing, views, overlap and the memory order of results."""

import numpy as np
import pytest
from edges import function_of
from oracle import check, interpreted

import plait
from plait.ir import dtypes

KEYS = [
    "1; -1, 2; 1, 2, 3; ...; (); None, ..., None; ::-1, 1:, ::2; 9:; -9:9; 3:0:-2; k; k:, -k; ::k; ::-k, :k",
    "i; i, i; :, i; i, :, i; ..., i; 1, :, i; :, 1, i; i[:, None], i; None, i, None, i; [[0], [1]], 1:",
    "[]; i[:0]; i[0]; i[0, ...]; i.astype(np.uint8) % 2; [k, 0]; range(2); i, ..., k; (0, 1), (1, 2)",
    "m; m, 1; m, i[:2]; x > 20; x[:, :, 0] > 20; :, x[0] > 5; ..., x[0, 0] > 1; [True, False, True]; m, None",
    "True; False; m[0]; 1, True; x > 999; np.nonzero(x > 50); np.s_[1:, k]; np.index_exp[k:]",
]
BAD_KEYS = """3; -4; 0, 0, 0, 0; k + 9; i + 2; i - 9; 1.0; x; 'a'; ..., ...; ::0; ::k - 2; 1.5:; :, m
i, i[:2]; 2**70; [0.5]; i[:0], 9; :0, i + 9; i[:0, None], i + 9; x[0] > 0"""


def arguments(rows=3):
    return np.arange(rows * 20.0).reshape(rows, 4, 5), np.array([2, -1, 0]), np.arange(rows) != 1, 2


def store(x, key, value):
    x[key] = value
    return x


def check_both_ways(texts, **options):
    function = function_of("x, i, m, k", texts, store=store)
    check(function, *arguments(), compiled=interpreted(function), **options)
    return function, check(function, *arguments(), **options)


@pytest.mark.parametrize("keys", KEYS)
def test_reading(keys):
    function, compiled = check_both_ways([f"x[{key}]" for key in keys.split("; ")])
    x, i, m, _ = arguments()
    check(function, x[:, 1:, ::-1], i, m, 1, compiled=compiled)


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("value", ["-1", "-x[{}]"])
def test_writing(keys, value):
    check_both_ways([f"store(x + 0, np.s_[{key}], {value.format(key)})" for key in keys.split("; ")])


@pytest.mark.parametrize("key", BAD_KEYS.replace("\n", "; ").split("; "))
def test_bad_keys(key):
    for text in (f"x[{key}]", f"store(x, np.s_[{key}], 0)"):
        check(function_of("x, i, m, k", [text], store=store), *arguments(), raises=...)


@pytest.mark.parametrize(
    "text",
    [
        "store(x, 0, x[0, :2])",
        "store(x, i + 9, x[:2])",
        "np.add.at(x, i + 9, x[:2])",
        "store(x, x > 9, x[0, 0])",
        "store(x, x > 54, x[0, 0]), store(x, x > 9, x[:1, 0, 0]), store(x, m, x[1])",
        "store(x, x > 54, x[0, :1])",
        "store(x, (0, 0, 0), x[0, 0])",
        "store(x, (0, 0), [1, 2, k, 4, 5]), store(x, 1, x[None, None, 0])",
        "store(i, 0, 2.7), store(m, 0, 0.0), store(i, np.s_[1:], x[0, 0, 1:3] / 2)",
        "store(i, 0, np.nan)",
        "store(i, 0, 1j)",
        "store(i.astype(np.int8), 0, k * 100)",
        "store(i.astype(np.int8), np.s_[:], i[0] * 100)",
        "store(i.astype(np.int8), [0], i[0] * 100), store(i.astype(np.uint8), 0, i[1])",
        "np.array([i[0] * 100], np.int8)",
        "store(np.broadcast_to(x, x.shape), 0, 1)",
        "store(x, [0, 0, 1, 0], np.arange(4)[:, None, None])",
        "np.add.at(x, (i, i), 1), np.maximum.at(i, [0, 0, 1], i[::-1] * 2), np.multiply.at(x, m, k)",
        "np.add.at(i, i, 1.5), np.power.at(i, [0, 0], 2), np.add.at(m, i, 1), np.less.at(x, (i, 1), 9)",
        "np.add.at(x, np.s_[:, i], x[0, 0] / 4), np.subtract.at(i, np.s_[..., i], k)",
        "np.add.at(i, i % 2, x[0, :3, 1] / 3), np.add.at(i, m, np.float32(2))",
        "x.reshape(7, -1)",
        "x.reshape(-1, -1)",
        "x.reshape(-k + 1, 5), x.reshape(k, -1), x[:0].reshape(0, 7)",
        "x.transpose(0, 0, 1)",
        "x.squeeze(0)",
        "x[::2].ravel(), x.T.ravel('K'), x.T.ravel('F'), x[::-1].ravel('K'), x.T.reshape(5, 12), x.flatten()",
        "np.concatenate([x, x[0]])",
        "np.arange(k, -3, -2), np.arange(0.5, k, 0.3), np.arange(k, dtype=np.float32)",
        "np.full((k, 2), i[:2]), x[:: k * (2**62 - 1)], x[:: -k * 2**62], x[k * (2**62 - 1) :]",
        "np.zeros(-k)",
        "x @ x[0].T, i @ i, m @ m, i @ x[:, 0], np.dot(x, x[0, 0]), np.tensordot(x, x, 3), np.kron(i, x[0])",
        "x @ x",
        "x[:, :, :0] @ x[0, :0], np.dot(k, x), np.outer(x, i), np.matmul(x[0, :, :4], x[0], out=x[0])",
    ],
)
def test_assignments_shapes_and_errors(text):
    check(function_of("x, i, m, k", [text], store=store), *arguments(), raises=...)


VIEWS = """x[1:, ::-2]; x.T; x.reshape(12, 5); x.ravel(); x[..., None]; np.flip(x); np.moveaxis(x, 0, -1)
np.broadcast_to(x[:, :1], (2, 3, 4, 5)); x.diagonal(1); x[:, 1].reshape(3, 5, 1); x[:1].squeeze(); x.real
x.mT; np.asarray(x); x.astype(float, copy=False); x[:, ::2].reshape(6, 5); x.T.reshape(-1, order='F')"""


def test_views_copy_nothing():
    function, x = function_of("x", VIEWS.replace("\n", "; ").split("; ")), arguments()[0]
    assert not plait.explain(function, x).kernels
    for actual, expected in zip(check(function, x)(x).values(), function(x).values()):
        assert np.shares_memory(actual, x)
        assert (actual.ctypes.data, actual.flags.writeable) == (
            expected.ctypes.data,
            expected.flags.writeable,
        )


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (0, 2, 1)])
def test_memory_order_of_results(order):
    """Index arrays and masks are left out: Plait gathers into C order, and NumPy promises none."""
    texts = [
        "x + 1",
        "x * x[:1]",
        "x[::-1] + x",
        "x + np.ones(x.shape)",
        "x.copy()",
        "np.copy(x)",
        "x.sum(1)",
    ]
    texts += ["np.zeros_like(x)", "x.astype(int)", "np.where(x > 1, x, 0)", "x.cumsum(1)", "x.clip(1, 2)"]
    texts += ["np.array(x, order='F')", "np.concatenate([x, x])", "np.add(x, 1, order='C')", "x.argmax(0)"]
    function, x = function_of("x", texts), arguments()[0].transpose(order)
    actual = check(function, x)(x)
    assert {text: y.strides for text, y in actual.items()} == {
        text: y.strides for text, y in function(x).items()
    }


def test_result_whose_length_is_a_quotient():
    function, compiled = function_of("x", ["x[::-2] + 1", "x[::3]"]), None
    for length in (5, 6, 9, 0):
        compiled = check(function, np.arange(length), compiled=compiled)


def decrease_selected(x, amounts):
    x[x > 0] -= amounts


def test_selection_from_a_single_element():
    check(decrease_selected, np.ones(1, np.float32), np.ones(1, np.float32))
    check(decrease_selected, -np.ones(1, np.float32), np.ones(0, np.float32))


def double_through_ravel(x, k):
    flat, table = x[:, :k].ravel(), x[:, :k].reshape(-1)
    flat *= 2
    table += 1
    x[0, 0] = 9
    return flat.sum(), table


def write_through_two_reshapes(x):
    x.T.ravel().reshape(x.T.shape)[0, 0] = 5


def test_a_reshape_of_a_ravel_is_a_view_whenever_the_ravel_is():
    compiled = None
    for shape in [(2, 3), (3, 4), (1, 3), (4, 1), (1, 1)]:
        compiled = check(write_through_two_reshapes, np.ones(shape), compiled=compiled)


def test_ravel_is_a_view_whenever_the_sizes_make_it_one():
    compiled = None
    for k in (2, 3, 4, 5, 6):
        compiled = check(double_through_ravel, np.ones((3, 4)), k, compiled=compiled)
    assert compiled.cache_info().compiles == 2


def clear_through_reshape(x):
    for start in range(4):
        x[::-1, start::2].reshape(-1)[start] = 0


def test_reshape_is_a_view_whenever_the_sizes_make_it_one():
    check(clear_through_reshape, np.ones((6, 4)))
    function, compiled = function_of("x, k", ["x[:, :k].reshape(k, 4)"]), None
    for k in (2, 3, 4):
        compiled = check(function, np.ones((4, 6)), k, compiled=compiled)


def antisymmetrise(m):
    m -= m.T


def reflect(y, k):
    y[:k] += 0.5 * y[:k][::-1]
    y[1:] = y[:-1] * 2


def blend(first, second):
    first *= 3
    second[::2] += first[1::2]
    return first - second


def lagged(samples, lags):
    window = samples[:4]
    for lag in range(1, lags):
        window = window + samples[lag : lag + 4]
    return window


def count_twice(buffered, unbuffered, bins):
    buffered[bins] += 1
    np.add.at(unbuffered, bins, 1)


def lower_through_twin(carried, twin, steps):
    for _ in range(steps):
        twin[:-1] -= 1
        carried = carried * 2
    return carried


def test_carried_argument_sees_writes_to_an_overlapping_one():
    line = np.arange(9.0)
    check(lower_through_twin, line, line[::-1], 2)


def test_overlapping_writes():
    line = np.arange(70.0)
    check(antisymmetrise, np.arange(37.0 * 37).reshape(37, 37))
    check(reflect, line, 41)
    compiled = check(blend, line[:40], line[:40].copy())
    check(blend, line[:40], line[7:47], compiled=compiled)
    check(blend, line, line, compiled=compiled)
    check(lagged, line, 1, compiled=check(lagged, line, 6))
    check(count_twice, np.zeros(4, np.float32), np.zeros(4, np.float32), np.array([3, -1, 0, 3]))


def test_reshape_after_a_branch_copies_where_the_original_has_gaps():
    def program(b, flip):
        if flip[0]:
            b = -b
        b.reshape(-1)[:] = 2
        b.ravel()[0] = 3
        return b

    for flip in (False, True):
        check(program, np.arange(36.0).reshape(6, 6)[::2, :4], np.array([flip]))


def test_array_into_a_complex_element():
    def program(a):
        a[0, 0] += a

    check(program, np.ones((2, 2), complex), raises=...)


def test_bfloat16_beyond_an_integer_dtype():
    values = np.array([-3, 300, 1e10, -0.5, 7, np.nan], dtypes.bfloat16())
    check(lambda x: [x.astype(kind) for kind in "BbHiIL"], values)


@pytest.mark.parametrize("x", [0.5, 2.0])
def test_a_constant_scalar_takes_a_run_time_mask(x):
    check(lambda x: np.float32(3)[x < 1], np.float64(x))


@pytest.mark.parametrize("index", [-(2**63), -(2**62), -6, 5, 2**62, 2**63 - 1])
def test_a_bad_index_in_an_array_is_named(index):
    with pytest.raises(IndexError, match=f"index {index} is out of bounds for axis 0 with size 5"):
        plait.jit(lambda x, k: x[k], strict=True)(np.arange(5), np.array([-5, 4, index, 0]))


def test_an_index_from_data_counts_from_the_end_and_is_checked():
    def hop(a, places):
        for k in range(len(places)):
            a[places[k]] += a[places[k] - 1]
        return a

    compiled = plait.jit(hop, strict=True)
    for last in (-11, 0, 11, -12, 12, 2**62, -(2**62)):
        check(hop, np.arange(12.0), np.array([3, -4, 0] * 3 + [last]), compiled=compiled, raises=...)
    check(hop, np.zeros(0), np.zeros(10, int), compiled=compiled, raises=IndexError)
