"""The pieces of a scheduled program as a user thinks of them, for `explain` and `profile`."""

from __future__ import annotations

from plait.loops.ir import statements as s


def is_array_work(statement: s.Statement) -> bool:
    if isinstance(statement, s.Call):
        return not statement.callee.role
    if isinstance(statement, s.Launch):
        return True
    if isinstance(statement, s.For) and (statement.lanes > 1 or statement.is_threaded):
        return True
    return (
        isinstance(statement, s.Matmul)
        or (isinstance(statement, s.Reduce) and any(map(is_array_work, statement.body)))
        or (isinstance(statement, s.Loop) and statement.location is None)
    )


def units_of_work(body: s.Body) -> list[s.Statement]:
    """The nests, matmuls and calls, and the outermost loops that have none of those."""
    found: list[s.Statement] = []
    for statement in body:
        if is_array_work(statement) or (
            isinstance(statement, s.Loop) and not any(map(is_array_work, s.flattened(statement.body)))
        ):
            found.append(statement)
        else:
            found += [x for inner in statement.bodies for x in units_of_work(inner)]
    return found


def allocations(statement: s.Statement) -> list[s.Allocate]:
    if isinstance(statement, s.Call):
        made = (
            (memory, value.shape)
            for value, memory in statement.outputs
            if memory and memory.space != "result"
        )
        return [s.Allocate(*x, "a library call returns it", lines=statement.lines) for x in made]
    return [statement] if isinstance(statement, s.Allocate) else []
