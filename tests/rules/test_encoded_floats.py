"""Integers that spell out a differentiated float cannot carry it to the result unnoticed."""

import numpy as np
import pytest

import plait

X = np.array([0.3, 0.7])


def through_words(x):
    return np.frombuffer(np.frombuffer(x.tobytes(), np.int64).tobytes()).sum()


def through_a_ratio(x):
    top, bottom = float(x[0]).as_integer_ratio()
    return top / bottom


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (through_words, "tobytes"),
        (through_a_ratio, "as_integer_ratio"),
        (lambda x: int(float(x[0]).hex()[4:17], 16) / 2.0**54, "hex"),
        (lambda x: int(f"{x[0]:.15f}"[2:]) / 1e15, "format"),
    ],
)
def test_a_result_made_from_the_digits_is_an_error(function, name):
    def with_another_term(x):
        return function(x) + x[1]

    for derivative in (plait.grad(with_another_term), lambda x: plait.jvp(with_another_term, (x,), (x,))):
        with pytest.raises(plait.CompileError, match=f"{name}` turns a differentiated value"):
            derivative(X)


def test_digits_may_be_printed_or_held_constant(capsys):
    def f(x):
        print(x[0].as_integer_ratio()[1])
        return through_words(plait.stop_gradient(x)) * x[1]

    assert list(plait.grad(f)(X)) == [0, X.sum()]
    assert capsys.readouterr().out == f"{X[0].as_integer_ratio()[1]}\n"
