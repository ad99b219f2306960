"""Machine code works wherever it and what it uses are mapped, and a want of memory is an exception."""

import ctypes
import gc
import struct
from threading import get_ident

import numpy as np
import pytest
import soak
from scripts import on_linux, on_unix, run_script

from plait.capture.program import capture, compiling
from plait.dispatch import pipeline
from plait.llvm import target
from plait.llvm.target import Target
from plait.runtime import images, linker, loader

EVERY_KIND_OF_REFERENCE = """
@outside = external global i64
@table = internal constant [2 x i64] [i64 5, i64 7]
@pointers = internal constant [2 x ptr] [ptr getelementptr (i64, ptr @table, i64 1), ptr @outside]
declare i64 @llabs(i64)
declare i64 @beside(i64)
define ptr @pointer(i64 %k) {
  %place = getelementptr ptr, ptr @pointers, i64 %k
  %found = load ptr, ptr %place
  ret ptr %found
}
define ptr @far() {
  ret ptr @outside
}
define i64 @calls(i64 %x) {
  %size = call i64 @llabs(i64 %x) nobuiltin
  %result = tail call i64 @beside(i64 %size)
  ret i64 %result
}
"""
BESIDE = "define i64 @beside(i64 %x) {\n  %y = mul i64 %x, 3\n  ret i64 %y\n}"


def call(library, name, *args):
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(args))(library[name])(*args)


@pytest.mark.parametrize("address", [8, 2**31 + 8, 2**46 + 8])
def test_an_import_may_be_anywhere(address):
    library = loader.load(EVERY_KIND_OF_REFERENCE, {"outside": address}, companion=BESIDE)
    assert call(library, "far") == call(library, "pointer", 1) == address
    assert ctypes.c_int64.from_address(call(library, "pointer", 0)).value == 7
    assert call(library, "calls", -14) == 42


def test_a_symbol_that_is_nowhere_is_an_exception():
    with pytest.raises(AttributeError, match="outside"):
        loader.load(EVERY_KIND_OF_REFERENCE, companion=BESIDE)


def test_code_that_needs_an_import_to_be_near_is_refused():
    with pytest.raises(linker.LinkError, match="outside"):
        loader.load("@outside = external hidden global i8\ndefine ptr @far() { ret ptr @outside }")


@on_linux
def test_code_is_not_writeable_and_is_unmapped_with_its_library():
    def permissions(address):
        with open("/proc/self/maps") as file:
            spans = [(*(int(x, 16) for x in line.split()[0].split("-")), line.split()[1]) for line in file]
        return next((allowed for low, high, allowed in spans if low <= address < high), None)

    library = loader.load(BESIDE)
    address = library["beside"]
    assert permissions(address) == "r-xp"
    del library
    gc.collect()
    assert permissions(address) != "r-xp"


def mixed(x):
    total = 0.0
    for value in np.sort(np.cbrt(x @ x) + np.exp(x).astype(np.float16)).ravel():
        total = total * 0.3 + value
    return total


@pytest.mark.parametrize(
    "triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin-elf", "x86_64-apple-darwin-elf"]
)
def test_code_for_other_machines_links(triple):
    machine = Target(triple, "x86-64" if triple.startswith("x86") else "generic", frozenset())
    with compiling():
        _, emitted, _ = pipeline.lower(
            capture(mixed, (np.ones((40, 40)),), {}).graph, pipeline.Options(), machine
        )
    modules = [(emitted.host, emitted.optimise_host), (emitted.kernels, False)]
    image = linker.link([target.object_code(text, machine, optimise) for text, optimise in modules])
    assert "entry" in image.exports
    assert {"plait_allocate", "PyObject_CallFunction", *emitted.matmuls} <= {
        x.symbol for x in image.addresses
    }


def test_a_call_on_arm_goes_through_a_gate():
    machine = Target("aarch64-unknown-linux-gnu", "generic", frozenset())
    text = "declare void @away()\ndefine void @go() {\n  tail call void @away()\n  ret void\n}"
    image = linker.link([target.object_code(text, machine)])
    start, ((place, symbol, offset),) = image.exports["go"], image.addresses
    (branch,) = struct.unpack_from("<I", image.code, start)
    assert (branch >> 26, start + 4 * (branch & 2**26 - 1) + 8, symbol, offset) == (0b101, place, "away", 0)


@on_unix
def test_compiling_between_large_allocations():
    assert soak.soak(25, seed=0) == 25


@on_linux
def test_compiling_near_the_limit_of_the_address_space(tmp_path):
    source = """
        import resource, warnings
        warnings.simplefilter("ignore")
        x = np.arange(1, 100, dtype=np.int8)
        plait.jit(lambda x: x + 1)(x)

        def divide(x):
            for k in (1, 2, 3, 4):
                x = x // (x % (x + k))
            return x

        for spare in (0, 2**19, 2**21, 2**23, 2**25 + 2**21, 2**28):
            if (child := os.fork()) == 0:
                with open("/proc/self/statm") as file:
                    limit = int(file.read().split()[0]) * resource.getpagesize() + spare
                resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
                try:
                    plait.jit(divide, strict=True)(x)
                except (MemoryError, plait.CompileError):
                    os._exit(1)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    first, *others, last = run_script(tmp_path, source, PLAIT_CACHE_DIR="/dev/null").stdout.split()
    assert (first, last) == ("1", "0") and set(others) <= {"0", "1"}


@pytest.mark.parametrize("threads", [1, 3])
def test_a_long_companion_is_compiled_in_pieces(threads, monkeypatch, tmp_path):
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(loader, "_PIECE", 200)
    apart, makers = target.object_code_apart, []
    monkeypatch.setattr(target, "object_code_apart", lambda *x: makers.append(get_ident()) or apart(*x))
    shared = "@base = internal constant i64 100\n"
    shared += "define internal i64 @read() {\n%x = load i64, ptr @base\nret i64 %x\n}\n"
    adders = (
        f"define i64 @add{k}() {{\n%x = call i64 @read()\n%y = add i64 %x, {k}\nret i64 %y\n}}\n"
        for k in range(12)
    )
    host = "declare i64 @add11()\ndefine i64 @last() {\n%x = call i64 @add11()\nret i64 %x\n}\n"
    image, from_disk = loader.image_for(target.host(), host, False, text := shared + "".join(adders), threads)
    library = images.Mapped(image, {})
    assert [ctypes.CFUNCTYPE(ctypes.c_int64)(library[x])() for x in ("add0", "add5", "last")] == [
        100,
        105,
        111,
    ]
    assert len(makers) == (5 if threads > 1 else 0) and get_ident() not in makers and not from_disk
    assert loader.image_for(target.host(), host, False, text, 4 - threads) == (image, True)
