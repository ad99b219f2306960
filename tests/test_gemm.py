"""The generated matrix multiplication, against NumPy."""

import ctypes
import functools
import mmap
import sys

import ml_dtypes
import numpy as np
import pytest

from plait.backends.cpu import gemm
from plait.llvm import target
from plait.runtime import loader, threads

DTYPES = {"float32": np.float32, "float64": np.float64, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
DTYPES |= {"complex64": np.complex64, "complex128": np.complex128}
SINGLE, DOUBLE = ("float32",) * 3, ("float64",) * 3
COMPLEX_SINGLE, COMPLEX_DOUBLE = ("complex64",) * 3, ("complex128",) * 3
BFLOAT16 = ("float32", "bfloat16", "bfloat16")
X86 = "x86_64-unknown-linux-gnu"
TARGETS = {
    "avx512": target.Target(X86, "x86-64-v4", frozenset({"avx2", "fma", "f16c", "avx512bw"})),
    "avx512bf16": target.Target(
        X86, "x86-64-v4", frozenset({"avx2", "fma", "f16c", "avx512bw", "avx512bf16", "sse4a"})
    ),
    "avx2": target.Target(X86, "x86-64-v3", frozenset({"avx2", "fma", "f16c"})),
    "sse2": target.Target(X86, "x86-64", frozenset({"sse2"})),
    "neon": target.Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
}
VARIANTS = [
    ("host", SINGLE),
    ("host", DOUBLE),
    ("host", ("float32", "float32", "bfloat16")),
    ("host", ("float32", "bfloat16", "float32")),
    ("host", ("float32", "float16", "float16")),
    ("avx512bf16", BFLOAT16),
    ("avx2", SINGLE),
    ("avx2", DOUBLE),
    ("avx2", BFLOAT16),
    ("sse2", DOUBLE),
    ("sse2", ("float32", "bfloat16", "float16")),
]
COMPLEX_VARIANTS = [
    ("host", COMPLEX_SINGLE),
    ("host", COMPLEX_DOUBLE),
    ("avx2", COMPLEX_SINGLE),
    ("sse2", COMPLEX_DOUBLE),
]
LAYOUTS = ["rows", "columns", "padded rows", "padded columns", "reversed", "strided", "broadcast", "fill"]
CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 6)
CONTEXT = 0x1234
GUARD = 0xA5


@functools.cache
def load(target_name, types):
    if target_name == "host":
        return gemm.library(*types)
    text = gemm.module_text(*types, TARGETS[target_name])
    return loader.load(text, {"plait_parallel": threads.library()["plait_parallel"]})


def run(variant, job):
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(load(*variant)["plait_gemm"])(job)


def name_of(variant):
    return "-".join([variant[0], *variant[1]])


def only(variants):
    return pytest.mark.parametrize("variant", variants, indirect=True, ids=name_of)


only_real = only(VARIANTS)
only_unwidened = only([x for x in VARIANTS + COMPLEX_VARIANTS if len(set(x[1])) == 1])


@pytest.fixture(params=VARIANTS + COMPLEX_VARIANTS, ids=name_of)
def variant(request):
    name, _ = request.param
    if name != "host" and not TARGETS[name].features <= target.host().features:
        pytest.skip(f"this CPU cannot run {name}")
    return request.param


def fenced(values, at_end):
    """A copy that touches an inaccessible page, so that reading past that end of it faults."""
    page = mmap.PAGESIZE
    size = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in (0, page + size):
        place = ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(page)
        if sys.platform == "win32":
            assert ctypes.CDLL("kernel32").VirtualProtect(*place, 1, ctypes.byref(ctypes.c_uint32()))
        else:
            assert ctypes.CDLL(None).mprotect(*place, 0) == 0
    start = page + (size - values.nbytes if at_end else 0)
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def operand(rng, shape, dtype, layout):
    """Small integers, whose sums are exact in any order. The gaps between them hold NaN."""
    *batch, rows, columns = shape
    if layout.endswith("columns"):
        return operand(rng, (*batch, columns, rows), dtype, layout.replace("columns", "rows")).mT
    whole, part = {
        "padded rows": ((rows, columns + 3), np.s_[..., 3:]),
        "reversed": ((rows, columns), np.s_[..., ::-1, :]),
        "strided": ((2 * rows, 3 * columns), np.s_[..., ::2, ::-3]),
        "broadcast": ((1, columns), ...),
    }.get(layout, ((rows, columns), ...))
    view = fenced(np.full((*batch, *whole), np.nan, DTYPES[dtype]), at_end=rng.random() < 0.75)[part]
    view[...] = rng.integers(-4, 5, view.shape, np.int8)
    if view.dtype.kind == "c":
        view.imag = rng.integers(-4, 5, view.shape, np.int8)
    return np.broadcast_to(view, shape)


