"""Holds generated calls of the native functions against NumPy: values, exceptions, layouts and aliasing.

`python tests/numpy_functions/generated_calls.py [COUNT] [--first SEED] [--only TEXT] [--native]`
"""

import argparse
import functools
import linecache
import math
import operator
import random
import re
import warnings
from pathlib import Path

import numpy as np

from plait.api.comparison import copy_keeping_layout
from plait.capture.core.errors import CompileError
from plait.capture.core.guards import History
from plait.capture.program import capture, compiling
from plait.dispatch import pipeline
from plait.dispatch.variants import interpreted_variant, native_variant

_LINES = Path(__file__).with_name("call_patterns.txt").read_text().splitlines()
PATTERNS = [line for line in _LINES if line and not line.startswith("#")]
CHOICES = {
    "ANY": "{A|A|a|a|v|z|s}",
    "AXIS": "{0|1|-1}",
    "AXES": "{0|1|-1|None|(0, 1)|()}",
    "ORDER": "{'C'|'F'|'A'|'K'}",
    "BINARY": "{add|subtract|multiply|divide|floor_divide|remainder|fmod|power|maximum|minimum|fmax|fmin"
    "|logaddexp|logaddexp2|hypot|arctan2|copysign|heaviside|gcd|lcm|logical_and|logical_or|logical_xor"
    "|bitwise_and|bitwise_or|bitwise_xor|left_shift|equal|not_equal|less|greater_equal|float_power}",
}
AXES_OF = {
    **{"a": "pqr", "b": "pqr", "c": "rpq", "A": "pq", "B": "pq", "M": "pq", "I": "pq", "C": "qr", "S": "qq"},
    **{"u": "p", "v": "q", "w": "q", "e": "r", "i": "q", "j": "q", "z": ""},
}
"""`M` is a mask, `i`, `j` and `I` hold indices, and `e` is sorted."""
NUMBERS = "stkn"
"""`s` and `t` are Python floats, `k` is a small int, and `n` is an int that may be extreme."""
_EDGES = (math.nan, math.inf, -math.inf, 0.0, 0.5)
_EXTREMES = (2**63 - 1, -(2**63), 1 - 2**63, 2**63 - 2, 2**62, -(2**62))


def put(array, key, value):
    array[key] = value


def at(ufunc, array, key, value):
    ufunc.at(array, key, value)
    return array


def double(x):
    return x * 2


def probed(result):
    """The result, with what tells its layout to compiled code."""
    if isinstance(result, tuple | list) and len(result) and isinstance(result[0], np.ndarray):
        return [probed(item) for item in result]
    if not isinstance(result, np.ndarray):
        return result
    return result, result.ravel(), result.reshape(-1), result.T.reshape(-1), result.flags.c_contiguous


def _spelled(pattern, rng):
    text = re.sub(r"\$([A-Z]+)", lambda found: CHOICES[found[1]], pattern)
    while "{" in text:
        text = re.sub(r"\{([^{}]*)\}", lambda found: rng.choice(found[1].split("|")), text)
    return text


