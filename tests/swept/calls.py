"""Finds calls that a library accepts, by trying patterns of arguments. A call is its source text."""

import ast
import contextlib
import copy
import inspect
import itertools
import linecache
import random
import re
import zlib

import numpy as np
import scipy.sparse

from swept import catalogue, sandbox

_rng = np.random.default_rng(1)
_square = _rng.normal(size=(4, 4))
_POOL = {
    "x": np.array([0.37, 0.11, 0.83, 0.59]),
    "y": np.array([0.71, -1.23, 0.29, 1.67]),
    "s": np.array([0.13, 0.31, 0.57, 0.93]),
    "w": _rng.normal(size=24),
    "r": np.linspace(0.1, 2.4, 24) + _rng.uniform(0, 0.05, 24),
    "A": _rng.uniform(0.1, 1, (4, 4)),
    "S": _square @ _square.T / 4 + np.eye(4),
    "B": _rng.uniform(0.1, 1, (4, 3)),
    "P": _rng.uniform(0.1, 1, (8, 2)),
    "z": np.array([0.3 + 0.4j, -0.7 + 0.2j, 0.5 - 0.6j, 0.1 + 0.9j]),
    "i": np.array([2, 0, 3, 1]),
    "pivots": np.array([1, 2, 3, 3]),  # in range whether they count from 0 or from 1
    "mask": np.array([True, False, True, True]),
    **{"t": 0.3, "u": 1.7, "k": 2, "m": 3, "n": 4},
}
_SPARSE, _FUNCTIONS, _FILE = (
    "scipy.sparse.csc_array(S)",
    ["bowl", "numpy.sinc", "numpy.hypot"],
    repr(sandbox.FILE),
)
_COMMON = ["x", "S", "t", "k", "s", "w", "i"]
_ANY = [*_COMMON, "B", "P", "r", "u", "n", "z", "mask", "(2, 2)", "[x, y]", _SPARSE, "'ab'", "float", "x[:3]"]
_NEXT_OF_ITS_KIND = {"x": "y", "y": "s", "S": "A", "t": "u", "k": "m", "m": "n"}
_LIKELY_BY_NAME = {
    r"f|fn|fun|func\w*|\w*_func|function\w*|statistic|callback|\w*prime|jac": _FUNCTIONS,
    r"file\w*|fname|fid|\w*_file|path\w*|target|source": [_FILE],
    r"axis\w*|dim": ["0"],
    r"n|k|m|N|M|d|deg\w*|order|num\w*|n[a-z_]+|ord|size|\w*_size": ["k", "n", "x"],
    r"\w*shape": ["(2, 2)", "(4,)"],
    r"dtype\w*": ["float"],
    r"bounds|ranges": ["[(0, 1)]"],
    r"system|sys": ["(x[:2], s)"],
    r"tck": ["scipy.interpolate.splrep(r, w)"],
    r"Z": ["scipy.cluster.hierarchy.linkage(P)"],
    r"sos": ["scipy.signal.butter(2, t, output='sos')"],
    r"xp": ["s"],
    r"v_values": ["y"],  # a distance has no slope between equal samples
    r"t_span": ["(0, 1)"],
    r"subscripts": ["'i,i'"],
}
_FORTRAN_TYPES = {
    r"rank-2 array\('[fdFD]": ["S"],
    r"rank-1 array\('[fdFD]": ["x", "x[:3]", "w"],
    r"rank-1 array\('i": ["pivots"],
    r"int": ["4"],
    r"float|complex": ["t"],
}
_RENOUNCING_COPIES = {"copy": False, "inplace": True}
_MOST_PATTERNS, _MOST_SLOW_PATTERNS = 120, 2
_OWNERS_OF_AN_INHERITED_MEMBER = 3
_file_numbers = itertools.count()


def bowl(v, *rest):
    """The user's own function, for a library to call."""
    return np.sum((v - 0.5) ** 2) - 0.1