def element_strides(array):
    return [stride // array.itemsize for stride in array.strides]


def block_callback(array, visit, failures, by_columns):
    """A callback that passes its block, and the index of that block in `array`, to `visit`."""

    def callback(context, address, ld, batch, top, bottom, start, stop):
        try:
            assert context == CONTEXT
            assert 0 <= top < bottom <= array.shape[-2] and 0 <= start < stop <= array.shape[-1]
            strides = (ld * array.itemsize, array.itemsize)[:: -1 if by_columns else 1]
            size = (bottom - top - 1) * strides[0] + (stop - start - 1) * strides[1] + array.itemsize
            memory = (ctypes.c_char * size).from_address(address)
            block = np.ndarray((bottom - top, stop - start), array.dtype, memory, strides=strides)
            visit(block, (*np.unravel_index(batch, array.shape[:-2]), slice(top, bottom), slice(start, stop)))
        except Exception as failure:
            failures.append(failure)

    return CALLBACK(callback)


def multiply(
    variant, left, right, *, fill=(False, False), mode="store", thread_count=1, padding=3, kept=None
):
    """`left @ right` by `plait_gemm`, checking that it writes only where it may."""
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (left, right))
    (m, k), n = left.shape[-2:], right.shape[-1]
    surround = np.full((*batch, m + 2, n + padding), 7, variant[1][0])
    result = surround[..., 1:-1, :n]
    result[...] = 1 if mode == "accumulate" else np.nan

    size = thread_count * gemm.SCRATCH_BYTES_PER_THREAD
    arena = np.empty(size + 256, np.uint8)
    start = 64 + -arena.ctypes.data % 64
    guards = arena[:start], arena[start + size :]
    for guard in guards:
        guard[:] = GUARD

    failures, callbacks = [], []
    visits = np.zeros(result.shape, np.int8)

    def address_of(array, visit, by_columns=False):
        callbacks.append(block_callback(array, visit, failures, by_columns))
        return ctypes.cast(callbacks[-1], ctypes.c_void_p).value

    def finish(block, index):
        result[index] = block
        visits[index] += 1

    job = [m, n, k, thread_count, arena.ctypes.data + start, CONTEXT]
    for array, filled in zip((left, right), fill):
        if filled:
            by_columns = array.itemsize > 2 and (m + k + len(job)) % 3 == 0
            callback = address_of(array, lambda block, index, x=array: np.copyto(block, x[index]), by_columns)
            job += [0, by_columns, 0, callback]
        else:
            job += [array.ctypes.data, *element_strides(array)[-2:], 0]
    if mode == "finish":
        job += [0, 0, 0, address_of(result, finish)]
    else:
        job += [result.ctypes.data, n + padding, mode == "accumulate", 0]
    job += [0, 0] if kept is None else [kept.ctypes.data, kept.nbytes]
    job.append(len(batch))
    for axis, extent in enumerate(batch):
        job += [extent, *(element_strides(x)[axis] for x in (left, right, result))]
    words = np.array(job, np.int64)
    run(variant, words.ctypes.data)

    assert not failures
    assert mode != "finish" or (visits == 1).all()
    assert all((guard == GUARD).all() for guard in guards)
    product = result - (mode == "accumulate")
    result[...] = 7
    assert (surround == 7).all()
    return product


def check(rng, variant, m, n, k, layouts=None, batches=((), ()), **options):
    layouts = layouts or [str(layout) for layout in rng.choice(LAYOUTS, 2)]
    options.setdefault("mode", str(rng.choice(["store", "accumulate", "finish"])))
    options.setdefault("thread_count", int(rng.choice([1, 2, 3, 4])))
    options.setdefault("padding", int(rng.choice([0, 3])))
    left = operand(rng, (*batches[0], m, k), variant[1][1], layouts[0])
    right = operand(rng, (*batches[1], k, n), variant[1][2], layouts[1])
    product = multiply(variant, left, right, fill=[layout == "fill" for layout in layouts], **options)
    expected = left.astype(product.dtype) @ right.astype(product.dtype)
    assert np.array_equal(product, expected), (m, n, k, layouts, batches, options)


