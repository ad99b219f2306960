"""Branches, loops, exceptions and `match` on run-time data."""

import math
import traceback

import numpy as np
import pytest
from oracle import check
from python_programs import COUNTS, MIXED, POSITIVE, agrees

import plait


@agrees()
def test_break_continue_and_else_in_nested_loops(x):
    total, hits = np.float64(0), 0
    for i in range(len(x)):
        if x[i] == 0:
            continue
        for j in range(i):
            if x[j] > x[i]:
                break
            if x[j] < 0:
                continue
            total += x[j]
        else:
            hits += 1
            if hits > 3:
                break
    else:
        total = -total
    return total, hits, i


@agrees()
def test_early_returns_of_different_kinds(x):
    for i in range(len(x)):
        j = 0
        while j < i:
            if x[i] + x[j] == 2.5:
                return i, j
            if x[i] * x[j] > 20 and x[i] > 0:
                return x * 2
            j += 1


@agrees()
def test_boolean_operators_give_their_operands(x):
    a, b = x[0], x[3]
    return a and b, b or 7, not a, 0 < a <= x[2] < 4, (a if b else None), (a > 0 and b > 0) or x[1] < 0


@agrees()
def test_while_else_and_walrus(x):
    k = 0
    while (value := x[k]) < 4 and k < 7:
        k += 1
        if value == -2:
            break
    else:
        k = -k
    return k, value


@agrees()
def test_variables_change_type_rank_and_shape(x):
    error, total, grown = 1, 0, x[:1]
    while error > 0.01:
        total = total + x * error
        error = error / (2 + abs(x[0]))
        grown = np.concatenate([grown, x[:2]])
    return error, total, grown


@agrees(raises=...)
def test_variable_first_bound_in_a_branch(x):
    for value in x:
        if value > 2:
            last = value
    return last


@agrees([(MIXED, n) for n in (0, 1, 2, 3, 10, 11)])
def test_rotated_buffers_alias_the_arguments(x, n):
    old, now, new = x, x + 1, np.zeros_like(x)
    for _ in range(n):
        new[1:-1] = now[2:] + now[:-2] - old[1:-1]
        old, now, new = now, new, old
    now[0] = 9
    return old, now, new


@agrees()
def test_array_leaves_a_branch_as_an_alias(x):
    y = x if x[0] > 0 else x * 2
    z = y[::2] if x[1] > 0 else y[1::2]
    z += 1
    x[0] = 5
    return y, z


@agrees([(MIXED.astype(np.float32),), (-MIXED.astype(np.float32),)])
def test_python_float_is_not_rounded_by_meeting_a_float32(x):
    floor = max(x[0], 0.1)
    return floor, floor * x, floor / 3


@agrees()
def test_isinstance_of_a_number_whose_type_varies(x):
    value = 1 if x[0] > 0 else 2.5
    return isinstance(value, int), isinstance(value, float), value


@agrees(COUNTS)
def test_bits_and_python_ints(x):
    crc, seed = 0xFFFF, 12345
    for byte in x:
        crc ^= int(byte) << 8
        for _ in range(8):
            crc = (crc << 1 ^ 0x1021 if crc & 0x8000 else crc << 1) & 0xFFFF
        seed = (seed * 1103515245 + 12345) % 2**31
    return crc, ~seed, -seed // 7, divmod(seed, -9), pow(seed, 5, 1009), seed.bit_length()


def test_int_overflow_falls_back():
    def power(x):
        total = 1
        for value in x:
            total *= int(value)
        return total

    with pytest.warns(plait.FallbackWarning, match="64 bits"):
        assert plait.jit(power)(np.full(30, 1000)) == 1000**30


@agrees(rtol=1e-15, raises=...)
def test_math(x):
    a = float(x[0])
    return (
        math.sqrt(a),
        math.floor(x[1]),
        round(a),
        round(x[1], 1),
        math.isclose(a, 0.5),
        math.factorial(int(x[2])),
    )


@agrees(COUNTS)
def test_match_on_run_time_values(x):
    total = 0
    for value in x:
        match int(value):
            case 0:
                continue
            case 1 | 2:
                total += 10
            case 8:
                break
            case n if n > 5:
                total *= n
            case _:
                total -= 1
    return total


@agrees([(MIXED, how) for how in ("sum", None, (1, 2.0), [3, 4, 5], 2.5, {})])
def test_match_on_structure(x, how):
    match how:
        case "sum":
            return x[0] + x[1]
        case None:
            return x
        case (1, scale):
            return x * scale
        case [first, *rest]:
            return x[first] + len(rest)
        case float(shift):
            return x + shift


@agrees(raises=...)
def test_arguments_after_an_exception(x):
    for i in range(len(x)):
        assert x[i] != 0, f"element {i} of {x} is zero"
        if x[i] < -4:
            raise ValueError(f"{x[i]:.2f} is too low")
        x[i] = 1 / x[i]


