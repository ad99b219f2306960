"""What can be held of each system from any other: its code is made and linked, but not run."""

import ctypes
import re
import struct
import types
import warnings

import numpy as np
import pytest

import plait
from plait.backends.cpu import gemm
from plait.capture.program import capture, compiling
from plait.dispatch import dispatcher, pipeline
from plait.llvm import target
from plait.llvm.target import Target
from plait.runtime import linker, systems, threads
from plait.runtime.systems import access_lists, macos

APPLE = Target("arm64-apple-darwin23.0.0-elf", "apple-m1", frozenset())
ARM = Target("aarch64-unknown-linux-gnu", "neoverse-n1", frozenset())
WINDOWS = Target("x86_64-pc-windows-msvc-elf", "haswell", frozenset({"avx2", "fma", "f16c"}))
C_LIBRARY = {"free", "memcpy", "memmove", "memset", "sin", "cos"}
UNIX = r"clock_gettime|sched_yield|fe[gs]etenv|pthread_(self|create|join|(mutex|cond)_\w+)"
SYSTEMS = {
    "macos": (APPLE, systems.MacOS, rf"{UNIX}|pthread_attr_\w+|bzero"),
    "arm": (ARM, systems.Linux, rf"{UNIX}|sched_\w+|pthread_getcpuclockid|fe\w+except"),
    "windows": (WINDOWS, systems.Windows, r"[A-Z][a-z]+[A-Z]\w+|__chkstk"),
}


def orbits(x):
    lengths = np.zeros(len(x))
    for k in range(len(x)):
        while lengths[k] < np.sin(x[k, k]):
            lengths[k] += 1e-3
    return lengths + np.cumsum(x @ x)[::300]


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_program_and_the_pool_link_to_what_the_system_has(monkeypatch, name):
    machine, system, its_own = SYSTEMS[name]
    with compiling():
        graph = capture(orbits, (np.ones((300, 300)),), {}).graph
    monkeypatch.setattr(systems, "HOST", system())
    monkeypatch.setattr(systems.HOST, "private_caches", lambda: (2**16, 2**20))
    monkeypatch.setattr(target, "host", lambda: machine)
    monkeypatch.setattr(target, "_host_features", dict)
    emitted = pipeline.lower(graph, pipeline.Options(), machine).emitted
    texts = [emitted.host, emitted.kernels, threads.pool.text(machine)]
    image = linker.link([target.object_code(text, machine) for text in texts])
    wanted = {x.symbol for x in image.addresses if x.symbol} - C_LIBRARY - set(emitted.matmuls)
    assert "@plait_parallel" in emitted.host and {"entry", "plait_parallel"} <= set(image.exports)
    assert not [x for x in wanted if not re.fullmatch(rf"plait_\w+|Py\w+|{its_own}", x)]
    if not machine.is_x86:
        pool = target.assembly(texts[-1], machine)
        assert all(re.search(rf"\t{x}\b", pool) for x in ("swpal", "ldaddal", "ldar", "isb"))


@pytest.mark.parametrize("machine", [APPLE, ARM], ids=["macos", "arm"])
def test_arms_tile_stays_in_its_registers_and_apples_x18_is_left_alone(machine):
    code = target.assembly(gemm.module_text("float32", "float32", "float32", machine), machine)
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tb\.\w+\t\1\n", code, re.MULTILINE)
    widest = max((body for _, body in loops), key=lambda body: body.count("\tfmla"))
    assert len(set(re.findall(r"fmla\t(v\d+)\.4s", widest))) == 24 and not re.search(r"q\d+, \[sp", widest)
    assert bool(re.search(r"\b[xw]18\b", code)) == (machine is ARM)


def test_each_system_has_its_own_convention():
    text = """declare void @format(ptr, ...)
        define void @go(i64 %x) {
          %room = alloca [9000 x i8]
          call void (ptr, ...) @format(ptr %room, i64 %x)
          ret void
        }"""
    apple, arm, windows = (target.assembly(text, machine) for machine in (APPLE, ARM, WINDOWS))
    assert "str\tx0, [sp]" in apple and "mov\tx1, x0" in arm and "__chkstk" in windows


def test_macos_adds_code_to_one_region_and_never_leaves_it_writeable():
    region, calls, system = ctypes.create_string_buffer(4 * macos.PAGE_BYTES), [], macos.MacOS()
    base = ctypes.addressof(region)
    system.process = types.SimpleNamespace(
        mmap=lambda _, size, access, flags, *rest: calls.append((access, flags)) or base,
        pthread_jit_write_protect_np=lambda is_on: calls.append((is_on, region.value)),
        sys_icache_invalidate=lambda start, size: calls.append((start.value - base, size.value)),
    )
    starts = [system.reserve_code(size) - base for size in (4, 2**14 + 1, 2**14)]
    system.install_code(base, b"code")
    assert starts == [0, 2**14, 3 * 2**14] and calls == [(7, 0x1802), (0, b""), (1, b"code"), (0, 4)]
    system.release_code(base, 4)
    assert system.reserve_code(2**14) == base
    with pytest.raises(MemoryError):
        system.reserve_code(macos.REGION_BYTES)


def test_who_can_change_a_file_on_windows():
    def identity(*numbers):
        return struct.pack(f"<BB5xB{len(numbers) - 1}I", 1, len(numbers) - 1, *numbers)

    allow, deny, read, modify = 0, 1, 0x1200A9, 0x1301BF
    entries = [(allow, 0, modify, 11), (allow, 0, read, 12), (deny, 0, modify, 13), (allow, 8, modify, 14)]
    rules = b"".join(struct.pack("<BBHI", a, b, 20, c) + identity(5, who) for a, b, c, who in entries)
    guarded = struct.pack("<4x4I", 20, 0, 0, 32) + identity(5, 18) + struct.pack("<4xH2x", 4) + rules
    assert list(access_lists.writers(guarded)) == [(5, 18), (5, 11)]
    assert list(access_lists.writers(struct.pack("<4x4I", 20, 0, 0, 0))) == [(1, 0)]


@pytest.mark.parametrize("change", [(systems, "HOST", systems.Posix()), (target, "PROCESSOR", "powerpc64le")])
def test_anywhere_else_numpy_runs_with_one_warning(monkeypatch, change):
    monkeypatch.setattr(*change)
    monkeypatch.delattr(target, "object_code")
    dispatcher._warn_of_system.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [plait.jit(f)(np.ones(3)) for f in (np.sum, lambda x: x @ x * 2)] == [3, 6]
    (warning,) = caught
    assert (warning.category, warning.filename) == (plait.FallbackWarning, __file__)
    assert re.fullmatch(r"Plait cannot compile for \w+ on \w+ .* plain NumPy\.", str(warning.message))
    for needs_compiling in (plait.jit(np.sum, strict=True), plait.grad(np.sum)):
        with pytest.raises(plait.CompileError, match="cannot compile for"):
            needs_compiling(np.ones(3))
