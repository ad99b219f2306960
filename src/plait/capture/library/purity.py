"""Which library functions may be run while compiling, and what they do besides returning a value.

Nothing that is not declared here is ever run. `tests/test_purity.py` holds the declarations against the
installed libraries.
"""

from __future__ import annotations

import enum
import inspect
import logging
import random
import time
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.capture.core import libraries


class Conduct(enum.Enum):
    PURE = "its result depends on its arguments alone"
    READS = "it also reads a clock, a setting or the system's entropy"
    DRAWS = "it may advance a random generator that is not among its arguments"
    REPORTS = "it writes a message or waits, and returns nothing"
    LOGS = "it gives a record to a logger, and notes that for a call that is made again"

    @property
    def is_a_message(self) -> bool:
        return self in (Conduct.REPORTS, Conduct.LOGS)


PURE_MODULES = (
    *("numpy", "numpy.char", "numpy.dtypes", "numpy.fft", "numpy.linalg", "numpy.strings", "ml_dtypes"),
    *(
        "numpy.lib.array_utils",
        "numpy.lib.scimath",
        "numpy.lib.stride_tricks",
        "numpy.lib.recfunctions",
        "numpy.rec",
    ),
)
PURE_PACKAGES = (
    *("numpy.polynomial", "scipy.cluster", "scipy.constants", "scipy.differentiate", "scipy.fft"),
    *("scipy.fftpack", "scipy.integrate", "scipy.interpolate", "scipy.linalg", "scipy.ndimage"),
    *("scipy.optimize", "scipy.signal", "scipy.sparse", "scipy.spatial", "scipy.special", "scipy.stats"),
)
"""With their submodules."""

_IMPURE = {
    "files": "load loadtxt save savez savez_compressed savetxt genfromtxt fromfile fromregex memmap "
    "load_npz save_npz tofile dump",
    "settings": "seterr seterrcall setbufsize set_printoptions printoptions errstate set_default_printstyle "
    "set_backend skip_backend set_global_backend register_backend set_workers use_solver set_bit_generator "
    "set_link_color_palette frompyfunc geterr",
    "raw routines, which trust their arguments": "get_blas_funcs get_lapack_funcs",
    "output": "info show_config show_runtime show_options linprog_verbose_callback test dendrogram plot "
    "convex_hull_plot_2d delaunay_plot_2d voronoi_plot_2d",
    "addresses, which differ for the copies that a call is given": "nditer nested_iters may_share_memory "
    "shares_memory as_strided require byte_bounds",
}
IMPURE = frozenset(" ".join(_IMPURE.values()).split())
"""The functions and methods of those modules that are not declared."""

_READING = "geterrcall getbufsize get_printoptions get_workers datetime64 array2string array_str array_repr"
_DRAWING = (
    "rvs resample sample random fisher_exact "
    "onenormest expm_multiply logm fractional_matrix_power linprog eigs eigsh svds lobpcg qmc_quad"
)
_ASSERTIONS = ("assert_", "allclose", "equal", "_less", "_ulp", "_nulp")
_SEEDS = frozenset({"rng", "random_state", "seed"})
_TALKING = ("show", "verbose", "verbosityLevel", "iprint", "printmessg", "plot", "ax")
_WRITING_FIRST = (
    "assign_fields_by_name",
    "copyto",
    "put",
    "putmask",
    "place",
    "fill_diagonal",
    "put_along_axis",
    "shuffle",
    "at",
)
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
_LOG_LEVELS = ("debug", "info", "warning", "error", "critical", "log")

_PLAIN_PACKAGES = (
    "math",
    "cmath",
    "_statistics",
    "operator",
    "_operator",
    "itertools",
    "typing",
    "fractions",
    "re",
    "textwrap",
)
_PLAIN_BUILTINS = (
    ascii,
    bin,
    bytes,
    chr,
    dict,
    format,
    frozenset,
    hex,
    issubclass,
    oct,
    ord,
    repr,
    set,
    slice,
)


def is_plain(function: Any) -> bool:
    """Whether it is a pure function of Python's own, which can rearrange containers of traced values."""
    if isinstance(function, types.MethodDescriptorType):
        return function.__objclass__ in (str, bytes, int, float, complex, tuple, frozenset)
    is_builtin = any(function is known for known in (*_PLAIN_BUILTINS, str))
    return is_builtin or libraries.package_of(function) in _PLAIN_PACKAGES


ONLY_DEMAND_WRITEABLE = ("scipy.signal.sosfilt", "scipy.spatial.transform.Rotation.", "Rotation.")
"""How the names start of functions that may reject a read-only array, and yet never write it."""


def _takes_a_seed(function: Any) -> bool:
    return not _SEEDS.isdisjoint(libraries.defaults_of(function))


