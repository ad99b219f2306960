"""Each built-in rule against the signature of the installed library's function."""

import inspect

import numpy as np
import pytest
import scipy.fft
import scipy.linalg as sla
import slopes
from scripts import run_script
from slopes import normal

import plait
from plait.capture.core.registry import RULES
from plait.rules import (  # noqa: F401  # noqa: F401
    numpy,
    scipy_fft,
    scipy_integrate,
    scipy_interpolate,
    scipy_linalg,
    scipy_ndimage,
    scipy_signal,
    scipy_spatial,
    scipy_special,
    signatures,
)

A = normal(3, 3) + 4 * np.eye(3)
BUILT_IN = [rule for rules in RULES.values() for rule in rules if rule.is_builtin]
ADAPTED = [rule for rule in BUILT_IN if hasattr(rule.function, "handled")]


def takes(function, name):
    return name in inspect.signature(function).parameters


def test_only_rules_of_ufuncs_of_math_and_of_private_functions_go_by_their_own_signature():
    for rule in set(BUILT_IN) - set(ADAPTED):
        owner = inspect.unwrap(getattr(rule.original, "__self__", rule.original))
        assert isinstance(owner, np.ufunc) or owner.__name__.startswith(("_", "polygamma", "math")), rule


def test_a_rule_assumes_the_defaults_of_the_library():
    for rule in ADAPTED:
        theirs = signatures.options_of(rule.original)
        for name in theirs.keys() & rule.function.handled.keys():
            means_absent = theirs[name] is np._NoValue or theirs[name] == "gen"
            ours = rule.function.handled[name]
            assert means_absent or theirs[name] is ours or theirs[name] == ours, (rule, name)


def test_every_other_option_is_refused(monkeypatch):
    def refuse(cause, fix):
        raise NotImplementedError(cause)

    monkeypatch.setattr(signatures, "refuse", refuse)
    refused = set()
    for rule in ADAPTED:
        options = signatures.options_of(rule.original)
        parameters = inspect.signature(rule.original).parameters.values()
        required = [A for x in parameters if x.name not in options and x.kind is not x.VAR_KEYWORD]
        for name in options.keys() - rule.function.handled.keys() - signatures.INERT:
            with pytest.raises(NotImplementedError, match=f"with `{name}`"):
                rule.function(*required, **{name: "given"})
            refused.add(name)
    assert refused >= {"out", "weights", "pivoting", "type"}


def test_a_refusal_names_the_call_and_the_option():
    with pytest.raises(plait.CompileError, match=r"`scipy\.linalg\.eigvalsh` has no .* with `type`"):
        plait.grad(lambda a: sla.eigvalsh(a, A, type=2)[0])(A)


def test_a_vector_for_a_matrix_is_refused():
    with pytest.raises(plait.CompileError, match="atleast_2d"):
        plait.grad(lambda x: sla.cholesky(x).sum())(np.ones(1))


def test_inert_options_by_position_and_by_name():
    def inert(a):
        return (
            scipy.fft.dct(a, 3, None, 0, None, False, 1),
            scipy.fft.hfft(a, workers=1),
            sla.solve(a * 1, a[0], False, True, False, False, "sym"),
            sla.eigvalsh(a, type=1, driver="ev"),
            np.sort(a, 0, "mergesort"),
            np.percentile(a, 30, 0, None, False, "higher"),
        )

    slopes.check(inert, (A,))


def test_lengths_and_axes_in_any_form():
    def transforms(a):
        return np.fft.fftn(a, axes=range(2)), scipy.fft.rfftn(a, np.array([-1, 4])), scipy.fft.dctn(a, axes=1)

    slopes.check(transforms, (A,))


def test_a_cutoff_means_what_lapack_takes_it_for():
    deficient = np.c_[normal(4, 2), np.zeros(4)]
    slopes.check(lambda b: [np.linalg.lstsq(deficient, b, rcond)[0] for rcond in (-1, 2)], (normal(4),))


def test_a_right_side_with_three_axes():
    slopes.check(lambda a, b: sla.solve(a, b), (A, normal(3, 3, 3)))
    slopes.check(lambda b: sla.solve_triangular(A, b), (normal(3, 3, 3),))


def test_elements_that_a_function_does_not_read():
    structures = ("diagonal", "lower triangular", "pos") if takes(sla.inv, "assume_a") else ()
    slopes.check(lambda a: [sla.cho_factor(a)[0], *[sla.inv(a, assume_a=x) for x in structures]], (A,))


@pytest.mark.skipif(not takes(np.sort, "descending"), reason="this NumPy sorts in one direction only")
def test_descending_order():
    slopes.check(lambda a: (np.sort(a, descending=True), np.partition(a, 1, descending=True)), (A,))


def test_special_functions_that_are_not_ufuncs(tmp_path):
    source = """
        import numpy as np, plait, scipy.special as sp
        def several(x):
            return sp.erf(x) + sp.gammaln(x) + sp.erfinv(x) + sp.i0e(x) + sp.xlogy(x, x)
        x = np.array([0.2, 0.7])
        assert np.allclose(plait.jit(several, strict=True)(x), several(x))
        assert plait.check_grad(several, x)
    """
    run_script(tmp_path, source, SCIPY_ARRAY_API="1")
