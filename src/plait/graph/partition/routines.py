"""The library calls that need not gather their operand: sorts, and the search for a mask's true positions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from plait.graph.partition.shares import Mover, Share, nbytes, whole
from plait.ir.graph import Op, Type, Value
from plait.mesh.routing import FLATNONZERO, Sort, TruePositions, is_sort


def _true_positions(mover: Mover, mask: Share, shape: tuple[int, ...], result: Type) -> Share:
    names = tuple(x for x in mover.mesh.axis_names if x in mask.names and mover.mesh.length(x) > 1)
    corner = tuple(mover.own(split)[0] if split else 0 for split in mask.splits)
    collective = TruePositions(mover.mesh, names, nbytes(result), "", shape, corner)
    return whole(*mover.communicate(collective, [mask.value], [result]))


def _sorted(mover: Mover, op: Op, share: Share, shape: tuple[int, ...]) -> Share:
    b, routine = mover.builder, op.attrs["callee"].routine
    order = routine.operands[0][1]  # the operand's axis for each of the result's
    axis = order[routine.axes[0]]
    splits, split = tuple(share.splits[k] for k in order), mover.cut_axes(share).get(axis)
    if split and len(shape) == 1:
        details = nbytes(share.value.type), "", split.cuts, routine.name == "argsort", routine.kind
        type = Type(op.output.dtype, share.value.shape)
        (value,) = mover.communicate(Sort(mover.mesh, (split.name,), *details), [share.value], [type])
        return Share(value, splits)
    if split and (free := [k for k in order if k != axis and k not in mover.cut_axes(share)]):
        other = max(free, key=shape.__getitem__)
        new = mover.even(split.name, shape[other])
        assert new is not None
        share = mover.recut(share, axis, other, new, "")
    elif split:
        share = mover.gather(
            share, axis, "it is sorted along one sharded axis, and has no other that is whole"
        )

    def sort_block(block: Any) -> list[Any]:
        return [getattr(np, routine.name)(block.transpose(order), routine.axes[0], routine.kind)]

    output = Value(Type(op.output.dtype, tuple(share.value.shape[k] for k in order)))
    b.append("call", [share.value], {"callee": replace(op.attrs["callee"], run=sort_block)}, [output])
    return mover.arranged(Share(output, tuple(share.splits[k] for k in order)), splits, "")


def has_rule(call: Op) -> bool:
    callee, shape = call.attrs["callee"], call.inputs[0].shape if len(call.inputs) == 1 else ()
    is_fixed = all(isinstance(n, int) and n for n in shape)
    return (callee is FLATNONZERO or is_sort(callee)) and bool(shape) and is_fixed and not callee.written


def distributed(mover: Mover, op: Op, operand: Share, result: Type) -> Share | None:
    """The result of a call that has a rule; None if every rank has the whole operand."""
    shape = tuple(n for n in op.inputs[0].shape if isinstance(n, int))
    if operand.value.is_buffer:
        operand = replace(operand, value=mover.builder.read(operand.value))
    if op.attrs["callee"] is FLATNONZERO:
        return _true_positions(mover, operand, shape, result) if mover.cut_axes(operand) else None
    return _sorted(mover, op, operand, shape) if operand.names else None
