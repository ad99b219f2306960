"""A call that is being differentiated, and `grad` and `value_and_grad`."""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from plait.api.transforms.enclosure import Enclosure, copier, parameter_names, transformed
from plait.capture.core.arena import arena
from plait.capture.core.errors import CompileError, Failure
from plait.capture.core.trace import builder, current, fail, refuse
from plait.capture.core.tracers import Array, Opaque
from plait.capture.python import library_source, real_or_complex, settling, sparse_entry, trees
from plait.capture.rules.binding import Key
from plait.capture.rules.sites import NoForwardRule
from plait.capture.rules.uses import split_arguments
from plait.graph.autodiff import curvature, special_cases
from plait.graph.autodiff.activity import Activity
from plait.graph.autodiff.forward import push_forward
from plait.graph.autodiff.prepare import Mode, NotDifferentiable
from plait.graph.autodiff.reverse import Pullback, linearize
from plait.graph.autodiff.trial_pass import prepare_checked
from plait.ir.graph import Block, Location, Value

Wrt = int | str | tuple[int | str, ...]
_NO_CURVATURE = (
    "a second derivative is needed where `abs` or a norm is zero, which takes forward mode and a second run; "
    "but this function has a rule for reverse mode only, or an effect",
    "write it in terms of the square of that length, or give the rule a `differential`",
)


class ScalarNeeded(CompileError, TypeError):
    pass


def checked_wrt(wrt: Any) -> Wrt:
    items = tuple(wrt) if isinstance(wrt, tuple | list) else (wrt,)
    if not items or not all(type(item) in (int, str) for item in items):
        raise TypeError(f"`wrt` takes the positions or names of parameters, not {wrt!r}")
    return items if isinstance(wrt, tuple | list) else items[0]


def keyed(args: Sequence[Any], kwargs: dict[str, Any]) -> dict[Key, Any]:
    return dict([*enumerate(args), *kwargs.items()])


def argument_keys(function: Any, wrt: Wrt, arguments: dict[Key, Any]) -> list[Key]:
    names, keys = parameter_names(function), []
    aliases: dict[Key, Key] = {name: position for position, name in enumerate(names)}
    aliases.update(enumerate(names))
    for item in wrt if isinstance(wrt, tuple) else (wrt,):
        if isinstance(item, int) and item < 0:
            item += sum(isinstance(key, int) for key in arguments)
        key = item if item in arguments else aliases.get(item, item)
        if key not in arguments:
            fail(TypeError(f"`wrt` has {item!r}, but no such argument was given"))
        keys.append(key)
    return keys


@contextmanager
def _differentiating() -> Iterator[None]:
    sampled = ("scipy.signal", "scipy.ndimage", "scipy.spatial", "scipy.integrate", "scipy.interpolate")
    for package in ("numpy", "scipy.linalg", "scipy.special", "scipy.fft", "scipy.fftpack", *sampled):
        if package in sys.modules:  # SciPy is slow to import, and no program can call it unless it has been
            importlib.import_module(f"plait.rules.{package.replace('.', '_')}")
    trace = current()
    trace.differentiating += 1
    try:
        yield
    except NotDifferentiable as error:
        raise CompileError(*error.args) from None
    finally:
        trace.differentiating -= 1


def _at_a_special_case(location: Location) -> Failure:
    cause = "SciPy's source has a special case for this very value, whose slope may not be the function's"
    fix = "differentiate at a point beside it, or give the function a rule with `plait.derivative`"
    return Failure(lambda: CompileError(cause, fix, location), location, is_users=True)


