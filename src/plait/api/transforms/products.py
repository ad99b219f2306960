"""`jvp` and `vjp`: the product of a Jacobian with one vector."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from plait.api.transforms.differentiation import Differentiation
from plait.api.transforms.enclosure import copier
from plait.capture.core import containers
from plait.capture.core import operands as ops
from plait.capture.core.objects import Partial, Wrapper
from plait.capture.core.trace import builder, fail, is_capturing, refuse
from plait.capture.core.tracers import new_array
from plait.capture.python import sparse_entry, trees
from plait.dispatch.dispatcher import Compiled
from plait.dispatch.pipeline import Options
from plait.graph.autodiff.reverse import Pullback
from plait.ir import dtypes, maps
from plait.ir.graph import OBJECT, Value
from plait.ir.rewrite import Rewriter


@functools.lru_cache(maxsize=256)
def _compiled(entry: Callable[..., Any], identity: Any, options: Options, strict: bool) -> Compiled:
    compiled = Compiled(entry, options, strict)
    compiled.can_run_plainly = False
    return compiled


def run_compiled(entry: Callable[..., Any], fn: Any, *args: Any) -> Any:
    """`entry(fn, *args)`, compiled once for each piece of code that `fn` may be, closure after closure."""
    if is_capturing():
        return entry(fn, *args)
    inner, transforms = fn, list[Any]()
    while isinstance(inner, Wrapper):
        inner, transforms = inner.function, [*transforms, inner.transform]
    options = dataclasses.replace(fn.options, static=frozenset()) if isinstance(fn, Compiled) else Options()
    code: Any = getattr(inner, "__code__", type(inner))
    return _compiled(entry, (code, *transforms), options, isinstance(fn, Compiled) and fn.strict)(fn, *args)


def _is_direction(tangent: Any, primal: Any) -> bool:
    """A floating-point tangent of an integer counts, so that it is reported and not ignored."""
    if tangent is not None and sparse_entry.by_values(primal):
        return True
    sparse_entry.refuse_callers(*containers.walk(tangent))
    return tangent is not None and bool(trees.flatten(primal).leaves() or trees.flatten(tangent).leaves())


def _tangent_of(primal: Value, given: Any) -> Value:
    if given is not None and primal.dtype.kind != "c" and ops.value_of(given).dtype.kind == "c":
        fail(TypeError("the tangent of a real value must be real"))
    return trees.fitted(given, primal.type, "a tangent")


def _jvp(function: Any, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    keys = [k for k, tangent in enumerate(tangents) if _is_direction(tangent, primals[k])]
    job = Differentiation(function, dict(enumerate(primals)), keys)
    given = [x for k in keys for x in job.call.inputs[k].matching(tangents[k], f"tangent {k}")]
    results, moved = job.forward(list(map(_tangent_of, job.call.primals, given)))
    leaves = (
        trees.like(leaf, x) if dtypes.is_inexact(x.dtype) else None
        for leaf, x in zip(job.call.output.leaves(), moved)
    )
    return job.call.finish(results)[0], job.call.output.rebuilt(leaves, lambda _: None)


def jvp(fn: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """`(fn(*primals), its derivative in the direction of tangents)`, in forward mode."""
    if not all(isinstance(x, tuple | list) for x in (primals, tangents)) or len(primals) != len(tangents):
        raise TypeError("`primals` and `tangents` must be tuples of the same length")
    return run_compiled(_jvp, fn, tuple(primals), tuple(tangents))


@dataclass(eq=False)
class _Backward:
    """The reverse pass of a `vjp`, as a function of what the forward pass has kept."""

    pullback: Pullback
    output: trees.Tree
    inputs: list[trees.Tree]

    def pull(self, residuals: dict[Value, Value], cotangent: Any) -> tuple[Any, ...]:
        graph, renaming = self.pullback.graph, Rewriter(builder())
        renaming.values = dict(residuals)
        given = zip(self.output.matching(cotangent, "the cotangent"), graph.params)
        cotangents = [trees.fitted(x, renaming.type(param.type), "the cotangent") for x, param in given]
        supply = iter(Pullback(graph, residuals).emit(copier(), cotangents))
        return tuple(tree.derivative([next(supply) for _ in tree.leaves()]) for tree in self.inputs)

    def saved(self) -> tuple[Any, ...]:
        """The residuals as arrays that can leave the program."""
        b, arrays = builder(), []
        for value in self.pullback.residuals.values():
            if value.type == OBJECT:
                refuse(
                    "the pullback needs a Python object of the forward pass",
                    "call `vjp` and its pullback in one `jit`",
                )
            is_growable = value.is_buffer and value.buffer_type.growable
            view = maps.identity((b.capacity(value).size,)) if is_growable else None
            arrays.append(new_array(b.read(value, map=view) if value.is_buffer else value))
        return tuple(arrays)

    def __call__(self, _: Any, saved: Sequence[Any], cotangent: Any) -> tuple[Any, ...]:
        b, renaming = builder(), Rewriter(builder())
        for old, array in zip(self.pullback.residuals, saved):
            is_growable = old.is_buffer and old.buffer_type.growable
            value = array.value if is_growable else ops.with_extents(array.value, renaming.shape(old.shape))
            renaming.values[old] = b.buffer(value) if old.is_buffer else value
        return self.pull(renaming.values, cotangent)


def _linearized(function: Any, primals: Sequence[Any]) -> tuple[Any, _Backward]:
    keys = [k for k, x in enumerate(primals) if trees.flatten(x).leaves()]
    job = Differentiation(function, dict(enumerate(primals)), keys)
    results, pullback = job.reverse()
    inputs = [job.call.inputs.get(k) or trees.Tree(None) for k in range(len(primals))]
    return job.call.finish(results)[0], _Backward(pullback, job.call.output, inputs)


def _forward_pass(function: Any, primals: Sequence[Any]) -> tuple[Any, Any, Any]:
    value, backward = _linearized(function, primals)
    compiled = Compiled(vjp, Options(), strict=True, transform=backward)
    return value, compiled, backward.saved()


def vjp(fn: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`(fn(*primals), pullback)`. The pullback maps a cotangent of the result to one for each primal."""
    if is_capturing():
        value, backward = _linearized(fn, primals)
        return value, Partial(backward.pull, (backward.pullback.residuals,))
    value, compiled, saved = run_compiled(_forward_pass, fn, primals)
    if isinstance(fn, Compiled):
        compiled.options = Options(machine=fn.options.machine, device=fn.options.device)
    return value, functools.partial(compiled, saved)
