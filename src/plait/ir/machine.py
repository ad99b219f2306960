"""What the passes know of the hardware, and what they leave behind when they choose by it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from plait.ir import sizes
from plait.ir.dtypes import DType, is_bfloat16
from plait.ir.graph import Location
from plait.ir.sizes import Shape, Size, Symbol


@dataclass(frozen=True)
class Gpu:
    """Work is the CPU's, as `Machine` counts it."""

    architecture: str
    """LLVM's name for it."""
    resident_threads: int
    """How many threads fill it."""
    libraries: tuple[str, ...]
    """Those that it has of "BLAS", "cuFFT" and "cuSOLVER"."""
    warp: int = 32
    block: int = 256
    launch_work: int = 60_000
    byte_work: int = 2
    """What the CPU does in the time of a launch, and of copying one byte."""
    thread_work: int = 4000
    """One thread does this much sooner than the host could fetch the data and send the result back."""
    private_bytes: int = 2**28
    """For the scratch arrays of all the iterations that run at once."""

    @property
    def is_amd(self) -> bool:
        return self.architecture.startswith("gfx")

    def multiplies(self, dtype: DType) -> bool:
        """Whether it has matrix units for this inexact dtype, or needs none."""
        return "BLAS" in self.libraries and not (is_bfloat16(dtype) and self.architecture.startswith("sm_7"))


class HalfProducts(NamedTuple):
    """How many times as fast as in float32 a matmul is in 16 bits, if no extent is below `least_side`."""

    speed_up: float = 1
    least_side: int = 0


def _widened(dtype: str) -> HalfProducts:
    return HalfProducts()


@dataclass(frozen=True)
class Machine:
    """Work is counted in simple operations on one element of a vector."""

    vector_bytes: int
    vector_registers: int
    has_masks: bool
    """Whether a masked access costs no more than a plain one."""
    level1_bytes: int
    level2_bytes: int
    """The caches that a core has to itself."""
    half_products: Callable[[str], HalfProducts] = field(default=_widened, repr=False)
    """By the dtype's name. The answer may need the system's leave, so only narrowing asks."""
    line_bytes: int = 64
    streams: int = 8
    """How many runs of memory the prefetcher follows at once."""
    launch_work: int = 120_000
    """Less work than this is done sooner without other threads."""
    uninterrupted_work: int = 2**31
    """What takes a small part of a second."""
    matmul_rows: int = 96
    """With this many rows, a matmul makes full use of its other operand."""
    gpu: Gpu | None = None

    def products_in(self, half: DType) -> HalfProducts:
        if self.gpu:
            return HalfProducts(2 if self.gpu.multiplies(half) else 1)
        return self.half_products(half.name)


class Declined(NamedTuple):
    optimisation: str
    location: Location
    reason: str


@dataclass
class Planning:
    """One run of the passes. `values` has the integer parameters of the call that is being compiled."""

    machine: Machine
    values: Mapping[Symbol, int] = field(default_factory=dict)
    assumptions: dict[Size, None] = field(default_factory=dict)
    """Sizes that must not be negative for the code to be used."""
    declined: list[Declined] = field(default_factory=list)

    def likely(self, extent: Size) -> Size:
        """In terms of the parameters alone. A loop's index is taken to be in the middle of its range."""
        return sizes.TYPICAL_SIZE if (size := self._in_parameters(extent)) is None else size

    def knows(self, extent: Size) -> bool:
        """Whether `likely` has more than a guess."""
        return self._in_parameters(extent) is not None

    def _in_parameters(self, size: Size) -> Size | None:
        middles: dict[Symbol, Size] = {}
        for symbol in sorted(sizes.symbols(size) - self.values.keys(), key=sizes.age):
            ends = [None if x is None else self._in_parameters(x) for x in (symbol.lower, symbol.upper)]
            low, high = ends
            if low is None or high is None or (isinstance(high, int) and high > 2**40):
                return None
            middles[symbol] = (low + high) // 2
        return sizes.substitute(size, middles)

    def reaches(self, threshold: int, *extents: Size) -> bool:
        """Whether their likely product does, which then becomes a guard.

        Whatever changes the rounding of a sum is decided by this, so that the sizes alone decide the bits.
        """
        excess = sizes.product(map(self.likely, extents)) - threshold
        verdict = sizes.evaluate(excess, self.values.__getitem__) >= 0
        if not sizes.at_most(0, claim := excess if verdict else -excess - 1):
            self.assumptions[claim] = None
        return verdict

    def repays_edges(self, shape: Shape, *extents: Size) -> bool:
        """Whether the edges of an array are a small part of it, along its last axis and along these."""
        smallest, shortest = self.machine.launch_work // 60, self.machine.line_bytes // 2
        return self.reaches(smallest, *shape) and all(
            self.reaches(shortest, n) for n in (*extents, shape[-1])
        )

    def decline(self, optimisation: str, location: Location | None, reason: object) -> None:
        if location is not None and location.line:
            self.declined.append(Declined(optimisation, location, str(reason)))
