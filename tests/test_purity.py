"""What `plait.capture.library.purity` declares must be true of the installed libraries.

`tests/sweep.py --modes purity` checks every function and member that it can call. This is a part of that.
"""

import numpy as np
import pytest
import scipy.cluster.hierarchy
import scipy.fft
import scipy.sparse.linalg
import scipy.spatial
from sweep import confined_worker, faults_among, verdicts_on
from swept import catalogue, judge

from plait.capture.library import purity

_STRIDE = 16


def test_declared_functions_do_no_more_than_is_declared():
    entries = [*catalogue.entries()[::_STRIDE], *catalogue.entries(["numpy.random."])]
    with confined_worker() as worker:
        verdicts = [verdict for entry in entries for verdict in verdicts_on(entry, worker, ["purity"])]
    assert faults_among(verdicts) == []
    assert sum(verdict == judge.RIGHT for _, _, verdict in verdicts) > len(entries)


@pytest.mark.parametrize(
    "function",
    [
        *(np.loadtxt, np.genfromtxt, np.fromregex, np.lib.npyio.DataSource, np.test, np.info, np.show_config),
        *(np.seterrcall, np.random.set_bit_generator, np.polynomial.set_default_printstyle),
        *(scipy.fft.set_global_backend, scipy.fft.register_backend, scipy.sparse.linalg.use_solver),
        *(scipy.cluster.hierarchy.dendrogram, scipy.spatial.voronoi_plot_2d),
    ],
)
def test_what_is_too_dangerous_for_the_sweep_is_not_declared(function):
    assert purity.conduct_of(function) is None
