"""Captures and compiles the variants of an exported function, and puts them on a shelf."""

from __future__ import annotations

import contextlib
import pickle
import re
import reprlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from plait.api.exporting import calling, classes, freezing
from plait.api.exporting.bundling import Unshippable
from plait.api.exporting.coverage import Coverage, Plan
from plait.api.exporting.levels import Level
from plait.api.exporting.shelving import Shelf
from plait.api.exporting.subject import Subject
from plait.backends.cpu import gemm
from plait.backends.cpu.link import image_of
from plait.backends.host.calls import action_of, direct_imports
from plait.capture.core.errors import CompileError
from plait.capture.core.guards import DISPATCH_FILE
from plait.capture.library import sampling
from plait.capture.program import Captured, capture
from plait.dispatch import call_source, pipeline, pipeline_cache
from plait.dispatch.variants import MISS
from plait.ir import primitives, sizes
from plait.ir.graph import Location
from plait.ir.simplify import simplify
from plait.loops.ir.statements import Call, Check
from plait.runtime import generated, loader, ndarrays, samplers, stack
from plait.runtime.gpu.names import CPU

_TWINS: dict[type, type] = {float: np.float64, int: np.int64, complex: np.complex128}
_TWINS |= {theirs: own for own, theirs in _TWINS.items()}


@contextlib.contextmanager
def _shipping(location: Location) -> Iterator[None]:
    try:
        yield
    except Unshippable as need:
        raise freezing.refusal(location, *need.args) from None
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise freezing.refusal(location, f"an object that cannot be saved ({error})") from error


def _ranks_in(value: Any, path: str) -> Iterator[tuple[str, int]]:
    """Each field of a structured array is an array to capture."""
    if isinstance(value, np.ndarray):
        yield path, value.ndim
        for name in value.dtype.names or ():
            yield from _ranks_in(value[name], f"{path}[{name!r}]")


