"""Chooses how to compute a product, from its shape and the layout of its operands."""

from __future__ import annotations

from plait.backends.cpu.gemm import blocked, dots, packing, squares
from plait.backends.cpu.gemm.config import FILLED, Config
from plait.backends.cpu.gemm.emit import blocks, quotient, round_down, round_up
from plait.backends.cpu.gemm.records import Operand, Product
from plait.llvm.builder import PTR, UNOPTIMISED, VOID, Module

# A dot product ends in a sum across lanes, which takes this much of k for each thin line to make up for.
_DOT_DEPTH = 32
# Likewise for copying a transposed result back, for each of its columns.
_TRANSPOSED_DEPTH = 8


def _assign_transposed(destination: Operand, source: Operand) -> None:
    destination.data, destination.fill = source.data, source.fill
    destination.row_stride, destination.column_stride = source.column_stride, source.row_stride


def _define_transposed(module: Module, config: Config, multiply: str) -> str:
    """Compute a result too narrow to fill vectors as its transpose, in the scratch that `fill` would use."""
    fn = module.function("transposed", VOID, [PTR], attributes=UNOPTIMISED)
    product, transposed = Product(fn.params[0]), Product.on_stack(fn)
    sums, columns, stride = product.region(FILLED), product.columns, product.result_stride
    transposed.assign(product)
    _assign_transposed(transposed.left, product.right)
    _assign_transposed(transposed.right, product.left)
    transposed.first_row, transposed.rows = product.first_column, columns
    transposed.result, transposed.accumulate, transposed.lower = sums, fn.index(0), fn.index(0)
    transposed.kept = fn.const(PTR, 0)
    step = round_down(quotient(fn.index(config.capacity(FILLED)), columns), config.tile_columns)
    with blocks(fn, product.rows, step) as (row, rows):
        ld = round_up(rows, config.lanes)
        transposed.first_column, transposed.columns = product.first_row + row, rows
        transposed.result_stride = ld
        fn.call(multiply, VOID, transposed.address)
        result = product.result.offset(config.element, row * stride), fn.index(1), stride
        scatter = packing.define_scatter(module, config)
        fn.call(scatter, VOID, *result, sums, ld, columns, rows, product.accumulate)
    return fn.name


def define_multiply(module: Module, config: Config) -> str:
    """Define `multiply(product)`."""
    by_tiles, by_dots = blocked.define_blocked(module, config), dots.define_dots(module, config)
    fn = module.function("multiply", VOID, [PTR])
    product = Product(fn.params[0])
    left, right, rows, columns, k = product.left, product.right, product.rows, product.columns, product.k
    if unit := config.unit:
        with fn.when(squares.suits(unit, rows, columns, k)):
            fn.call(squares.define_squares(module, config, unit), VOID, product.address)
            fn.ret()

    narrow = columns <= config.lanes // 2
    thin_left = right.fill.eq(0) & right.row_stride.eq(1) & (rows <= dots.MOST_THIN_LINES)
    thin_left &= k >= rows * _DOT_DEPTH
    thin_right = left.fill.eq(0) & left.column_stride.eq(1) & narrow & (k >= columns * _DOT_DEPTH)
    thin_right &= right.row_stride.eq(1) | (rows >= config.lanes)  # or transposing it would cost the most
    with fn.when(thin_left | thin_right):
        fn.call(by_dots, VOID, product.address, thin_right & (~thin_left | (columns < rows)))
        fn.ret()

    if config.left == config.right:
        tall = left.row_stride.eq(1) & (rows >= config.tile_columns) & (k >= columns * _TRANSPOSED_DEPTH)
        with fn.when(left.fill.eq(0) & right.fill.eq(0) & narrow & tall):
            fn.call(_define_transposed(module, config, by_tiles), VOID, product.address)
            fn.ret()
    fn.call(by_tiles, VOID, product.address)
    return fn.name
