"""The element types, tile sizes and scratch layout of one generated module."""

from __future__ import annotations

from dataclasses import dataclass

from plait.llvm.builder import F32, F64, I16, Type, Val
from plait.llvm.target import Target

# The regions of one thread's scratch, as ranges of bytes. FILLED takes what a `fill` callback writes when
# that still has to be packed, so it holds a band of the left operand or a panel of the right one.
_KB = 1024
PACKED_LEFT = range(0, 96 * _KB)
PACKED_RIGHT = range(PACKED_LEFT.stop, 608 * _KB)
FILLED = range(PACKED_RIGHT.stop, 736 * _KB)
SUMS = range(FILLED.stop, 1760 * _KB)
SCRATCH_BYTES_PER_THREAD = SUMS.stop

# Sums this deep take long enough that packing operands less often matters more than finishing in the cache.
_DEEP_SUMS = 128
_SHALLOW_SUMS_SHARE = 4

_STORAGE = {"float32": F32, "float64": F64, "bfloat16": I16, "float16": I16}
_STORAGE |= {"complex64": F32.times(2), "complex128": F64.times(2)}


def storage(dtype: str) -> Type:
    """The LLVM type that an element is loaded as."""
    return _STORAGE[dtype]


def itemsize(dtype: str) -> int:
    return storage(dtype).bits * storage(dtype).lanes // 8


def has_bfloat16_products(target: Target) -> bool:
    """Whether bfloat16 times bfloat16 has an instruction of its own, and so is faster than float32."""
    return "avx512bf16" in target.features and target.vector_bytes == 64


@dataclass(frozen=True)
class Config:
    compute: str
    left: str
    right: str
    target: Target

    def __post_init__(self) -> None:
        allowed = {name: {name} for name in ("float64", "complex64", "complex128")}
        allowed["float32"] = {"float32", "bfloat16", "float16"}
        if not {self.left, self.right} <= allowed.get(self.compute, set()):
            raise ValueError(f"cannot multiply {self.left} by {self.right} in {self.compute}")

    @property
    def paired(self) -> bool:
        """Whether the kernels take two bfloat16 neighbours along k in the place of each float32."""
        return self.left == self.right == "bfloat16" and has_bfloat16_products(self.target)

    @property
    def levels(self) -> int:
        """How many steps along k one packed element covers."""
        return 2 if self.paired else 1

    @property
    def element(self) -> Type:
        return storage(self.compute)

    @property
    def parts(self) -> int:
        """How many real numbers make up an element."""
        return self.element.lanes

    @property
    def lanes(self) -> int:
        """How many elements a vector holds."""
        return self.target.vector_bytes // itemsize(self.compute)

    @property
    def vector(self) -> Type:
        return self.element.times(self.lanes * self.parts)

    @property
    def tile_rows(self) -> int:
        """Each part of a row has sums of its own."""
        return 6 // self.parts

    @property
    def tile_vectors(self) -> int:
        """The width of a tile whose sums take three quarters of the registers."""
        return self.target.vector_registers // 8

    @property
    def tile_columns(self) -> int:
        return self.tile_vectors * self.lanes

    @property
    def has_masked_loads(self) -> bool:
        """Whether a masked load of the compute type is one instruction, not a branch for each lane."""
        return self.target.is_x86 and self.target.vector_bytes >= 32

    @property
    def right_block_bytes(self) -> int:
        """How much of the right operand stays in the L2 cache, which is larger where AVX-512 is."""
        return len(PACKED_RIGHT) if self.target.vector_bytes == 64 else len(PACKED_RIGHT) // 2

    def capacity(self, region: range) -> int:
        """How many elements of the compute type fit in a region of scratch."""
        return len(region) // itemsize(self.compute)

    def sums_block(self, k: Val) -> tuple[Val, Val]:
        """How many sums to compute before they are handed on, and how many columns of them at most."""
        capacity, deep = self.capacity(SUMS), k >= _DEEP_SUMS
        return (
            deep.select(k.like(capacity), capacity // _SHALLOW_SUMS_SHARE),
            deep.select(k.like(256), 128),
        )