def _namespace(call):
    for path in re.findall(r"\b(?:numpy|scipy)(?:\.\w+)+", call):
        for module in catalogue.MODULES:
            if path.startswith(f"{module}."):
                catalogue.module_named(module)
    return {"__name__": "swept_call", "numpy": np, "scipy": scipy, "bowl": bowl}


def arguments_of(call):
    """New ones, by name. `buffer` is like what the call gives without it."""
    names = {node.id for node in ast.walk(ast.parse(call)) if isinstance(node, ast.Name)}
    arguments = {name: copy.copy(value) for name, value in _POOL.items() if name in names}
    if "buffer" in names:
        arguments["buffer"] = np.zeros_like(evaluate(re.sub(r"\w+=buffer", "", call)))
    return arguments


def evaluate(call):
    with sandbox.settings_restored():
        return eval(call, _namespace(call) | arguments_of(call))


def function_of(call, *lines, **names):
    """A function of the call's arguments, with source, that returns the call or else runs `lines`."""
    head = f"def swept({', '.join(arguments_of(call))}):"
    source = "\n    ".join([head, *(lines or [f"return {call}"])]) + "\n"
    file, namespace = f"<swept {next(_file_numbers)}>", _namespace(call) | names
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), namespace)
    return namespace["swept"]


def _parameters(function):
    """Empty if they are unknown."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def _required_names(function):
    """The ways to name the positional arguments: those that are required, and then a few more."""
    if isinstance(function, np.ufunc):
        return [[""] * function.nin]
    parameters = _parameters(function).values()
    positional = [x for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    # What is left in an array that may be overwritten is unspecified.
    positional = list(itertools.takewhile(lambda x: not x.name.startswith("overwrite"), positional))
    required = sum(x.default is x.empty for x in positional)
    is_open = not parameters or any(x.kind is x.VAR_POSITIONAL for x in parameters)
    names = [x.name for x in positional] + [""] * 4 * is_open
    counts = list(range(required, min(required + (4 if is_open else 1), len(names)) + 1))
    return [names[:count] for count in sorted(counts, key=lambda count: count == 0)]


def _choices(name, usual):
    return next((x for pattern, x in _LIKELY_BY_NAME.items() if re.fullmatch(pattern, name)), usual)


def _without_repeats(pattern):
    used = []
    for argument in pattern:
        while argument in used and argument in _NEXT_OF_ITS_KIND:
            argument = _NEXT_OF_ITS_KIND[argument]
        used.append(argument)
    return ", ".join(used)


def _patterns(names, rng):
    """The likeliest first: arguments all of one kind, then one unlike the rest, then any."""

    def candidates():
        for first, rest in [*zip(_ANY, _ANY), *itertools.product(_COMMON + [_SPARSE], _COMMON[:4])]:
            yield [_choices(name, [rest if place else first])[0] for place, name in enumerate(names)]
        for _ in range(_MOST_PATTERNS):
            yield [rng.choice(_choices(name, rng.choice([_COMMON, _ANY]))) for name in names]

    return list(dict.fromkeys(map(_without_repeats, candidates())))[:_MOST_PATTERNS]


def _fortran_patterns(function):
    """BLAS and LAPACK write out of bounds on nonsense, so these follow the types in the docstring."""
    required = function.__doc__.partition("Other Parameters")[0].partition("Returns")[0]
    choices = [
        next((x for pattern, x in _FORTRAN_TYPES.items() if re.match(pattern, kind)), [])
        for kind in re.findall(r"(?m)^\w+ : (?:input |in/output )?(.*)", required)
    ]
    return map(_without_repeats, itertools.islice(itertools.product(*choices), _MOST_PATTERNS))


def _is_all_nan(result):
    is_float = isinstance(result, float | np.ndarray | np.generic) and np.asarray(result).dtype.kind in "fc"
    return is_float and not np.isfinite(result).any()


def _accepted(callee):
    """Calls of it that return, with their results. Those that give only NaN come last."""
    function, useless, slow = evaluate(callee), [], 0
    if type(function).__name__ == "fortran":
        groups = [_fortran_patterns(function)]
    else:
        groups = (_patterns(names, random.Random(callee)) for names in _required_names(function))
    for patterns in groups:
        for pattern in patterns:
            try:
                with sandbox.time_limit():
                    result = evaluate(f"{callee}({pattern})")
                    is_useless = _is_all_nan(result)
            except sandbox.TooSlow:
                if (slow := slow + 1) == _MOST_SLOW_PATTERNS:
                    return
            except Exception as error:
                if isinstance(error, TypeError) and re.search("missing|positional arg|takes", str(error)):
                    break  # the wrong number of them
            else:
                if is_useless:
                    useless.append((f"{callee}({pattern})", result))
                else:
                    yield f"{callee}({pattern})", result
    yield from useless


def _returns(call):
    with contextlib.suppress(Exception, sandbox.TooSlow), sandbox.time_limit():
        evaluate(call)
        return True
    return False


def _writing_forms(callee, call, result):
    """The same call, asked to write to an array or not to copy one."""
    function = evaluate(callee)
    names = ["out"] if isinstance(function, np.ufunc) else _parameters(function)
    options = [f"{name}={value}" for name, value in _RENOUNCING_COPIES.items() if name in names]
    options += [
        f"{name}=buffer" for name in ("out", "output") if name in names and type(result) is np.ndarray
    ]
    return filter(_returns, (f"{call[:-1]}{', ' * (call[-2] != '(')}{option})" for option in options))


def _family_size(cls):
    return 1 + sum(map(_family_size, type.__subclasses__(cls)))


def _members(owner, value, kinship):
    """Calls of its methods and reads of its attributes. What many inherit is called on only a few."""
    for name in [*filter(catalogue.is_safe, map(str, dir(value))), *["__call__"] * callable(value)]:
        definer = next((cls for cls in type(value).__mro__ if name in vars(cls)), type(value))
        heirs = max(kinship, 1 if definer is type(value) else _family_size(definer))
        if zlib.crc32(f"{owner}.{name}".encode()) % max(heirs // _OWNERS_OF_AN_INHERITED_MEMBER, 1):
            continue
        member = owner if name == "__call__" else f"{owner}.{name}"
        if not name.isidentifier() or not _returns(member):
            continue
        if callable(evaluate(member)):
            yield from (call for call, _ in itertools.islice(_accepted(member), 1))
        else:
            yield member


def _is_library_object(value):
    is_data = type(value) is np.ndarray or isinstance(value, tuple | type | np.generic | np.dtype)
    return type(value).__module__.startswith(("numpy", "scipy")) and not is_data


@sandbox.fresh_world()
def calls_of(entry):
    """Of one name in the catalogue: two with different arguments, and those of the object that it makes."""
    function = evaluate(entry)
    accepted = list(itertools.islice(_accepted(entry), 2))
    calls = [call for call, _ in accepted]
    for call, result in accepted[:1]:
        calls += _writing_forms(entry, call, result)
    # Over a hundred distributions share their methods, and functions that make an object share its class.
    is_distribution = hasattr(function, "rvs") and not isinstance(function, type)
    kinship = 1 if isinstance(function, type) else 24 if is_distribution else 48
    if is_distribution:
        calls += _members(entry, function, kinship)
    for call, result in accepted[:1]:
        if _is_library_object(result):
            calls += _members(call, result, kinship)
    if isinstance(function, type):
        for name in filter(catalogue.is_safe, vars(function)):
            if isinstance(vars(function)[name], classmethod | staticmethod):
                calls += (call for call, _ in itertools.islice(_accepted(f"{entry}.{name}"), 1))
    return list(dict.fromkeys(calls))
