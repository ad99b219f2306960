"""The element types, tile sizes and scratch layout of one generated module."""

from __future__ import annotations

from dataclasses import dataclass

from plait.backends.cpu.gemm import hardware
from plait.llvm.builder import F32, F64, I16, Type, Val
from plait.llvm.target import Target

# The regions of one thread's scratch, as ranges of bytes. FILLED takes what a `fill` callback writes when
# that still has to be packed, so it holds a band of the left operand or a panel of the right one.
_KB = 1024
PACKED_LEFT = range(0, 96 * _KB)
FILLED = range(PACKED_LEFT.stop, 224 * _KB)
PACKED_RIGHT = range(FILLED.stop, 736 * _KB)
SUMS = range(PACKED_RIGHT.stop, 1760 * _KB)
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
        return self.left == self.right and hardware.has_quick_pairs(self.left, self.target)

    @property
    def unit(self) -> hardware.Unit | None:
        """The matrix unit that takes those products which are not small or thin."""
        return hardware.unit_for(self.left, self.target) if self.left == self.right else None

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
    def row_multiple(self) -> int:
        """Cutting a result at multiples of this leaves no kernel short of rows."""
        return self.unit.side if self.unit else self.tile_rows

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
        # Packing takes so much of a matrix unit's time that its blocks are square.
        columns = 512 if self.unit else 256
        return (
            deep.select(k.like(capacity), capacity // _SHALLOW_SUMS_SHARE),
            deep.select(k.like(columns), columns // 2),
        )
