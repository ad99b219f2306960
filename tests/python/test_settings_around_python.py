"""What `with` and `except` have set holds for Python's statements and for compiled ones alike."""

import io
import logging
import os
import traceback
import warnings

import numpy as np
import pytest

import plait

X = np.array([3.0, 1.0, 2.0])
LOG = logging.getLogger(__name__)
pytestmark = pytest.mark.filterwarnings("ignore::plait.FallbackWarning")


def report():
    LOG.exception("failed")


def logs_its_failure(x):
    try:
        if x[0] > 0:
            raise ValueError(f"diverged at {x[1]}")
    except ValueError:
        report()
        LOG.log(logging.ERROR, "again", exc_info=True)
    LOG.error("over", exc_info=False)
    return x[0]


@pytest.mark.parametrize("transform", [lambda f: plait.jit(f, strict=True), plait.grad])
def test_a_log_has_the_exception(transform, caplog):
    def records(function):
        caplog.clear()
        function(X)
        return [(x.funcName, x.lineno, x.exc_info and x.exc_info[0]) for x in caplog.records]

    assert records(transform(logs_its_failure)) == records(logs_its_failure)
    assert "diverged at 1.0" in caplog.text


def test_an_aside_sees_the_exception(capsys):
    def prints_it(x):
        try:
            if x[0] > 0:
                raise ValueError("diverged")
        except ValueError:
            print(traceback.format_exc().splitlines()[-1])
        return x[0]

    plait.grad(prints_it)(X)
    assert capsys.readouterr().out == "ValueError: diverged\n"


def logarithms(x):
    return np.log(np.tile(x, 20_000) - 9).sum()


def catches_a_warning(x):
    with warnings.catch_warnings():
        warnings.filterwarnings("error")
        try:
            y = logarithms(x)
        except RuntimeWarning:
            y = x[0] * 2
    return y


def test_warnings_that_the_function_makes_errors():
    compiled, filters = plait.jit(catches_a_warning), [*warnings.filters]
    assert [compiled(X), compiled(X)] == [6.0, 6.0]
    with warnings.catch_warnings(action="ignore"):
        before = [*warnings.filters]
        assert compiled(X) == 6.0
        with pytest.raises(plait.CompileError, match="which errors or warnings are raised"):
            plait.grad(catches_a_warning)(X)
        assert warnings.filters == before
    assert warnings.filters == filters


def test_an_aside_is_under_the_filters(capsys):
    def quiet(x):
        with warnings.catch_warnings():
            warnings.simplefilter("once")
            print(os.getpid() > 0, warnings.filters[0][0])
            return np.sum(x * x)

    plait.grad(quiet)(X)
    assert capsys.readouterr().out == "True once\n"


def test_an_aside_is_under_errstate():
    def doubled_if_invalid(x):
        y = x[0]
        with np.errstate(invalid="raise"):
            try:
                np.savetxt(io.StringIO(), np.log(x - 9))
            except FloatingPointError:
                y = y * 2
        return y

    np.testing.assert_array_equal(plait.grad(doubled_if_invalid)(X), [2, 0, 0])
