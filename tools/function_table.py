"""Writes docs/functions.md, the list of native and of differentiable functions. Needs SciPy."""

import importlib
import types
from pathlib import Path

import numpy as np

import plait.capture.numpy.scipy_matrices
import plait.capture.numpy.special
import plait.capture.program
import plait.rules.numpy
import plait.rules.scipy_fft
import plait.rules.scipy_linalg
import plait.rules.scipy_special  # noqa: F401  (importing these fills the tables)
from plait.capture.core import table
from plait.capture.core.registry import RULES

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
MODULES = ("numpy", "numpy.lib.stride_tricks", "numpy.linalg", "numpy.fft", "scipy.special", "scipy.linalg")
BASES = {
    "polynomial": "poly",
    "chebyshev": "cheb",
    "legendre": "leg",
    "laguerre": "lag",
    "hermite": "herm",
    "hermite_e": "herme",
}
SERIES = "numpy.polynomial.*"
SCIPY = ("scipy.special", "scipy.linalg", "scipy.fft")
WITHOUT_DERIVATIVE = {
    "numpy": """argpartition array2string array_equiv array_repr array_str asmatrix bartlett base_repr
        binary_repr blackman bmat busday_count busday_offset can_cast common_type datetime_as_string
        datetime_data einsum_path format_float_positional format_float_scientific frombuffer
        fromfile frompyfunc fromregex fromstring genfromtxt get_include get_printoptions getbufsize
        geterrcall hamming hanning in1d info intersect1d is_busday iscomplexobj isdtype isfortran isin
        isnat isrealobj isscalar issubdtype iterable lexsort load loadtxt mask_indices
        min_scalar_type mintypecode nested_iters packbits printoptions promote_types result_type save
        savetxt savez savez_compressed set_printoptions setbufsize setdiff1d seterrcall setxor1d
        show_config show_runtime spacing test trapz trim_zeros typename unpackbits""",
    "numpy.linalg": "matrix_rank",
    "numpy.fft": "",
    "numpy.lib.scimath": "",
    SERIES: "Xgauss Xinterpolate Xpts1 Xpts2 Xtrim",
}
"""Written by hand, so that a function which a release adds is in no row until someone has looked at it."""
INTRODUCTION = """\
# Functions

Every public function of NumPy is in one of three tables: native, differentiable, or without a derivative.

## Native

These functions compile to native code, so they fuse with the code around them and can be
differentiated. Every other numeric function of NumPy and SciPy is a **library call**: the compiled program
calls the library's own code at that point, and carries on.

A native function is also a library call when it is given a rarely used option, such as
`np.pad(mode="median")`, `np.linalg.norm(matrix, 2)`, `np.histogram(bins="auto")` or `np.interp(period=...)`.
[Most of those have rules](rules.md#built-in-rules).
Other library calls are `erfc`, `gammaln` and `ndtr` of a float64 array, which SciPy computes faster, and
`reduce` of `power` and `arctan2`, whose results in NumPy depend on the CPU.
`inv`, `solve`, `det`, `slogdet` and `cholesky` are native for matrices of up to 16 by 16, with up to 32
right-hand sides: in a stack of 32 or more, under `vmap`, in a `for` or `while` statement that is not
unrolled, or in another loop of more than 32 iterations. They keep a library call for any matrix that is
nearly singular, extreme in scale or not finite, so errors are NumPy's. Those of `scipy.linalg` are native
in the same loops, for one matrix in double precision; `solve` is if `assume_a` is left out, "gen" or "pos".
`sort`, a stable `argsort`, `median`, `quantile` and `percentile` are native only in a loop that is not
unrolled, for a vector of up to 32 numbers and one fraction.
`plait.explain(f, *args).library_calls` lists the library calls of a program.

Some library calls are **direct**. Inside a run-time loop or `vmap`, they go straight to the C code that SciPy
exports, without Python, and give the library's bits:

- **The ufuncs of `scipy.special`** on real scalars or arrays of up to about 256 elements, without keywords
  and while `scipy.special.errstate` reports nothing. Mathieu's functions, the spheroidal ones, `pbdv` and
  `pbvv` stay library calls.
- **`eigh`, `eigvalsh`, `svd`, `svdvals`, `lstsq` and `pinv` of `numpy.linalg`** on one matrix of up to 512
  elements, which for `pinv` is float64, and **`qr`** up to 4,096. For NumPy's functions, `scipy.linalg` must
  have been imported, and its LAPACK must round as NumPy's does.
- **`lu_factor` and `lu_solve`** up to 4,096 elements, and **`solve_banded`** with three diagonals, to 65,536.
- **The native functions of linear algebra** from 17 by 17 to 64 by 64, while the size has not varied, and
  SciPy's in single precision. SciPy's `inv`, `solve` and `det`, and complex determinants, are not among them.

The library call is made after all under an `np.errstate` that does more than warn, and for a matrix that is
not finite or on which LAPACK fails. So `explain` still lists one for linear algebra.

`python tools/function_table.py` writes this page.

| Where | Native |
|---|---|
"""
DIFFERENTIABLE = """
## Differentiable

These are library calls with [built-in rules](rules.md#built-in-rules). In `numpy.polynomial`, `X` stands for
`poly`, `cheb`, `leg`, `lag`, `herm` or `herme`. SciPy's functions that are in no row have no rule, but
many [are differentiated through their source](rules.md#scipys-own-source).

| Where | Differentiable |
|---|---|
"""
WITHOUT = """
## Without a derivative

Most of these take or give no floats. The others test for equality, call a function, or make an `np.matrix`.
A gradient that needs one raises `CompileError`.

| Where | No derivative |
|---|---|
"""


