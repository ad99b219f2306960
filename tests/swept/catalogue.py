"""The public names of NumPy and SciPy that are safe to call."""

import importlib
import re
import warnings

_NUMPY = """
    char dtypes emath fft lib lib.array_utils lib.format lib.introspect lib.mixins lib.npyio lib.recfunctions
    lib.stride_tricks linalg ma polynomial polynomial.chebyshev polynomial.hermite polynomial.hermite_e
    polynomial.laguerre polynomial.legendre polynomial.polynomial polynomial.polyutils random rec strings"""
_SCIPY = """
    cluster.hierarchy cluster.vq constants differentiate fft fftpack integrate interpolate io io.arff
    io.matlab io.wavfile linalg linalg.blas linalg.interpolative linalg.lapack ndimage odr optimize
    optimize.elementwise signal signal.windows sparse sparse.csgraph sparse.linalg spatial spatial.distance
    spatial.transform special stats stats.contingency stats.mstats stats.qmc stats.sampling"""
MODULES = ["numpy", *(f"numpy.{x}" for x in _NUMPY.split()), *(f"scipy.{x}" for x in _SCIPY.split())]
_LISTING_TOO_FEW = ("scipy.linalg.blas", "scipy.linalg.lapack")  # in `__all__`

_NEVER_CALLED = {
    "they take a URL": "DataSource loadtxt genfromtxt fromregex",
    "they run tests, or plot": r"test \w*plot\w* dendrogram",
    "they describe the installation": r"info show_\w+ opt_func_info",
    "they change the library for good": r"\w+_backend set_bit_generator set_default_printstyle use_solver "
    r"set_link_color_palette add_\w*doc\w* seterrcall",
    "they give or take raw memory": r"ndarray recarray chararray (masked_all|empty)(_like)? ctypes cffi "
    r"capsule as_strided byte_bounds",
}
_UNSAFE = re.compile("|".join(" ".join(_NEVER_CALLED.values()).split()))


def is_safe(name):
    return not name.startswith("_") and not _UNSAFE.fullmatch(name)


def module_named(name):
    """None if the installed release lacks it."""
    parent, _, last = name.rpartition(".")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return getattr(importlib.import_module(parent), last, None)


def entries(prefixes=()):
    """The dotted name of each callable, once, however many modules export it."""
    found = {}
    with warnings.catch_warnings(action="ignore"):
        for path in MODULES:
            if prefixes and not any(f"{path}.".startswith(x) or x.startswith(f"{path}.") for x in prefixes):
                continue
            module = module_named(path)
            names = dir(module) if path in _LISTING_TOO_FEW else getattr(module, "__all__", dir(module))
            for name in sorted(filter(is_safe, names)):
                value = getattr(module, name, None)
                is_exception = isinstance(value, type) and issubclass(value, BaseException)
                is_wanted = not prefixes or f"{path}.{name}".startswith(tuple(prefixes))
                if is_wanted and callable(value) and not is_exception:
                    found.setdefault(id(value), (f"{path}.{name}", value))
    return [name for name, _ in found.values()]
