"""Rewrites a float32 graph to run its costly operations in 16 bits.

Before                                 After
    %h: f32 = matmul %x, %w                %h: bf16 = matmul cast(%x), cast(%w)
    %e: f32 = exp %h                       %e: f32 = exp cast(%h)

A cast goes right after its operand is made. So its consumers share it, and it is outside their loops.
A matmul accumulates in float32, so if only float32 consumers want its result, that is never rounded.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from plait.graph.precision import lists
from plait.graph.precision.hoist import hoist_reads
from plait.graph.precision.nodes import Node, Nodes, literal
from plait.graph.precision.paint import paint
from plait.graph.precision.payoff import objections
from plait.graph.precision.policy import MixedPrecision
from plait.ir import printer
from plait.ir.dtypes import FLOAT32, DType
from plait.ir.graph import Block, Location, Op, Type, Value
from plait.ir.machine import Planning
from plait.ir.rewrite import Rewriter
from plait.ir.simplify.dead_code import remove_dead_code

_log_numbers = itertools.count()


@dataclass
class Painting:
    """What was decided, for `explain`."""

    dtype: DType
    nodes: list[Node] = field(default_factory=list)
    casts: list[tuple[str, DType, Location, bool]] = field(default_factory=list)
    """What is cast, to which dtype, where, and whether that is inside a loop."""


def _only_feeds_wide(node: Node) -> bool:
    return all(user.colour != "half" or (_is_view(user) and _only_feeds_wide(user)) for user in node.users)


def _is_view(node: Node) -> bool:
    return node.op.name == "view" and len(node.op.inputs) == 1


class _Narrower(Rewriter):
    def __init__(self, nodes: Nodes, painting: Painting) -> None:
        super().__init__()
        self.nodes, self.painting = nodes, painting
        self.homes: dict[Value, Block] = {}
        self.converted: dict[Value, Value] = {}
        self.unrounded: dict[Value, Value] = {}

    def dtype_of(self, node: Node | None) -> DType:
        return self.painting.dtype if node is not None and node.colour == "half" else FLOAT32

    def operand(self, old: Value, dtype: DType) -> Value:
        b, new = self.builder, self.value(old)
        if old.dtype != FLOAT32 or old.is_buffer or new.dtype == dtype:
            return new
        if literal(old):
            return b.cast(new, dtype)
        if old not in self.converted:
            with b.back_in(self.homes.get(old, b.program)):
                converted = self.converted[old] = self.unrounded.get(old) or b.cast(new, dtype)
                is_folded = old not in self.unrounded and not (converted.op and new in converted.op.inputs)
                if not is_folded:
                    in_loop = bool(b.loops_since(b.program))
                    self.painting.casts.append((self.describe(old), dtype, b.location, in_loop))
        return self.converted[old]

    def describe(self, old: Value) -> str:
        node = self.nodes.producer.get(old)
        return "an input" if node is None or node.is_input else node.name

    def keep_unrounded(self, node: Node) -> None:
        b, op = self.builder, node.op
        if op.name == "matmul" and _only_feeds_wide(node):
            operands = [b.cast(self.operand(x, self.painting.dtype), FLOAT32) for x in op.inputs]
            self.unrounded[op.output] = b.matmul(*operands)
        elif _is_view(node) and op.inputs[0] in self.unrounded:
            self.unrounded[op.output] = b.view(self.unrounded[op.inputs[0]], map=self.map(op.map))

    def passed(self, given: Sequence[Value], receivers: Sequence[Value]) -> list[Value]:
        return [
            self.operand(x, self.dtype_of(self.nodes.producer.get(to))) for x, to in zip(given, receivers)
        ]

    def fresh(self, old: Sequence[Value]) -> list[Value]:
        for value in old:
            (new,) = super().fresh([value])
            if value.dtype == FLOAT32:
                new.type = Type(self.dtype_of(self.nodes.producer.get(value)), new.shape)
        return self.all(old)

    def rewrite(self, op: Op) -> None:
        b, node, attrs = self.builder, self.nodes.consumer.get(op), self.attrs(op)
        dtype = self.dtype_of(node)
        self.homes.update(dict.fromkeys(op.outputs, b.block))
        if op.blocks:
            inputs = self.passed(op.inputs, op.outputs) if op.name == "loop" else self.all(op.inputs)
            blocks = []
            for old in op.blocks:
                with b.inside(Block(self.fresh(old.params)), op.name == "loop") as block:
                    self.homes.update(dict.fromkeys(old.params, block))
                    self.run(old.ops)
                    block.results = self.passed(old.results, op.outputs)
                blocks.append(block)
            b.location = op.location
            b.append(op.name, inputs, attrs, self.fresh(op.outputs), blocks)
        elif op.name == "call":
            b.append("call", [self.operand(x, FLOAT32) for x in op.inputs], attrs, self.fresh(op.outputs))
        elif op.name == "cast":  # it can start from either dtype
            wanted = dtype if op.output.dtype == FLOAT32 else op.output.dtype
            source = self.unrounded.get(op.inputs[0]) or self.value(op.inputs[0])
            self.values[op.output] = b.cast(source, wanted)
        else:
            if op.name == "buffer" and op.output.dtype == FLOAT32:
                attrs["type"] = Type(dtype, attrs["type"].shape)
            self.bind(op.outputs, b.emit(op.name, [self.operand(x, dtype) for x in op.inputs], attrs))
            if node is not None and node.colour == "half":
                self.keep_unrounded(node)


def _log(policy: MixedPrecision, before: Block, after: Block, nodes: Nodes) -> None:
    assert policy.log_dir is not None
    folder, stem = Path(policy.log_dir), f"{os.getpid()}-{next(_log_numbers)}"

    def colour(op: Op) -> str:
        node = nodes.consumer.get(op)
        return f"line {op.location.line}" + (f", {node.name}: {node.colour}" if node else "")

    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{stem}-before.txt").write_text(printer.show(before, colour) + "\n", "utf-8")
    (folder / f"{stem}-after.txt").write_text(printer.show(after) + "\n", "utf-8")
    names = "".join(f"{kind}: {' '.join(sorted(policy.lists[kind]))}\n" for kind in lists.LISTS)
    (folder / f"{stem}-lists.txt").write_text(f"{policy}\n{names}", "utf-8")


def policies(program: Block, outermost: MixedPrecision | None) -> list[MixedPrecision]:
    """That of the compiled function, and those of the compiled functions that it calls."""
    found = [outermost, *(op.location.precision for op in program.walk())]
    return list(dict.fromkeys(filter(None, found)))


def narrow(
    program: Block, policy: MixedPrecision, outermost: MixedPrecision | None, planning: Planning
) -> tuple[Block, Painting]:
    """Narrow what `policy` governs."""
    hoisted = hoist_reads(program)
    nodes = Nodes(hoisted, policy, outermost)
    paint(nodes, lambda allowed: {} if policy.force else objections(hoisted, allowed, policy.dtype, planning))
    painting = Painting(policy.dtype, [node for node in nodes.all if nodes.governs(node.op)])
    if any(node.colour == "half" for node in nodes.all):
        narrower = _Narrower(nodes, painting)
        program = narrower.program(hoisted)
        program.results = [narrower.operand(result, FLOAT32) for result in hoisted.results]
        remove_dead_code(program)
    if policy.log_dir:
        _log(policy, hoisted, program, nodes)
    return program, painting
