"""Exports a function, and imports the package into this process."""

import importlib.util
import itertools
import tempfile
from pathlib import Path
from unittest import mock

from numpy._core._multiarray_umath import __cpu_features__

import plait
from plait.api.exporting import packages

_numbers = itertools.count()


def load(path):
    spec = importlib.util.spec_from_file_location(f"exported{next(_numbers)}", Path(path, "__init__.py"))
    spec.loader.exec_module(package := importlib.util.module_from_spec(spec))
    return package


def only_for_this_cpu():
    """It takes a third of the time."""
    runs = (x for x in packages.levels() if all(__cpu_features__.get(name, True) for name in x.needed))
    best = next(runs)._replace(is_rare=False)
    return mock.patch.object(packages, "levels", lambda: [best])


def package_of(function, *examples, **named):
    with tempfile.TemporaryDirectory() as folder, only_for_this_cpu():
        report = plait.export(function, *examples, path=Path(folder, "shipped"), **named)
        package = load(report.path)
    package.report = report
    return package


def exported(function, *examples, **named):
    package = package_of(function, *examples, **named)
    return getattr(package, *package.__all__)
