"""What the host and the GPU both use, and so must be kept in step."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from plait.ir.graph import Value
from plait.ir.sizes import Symbol
from plait.loops.analysis.residence import heading, host_statements, related, uses
from plait.loops.ir import statements as s
from plait.loops.ir.expressions import Memory

_MOVERS = (s.Allocate, s.Reserve, s.Swap, s.Choose, s.Call)


def kernel_uses(launch: s.Launch) -> dict[Symbol, bool]:
    return uses(replace(launch, groups=1))


class Sharing:
    def __init__(self, program: s.Program, is_resident: bool) -> None:
        steps = list(host_statements(program.body, lambda _: False))
        launches = [x for x in steps if isinstance(x, s.Launch)]
        launched = [kernel_uses(x) for x in launches]
        given = [x.memory for _, x in program.params if x] + [x for x, _ in program.results]
        memories = [x for used in launched for x in used if isinstance(x, Memory)] + given * is_resident
        self.memories = related(memories, program.body)
        """Those that have a twin."""
        mentions = Counter(x for used in launched for x in used)
        for step in steps:
            is_entered = s.Launch in step.effects.kinds or isinstance(step, s.If)
            mentions.update(uses(heading(step) if is_entered else step).keys())
        made = (x for used in launched for x, is_set in used.items() if is_set and isinstance(x, Value))
        self.variables = dict.fromkeys(x for x in made if mentions[x] > 1)
        """Those that a kernel sets for other statements. Each has a twin too."""
        self.can_fail = any(x.effects.may_fail for x in launches)

    def is_whole(self, statement: s.Statement) -> bool:
        """Whether the CPU can run all of it, once the host has what it uses."""
        if s.Launch in statement.effects.kinds or isinstance(statement, s.If):
            return False
        if not statement.bodies or getattr(statement, "is_threaded", False):
            return True
        movers = (x for x in s.flattened([statement]) if isinstance(x, _MOVERS))
        return all(self.memories.isdisjoint(x.effects.writes) for x in movers)

    def shared(self, used: dict[Symbol, bool]) -> dict[Symbol, bool]:
        return {x: is_set for x, is_set in used.items() if x in self.memories or x in self.variables}

    def host_uses(self, statement: s.Statement) -> dict[Symbol, bool]:
        return self.shared(uses(statement if self.is_whole(statement) else heading(statement)))

    def must_settle(self, statement: s.Statement) -> bool:
        """Whether the host may run it only once it knows that no kernel has failed."""
        if not self.can_fail:
            return False
        if isinstance(statement, s.Launch):  # cuBLAS does not look at the record
            return s.Matmul in statement.effects.kinds and statement.effects.writes_seen
        if isinstance(statement, s.Call):
            return statement.callee.role not in ("pause", "result")
        return self.is_whole(statement) and (statement.effects.writes_seen or statement.effects.has_loops)


def with_test_last(loop: s.Loop) -> s.Loop:
    """The host needs the condition of a `while` after each iteration."""
    return replace(loop, body=(*loop.body, heading(loop))) if isinstance(loop, s.While) else loop
