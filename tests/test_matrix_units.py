"""Products on AMX and `bfmmla`: on models of them, and on the real ones where this CPU has them.

`PLAIT_ALL_SHAPES=1` tries ten times as many layouts.
"""

import ctypes
import dataclasses
import functools
import os
import re

import matrix_models
import numpy as np
import pytest
import test_gemm
from matrix_models import TILES
from test_gemm import BFLOAT16, DTYPES, LAYOUTS, X86, check, check_keeping, multiply, operand

import plait
from plait.backends.cpu import gemm
from plait.backends.cpu.gemm import hardware
from plait.backends.cpu.program import machine_of
from plait.dispatch import pipeline
from plait.llvm import target
from plait.llvm.target import Target
from plait.runtime import loader, threads, tile_permission

FLOAT16 = ("float32", "float16", "float16")
COOPER_LAKE = Target(X86, "cooperlake", frozenset({"avx2", "fma", "f16c", "avx512bw", "avx512bf16"}))
SAPPHIRE_RAPIDS = Target(X86, "sapphirerapids", COOPER_LAKE.features | {"amx-tile", "amx-bf16"})
GRANITE_RAPIDS = Target(X86, "graniterapids", SAPPHIRE_RAPIDS.features | {"amx-fp16"})
ZEN = Target(X86, "znver4", COOPER_LAKE.features | {"sse4a"})
NEOVERSE = Target("aarch64-unknown-linux-gnu", "neoverse-v1", frozenset({"neon", "bf16"}))
UNITS = {
    "tdpbf16ps": (BFLOAT16, SAPPHIRE_RAPIDS),
    "tdpfp16ps": (FLOAT16, GRANITE_RAPIDS),
    "bfmmla": (BFLOAT16, NEOVERSE),
}
IS_THOROUGH = "PLAIT_ALL_SHAPES" in os.environ


@functools.cache
def real_library(types, machine):
    imports = {"plait_parallel": threads.library()["plait_parallel"]}
    return loader.load(gemm.module_text(*types, machine), imports)


def only(*names):
    kinds = [f"{name}-{kind}" for name in names for kind in ("model", "real")]
    return pytest.mark.parametrize("variant", kinds, indirect=True)


every_unit, every_layout = only(*UNITS), only("tdpbf16ps", "bfmmla", *["tdpfp16ps"] * IS_THOROUGH)


@pytest.fixture
def variant(request, monkeypatch):
    name, kind = request.param.split("-")
    types, machine = UNITS[name]
    if kind == "model" and "f16c" not in target.host().features:
        pytest.skip("the models need a recent x86")
    is_present = machine.features - {"neon"} <= target.host().features
    if kind == "real" and not (is_present and hardware.permitted(types[1], machine) == machine):
        pytest.skip(f"this CPU cannot run {name}")
    routine = (matrix_models.library if kind == "model" else real_library)(types, machine)["plait_gemm"]
    monkeypatch.setattr(test_gemm, "run", lambda _, job: matrix_models.run(routine, job))
    return name, types


@every_layout
def test_awkward_shapes_in_every_layout(variant):
    rng = np.random.default_rng(0)
    sides, depths = [8, 9, 15, 17, 31, 32, 33, 47, 64, 65, 70], [15, 31, 32, 33, 62, 64, 65, 97, 130]
    for left in LAYOUTS:
        for right in LAYOUTS * (10 if IS_THOROUGH else 1):
            m, n = rng.choice(sides, 2).tolist()
            check(rng, variant, m, n, int(rng.choice(depths)), (left, right))


@every_layout
@pytest.mark.parametrize("mode", ["accumulate", "finish", *["store"] * IS_THOROUGH])
def test_shapes_of_several_blocks(variant, mode):
    rng = np.random.default_rng(len(mode))
    for m, n, k in [(9, 1030, 511), (33, 40, 1100), (530, 33, 129), (300, 300, 5)]:
        for _ in range(10 if IS_THOROUGH else 1):
            check(rng, variant, m, n, k, mode=mode)


@every_layout
def test_blocks_that_fill_the_scratch(variant):
    rng = np.random.default_rng(1)
    for mode, layouts in [("store", ("columns", "fill")), ("finish", ("fill", "columns"))]:
        check(rng, variant, 32, 1024, 512, layouts, mode=mode, thread_count=1)


@every_layout
def test_threads_and_batches(variant):
    rng = np.random.default_rng(2)
    check(rng, variant, 200, 260, 130, thread_count=4)
    for batches in [((5,), (5,)), ((2, 1), (3,)), ((7,), ())]:
        check(rng, variant, 40, 70, 100, batches=batches, thread_count=3)


