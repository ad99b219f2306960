"""Leaves out the zeros at either end of a band of the left operand, such as a triangular matrix has.

A zero adds nothing to a sum unless it meets an infinity or a NaN, so the right operand must be finite.
"""

from __future__ import annotations

from plait.backends.cpu.gemm.config import Config
from plait.backends.cpu.gemm.emit import blocks, first_lanes, repeat
from plait.backends.cpu.gemm.records import Panels
from plait.llvm.builder import I1, I64, PTR, UNOPTIMISED, VOID, Module, Val

# A shallower block takes too little time to be worth a look.
LEAST_DEPTH = 64
_STEP = 16
UNKNOWN = -1


def is_possible(config: Config) -> bool:
    return config.has_masked_loads and not config.paired


def has_zero_corner(config: Config, panels: Panels, rows: Val) -> Val:
    """A first look at a band, which is all that a dense one gets."""
    last = (rows - 1) * panels.left_row_stride + (panels.depth - 1) * panels.left_depth_stride
    start, end = (
        x.load(config.element.scalar) for x in (panels.left, panels.left.offset(config.element, last))
    )
    return start.eq(0) | end.eq(0)


def _define_is_zero(module: Module, config: Config) -> str:
    """Whether some contiguous lines hold nothing but zeros."""
    fn = module.function("is_zero", I1, [PTR, I64, I64, I64])
    first, stride, lines, length = fn.params
    with repeat(fn, 0, lines) as line, blocks(fn, length, config.lanes) as (start, count):
        address = first.offset(config.element, line * stride + start)
        with fn.when(address.load(config.vector, first_lanes(count, config.lanes, config.parts)).ne(0).any()):
            fn.ret(fn.const(I1, 0))
    fn.ret(fn.const(I1, 1))
    return fn.name


def _define_zero_levels(module: Module, config: Config) -> str:
    """How many steps along k the band is zero for, from its start or back from its end."""
    is_zero = _define_is_zero(module, config)
    fn = module.function("zero_levels", I64, [PTR, I64, I64, I64, I64, I1], attributes=UNOPTIMISED)
    left, row_stride, depth_stride, rows, depth, backwards = fn.params
    by_rows = depth_stride.eq(1)
    with fn.when(~by_rows & row_stride.ne(1)):
        fn.ret(fn.index(0))
    with blocks(fn, depth, _STEP) as (done, levels):
        first = left.offset(config.element, backwards.select(depth - done - levels, done) * depth_stride)
        lines = (by_rows.select(*x) for x in ((row_stride, depth_stride), (rows, levels), (levels, rows)))
        with fn.when(~fn.call(is_zero, I1, first, *lines)):
            fn.ret(done)
    fn.ret(depth)
    return fn.name


def _define_is_finite(module: Module, config: Config) -> str:
    """Whether a kernel's right operand is finite, which it is if a row of zeros times it gives zeros."""
    fn = module.function("is_finite", I1, [PTR, PTR, PTR], attributes=UNOPTIMISED)
    panels, (kernel, room) = Panels(fn.params[0]), fn.params[1:]
    probe, zero, one = Panels.on_stack(fn), fn.index(0), fn.index(1)
    probe.assign(panels)
    probe.left, probe.left_depth_stride = fn.variable(fn.const(config.element, 0)).address, zero
    probe.result, probe.accumulate, probe.diagonal = room, zero, panels.columns
    fn.call(kernel, VOID, probe.address, one)
    fn.ret(fn.call("is_zero", I1, room, zero, one, panels.columns))
    return fn.name


def define_trimmed(module: Module, config: Config) -> str:
    """Define `trimmed(kernel, panels, rows, finite, room)`, which calls a kernel on the levels that matter.

    `finite` is a word that keeps what is known of the right operand, and `room` takes a row of sums.
    """
    zero_levels, is_finite = _define_zero_levels(module, config), _define_is_finite(module, config)
    fn = module.function("trimmed", VOID, [PTR, PTR, I64, PTR, PTR], attributes=UNOPTIMISED)
    kernel, panels, (rows, finite, room) = fn.params[0], Panels(fn.params[1]), fn.params[2:]
    band, depth = (panels.left, panels.left_row_stride, panels.left_depth_stride, rows), panels.depth
    first, trailing = fn.call(zero_levels, I64, *band, depth, fn.const(I1, 0)), fn.variable(fn.index(0))
    with fn.when(first < depth):
        trailing.set(fn.call(zero_levels, I64, *band, depth, fn.const(I1, 1)))
    skipped = first + trailing.get()
    with fn.when((skipped > 0) & finite.load(I64).eq(UNKNOWN)):
        finite.store(fn.call(is_finite, I1, panels.address, kernel, room).convert("zext", I64))
    rest = Panels.on_stack(fn)
    rest.assign(panels)
    with fn.when(finite.load(I64).eq(1)):
        rest.left = panels.left.offset(config.element, first * panels.left_depth_stride)
        rest.right = panels.right.offset(config.element, first * panels.right_depth_stride)
        rest.depth = depth - skipped
    with fn.when((rest.depth > 0) | rest.accumulate.eq(0)):
        fn.call(kernel, VOID, rest.address, rows)
    return fn.name