class Differentiation:
    """A call, captured so that it can be differentiated with respect to some of its arguments."""

    def __init__(
        self, function: Any, arguments: dict[Key, Any], keys: Sequence[Key], has_aux: bool = False
    ) -> None:
        inputs = {
            key: sparse_entry.by_values(arguments[key]) or trees.flatten(arguments[key]) for key in keys
        }
        for key, tree in inputs.items():
            if not tree.leaves() and trees.flatten(tree.original, trees.is_numeric).leaves():
                cause = f"argument {key!r} has no floating-point values to differentiate"
                fail(TypeError(f"{cause}: convert it to float"))

        def run(copies: dict[Key, Any]) -> tuple[trees.Tree, Any]:
            result = current().language.call(function, *split_arguments(arguments | copies))
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                fail(TypeError("with `has_aux=True`, the function must return a pair: (output, aux)"))
            output, aux = result if has_aux else (result, None)
            output = settling.as_one_number(real_or_complex.real_option(output))
            if trees.flatten(output, lambda x: isinstance(x, Opaque)).leaves():
                fix = "return arrays and numbers, or pass it as `aux` with `has_aux=True`"
                refuse("a differentiated function returns an object or a string made at run time", fix)
            return trees.flatten(output, trees.is_numeric), aux

        passes = current().differentiations
        with _differentiating():
            self.call = Enclosure(inputs, run)
        self._is_innermost = passes == current().differentiations
        current().differentiations += 1
        self._is_nested = current().differentiating > 0
        self._values: list[Value] = []
        self._lacks_curvature = False
        if self._is_nested and curvature.may_have_kinks(self.call.block):
            self._add_curvature()

    def _add_curvature(self) -> None:
        b, location, call = builder(), builder().location, self.call
        try:
            self._values = curvature.plain_values(b, call.block, call.count, call.primals)
            with _differentiating():
                call.block = curvature.with_curvature(b, call.block, call.count)
        except (NoForwardRule, curvature.CannotRepeat):
            self._lacks_curvature = True
        b.location = location

    def prepared(self, mode: Mode) -> Block:
        b, block, location = builder(), self.call.block, builder().location
        with _differentiating():
            if current().part(library_source.Wanted):
                block = special_cases.refusing(b, block, library_source.is_scipys, _at_a_special_case)
            if self._lacks_curvature:
                failure = Failure(lambda: CompileError(*_NO_CURVATURE, location), location, is_users=True)
                block = curvature.refusing_kinks(b, block, self.call.count, mode, failure)
            return prepare_checked(b, block, self.call.count, mode, self._is_nested, NoForwardRule)

    def _emit(self, build: Callable[[], list[Value]]) -> list[Value]:
        b, location = builder(), builder().location
        with b.inside(Block()) as block:
            block.results = build()
        results = copier().inline(block)
        b.location = location
        return results

    def warn_if_constant(self, block: Block) -> None:
        outputs, place = block.results[: self.call.count], builder().location
        if not self._is_innermost or any(x in Activity(block, outputs) for x in outputs):
            return
        through_integers = Activity(block, outputs, "integers")
        for op in block.walk():
            if op.name == "cast" and op.output.dtype.kind in "iu" and op.output in through_integers:
                cause = (
                    "the result depends on the differentiated arguments only through a conversion to integers"
                )
                raise CompileError(
                    cause,
                    "stay in floating point, or use `plait.stop_gradient` if a zero is meant",
                    op.location,
                )
        if not any(x in Activity(block, outputs, "anything") for x in outputs):
            place = next((op.location for op in reversed(self.call.block.ops) if op.location.line), place)
            message = "the result does not depend on the differentiated arguments, so the gradient is zero"
            if not arena().is_stale and not current().has_stubs:  # or else it is captured again
                warnings.warn_explicit(message, UserWarning, place.file, place.line)

    def reverse(self, is_checked: bool = False) -> tuple[list[Value], Pullback]:
        """Emit the forward pass."""
        block, found = self.prepared("reverse"), []
        if is_checked:
            self.warn_if_constant(block)

        def build() -> list[Value]:
            results, pullback = linearize(builder(), block, self.call.count, self.call.primals)
            found.append(pullback)
            return [*pullback.residuals.values(), *results]

        values, (pullback,) = self._emit(build), found
        residuals = dict(zip(pullback.residuals, values))
        return [*self._values, *values[len(residuals) + len(self._values) :]], Pullback(
            pullback.graph, residuals
        )

    def forward(self, tangents: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        block, count = self.prepared("forward"), self.call.count

        def build() -> list[Value]:
            results, moved = push_forward(builder(), block, count, self.call.primals, tangents)
            return moved + results

        values = self._emit(build)
        return [*self._values, *values[count + len(self._values) :]], values[:count]


def in_wrt_order(by_key: dict[Key, Any], keys: Sequence[Key], wrt: Wrt) -> Any:
    return tuple(by_key[key] for key in keys) if isinstance(wrt, tuple) else by_key[keys[0]]


def _laid_out_like(primal: Any, gradient: Value) -> Value:
    is_whole = isinstance(primal, Array) and primal.map.is_identity(primal.storage.shape)
    layout = primal.storage.layout if is_whole else None
    return gradient if layout is None else builder().relayout(gradient, layout.names)


@dataclass(frozen=True)
class _Gradient:
    wrt: Wrt
    has_aux: bool
    with_value: bool

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        arguments = keyed(args, kwargs)
        keys = argument_keys(function, self.wrt, arguments)
        job = Differentiation(function, arguments, keys, self.has_aux)
        output = job.call.block.results[0] if job.call.output.is_leaf else None
        if output is None or output.shape or output.dtype.kind == "c":
            what = "no number" if output is None else f"{output.dtype} of shape {output.shape}"
            builder().location = output.op.location if output and output.op else builder().location
            refuse(
                f"`grad` needs a function that returns one real scalar, but this returns {what}",
                "sum it, or use `has_aux`, `jacobian` or `vjp`",
                ScalarNeeded,
            )
        results, pullback = job.reverse(is_checked=True)
        cotangents = pullback.emit(copier(), [builder().constant(1, output.dtype)])
        primals = [leaf for tree in job.call.inputs.values() for leaf in tree.leaves()]
        gradients = job.call.by_input(list(map(_laid_out_like, primals, cotangents)))
        gradient, (value, aux) = in_wrt_order(gradients, keys, self.wrt), job.call.finish(results)
        if self.with_value:
            return (value, aux) if self.has_aux else value, gradient
        return (gradient, aux) if self.has_aux else gradient


def grad(fn: Callable[..., Any], wrt: Any = 0, has_aux: bool = False) -> Any:
    """The gradient of a function that returns a real scalar, with respect to the arguments `wrt`.

    `wrt` is a position or a name, or a tuple of them. With `has_aux` the function returns `(scalar, aux)`,
    and the gradient comes as `(gradient, aux)`.
    """
    return transformed(fn, _Gradient(checked_wrt(wrt), has_aux, with_value=False))


def value_and_grad(fn: Callable[..., Any], wrt: Any = 0, has_aux: bool = False) -> Any:
    """As `grad`, giving `(value, gradient)`, or `((value, aux), gradient)`."""
    return transformed(fn, _Gradient(checked_wrt(wrt), has_aux, with_value=True))
