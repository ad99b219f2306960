"""A slice of `tests/sweep.py`, and proof that its judges see each kind of fault."""

import collections
from unittest import mock

import numpy as np
import pytest
from sweep import confined_worker, faults_among, verdicts_on
from swept import catalogue, declarations, judge

import plait
from plait.capture.library import purity
from plait.dispatch import selection as dispatch

SLICE = """
    numpy.copyto numpy.cumsum numpy.fill_diagonal numpy.nan_to_num numpy.polyfit numpy.save numpy.seterr
    numpy.fft.rfft numpy.lib.format.open_memmap numpy.linalg.eigh numpy.linalg.solve numpy.random.sample
    numpy.random.shuffle numpy.polynomial.legendre.legval scipy.integrate.simpson
    scipy.interpolate.CubicSpline scipy.linalg.toeplitz scipy.ndimage.gaussian_filter scipy.signal.lfilter
    scipy.sparse.random_array scipy.sparse.linalg.spsolve scipy.spatial.distance.cdist scipy.special.erf
    scipy.stats.zscore"""


@pytest.fixture(scope="module")
def worker():
    with confined_worker() as confined:
        yield confined


def test_calls_are_right_or_refused(worker):
    verdicts = {entry: verdicts_on(entry, worker, ["jit", "grad", "purity"]) for entry in SLICE.split()}
    assert [entry for entry, found in verdicts.items() if not found] == []
    everything = [verdict for found in verdicts.values() for verdict in found]
    assert faults_among(everything) == []
    right = collections.Counter(mode for mode, _, verdict in everything if verdict == judge.RIGHT)
    assert right["jit"] >= 40 and right["grad"] >= 10


def test_the_catalogue_is_wide_but_leaves_out_the_network():
    entries = catalogue.entries(["numpy."])
    assert len(entries) > 900
    assert not {"numpy.lib.npyio.DataSource", "numpy.loadtxt", "numpy.test"} & set(entries)
    assert not any("datasets" in module for module in catalogue.MODULES)


def when_compiling_runs_the_call(call):
    def capture(function, args, *rest, **options):
        function(*args)
        return original(function, args, *rest, **options)

    original = dispatch.capture
    with mock.patch.object(dispatch, "capture", capture):
        return judge.under_jit(call)


def when_arguments_are_copied(call):
    with mock.patch.object(
        plait, "jit", lambda function, strict: lambda *args: function(*map(np.copy, args))
    ):
        return judge.under_jit(call)


def when_samples_are_blamed(call):
    with mock.patch.object(plait, "jit", side_effect=plait.CompileError("it failed on sample arguments")):
        return judge.under_jit(call)


def when_gradients_are_zero(call):
    with mock.patch.object(plait, "grad", lambda *_: lambda *args: [0 * x for x in args]):
        return judge.under_grad(call)


def when_all_is_declared_pure(call):
    with mock.patch.multiple(
        purity, conduct_of=lambda _: purity.Conduct.PURE, written_arguments=lambda *_: []
    ):
        return declarations.as_declared(call)


@pytest.mark.parametrize(
    ("misjudge", "call", "complaint"),
    [
        (when_compiling_runs_the_call, "numpy.random.rand(k)", "after compiling alone, np.random"),
        (when_compiling_runs_the_call, "numpy.save('data.npy', x)", "after compiling alone, files"),
        (when_compiling_runs_the_call, "numpy.copyto(x, y)", "after compiling alone, x is"),
        (when_compiling_runs_the_call, "print(k)", "after compiling alone, printed"),
        (when_arguments_are_copied, "numpy.copyto(x, y)", "x is"),
        (when_samples_are_blamed, "numpy.sum(x)", "wrongly refused"),
        (when_gradients_are_zero, "numpy.sum(x)", "the slope is 0"),
        (when_all_is_declared_pure, "numpy.load('data.npy')", "opens"),
        (when_all_is_declared_pure, "numpy.random.rand(k)", "np.random"),
        (when_all_is_declared_pure, "numpy.random.default_rng()", "seeds"),
        (when_all_is_declared_pure, "numpy.copyto(x, y)", "x is"),
        (when_all_is_declared_pure, "numpy.seterr('ignore')", "settings"),
    ],
)
def test_judge_sees_a_fault(worker, misjudge, call, complaint):
    assert complaint in worker.run(misjudge, call)