class Exporting:
    def __init__(self, subject: Subject, shelf: Shelf) -> None:
        self.subject, self.shelf = subject, shelf
        self._uses: dict[loader.Shared, set[tuple[str, ...]]] = {gemm.routine: set(), samplers.routine: set()}
        """The arguments of the shared routines that take any."""
        first = self._capture(Plan())
        outside, varying = first.outside, freezing.from_arguments(first)
        self.fixed = freezing.outside_values(first)
        self.unread = set(self.fixed)
        """Those of them whose numbers no variant holds."""
        given = {
            outside.paths[name]: x
            for name, x in outside.originals.items()
            if name in varying & outside.paths.keys()
        }
        self._given = given
        self._integers = {
            path: value
            for path, value in outside.integers.items()
            if path.rpartition(".shape[")[0] in given or path in given
        }
        self._ranks = {own: rank for path, x in given.items() for own, rank in _ranks_in(x, path)}
        self.coverage = Coverage(self._attempt, self._integers, self._ranks)

    def _capture(self, plan: Plan, args: Any = None, kwargs: Any = None) -> Captured:
        subject = self.subject
        args, kwargs = (subject.args, subject.kwargs) if args is None else (args, kwargs)
        captured = capture(subject.callee, args, kwargs, plan, subject.options.static, is_for_export=True)
        freezing.require_closed(captured, subject.callee, subject.home)
        return captured

    def _attempt(self, plan: Plan, args: Any = None, kwargs: Any = None) -> Captured | None:
        try:
            captured = self._capture(plan, args, kwargs)
        except CompileError:
            return None
        is_as_planned = (
            captured.outside.history is plan and captured.outside.assume_large == plan.may_assume_large
        )
        is_possible = freezing.NEVER not in dict(freezing.frozen(captured, self.subject.callee).steps)
        return captured if is_as_planned and is_possible else None

    def limits(self) -> list[str]:
        guards = freezing.frozen(self._capture(self.coverage.most_general), self.subject.callee)
        reasons = {reason for _, own in guards.steps for reason in own}
        found = []
        for path, x in self._given.items():
            kinds = {
                f"{path} changed": x is not None and f"{path} == {reprlib.repr(x)}",
                f"the length of {path} changed": type(x) is list and f"len({path}) == {len(x)}",
                f"{path} is no longer the same object as another": f"{path} shared as its example is",
            }
            found += [text for reason, text in kinds.items() if text and reason in reasons]
        constant = {path: x for path, x in self._integers.items() if path not in self.coverage.free}
        found += [
            f"{path} == {x}" for path, x in constant.items() if path.rpartition(".shape[")[0] in self._ranks
        ]
        rigid = (x for x, rank in self._ranks.items() if rank and x not in self.coverage.most_general.loose)
        return [*map(self._by_name, found + [f"{path} laid out as its example is" for path in rigid])]

    def _by_name(self, text: str) -> str:
        """Capture knows the arguments of a transformed function only by their positions."""
        names = dict(enumerate(self.subject.names))
        return re.sub(r"\bargument (\d+)", lambda x: names.get(int(x[1]), x[0]), text)

    def _meaning(self, changed: dict[int | str, type]) -> Any:
        """What the function does, if these scalars among its arguments have other types."""
        args = tuple(changed[k](x) if k in changed else x for k, x in enumerate(self.subject.args))
        kwargs = {name: changed[name](x) if name in changed else x for name, x in self.subject.kwargs.items()}
        captured = self._attempt(self.coverage.most_general, args, kwargs)
        if captured is None or captured.graph is None:
            return None
        constants = captured.outside.guards.namespace
        glue = re.sub(
            r"\bk\d+\b", lambda x: str(id(constants.get(x[0]))), repr((captured.lines, captured.result))
        )
        return pipeline_cache.Fingerprint(simplify(captured.graph)).parts, glue

    def _conversions(self) -> dict[int | str, tuple[type, type]]:
        """Python's scalars and NumPy's differ in promotion, errors and overflow, where those arise."""
        arguments: dict[Any, Any] = {**dict(enumerate(self.subject.args)), **self.subject.kwargs}
        twins = {
            key: _TWINS[type(x)]
            for key, x in arguments.items()
            if type(x) in _TWINS and (type(x) is not int or sizes.fits(x))
        }
        if not twins or (meaning := self._meaning({})) is None:
            return {}
        harmless = dict[int | str, type]()
        for key, twin in twins.items():
            trials = [{key: twin}, *[harmless | {key: twin}] * bool(harmless)]
            harmless |= {key: twin} if all(self._meaning(x) == meaning for x in trials) else {}
        return {key: (twin, _TWINS[twin]) for key, twin in harmless.items()}

    def interface(self) -> calling.Interface:
        subject, interface = self.subject, calling.Interface()
        call = subject.names, subject.args, subject.kwargs
        interface.name, interface.names, interface.kinds = (
            subject.name,
            subject.names,
            calling.describe_call(*call),
        )
        interface.signature = f"{subject.name}({calling.describe_call(*call, shows_values=True)})"
        interface.limits = self.limits()
        interface.conversions = self._conversions()
        guards = freezing.frozen(self._capture(self.coverage.most_general), subject.callee)
        with _shipping(subject.home):
            for cls in filter(classes.recipe_for, filter(classes.is_users, map(type, self._given.values()))):
                self.shelf.put(cls)  # so that the package's user can make the arguments
            steps = [(code, [*map(self._by_name, reasons)]) for code, reasons in guards.steps]
            interface.guards = self.shelf.put((steps, self._constants(guards.source([]), guards.namespace)))
        return interface

    def _constants(self, source: str, namespace: dict[str, Any]) -> dict[str, Any]:
        self.shelf.bundle.mention(source)
        own = {"MISS": MISS, "div": sizes.floor_divide, "empty": ndarrays.routines().empty}
        used = generated.function(source, DISPATCH_FILE, namespace | own).__globals__
        return {name: x for name, x in used.items() if name != "function" and not name.startswith("__")}

    def _action(self, site: Check | Call) -> int | None:
        if site.failure is primitives.withdrawal if isinstance(site, Check) else site.callee.address:
            return None
        with _shipping(site.lines[0] if site.lines else self.subject.home):
            place = self.shelf.put(action_of(site))
            self.shelf.bundle.settle()
        return place

    @stack.with_room
    def _variant(self, plan: Plan, level: Level) -> int | None:
        captured, subject = self._capture(plan), self.subject
        graph, outside = captured.graph, captured.outside
        assert graph is not None
        has_calls = any(op.name == "call" for op in graph.walk())
        options = replace(subject.options, device=CPU, has_premises=plan.is_for_speed)
        dropped = freezing.drop_unread(captured, graph := simplify(graph))
        try:
            program, emitted, planning = pipeline.lower(graph, options, level.target, values=outside.values)
        except CompileError:
            raise
        except Exception as error:
            cause = f"Plait failed to compile this function ({type(error).__name__}: {error})"
            if not plan.is_for_speed:
                raise CompileError(cause, "this is a fault in Plait", subject.home) from error
            warnings.warn(
                f"{cause} for some sizes, which will run on slower code", RuntimeWarning, stacklevel=1
            )
            return None
        if plan.divides_by_scale:  # the others are planned for long axes, which suits any
            outside.assume(planning.assumptions)
        body = call_source.body(captured, program, has_calls)
        guards, actions = freezing.frozen(captured, subject.callee), [*map(self._action, emitted.sites)]
        self._uses[gemm.routine].update(emitted.matmuls.values())
        names = (x.callee.name for x in emitted.sites if isinstance(x, Call) and x.callee.address)
        self._uses[samplers.routine].update((x,) for x in names if samplers.is_own(x))
        draws = {name: [*sampling.LOCATORS[x].values()] for name, x in direct_imports(emitted.sites).items()}
        source, image = guards.source(body), self.shelf.put(image_of(emitted, level.target)[0])
        self.unread &= freezing.labels_in(captured, *dropped) - freezing.labels_in(captured, source)
        with _shipping(subject.home):
            place = self.shelf.put(
                (source, self._constants(source, guards.namespace), image, emitted.matmuls, actions, draws)
            )
            self.shelf.bundle.settle()
        return place

    def for_level(self, level: Level) -> list[int]:
        """The places of its variants."""
        plans = (x for x in self.coverage.plans if not (level.is_rare and x.is_for_speed))
        return [place for x in plans if (place := self._variant(x, level)) is not None]

    def shared_routines(self, level: Level) -> dict[Any, int]:
        places = {}
        for key, shared in self.shelf.shared.items():
            for arguments in sorted(self._uses.get(shared, [()])):
                places[key, *arguments] = self.shelf.put(shared.image(level.target, *arguments))
        return places
