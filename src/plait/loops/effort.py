"""About how much work some statements are, for deciding at run time whether threads are worth waking."""

from __future__ import annotations

from plait.ir import sizes
from plait.ir.sizes import Size, Symbol
from plait.loops import expressions as ex
from plait.loops import statements as s
from plait.loops.expressions import Kernel

_TYPICAL_STEPS = 16
_LAUNCH_WORK = 100


def _work(statement: s.Statement) -> Size:
    match statement:
        case Kernel() if statement.has_loops():
            return statement.work() + _LAUNCH_WORK
        case Kernel():
            return statement.work() * ex.STEP_WORK
        case s.Matmul():
            return sizes.product((*statement.batch, statement.m, statement.n, statement.k)) + _LAUNCH_WORK
        case s.Loop(count=count) if count is not None:
            each = sizes.total(map(_work, statement.body))
            return sizes.maximum(count, 0) * sizes.substitute(each, {statement.iteration: count // 2})
    inner = sizes.total(_work(x) for body in s.bodies(statement) for x in body)
    return inner * _TYPICAL_STEPS if isinstance(statement, s.Loop) else inner


def defined_in(body: list[s.Statement]) -> set[Symbol]:
    found: set[Symbol | None] = set()
    for statement in s.flattened(body):
        found.update(getattr(statement, "targets", ()))
        found.add(statement.target if isinstance(statement, Kernel) else None)
        found.update((statement.iteration, statement.done) if isinstance(statement, s.Loop) else ())
    return {symbol for symbol in found if symbol is not None}


def loop_work(loop: s.Loop) -> Size:
    """In terms of what is known before the loop."""
    work = _work(loop)
    unknown = sizes.symbols(work) & defined_in([loop])
    # The newer end of a slice is usually the later one.
    return sizes.substitute(
        work, {x: (k + 1) * _TYPICAL_STEPS for k, x in enumerate(sorted(unknown, key=sizes.age))}
    )


def is_even(loop: s.Loop) -> bool:
    """Whether every iteration is as much work as any other."""
    is_steered = any(isinstance(x, s.Loop) and x.go is not None for x in s.flattened(loop.body))
    varying = sizes.symbols(sizes.total(map(_work, loop.body))) & defined_in([loop])
    return not is_steered and not varying and not any(isinstance(x, s.If) for x in loop.body)
