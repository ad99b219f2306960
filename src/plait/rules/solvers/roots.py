"""Roots and fixed points."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np
from scipy import optimize

from plait.api.transforms.closures import NUMPY_FLOAT, PYTHON_FLOAT, Closed, example_of
from plait.capture.core import operands as ops
from plait.capture.core.table import implements
from plait.capture.core.trace import current
from plait.rules.common import call
from plait.rules.solvers import calling, implicit
from plait.rules.solvers.calling import Problem, as_array, like_result
from plait.rules.solvers.implicit import Report, usual_miss

_BRACKETING = ("brentq", "brenth", "bisect", "ridder")
_DEFAULT_XTOL, _NOISE = 2e-12, 1e-5


def _bracket_miss(problem: Problem, root: Any) -> Any:
    """A bracket closes in on a jump as tightly as on a root."""
    xtol = problem.given["xtol"] if problem.has("xtol") else _DEFAULT_XTOL
    rtol = problem.given["rtol"] if problem.has("rtol") else 0.0
    return 10 * xtol + (10 * rtol + _NOISE) * np.abs(root)


def _scalar_root(problem: Problem, function: Closed, root: Any, has_converged: Any, start: Any) -> Any:
    miss = _bracket_miss(problem, root) if start is None else usual_miss(root, start)
    return implicit.solution(problem.name, root, lambda x: function.at(x[0]), Report(miss, has_converged))


def _with_report(problem: Problem, function: Closed, simple: Any, start: Any, **replaced: Any) -> Any:
    if not current().differentiating:
        return problem.solve(simple, **replaced)
    if type(has_report := problem.given.get("full_output", False)) not in (bool, int):
        problem.decline("a `full_output` that is found at run time")
    problem.given["full_output"] = True
    root, report = problem.solve(simple, **replaced)
    root = _scalar_root(problem, function, root, call(getattr, report, "converged"), start)
    return (root, calling.overlaid(report, root=root)) if has_report else root


def _bracketed(solver: Any, /, *args: Any, **kwargs: Any) -> Any:
    function = (problem := Problem(solver, args, kwargs)).close([PYTHON_FLOAT])
    return _with_report(problem, function, like_result(function, lambda x: x**3 - 0.3), None, a=0.0, b=1.0)


for _name in _BRACKETING:
    implements(getattr(optimize, _name))(functools.partial(_bracketed, getattr(optimize, _name)))


def _slopes(problem: Problem) -> dict[str, Any]:
    return {name: lambda x: x for name in problem.callbacks if name != problem.first}


@implements(optimize.newton)
def _newton(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.newton, args, kwargs)
    start = problem.given["x0"]
    if not ops.is_scalar(start):
        return _elementwise_newton(problem, problem.real_vector(start).reshape(as_array(start).shape))
    problem.real_vector(start)
    function = problem.close([NUMPY_FLOAT], "fprime", "fprime2")
    simple = like_result(function, lambda x: x * x / 2 - 0.3)
    return _with_report(problem, function, simple, start, x0=1.0, **_slopes(problem))


def _elementwise_newton(problem: Problem, start: Any) -> Any:
    if problem.has("full_output") or problem.has("x1") or not start.ndim:
        problem.decline("an array as `x0` and these options")
    function = problem.close([example_of(start)], "fprime", "fprime2")
    raw = problem.solve(lambda x: x * x / 2 - 0.3, x0=np.ones((2,) * start.ndim), **_slopes(problem))
    if not current().differentiating:
        return raw
    # It only warns of the elements that fail, which then miss. Nor does it demand that they be independent.
    found = raw.reshape(start.shape)
    report = Report(usual_miss(found, start))
    return implicit.solution(problem.name, found, lambda x: function.at(x.reshape(start.shape)), report)


@implements(optimize.root_scalar)
def _root_scalar(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.root_scalar, args, kwargs)
    given = problem.given
    if any(given.get(x) is True for x in ("fprime", "fprime2")):
        problem.decline("a function that also returns its derivative")
    method = given.get("method") or ("brentq" if problem.has("bracket") else "")
    has_bracket = isinstance(method, str) and method.lower() in (*_BRACKETING, "toms748")
    function = problem.close([PYTHON_FLOAT if has_bracket else NUMPY_FLOAT], "fprime", "fprime2")
    starts = {name: x for name, x in (("bracket", (0.0, 1.0)), ("x0", 1.0), ("x1", 0.9)) if problem.has(name)}
    raw = problem.solve(like_result(function, lambda x: x * x / 2 - 0.3), **starts, **_slopes(problem))
    if not current().differentiating:
        return raw
    root, has_converged = calling.number(raw, "root"), call(getattr, raw, "converged")
    start = None if has_bracket else given["x0"]
    return calling.overlaid(raw, root=_scalar_root(problem, function, root, has_converged, start))


def _vector_root(problem: Problem, raw: Any, start: Any, condition: Any, has_converged: Any = True) -> Any:
    found = raw if ops.is_scalar(raw) else raw.reshape(start.shape)
    return implicit.solution(problem.name, found, condition, Report(usual_miss(found, start), has_converged))


@implements(optimize.fixed_point)
def _fixed_point(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.fixed_point, args, kwargs)
    start = problem.real_vector(problem.given["x0"]).reshape(np.shape(as_array(problem.given["x0"])))
    function = problem.close([example_of(start)])
    raw = problem.solve(lambda x: np.cos(x) / 2, x0=np.ones((2,) * start.ndim))
    if not current().differentiating:
        return raw
    return _vector_root(problem, raw, start, lambda x: function.at(x.reshape(start.shape)).reshape(-1) - x)


def system(problem: Problem, slope: str, **options: Any) -> tuple[Any, Any, Closed]:
    """The start, the result and the function."""
    if problem.given.get(slope) is True:
        problem.decline(f"`{slope}=True`")
    start = problem.real_vector(problem.given["x0"])
    function = problem.close([example_of(start)], slope)
    slopes = {slope: lambda x: np.eye(2)} if slope in problem.callbacks else {}
    return start, problem.solve(lambda x: x - 3, x0=np.ones(2), **slopes, **options), function


def _fsolve_with_verdict(**given: Any) -> tuple[Any, int]:
    x, _, status, message = optimize.fsolve(**given, full_output=True)
    if status != 1:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return x, status


@implements(optimize.fsolve)
def _fsolve(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.fsolve, args, kwargs)
    if not current().differentiating:
        return system(problem, "fprime")[1]
    if problem.given.get("full_output"):
        start, (raw, details, status, message), function = system(problem, "fprime")
        return _vector_root(problem, raw, start, function.at, status == 1), details, status, message
    problem.given.pop("full_output", None)
    start, (raw, status), function = system(problem, "fprime", run=_fsolve_with_verdict)
    return _vector_root(problem, raw, start, function.at, status == 1)


@implements(optimize.root)
def _root(*args: Any, **kwargs: Any) -> Any:
    problem = Problem(optimize.root, args, kwargs)
    if as_array(problem.given["x0"]).ndim > 1:
        problem.decline("a matrix as `x0`")
    start, raw, function = system(problem, "jac")
    if not current().differentiating or problem.given.get("method") == "lm":  # which may find no root
        return raw
    x = _vector_root(problem, call(getattr, raw, "x"), start, function.at, call(getattr, raw, "success"))
    return calling.overlaid(raw, x=x)