@every_layout
def test_a_kept_operand_is_not_read_again(variant):
    rng = np.random.default_rng(6)
    assert check_keeping(rng, variant, 20, 70, 521, "fill")
    assert check_keeping(rng, variant, 20, 330, 45, "columns")


@every_layout
def test_small_thin_and_empty_products(variant):
    rng, before = np.random.default_rng(3), TILES.products
    for m, n, k in [(1, 300, 200), (7, 300, 200), (300, 1, 200), (300, 7, 200), (9, 9, 9), (40, 40, 0)]:
        for _ in range(3):
            check(rng, variant, m, n, k)
    assert TILES.products == before


@every_unit
@pytest.mark.parametrize("layout", ["rows", "padded columns", "fill"])
def test_special_values_at_the_edges_stay_in_their_row_and_column(variant, layout):
    rng = np.random.default_rng(len(layout))
    for m, n, k in [(33, 39, 37), (31, 65, 66), (17, 17, 513)]:
        for special in (np.inf, np.nan):
            left, right = (operand(rng, shape, variant[1][1], layout) for shape in [(m, k), (k, n)])
            left.flags.writeable = right.flags.writeable = True
            left[-1, -1] = left[1, 0] = right[-1, -1] = right[0, 1] = special
            with np.errstate(invalid="ignore"):
                expected = left.astype(np.float32) @ right.astype(np.float32)
            product = multiply(variant, left, right, fill=[layout == "fill"] * 2)
            assert np.array_equal(product, expected, equal_nan=True)


@every_unit
def test_every_finite_value_passes_but_subnormal_bfloat16(variant):
    dtype = DTYPES[variant[1][1]]
    values = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(-1, 32)
    values[~np.isfinite(values.astype(np.float32))] = 0
    expected = values.astype(np.float32)
    expected[np.abs(expected) < np.finfo(np.float32).tiny] = 0
    assert np.array_equal(multiply(variant, values, np.eye(32, dtype=dtype)), expected)
    assert np.array_equal(multiply(variant, np.eye(32, dtype=dtype), values.T), expected.T)


@every_unit
def test_rounding_is_small_and_repeatable(variant):
    rng = np.random.default_rng(4)
    left, right = (rng.random(shape).astype(DTYPES[variant[1][1]]) for shape in [(40, 700), (700, 50)])
    first, second = (multiply(variant, left, right, thread_count=3) for _ in range(2))
    assert np.array_equal(first, second)
    np.testing.assert_allclose(first, left.astype(float) @ right.astype(float), rtol=3e-6)


@pytest.mark.parametrize("variant", ["tdpbf16ps-model"], indirect=True)
def test_a_compiled_gradient_runs_on_the_tiles(variant, monkeypatch):
    routine = matrix_models.library(*UNITS["tdpbf16ps"])["plait_gemm"]
    checked = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(functools.partial(matrix_models.run, routine))
    model, library = {"plait_gemm": ctypes.cast(checked, ctypes.c_void_p).value}, gemm.library
    monkeypatch.setattr(gemm, "library", lambda *types: model if types == BFLOAT16 else library(*types))
    rng, before = np.random.default_rng(5), TILES.products
    W, V, x = (rng.integers(-1, 2, (64, 64)).astype(np.float32) for _ in range(3))

    slope = plait.grad(lambda W, V, x: (np.maximum(x @ W, 0) @ V * x).sum())
    narrowed = plait.jit(slope, strict=True, precision=plait.MixedPrecision("bfloat16", force=True))
    assert np.array_equal(narrowed(W, V, x), slope(W, V, x))
    assert TILES.products - before == 3 * 64**3 // (16 * 16 * 32)


@pytest.mark.parametrize(
    ("shapes", "instruction", "fault"),
    [
        (None, ("tilezero", 0), "not configured"),
        ([(17, 64)], ("tilezero", 0), "too large"),
        ([(16, 64)], ("tilezero", 1), "no usable shape"),
        ([(16, 64)], ("tileloadd64", 0, 64, 64), "outside scratch"),
        ([(16, 64)] * 2, ("tdpbf16ps", 0, 1, 1), "not distinct"),
        ([(16, 64), (16, 32), (16, 64)], ("tdpbf16ps", 0, 1, 2), "shapes differ"),
    ],
)
def test_the_model_faults(shapes, instruction, fault):
    tiles, configuration = matrix_models.Tiles(), np.zeros(64, np.uint8)
    if shapes:
        configuration[0] = 1
        for number, (height, width) in enumerate(shapes):
            configuration[48 + number], configuration[16 + 2 * number] = height, width
        tiles.execute("ldtilecfg", configuration.ctypes.data)
    tiles.execute(*instruction)
    assert fault in str(tiles.faults[0])


