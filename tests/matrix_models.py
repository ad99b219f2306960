"""Plain models of AMX and `bfmmla`, on which the product's real text runs with only the callees renamed."""

import ctypes
import functools
import re
import threading

import ml_dtypes
import numpy as np

from plait.backends.cpu import gemm
from plait.llvm.builder import F32, I16, I32, Module, Type
from plait.runtime import loader, threads

_TILE, _ADDRESS, _STRIDE = ctypes.c_uint8, ctypes.c_void_p, ctypes.c_int64
_SIGNATURES = {
    "ldtilecfg": [_ADDRESS],
    "tilerelease": [],
    "tilezero": [_TILE],
    **{name: [_TILE, _ADDRESS, _STRIDE] for name in ("tileloadd64", "tileloaddt164", "tilestored64")},
    **{name: [_TILE] * 3 for name in ("tdpbf16ps", "tdpfp16ps")},
}


def _flushed(values):
    return np.where(np.abs(values) < np.finfo(np.float32).tiny, values * 0, values)


class Tiles:
    """Each thread's tiles. `faults` lists what the hardware would fault on, and what strays from scratch."""

    def __init__(self):
        self.registers, self.faults, self.products = {}, [], 0
        self.rooms = []

    def execute(self, name, *operands):
        try:
            with np.errstate(all="ignore"):
                getattr(self, name)(*operands)
        except Exception as fault:
            self.faults.append((name, fault))

    def tile(self, number):
        assert threading.get_ident() in self.registers, "the tiles are not configured"
        tile = self.registers[threading.get_ident()][number]
        assert tile.size and tile.shape[1] % 4 == 0, "the tile has no usable shape"
        return tile

    def memory(self, tile, address, stride):
        assert address % 64 == 0 and stride % 64 == 0, "a row straddles cache lines"
        for room in self.rooms:
            if 0 <= (start := address - room.ctypes.data) <= room.size - (len(tile) - 1) * stride - 64:
                return np.ndarray(tile.shape, np.uint8, room, start, (stride, 1))
        raise AssertionError("it is outside scratch")

    def ldtilecfg(self, address):
        data = np.frombuffer(ctypes.string_at(address, 64), np.uint8)
        widths, heights = data[16:32].view("<u2").tolist(), data[48:56].tolist()
        assert data[0] == 1 and not np.r_[data[1:16], data[32:48], data[56:]].any(), "a reserved byte is set"
        assert max(widths) <= 64 and max(heights) <= 16, "a tile is too large"
        assert [x == 0 for x in widths] == [x == 0 for x in heights], "a tile is half configured"
        self.registers[threading.get_ident()] = [np.zeros(shape, np.uint8) for shape in zip(heights, widths)]

    def tilerelease(self):
        self.registers.pop(threading.get_ident(), None)

    def tilezero(self, number):
        self.tile(number)[:] = 0

    def tileloadd64(self, number, address, stride):
        tile = self.tile(number)
        tile[:] = self.memory(tile, address, stride)

    tileloaddt164 = tileloadd64

    def tilestored64(self, number, address, stride):
        tile = self.tile(number)
        self.memory(tile, address, stride)[:] = tile

    def multiply(self, numbers, widen):
        assert len(set(numbers)) == 3, "the tiles are not distinct"
        sums, left, right = map(self.tile, numbers)
        assert sums.shape == (len(left), right.shape[1]) and left.shape[1] == 4 * len(right), "shapes differ"
        sums, left, right = sums.view(np.float32), widen(left), widen(right)
        sums[:] = _flushed(sums + (left[:, ::2] @ right[:, ::2] + left[:, 1::2] @ right[:, 1::2]))
        self.products += 1

    def tdpbf16ps(self, *numbers):
        self.multiply(numbers, lambda tile: _flushed(tile.view(ml_dtypes.bfloat16).astype(np.float32)))

    def tdpfp16ps(self, *numbers):
        self.multiply(numbers, lambda tile: tile.view(np.float16).astype(np.float32))


TILES = Tiles()
_CALLBACKS = {
    f"model_{name}": ctypes.CFUNCTYPE(None, *types)(functools.partial(TILES.execute, name))
    for name, types in _SIGNATURES.items()
}


def _bfmmla():
    """It rounds to nearest, which makes no difference to exact sums."""
    halves = Type("bfloat", 8)
    fn = Module().function("model_bfmmla", F32.times(4), [F32.times(4), halves, halves])
    total, *factors = fn.params
    bits = [x.convert("bitcast", I16).convert("zext", I32) << 16 for x in factors]
    left, right = ((x & 0x7F800000).eq(0).select(0, x).convert("bitcast", F32) for x in bits)
    for k in range(4):
        total += left.shuffle([k, k, 4 + k, 4 + k]) * right.shuffle([k, 4 + k, k, 4 + k])
    fn.ret(total)
    return str(fn)


@functools.cache
def library(types, target):
    text = re.sub(r"@llvm\.(x86|aarch64\.neon)\.", "@model_", gemm.module_text(*types, target))
    text = re.sub("declare .* @model_bfmmla.*", lambda _: _bfmmla(), text)
    imports = {name: ctypes.cast(callback, ctypes.c_void_p).value for name, callback in _CALLBACKS.items()}
    return loader.load(text, {"plait_parallel": threads.library()["plait_parallel"], **imports})


def run(routine, job):
    """Call `plait_gemm` with scratch full of NaN."""
    words = (ctypes.c_int64 * 20).from_address(job)
    rooms = [(words[4], words[3] * gemm.SCRATCH_BYTES_PER_THREAD), (words[18], words[19])]
    TILES.rooms = [np.frombuffer((ctypes.c_uint8 * n).from_address(x), np.uint8) for x, n in rooms if n]
    TILES.rooms[0][:], TILES.faults = 0xFF, []
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(routine)(job)
    assert not TILES.faults, TILES.faults[0]
    assert not TILES.registers, "a thread has not released its tiles"
