"""Finds the totals that a loop only adds to. Each rank can add up its own terms until the loop ends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from plait.ir import dtypes
from plait.ir.graph import Block, Op, Value

Users = dict[Value, list[Op | Block]]


class Accumulation(NamedTuple):
    loop: Op
    total: Value
    """A buffer, or the loop's output for a carry."""
    term: Value


def _users(program: Block) -> Users:
    users: Users = defaultdict(list)
    for op in program.walk():
        for value in op.inputs:
            users[value].append(op)
        for block in op.blocks:
            for value in block.results:
                users[value].append(block)
    for value in program.results:
        users[value].append(program)
    return users


def _sole_addition(value: Value, users: Users) -> tuple[Op, Value, Op | Block] | None:
    """If a value is only added to a term, and the sum is used once: the addition, the term and that use."""
    match users[value]:
        case [Op(name="add") as addition] if len(users[addition.output]) == 1:
            term = next(x for x in addition.inputs if x is not value)
            return addition, term, users[addition.output][0]
    return None


def _in_carries(loop: Op, users: Users) -> Iterator[tuple[Op, Accumulation]]:
    (body,) = loop.blocks
    for param, result, output in zip(body.params, body.results, loop.outputs):
        if (found := _sole_addition(param, users)) and found[0].output is result:
            yield found[0], Accumulation(loop, output, found[1])


def _additions(
    buffer: Value, accesses: list[Op], users: Users, homes: dict[Op, Block]
) -> list[tuple[Op, Value]]:
    """The operation and the term of each `buffer += term`; none, if the buffer is used in any other way."""
    for op in accesses:
        is_plain = op.name in ("read", "write") and op.inputs[0] is buffer
        if not is_plain or not op.map.is_identity(buffer.shape):
            return []
    additions, remaining = [], iter(accesses)
    for op in remaining:
        if op.name == "write" and op.attrs["combine"] == "add":
            additions.append((op, op.inputs[1]))
            continue
        found = _sole_addition(op.output, users) if op.name == "read" else None
        store = next(remaining, None)
        if not found or store is None or store is not found[2] or store.attrs["combine"]:
            return []
        # A sum that is stored under a condition, or many times, is not added just once.
        if homes[op] is not homes[store]:
            return []
        additions.append(found[:2])
    return additions


def _in_buffers(loop: Op, users: Users) -> Iterator[tuple[Op, Accumulation]]:
    """Only the program's own buffers: after an exception, the caller's must hold what NumPy's would."""
    (body,) = loop.blocks
    accesses = [(op, x.regions) for op in body.walk() for x in op.inputs if x.is_buffer]
    blocks = [body, *(inner for op in body.walk() for inner in op.blocks)]
    homes = {op: block for block in blocks for op in block.ops}
    for buffer in body.free_values():
        if buffer.made_by("buffer"):
            own = [op for op, regions in accesses if regions & buffer.regions]
            for op, term in _additions(buffer, own, users, homes):
                yield op, Accumulation(loop, buffer, term)


def accumulations(program: Block) -> dict[Op, Accumulation]:
    """By the `add` or the `write` that adds a term, the outermost loop that never looks at the total."""
    users = _users(program)
    found: dict[Op, Accumulation] = {}
    for loop in (op for op in program.walk() if op.name == "loop"):
        for op, accumulation in (*_in_carries(loop, users), *_in_buffers(loop, users)):
            total, term = accumulation.total, accumulation.term
            is_fixed = term.shape == total.shape and all(isinstance(n, int) for n in total.shape)
            if is_fixed and dtypes.is_inexact(total.dtype):
                found.setdefault(op, accumulation)
    return found