def test_exception_names_the_line_and_keeps_its_message():
    def positive(x):
        for i in range(len(x)):
            if x[i] < 0:
                raise ValueError(f"x[{i}] = {x[i]:.1f}")

    with pytest.raises(ValueError, match=r"^x\[1\] = -1.2$") as caught:
        plait.jit(positive, strict=True)(MIXED)
    assert "raise ValueError" in traceback.extract_tb(caught.value.__traceback__)[-1].line


@agrees()
def test_try_around_arithmetic_in_a_loop(x):
    total, failures, tries = 0.0, 0, 0
    for value in x:
        try:
            total += 1
            total += 1 / float(value)
            total += math.sqrt(value)
        except ZeroDivisionError:
            continue
        except ValueError:
            failures += 1
        else:
            total *= 2
        finally:
            tries += 1
    return total, failures, tries


@agrees([(np.eye(3) * 4,), (-np.eye(3),)])
def test_try_around_a_library_call(a):
    shift = a[0, 0] * 2
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        pass
    return a + shift


def validate(value):
    if value < 0:
        raise ValueError(f"{value} is negative")
    assert value > 1
    return value * 2


@agrees(raises=...)
def test_try_around_a_helper_that_raises(x):
    try:
        x[1] = validate(x[0])
    except ValueError as error:
        return str(error)
    finally:
        x[2] = 7
    return x


@agrees(raises=...)
def test_handler_raises_again(x):
    try:
        return x[int(x[5] * 1.5)]
    except IndexError:
        x[0] = 1
        raise


@agrees()
def test_try_whose_loop_raises_nothing_that_is_handled(x):
    try:
        for i in range(8):
            x[int(x[i] > 0)] += 1
        return {}["scale"]
    except KeyError:
        return x


def test_try_around_a_loop_that_may_raise():
    def reciprocals(x):
        try:
            for i in range(len(x)):
                x[i] = 1 / float(x[i])
        except ZeroDivisionError:
            return None

    check(reciprocals, MIXED)


def test_loops_stay_loops():
    def relax(x, steps):
        history = []
        for step in range(steps):
            for i, value in enumerate(x[1:]):
                if value > step:
                    x[i] = max(x[j] for j in range(i + 1))
            history.append((step, x.copy()))
        return np.stack([state for _, state in history])

    def lines(steps):
        explanation = plait.explain(relax, np.tile(POSITIVE, steps), steps)
        return explanation.stage(explanation.stages[0]).count("\n")

    assert lines(50) == lines(500)


@agrees()
def test_index_whose_kind_varies(x):
    m = x.reshape(2, 4)
    return m[0, 1 if x[0] > 0 else slice(0, 2)]


@agrees()
def test_python_int_does_not_wrap_after_meeting_a_uint8(x):
    u = (x * 10).astype(np.int64).astype(np.uint8)
    c = 0
    if x[0] < 0:
        c = u[0]
    return int(c - 1)


@agrees()
def test_string_chosen_in_a_loop(x):
    s = "none"
    for v in x:
        if v > 2:
            s = "big"
        elif v < -1:
            s = "small"
    return s, s == "big", s.upper(), f"{s}!", len(s)


@agrees()
def test_variables_that_start_as_none(x):
    best = None
    arg = None
    for i in range(8):
        y = x * i
        if best is None or y[1] > best:
            best, arg = y[1], y
    return best, arg


@agrees([(MIXED, np.random.default_rng(0))])
def test_try_around_a_random_draw(x, r):
    try:
        k = r.choice(8, p=x)
    except ValueError:
        k = -1
    return k


@agrees()
def test_loop_that_lowers_the_rank(x):
    y = x.reshape(2, 2, 2)
    while y.ndim > 1:
        y = y.sum(0)
    return y


@agrees()
def test_floor_division_of_an_int_or_a_float(x):
    count = 3 if x[0] > 0 else 2.5
    return count // 2


@agrees(raises=...)
def test_result_that_may_be_none_is_stored(x):
    def root(value):
        if value >= 0:
            return value * 2

    x[1], counts = root(x[1]), np.zeros(2, int)
    counts[0] = root(x[0])
    return counts


@agrees()
def test_function_defined_in_a_branch(x):
    transform = (lambda v: v + x[1]) if x[0] > 0 else (lambda v: v * 2)
    return transform(x)


def first_positive(x):
    for i in range(len(x)):
        if x[i] > 0:
            return i
    return -1


def halvings(value):
    count = 0
    while True:
        if abs(value) < 0.1:
            return count
        value, count = value / 2, count + 1


@agrees()
def test_function_that_always_returns_never_gives_none(x):
    if x[0] < 0:
        for value in x:
            if value < -3:
                return value
        else:
            return None
    return np.array([first_positive(x), halvings(x[2])])


def chained(total, step):
    return step if total is None else total @ step


@agrees()
def test_a_branch_knows_which_kind_its_test_has_found(x):
    total, step = None, np.diag(x[:2])
    while abs(step).sum() > 0.1:
        total, step = chained(total, step), step / 2
    return total is not None and (total @ total).sum() > 1, None if total is None else 2 * total


@agrees()
def test_a_row_grows_into_a_table(x):
    track = x.copy()
    while x[0] < 3:
        x = x + 1
        track = np.vstack((track, x))
    return track
