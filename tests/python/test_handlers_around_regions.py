"""Exceptions that leave run-time loops and branches for a handler, and context managers."""

import contextlib
import math

import numpy as np
import pytest
from oracle import check

import plait


def around_a_loop(x, log):
    total = 0.0
    try:
        for k in range(len(x)):
            log[0] += 1
            total += math.log(x[k])
            x[k] = total
    except ValueError:
        total = -total
    else:
        total += 100
    return total, k


def several_kinds(x, log):
    total = 0.0
    try:
        for k in range(len(x)):
            for j in range(k):
                if x[j] > 2.5:
                    raise KeyError(f"item {j}", k)
                total += x[2 * k] / float(x[j])
    except KeyError as error:
        return total, str(error)
    except (ZeroDivisionError, IndexError) as error:
        return total, isinstance(error, IndexError)
    finally:
        log[0] = total
    return total, None


def inverse(v):
    if v > 2.5:
        raise OverflowError
    return 1 / float(v) if v <= 1 else math.sqrt(2 - v)


def in_each_iteration(x, log):
    total = 0.0
    for v in x:
        try:
            if v != 1:
                total += sum(inverse(v * k) for k in range(1, 3))
        except ZeroDivisionError:
            continue
        except ValueError:
            break
        log[0] += 1
    return total


def nested(x, log):
    try:
        for v in x:
            try:
                try:
                    if v < 2:
                        log[1] += inverse(v) + math.log(v)
                    else:
                        log[1] -= inverse(v)
                finally:
                    log[0] += 1
            except ZeroDivisionError:
                log[2] += math.sqrt(x[-1])
    except ValueError:
        return -1.0
    return log.sum()


def a_singular_matrix(x, log):
    try:
        for v in x:
            log[:2] += np.linalg.solve(np.array([[v, 0], [1, 1]]), np.ones(2))
    except np.linalg.LinAlgError:
        log[2] = 7


class Counting:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        self.log[0] += 1
        return self.log[0]

    def __exit__(self, kind, error, traceback):
        self.log[1] += 1 if kind is None else 100


@contextlib.contextmanager
def doubled(log):
    log[2] += 1
    try:
        yield 2.0
    finally:
        log[2] *= 2


def managed(x, log):
    total = 0.0
    for v in x:
        with Counting(log) as count, doubled(log) as factor:
            if v == 1:
                continue
            if count > 5:
                return total
            total += factor * inverse(v)
    return -total


def through_a_finally(x, log):
    """The loop pauses for the sake of the `finally`."""
    total, k = 0.0, 0
    try:
        try:
            while total < 3:
                total += math.log(x[k]) + 1
                k += 1
        finally:
            log[0] = k
    except (ValueError, IndexError):
        total = -total
    return total


def beside_an_interrupt(x, log):
    total, k = 0.0, 0
    try:
        while total < 3:
            total += math.log(x[k]) + 1
            k += 1
    except KeyboardInterrupt:
        log[0] = k
    except (ValueError, IndexError):
        total = -total
    return total


def past_a_handler_of_another_kind(x, log):
    total = x[0]
    try:
        total += np.linalg.cholesky(np.diag(np.sign(x[1:3])))[0, 0]
    except KeyError:
        total = 5.0
    finally:
        log[0] = total
    return total


def a_handler_inside_a_manager(x, log):
    try:
        with doubled(log):
            try:
                if x[0] > 0.75:
                    log[:2] += np.linalg.cholesky(np.diag(x[1:3] - 0.6))[0]
                else:
                    log[0] = math.log(x[1])
            except np.linalg.LinAlgError:
                log[1] = 7
    except ValueError:
        return -1.0
    return log.sum()


INPUTS = [
    [1, 0.5, 0.25, 0.5],
    [0.5, 1, 0, 0.5, 1, 1],
    [0.5, -1, 0, -2],
    [0.5, 3, 1, 1, 1, 1],
    [1.5, 2.2, 1],
    [0.5] * 9,
]


@pytest.mark.parametrize(
    "function",
    [
        around_a_loop,
        several_kinds,
        in_each_iteration,
        nested,
        a_singular_matrix,
        managed,
        through_a_finally,
        past_a_handler_of_another_kind,
        beside_an_interrupt,
        a_handler_inside_a_manager,
    ],
)
def test_agrees_with_python(function):
    compiled = plait.jit(function, strict=True)
    for values in INPUTS:
        check(
            function,
            np.array(values + [1.0] * (9 - len(values))),
            np.zeros(3),
            compiled=compiled,
            raises=...,
            rtol=1e-15,
        )


def test_a_derivative_follows_the_path_that_was_taken():
    def f(x):
        total = 0.0
        try:
            for v in x:
                total += math.log(v)
        except ValueError:
            total = total * 3
        return total

    assert plait.grad(plait.jit(f, strict=True))(np.array([2.0, 4.0, -1.0, 5.0])).tolist() == [
        1.5,
        0.75,
        0,
        0,
    ]


def test_a_manager_that_may_swallow_is_refused():
    @contextlib.contextmanager
    def forgiving():
        try:
            yield
        except ZeroDivisionError:
            print("ignored")

    def f(v):
        with forgiving():
            return 1 / v

    with pytest.raises(plait.CompileError, match="swallow"):
        plait.jit(f, strict=True)(0.0)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("strict", [False, True])
def test_a_handler_sees_what_is_raised_on_the_way_to_a_raise(strict):
    def f(a, b):
        try:
            if a > 0:
                raise KeyError(a / b)
        except ZeroDivisionError:
            return 1.0
        return 2.0

    check(f, 1.0, 0.0, compiled=plait.jit(f, strict=strict))
