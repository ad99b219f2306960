"""Writes docs/functions.md, the list of functions that compile to native code. Needs SciPy."""

import importlib
from pathlib import Path

import numpy as np

import plait.capture.numpy.scipy_matrices
import plait.capture.numpy.special
import plait.capture.program  # noqa: F401  (importing these fills the table)
from plait.capture.core import table

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
MODULES = ("numpy", "numpy.lib.stride_tricks", "numpy.linalg", "numpy.fft", "scipy.special", "scipy.linalg")
INTRODUCTION = """\
# Native functions

The functions on this page compile to native code, so they fuse with the code around them and can be
differentiated. Every other numeric function of NumPy and SciPy is a **library call**: the compiled program
calls the library's own code at that point, and carries on.

A native function is also a library call when it is given a rarely used option, such as
`np.pad(mode="median")`, `np.linalg.norm(matrix, 2)`, `np.histogram(bins="auto")` or `np.interp(period=...)`.
So are `erfc`, `gammaln` and `ndtr` of a float64 array, which SciPy computes faster, and `reduce` of
`power` and `arctan2`, whose results in NumPy depend on the CPU.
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


def _is_native(member):
    return any(table.lookup(key) is not None for key in (member, (type(member), "__getitem__")))


def _is_dtype(member):
    return isinstance(member, type) and issubclass(member, np.generic)


def rows():
    """For each row of the table, the object that has its names, and those of them that are native."""
    found = {}
    for name in MODULES:
        module = importlib.import_module(name)
        public = {key: member for key, member in vars(module).items() if not key.startswith("_")}
        native = {key: member for key, member in public.items() if _is_native(member)}
        if module is np:
            ufuncs = {key for key, member in native.items() if isinstance(member, np.ufunc)}
            types = {key for key, member in native.items() if _is_dtype(member)}
            found["`numpy`: ufuncs"], found["`numpy`: scalar types"] = (np, ufuncs), (np, types)
            found["`numpy`: other functions"] = np, set(native) - ufuncs - types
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


def page():
    lines = [
        f"| {title} | {' '.join(f'`{name}`' for name in sorted(names)) or 'none'} |\n"
        for title, (_, names) in rows().items()
    ]
    return INTRODUCTION + "".join(lines)


if __name__ == "__main__":
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text(page())
