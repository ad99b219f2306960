"""An index that counts from the end if it is negative, and is then checked. One test serves the usual case.

Before                                 After
    p = where(i < 0, i + n, i)             p = i
    check 0 <= p <= n - 1                  if not 0 <= i < n, which is rare: both statements
"""

from __future__ import annotations

from plait.backends.host.emitter import Emitter
from plait.ir import sizes
from plait.ir.dtypes import INT64
from plait.loops.ir import expressions as ex
from plait.loops.ir import statements as s


def emit_wraparound(emitter: Emitter, choice: s.Statement, check: s.Statement | None) -> bool:
    """False, having done nothing, if the statements are of another kind."""
    if not (isinstance(choice, s.Set) and isinstance(check, s.Check) and len(choice.values) == 1):
        return False
    (target,), (chosen,), scope = choice.targets, choice.values, emitter.scope
    if chosen.op != "where" or chosen.dtype != INT64 or target in chosen.reads:
        return False
    (condition, wrapped, index), position, zero = chosen.args, ex.variable(target), ex.size(0)
    extent = ex.as_size(wrapped) - ex.as_size(index)
    bounds = ex.apply("less_equal", zero, position), ex.apply("less_equal", position, ex.size(extent - 1))
    if check.condition is not ex.apply("bitwise_and", *bounds):
        return False
    if scope.value(condition) is not scope.value(ex.apply("less", index, zero)):
        return False
    scope.set(target, given := scope.value(index))
    is_unusual = given.compare("uge", scope.size(sizes.maximum(extent, 0)))
    with emitter.fn.when(is_unusual, rare=True), scope.known.nested():
        emitter.statement(choice)
        emitter.statement(check)
    return True
