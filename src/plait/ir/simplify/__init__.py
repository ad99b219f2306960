"""Graph IR to simpler graph IR."""

from __future__ import annotations

from plait.ir.graph import Block
from plait.ir.simplify.dead_code import remove_dead_code
from plait.ir.simplify.forward import forward_values


def simplify(program: Block) -> Block:
    # Dead writes go first, so that their buffers can become values.
    return remove_dead_code(forward_values(remove_dead_code(program)))