def _laid_out(array, rng):
    kind = rng.choice(["C", "C", "F", "permuted", "gapped", "broadcast"]) if array.ndim else "C"
    if kind in ("C", "F"):
        return array.copy(kind)
    if kind == "broadcast":
        return np.broadcast_to(array[(slice(None),) * rng.randrange(array.ndim) + (slice(1),)], array.shape)
    order = rng.sample(range(array.ndim), array.ndim)
    steps = [rng.choice([1, 2, -1]) if kind == "gapped" else 1 for _ in order]
    room = np.zeros([array.shape[k] * abs(step) for k, step in zip(order, steps)], array.dtype)
    view = room[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = array
    return view


def _operand(name, extents, dtype, edges, rng):
    def number():
        return rng.choice(edges) if edges and rng.random() < 0.3 else rng.randint(-8, 12) / 4

    if name in NUMBERS:
        is_extreme = name == "n" and rng.random() < 0.6
        return number() if name in "st" else rng.choice(_EXTREMES if is_extreme else [-1, 0, 1, 2, 2, 3, 4])
    shape = [extents[axis] for axis in AXES_OF[name]]
    array = np.array([number() for _ in range(math.prod(shape))]).reshape(shape)
    if name in "ijI":
        array = np.array([rng.randint(-1, 1) for _ in array.flat], np.int64).reshape(shape)
    elif name == "M":
        array = np.array(array > 0)
    else:
        array = (array if dtype.kind in "fc" else np.nan_to_num(array, posinf=9, neginf=-9)).astype(dtype)
    return np.sort(array) if name == "e" else _laid_out(array, rng)


def generate(seed, patterns=PATTERNS):
    """An expression, its operands by name, and how to treat their sizes."""
    rng = random.Random(seed)
    expression = _spelled(patterns[seed % len(patterns)], rng)
    names = sorted(set(re.findall(r"\b\w\b", re.sub(r"'.*?'", "", expression))) & {*AXES_OF, *NUMBERS})
    extents = {axis: rng.choice([0, 1, 1, 2, 2, 3, 3, 3, 3, 4, 4, 4, 6]) for axis in "pqr"}
    dtypes = [np.dtype(rng.choice("dddddddffflllB?DbLeFi")) for _ in range(2)]
    edges = _EDGES if rng.random() < 0.3 and all(dtype.kind != "c" for dtype in dtypes) else ()
    operands = {name: _operand(name, extents, dtypes[rng.random() < 0.2], edges, rng) for name in names}
    return expression, operands, rng.choice(["fixed", "varying", "varying apart"])


class _AllVarying(History):
    """As if every integer had changed. With `apart`, equal ones are not known to be equal."""

    def __init__(self, apart):
        super().__init__()
        self.apart = apart

    def has_varied(self, path, value):
        return True

    def signature(self, path, value):
        return (path if self.apart else value,)


@functools.cache
def _function(expression, names):
    source, file = f"def f({', '.join(names)}):\n    return probed({expression})\n", f"<{expression}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = dict(np=np, math=math, operator=operator, probed=probed, put=put, at=at, double=double)
    exec(compile(source, file, "exec"), namespace)
    return namespace["f"]


def _leaves(value):
    return [x for item in value for x in _leaves(item)] if isinstance(value, tuple | list) else [value]


def _structure(value):
    if isinstance(value, MemoryError):  # NumPy's subclass is private
        return MemoryError
    return (type(value), *map(_structure, value)) if isinstance(value, tuple | list) else type(value)


def _order(array, model):
    """The axes that count in the model, from the largest stride to the smallest."""
    axes = [k for k in range(array.ndim) if model.shape[k] > 1 and model.strides[k]]
    return sorted(axes, key=lambda k: -abs(array.strides[k]))


def _values_differ(got, wanted, is_excused):
    got, wanted = np.asarray(got), np.asarray(wanted)
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return True
    if wanted.dtype.kind not in "fc":
        return not np.array_equal(got, wanted)
    slack = 200 * np.finfo(wanted.dtype).eps
    is_close = np.isclose(got, wanted, slack, slack, equal_nan=True)
    return not np.all(is_close | is_excused(got, wanted))


def _excuses(expression, operands):
    """Gives a test for the elements whose value depends on which of its loops NumPy takes."""
    arrays = [x for x in operands.values() if isinstance(x, np.ndarray)]
    # These are left to NumPy, whose vector loops skip elements in a copy but not in these views.
    if re.search(r"(power|arctan2)\.reduce", expression) and any(min((1, *x.strides)) <= 0 for x in arrays):
        return lambda got, wanted: True
    if all(np.isfinite(x).all() for x in operands.values()):
        return lambda got, wanted: False
    # `dot` hands a lone factor to the BLAS's axpy, which may return at once if it is 0.
    may_skip = bool(re.search("dot|inner", expression)) and any(x.size == 1 and not x.any() for x in arrays)
    # `einsum` may add before it multiplies, and `inf * (2 - 1)` is not `inf * 2 - inf * 1`.
    may_factor = "einsum" in expression and ("optimize" in expression or any(0 in x.strides for x in arrays))
    # Between given edges, `histogram` subtracts running sums, so one infinite weight spoils the later bins.
    may_spoil = bool(re.search(r"histogram\(\w, (e|range\(k\)),.*weights", expression))
    return lambda got, wanted: (
        np.isnan(got) & (may_skip & (wanted == 0) | may_factor & np.isinf(wanted))
        | may_spoil & np.isnan(wanted)
    )


def _is_another_fault(got, wanted, function, operands):
    """Whether NumPy raises `got` once the cause of `wanted` is mended. Which comes first is unspecified."""
    if not isinstance(got, Exception) or not isinstance(wanted, Exception):
        return False
    if "read-only" in str(wanted):
        mended = {name: x.copy() if isinstance(x, np.ndarray) else x for name, x in operands.items()}
    elif re.match("cannot convert float|Python integer .* out of bounds", str(wanted)):
        mended = {name: type(x)(1) if name in NUMBERS else x for name, x in operands.items()}
    else:
        return False
    return type(_outcome(function, mended)[1]) is type(got)


def _difference(got, wanted, has_calls, is_fixed, is_excused):
    """Each is the arguments after the call, and what it returned or raised."""
    if _structure(got) != _structure(wanted):
        return f"outcome: {got[1]!r:.150} for {wanted[1]!r:.150}"
    pairs = [pair for pair in zip(_leaves(got), _leaves(wanted)) if not isinstance(pair[1], Exception | None)]
    for x, y in pairs:
        if type(y) is not bool and _values_differ(x, y, is_excused):
            return f"values: {x!r:.150} for {y!r:.150}"
    # The layout of what a library returns is not these functions' doing, and an empty array has none.
    if has_calls or not all(map(np.size, wanted[0])):
        return None
    arrays = [(x, y) for x, y in pairs if isinstance(y, np.ndarray) and y.size]
    count = sum(isinstance(x, np.ndarray) for x in wanted[0])  # then comes the result, and then its probes
    for position, (x, y) in enumerate(arrays):
        if _order(x, y) != _order(y, y) and (y.flags.forc or np.diff(sorted(np.abs(y.strides))).all()):
            return f"order: {_order(x, y)} for {_order(y, y)}"
        if x.flags.writeable != y.flags.writeable and (is_fixed or position <= count):
            return f"writeable: {x.flags.writeable} at {position}"
        for earlier, (p, q) in enumerate(arrays[:position]):
            if np.shares_memory(x, p) != np.shares_memory(y, q):
                return f"sharing: {np.shares_memory(x, p)} of {position} with {earlier}"
    return next((f"flag: {x}" for x, y in pairs if type(y) is bool and x != y), None)


def _outcome(run, operands):
    arguments = copy_keeping_layout(tuple(operands.values()))
    try:
        return arguments, run(*arguments)
    except CompileError:
        raise
    except Exception as error:
        return arguments, error


def disagreement(expression, operands, sizes="fixed", native=False):
    """How compiled code differs from NumPy, or None. It raises `CompileError` if the call is refused."""
    function, calls = _function(expression, tuple(operands)), []

    def compiled(*arguments):
        history = None if sizes == "fixed" else _AllVarying(apart=sizes == "varying apart")
        with compiling():
            captured = capture(function, arguments, {}, history)
            if captured.error:
                raise captured.error
            calls.extend(op for op in captured.graph.walk() if op.name == "call")
            variant = (
                native_variant(captured, pipeline.Options()) if native else interpreted_variant(captured)
            )
        return variant.run(function, arguments, {})

    with warnings.catch_warnings(action="ignore"):
        wanted, got = _outcome(function, operands), _outcome(compiled, operands)
        if _is_another_fault(got[1], wanted[1], function, operands):
            got = got[0], wanted[1]
        return _difference(got, wanted, bool(calls), sizes == "fixed", _excuses(expression, operands))


def _described(x):
    if not isinstance(x, np.ndarray):
        return repr(x)
    steps = tuple(stride // x.itemsize for stride in x.strides)
    return f"{x.dtype}{x.shape}/{steps}" + (str(x.tolist()) if x.size <= 6 else "")


def report(seed, patterns=PATTERNS, native=False):
    """A line about this seed's call, unless it agrees."""
    expression, operands, sizes = generate(seed, patterns)
    try:
        found = disagreement(expression, operands, sizes, native)
    except CompileError as error:
        found = f"refused: {error.cause}"
    given = " ".join(f"{name}={_described(x)}" for name, x in operands.items())
    return found and " ".join(f"{seed} {expression} # {found} # {sizes} {given}".split())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--only", default="", help="a regular expression that selects patterns")
    parser.add_argument("--native", action="store_true", help="run machine code, not the interpreter")
    options = parser.parse_args()
    patterns, refused, wrong = [x for x in PATTERNS if re.search(options.only, x)], 0, 0
    for seed in range(options.first, options.first + options.count):
        if line := report(seed, patterns, options.native):
            print(line, flush=True)
            refused, wrong = refused + ("# refused" in line), wrong + ("# refused" not in line)
    print(f"{options.count} calls: {wrong} wrong, {refused} refused")
    return bool(wrong)


if __name__ == "__main__":
    raise SystemExit(main())