def check_keeping(rng, variant, m, n, k, layout, room=None):
    """Three products with one right operand have the bits that they would have alone. Was it kept?"""
    _, left_type, right_type = variant[1]
    right = operand(rng, (k, n), right_type, layout)
    kept = fenced(np.full(room or -(-n // 64) * 64 * (k + 32) * 16 + 64, 0xFF, np.uint8), at_end=True)
    kept[:8] = 0
    for rows in (m, m + 1, m):
        left = rng.random((rows, k)).astype(DTYPES[left_type])
        options = {"mode": str(rng.choice(["store", "finish"])), "thread_count": int(rng.choice([1, 3]))}
        options["fill"] = (False, layout == "fill")
        product = multiply(variant, left, right, kept=kept, **options)
        assert np.array_equal(product, multiply(variant, left, right, **options)), (m, n, k, layout, options)
    right.flags.writeable = True
    right[...] = 0
    return np.array_equal(product, multiply(variant, left, right, kept=kept, **options))


@only([("host", SINGLE), ("host", COMPLEX_DOUBLE), ("avx512bf16", BFLOAT16), VARIANTS[-1]])
def test_a_kept_operand_is_not_read_again(variant):
    rng = np.random.default_rng(10)
    for n, k, layout in [(141, 1031, "rows"), (330, 45, "fill"), (70, 129, "columns")]:
        assert check_keeping(rng, variant, 19, n, k, layout)


def test_an_operand_is_not_kept_in_too_little_room_or_if_it_is_never_packed():
    rng, room = np.random.default_rng(11), 64 + 128 * 100 * 4
    assert check_keeping(rng, ("host", SINGLE), 30, 128, 100, "columns", room)
    assert not check_keeping(rng, ("host", SINGLE), 30, 128, 100, "columns", room - 64)
    assert not check_keeping(rng, ("host", SINGLE), 2, 700, 100, "rows")


def test_small_shapes_in_every_layout(variant):
    rng = np.random.default_rng(0)
    sizes = [1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 13, 16, 17, 24, 25, 31, 32, 33, 48, 60, 64, 65, 100, 131]
    for left in LAYOUTS:
        for right in LAYOUTS:
            for m, n, k in rng.choice(sizes, (5, 3)).tolist():
                check(rng, variant, m, n, k, (left, right))


@pytest.mark.parametrize("mode", ["store", "accumulate", "finish"])
def test_shapes_of_several_blocks(variant, mode):
    rng = np.random.default_rng(len(mode))
    for m, n, k in [(401, 397, 70), (53, 701, 801), (3001, 35, 9), (19, 9001, 5)]:
        check(rng, variant, m, n, k, mode=mode)


@pytest.mark.parametrize("large", ["rows", "padded columns"])
def test_thin_operand_with_a_large_one(variant, large):
    rng = np.random.default_rng(len(large))
    for thin in (1, 2, 3, 4, 7, 16):
        for length, k in [(1101, 203), (67, 2101)]:
            small = str(rng.choice(LAYOUTS))
            check(rng, variant, thin, length, k, (small, large))
            check(rng, variant, length, thin, k, (large, small))
    check(rng, variant, 2, 40_001, 35, ("rows", large))
    check(rng, variant, 40_001, 2, 35, (large, "rows"))


def test_long_sums(variant):
    rng = np.random.default_rng(3)
    for m, n in [(1, 1), (1, 5), (3, 1), (9, 10)]:
        for layouts in [("rows", "columns"), ("columns", "rows"), ("fill", "columns"), ("rows", "fill")]:
            check(rng, variant, m, n, 30_011, layouts)


@pytest.mark.parametrize("layout", ["fill", "columns"])
def test_blocks_that_fill_the_scratch(variant, layout):
    rng = np.random.default_rng(8)
    for m, n, k in [(49, 319, 512), (16, 512, 1537), (8, 9, 3073), (49, 319, 1023), (48, 256, 1024)]:
        check(rng, variant, m, n, k, ("fill", layout), mode="finish", thread_count=1)


def test_batches(variant):
    rng = np.random.default_rng(4)
    for batches in [((5,), (5,)), ((2, 1), (3,)), ((), (2, 3, 2)), ((3, 7), ())]:
        for m, n, k in [(3, 2, 5), (32, 16, 32), (1, 70, 64), (70, 131, 45)]:
            check(rng, variant, m, n, k, batches=batches)


@pytest.mark.parametrize("mode", ["store", "accumulate", "finish"])
def test_empty_dimensions(variant, mode):
    rng = np.random.default_rng(5)
    for layout in ("rows", "columns", "fill"):
        for m, n, k in [(0, 5, 5), (5, 0, 5), (1, 1, 0), (2, 700, 0), (700, 2, 0), (30, 70, 0), (0, 0, 0)]:
            check(rng, variant, m, n, k, (layout, layout), mode=mode)
        check(rng, variant, 4, 4, 4, (layout, layout), ((2, 0), (1,)), mode=mode)


def test_many_threads():
    rng = np.random.default_rng(6)
    for m, n, k in [(7, 70, 9000), (130, 200, 300)]:
        check(rng, ("host", SINGLE), m, n, k, thread_count=12)
    for batch in (3, 8, 100):
        check(rng, ("host", SINGLE), 40, 130, 200, batches=((batch,), ()), thread_count=12)


def test_rounding_is_small_and_repeatable(variant):
    rng = np.random.default_rng(7)
    compute, left_type, right_type = variant[1]
    for m, n, k in [(70, 90, 500), (1, 600, 900), (600, 1, 900)]:
        left = rng.random((m, k)).astype(DTYPES[left_type])
        right = rng.random((k, n)).astype(DTYPES[right_type])
        first, second = (multiply(variant, left, right, thread_count=3) for _ in range(2))
        assert np.array_equal(first, second)
        expected = left.astype(complex) @ right.astype(complex)
        np.testing.assert_allclose(first, expected, rtol=20 * np.finfo(compute).eps)


@only_real
@pytest.mark.parametrize("order", ["C", "F"])
def test_infinities_stay_in_their_row_and_column(variant, order):
    for m, n, k in [(3, 300, 101), (70, 2, 101), (29, 21, 37)]:
        left = np.ones((m, k), DTYPES[variant[1][1]])
        right = np.ones((k, n), DTYPES[variant[1][2]], order)
        left[-1, -7] = right[-6, -1] = np.inf
        expected = np.full((m, n), float(k))
        expected[-1] = expected[:, -1] = np.inf
        assert np.array_equal(multiply(variant, left, right), expected)


@only(COMPLEX_VARIANTS)
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_complex_infinity_stays_in_its_row_and_column(variant, order):
    for m, n, k in [(3, 300, 101), (70, 1, 101), (29, 21, 37)]:
        left, right = np.full((m, k), 1 + 2j, variant[1][0]), np.full((k, n), 3 + 1j, variant[1][0], order)
        left[-1, -7] = right[-6, -1] = np.inf
        expected = np.full((m, n), k * (1 + 7j))
        expected[-1] = expected[:, -1] = complex(np.inf, np.inf)
        assert np.array_equal(multiply(variant, left, right), expected)


@only_unwidened
@pytest.mark.parametrize("mode", ["store", "accumulate", "finish"])
def test_a_matrix_times_its_transpose(variant, mode):
    rng = np.random.default_rng(len(mode))
    shapes = [(1, 9000), (7, 9001), (30, 2000), (33, 5), (65, 0), (70, 300), (131, 64), (290, 17), (531, 130)]
    for m, k in shapes:
        layout, batch = str(rng.choice(LAYOUTS[:-1])), (2,) * (m < 100 and int(rng.integers(3)))
        left = operand(rng, (*batch, m, k), variant[1][0], layout)
        options = {"mode": mode, "thread_count": int(rng.choice([1, 2, 3, 7]))}
        assert np.array_equal(multiply(variant, left, left.mT, **options), left @ left.mT), (m, k, layout)
        left = np.asarray(left * rng.random(left.shape), left.dtype, order=str(rng.choice(["C", "F"])))
        product = multiply(variant, left, left.mT, **options)
        assert np.array_equal(product, product.mT), (m, k, options)


@pytest.mark.parametrize("layout", ["rows", "padded columns", "strided", "fill"])
def test_zeros_of_the_left_operand_still_meet_infinities(variant, layout):
    rng = np.random.default_rng(len(layout))
    rows, columns = np.ogrid[:150, :601]
    for kept in (columns <= rows, columns >= 4 * rows, abs(columns - 3 * rows) < 20, columns < 0):
        left = np.array(operand(rng, (150, 601), variant[1][1], layout))
        left[~np.broadcast_to(kept, left.shape)] = 0
        right = np.array(operand(rng, (601, 131), variant[1][2], "rows"))
        for special in (0, np.inf, np.nan):
            right[rng.integers(601), rng.integers(131)] = left[-1, rng.integers(601)] = special
            options = {
                "mode": str(rng.choice(["store", "accumulate", "finish"])),
                "fill": (layout == "fill", False),
            }
            product = multiply(variant, left, right, **options)
            with np.errstate(invalid="ignore"):
                expected = left.astype(product.dtype) @ right.astype(product.dtype)
            finite = np.isfinite(expected)
            assert np.array_equal(np.isfinite(product), finite)
            assert np.array_equal(product[finite], expected[finite])


def test_operands_that_only_start_alike_are_not_mirrored():
    x = operand(np.random.default_rng(9), (2, 90, 90), "float64", "rows")
    for left, right in [(x, x), (x, x[0].T), (x[0], x[0, :70].T), (x[0, :45], x[0, ::2].T)]:
        assert np.array_equal(multiply(("host", DOUBLE), left, right), left @ right)


def test_every_16_bit_value_is_widened_exactly(variant):
    dtypes = [np.dtype(DTYPES[name]) for name in variant[1][1:]]
    for side, shape in enumerate([(-1, 1), (1, -1)]):
        if dtypes[side].itemsize == 2:
            operands = [np.ones((1, 1), dtype) for dtype in dtypes]
            operands[side] = np.arange(2**16, dtype=np.uint16).view(dtypes[side]).reshape(shape)
            product = multiply(variant, *operands)
            expected = operands[side].astype(np.float32)
            if variant[0] == "avx512bf16":
                expected[np.abs(expected) < np.finfo(np.float32).tiny] = 0
            assert np.array_equal(product, expected, equal_nan=True)


@pytest.mark.parametrize("k", [1, 2, 15, 16, 17, 33, 1025, 1026])
def test_odd_and_even_depths_pair_up(k):
    if not TARGETS["avx512bf16"].features <= target.host().features:
        pytest.skip("this CPU has no bfloat16 products")
    rng = np.random.default_rng(k)
    for left in LAYOUTS:
        for right in ("rows", "padded rows", "columns", "padded columns", "strided", "fill"):
            for m in (3, 19):
                check(rng, ("avx512bf16", BFLOAT16), m, 83, k, (left, right))


@only_real
def test_padding_of_an_odd_depth_does_not_meet_an_infinity(variant):
    for m in (3, 29):
        left, right = np.ones((m, 37), DTYPES[variant[1][1]]), np.ones((37, 300), DTYPES[variant[1][2]])
        left[:, -1] = right[-1] = np.inf
        assert (multiply(variant, left, right) == np.inf).all()


@pytest.mark.parametrize("name", TARGETS)
def test_bfloat16_instruction_is_used_only_where_it_exists(name):
    expected = name == "avx512bf16"
    assert (gemm.half_products(TARGETS[name], "bfloat16").speed_up > 1) == expected
    assert ("dpbf16ps" in gemm.module_text(*BFLOAT16, TARGETS[name])) == expected
    assert "dpbf16ps" not in gemm.module_text("float32", "float32", "bfloat16", TARGETS[name])


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("types", [DOUBLE, COMPLEX_SINGLE, ("float32", "bfloat16", "float16")], ids="-".join)
def test_compiles_without_support_routines(name, types):
    text = target.assembly(gemm.module_text(*types, TARGETS[name]), TARGETS[name])
    assert "plait_gemm" in text
    assert "__extendhfsf2" not in text


@pytest.mark.parametrize("types", [("float64", "float32", "float64"), ("float16",) * 3, ("int32",) * 3])
def test_unsupported_types_are_refused(types):
    with pytest.raises(ValueError, match="cannot multiply"):
        gemm.module_text(*types, target.host())