def _of_scipy(function: Any, path: str) -> Conduct:
    name = path.rpartition(".")[2]
    is_simulated = name in ("cdf", "logcdf") and "multivariate" in path
    is_estimated = name in ("expm", "norm") and "sparse" in path
    draws = is_simulated or is_estimated or name in _DRAWING.split() or _takes_a_seed(function)
    return Conduct.DRAWS if draws else Conduct.PURE


def _of_numeric(function: Any, path: str) -> Conduct | None:
    module, name = libraries.module_and_name(path)
    if name.rpartition(".")[2] in IMPURE or module.endswith((".blas", ".lapack")):
        return None
    if module == "numpy.random":
        return Conduct.READS if isinstance(function, type) or name == "default_rng" else Conduct.DRAWS
    if path == "numpy.lib.NumpyVersion" or (module == "numpy.testing" and name.endswith(_ASSERTIONS)):
        return Conduct.PURE
    if module not in PURE_MODULES and not f"{module}.".startswith(tuple(f"{x}." for x in PURE_PACKAGES)):
        return None
    if name in _READING.split():
        return Conduct.READS
    return _of_scipy(function, path) if module.startswith("scipy") else Conduct.PURE


def conduct_of(function: Any) -> Conduct | None:
    """None unless it is declared."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    package = libraries.package_of(function)
    if isinstance(owner, random.Random | np.random.RandomState):  # capture calls these on the generator
        return Conduct.READS if isinstance(owner, random.SystemRandom) else None
    if function is random.Random or (package == "time" and name.removesuffix("_ns") in _CLOCKS):
        return Conduct.READS
    if (package, name) in (("uuid", "uuid4"), ("datetime", "now")):
        return Conduct.READS
    if function is time.sleep or (package == "logging" and name in _LOG_LEVELS):
        return Conduct.REPORTS
    ufunc = owner if isinstance(owner, np.ufunc) else function
    if isinstance(ufunc, np.ufunc):  # one that has only loops over objects calls Python code
        return Conduct.PURE if any("O" not in loop for loop in ufunc.types or [""]) else None
    path = libraries.public_path(function)
    return None if path is None else _of_numeric(function, path)


def conduct_of_method(sample: Any, name: str) -> Conduct | None:
    """Of an object that a declared function made, or that has a stand-in. Changes to it do not count."""
    kind = type(sample)
    if libraries.package_of(kind) not in libraries.NUMERIC or isinstance(sample, logging.Logger):
        return Conduct.PURE
    if name in IMPURE:
        return None
    is_scipys = libraries.package_of(kind) == "scipy"
    path = f"{kind.__module__}.{kind.__name__}.{name}"
    return _of_scipy(getattr(sample, name, None), path) if is_scipys else Conduct.PURE


def is_seeded(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether it makes a generator from a seed, rather than from the system's entropy."""
    makers = (np.random.default_rng, np.random.RandomState, random.Random)
    seeds = [*args, *kwargs.values()]
    return any(function is maker for maker in makers) and len(seeds) == 1 and seeds[0] is not None


def is_harmless_argument(value: Any) -> bool:
    """False for a function that is not pure, which the library might call."""
    if isinstance(value, type):
        return libraries.package_of(value) in ("builtins", *libraries.NUMERIC) and (
            libraries.package_of(value) == "builtins" or value.__name__ not in IMPURE
        )
    is_pure_builtin = any(value is known for known in (abs, all, any, divmod, len, max, min, pow, round, sum))
    return not callable(value) or is_pure_builtin or is_plain(value) or conduct_of(value) is Conduct.PURE


def talking_option(function: Any, named: dict[str, Any]) -> str | None:
    """The option, if there is one, that asks a function to print or to draw."""
    options = named.get("options")
    # Elsewhere, a `disp` that is on by default asks for an exception.
    defaults = libraries.defaults_of(function) if getattr(function, "__name__", "").startswith("fmin") else {}
    given = {**defaults, **named, **(options if isinstance(options, dict) else {})}
    # In `scipy.linalg`, `disp` only chooses what is returned.
    talking = _TALKING if "linalg" in str(getattr(function, "__module__", "")) else (*_TALKING, "disp")
    is_quiet = (x is None or (isinstance(x, int) and x <= 0) for x in map(given.get, talking))
    return next((name for name, quiet in zip(talking, is_quiet) if not quiet), None)


def written_arguments(function: Any, args: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    """Those that it is declared to write. A trial shows any others."""
    if isinstance(function, np.ufunc):
        return [named.get("out"), *args[function.nin :]]
    writes_first = getattr(function, "__name__", "") in _WRITING_FIRST and not inspect.isclass(function)
    writes_first |= named.get("copy") is False and getattr(function, "__name__", "") == "laplacian"
    return [named.get("out"), named.get("output"), *args[:writes_first]]