def innermost_loop(assembly, instruction):
    blocks = re.split(r"^\.LBB\w+:", assembly, flags=re.MULTILINE)
    (loop,) = (block for block in blocks if f"\t{instruction}\t" in block)
    return re.split(r"\t(?:j\w+|b\.\w+)\t", loop)[0]


@pytest.mark.parametrize("name", ["tdpbf16ps", "tdpfp16ps"])
def test_the_real_loop_on_tiles_is_four_loads_and_four_products(name):
    types, machine = UNITS[name]
    assembly = target.assembly(gemm.module_text(*types, machine), machine)
    lines = re.findall(r"\t(t(?:ile|dp)\w+)\t(.*)", innermost_loop(assembly, name))
    # In this syntax a product names the right operand, the left one and then the sums.
    assert [" ".join([x, *re.findall(r"tmm(\d)", operands)]) for x, operands in lines] == [
        *["tileloadd 4", "tileloaddt1 6", f"{name} 6 4 0", "tileloaddt1 7", f"{name} 7 4 1"],
        *["tileloadd 5", f"{name} 6 5 2", f"{name} 7 5 3"],
    ]
    assert [assembly.count(f"\t{x}") for x in ("ldtilecfg", "tilerelease", "tilestored")] == [1, 1, 4]
    assert "vdpbf16ps" not in assembly


def test_the_real_loop_on_arm_keeps_its_sums_in_registers():
    loop = innermost_loop(target.assembly(gemm.module_text(*BFLOAT16, NEOVERSE), NEOVERSE), "bfmmla")
    assert loop.count("bfmmla") == 32 and not re.search(r"\t(st[rp]|mov|zip)", loop)


@pytest.fixture(params=[True, False], ids=["granted", "refused"])
def permission(request, monkeypatch):
    """The answer, and a list that grows with each request."""
    requests = []
    monkeypatch.setattr(tile_permission, "is_granted", lambda: requests.append(1) or request.param)
    return request.param, requests


def test_only_a_product_that_would_use_tiles_asks_for_them(permission):
    is_granted, requests = permission
    link = functools.partial(gemm.routine.text, SAPPHIRE_RAPIDS)
    assert str(machine_of(SAPPHIRE_RAPIDS))
    for types in (test_gemm.SINGLE, FLOAT16, ("float32", "bfloat16", "float32")):
        assert "ldtilecfg" not in link(*types)
    assert not requests
    fallback = gemm.module_text(*BFLOAT16, COOPER_LAKE)
    assert "dpbf16ps" not in fallback
    assert "tdpbf16ps" in link(*BFLOAT16) if is_granted else link(*BFLOAT16) == fallback


def test_linux_refuses_tiles_that_are_not_there(monkeypatch):
    if not target.host().is_x86 or "amx-tile" in target.host().features:
        pytest.skip("needs an x86 without tiles")
    monkeypatch.setattr(target, "host", lambda: SAPPHIRE_RAPIDS)
    assert not tile_permission.is_granted.__wrapped__()


def test_narrowing_follows_what_the_machine_gains(permission, monkeypatch):
    def is_narrowed(machine, dtype, rows=256):
        def repeat(x, W):
            for _ in range(100):
                x = np.tanh(x @ W)
            return x

        monkeypatch.setattr(pipeline.Options, "machine_for", lambda *_: machine_of(machine))
        arguments = np.ones((rows, 128), np.float32), np.ones((128, 128), np.float32)
        return f"matmul in {dtype}" in str(plait.explain(plait.jit(repeat, precision=dtype), *arguments))

    is_granted, _ = permission
    assert is_narrowed(SAPPHIRE_RAPIDS, "bfloat16") == is_narrowed(GRANITE_RAPIDS, "float16") == is_granted
    if is_granted:
        assert not is_narrowed(SAPPHIRE_RAPIDS, "float16") and not is_narrowed(COOPER_LAKE, "bfloat16")
        assert is_narrowed(ZEN, "bfloat16", rows=12) and not is_narrowed(SAPPHIRE_RAPIDS, "bfloat16", rows=12)


def test_bfmmla_is_left_to_cores_that_are_known_to_gain():
    assert gemm.half_products(NEOVERSE, "bfloat16").speed_up > 1
    assert gemm.half_products(NEOVERSE, "float16").speed_up == 1
    for other in ({"cpu": "apple-m2"}, {"cpu": "generic"}, {"features": frozenset({"neon"})}):
        assert gemm.half_products(dataclasses.replace(NEOVERSE, **other), "bfloat16").speed_up == 1