def _is_native(member):
    return any(table.lookup(key) is not None for key in (member, (type(member), "__getitem__")))


def _is_dtype(member):
    return isinstance(member, type) and issubclass(member, np.generic)


def _native_rows():
    """For each row of the table, the object that has its names, and those of them that are native."""
    found = {}
    for name in MODULES:
        module = importlib.import_module(name)
        public = {key: member for key, member in vars(module).items() if not key.startswith("_")}
        native = {key: member for key, member in public.items() if _is_native(member)}
        if module is np:
            ufuncs = {key for key, member in native.items() if isinstance(member, np.ufunc)}
            kinds = {key for key, member in native.items() if _is_dtype(member)}
            found["`numpy`: ufuncs"], found["`numpy`: scalar types"] = (np, ufuncs), (np, kinds)
            found["`numpy`: other functions"] = np, set(native) - ufuncs - kinds
        else:
            found[f"`{name}`"] = module, set(native)
    methods = {key for key in table.METHODS if not key.startswith(("_", "."))}
    attributes = {key[1:] for key in table.METHODS if key.startswith(".")}
    of_ufuncs = {"accumulate", "at", "outer", "reduce", "reduceat"}
    found["Methods of binary ufuncs"] = np.add, {key for key in of_ufuncs if _is_native(getattr(np.add, key))}
    found["Methods of arrays"] = np.ndarray, {key for key in methods if hasattr(np.ndarray, key)}
    found["Attributes of arrays"] = (
        np.ndarray,
        attributes | {"dtype", "itemsize", "nbytes", "ndim", "shape", "size"},
    )
    return found


def public_functions(name):
    """Each name has a list of functions, as one in `numpy.polynomial` stands for every basis."""
    if name != SERIES:
        module = importlib.import_module(name)
        members = {key: getattr(module, key) for key in module.__all__}
        return {key: [x] for key, x in members.items() if callable(x) and not isinstance(x, type)}
    found = {}
    for basis, prefix in BASES.items():
        for key, members in public_functions(f"numpy.polynomial.{basis}").items():
            shared = "X" + key[len(prefix) :] if key.startswith(prefix) else key.replace(prefix, "X")
            found.setdefault(shared, []).extend(members)
    return found


def _row(name, keep):
    functions = public_functions(name)
    names = {
        key for key, members in functions.items() if keep(key, members) and not any(map(_is_native, members))
    }
    return types.SimpleNamespace(**functions), names


def rows():
    """For each table and row, the object that has its names, and those of them that it lists."""
    originals = [rules[0].original for rules in RULES.values() if any(rule.is_builtin for rule in rules)]
    ruled = {id(getattr(x, "library_function", x)) for x in (*originals, np.real_if_close)}
    with_rules = {
        f"`{name}`": _row(name, lambda key, members: all(id(x) in ruled for x in members))
        for name in (*WITHOUT_DERIVATIVE, *SCIPY)
    }
    without = {
        f"`{name}`": _row(name, lambda key, members, names=names: key in names.split())
        for name, names in WITHOUT_DERIVATIVE.items()
        if names
    }
    return {INTRODUCTION: _native_rows(), DIFFERENTIABLE: with_rules, WITHOUT: without}


def page():
    return "".join(
        heading
        + "".join(
            f"| {title} | {' '.join(f'`{name}`' for name in sorted(names)) or 'none'} |\n"
            for title, (_, names) in found.items()
        )
        for heading, found in rows().items()
    )


if __name__ == "__main__":
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text(page())
