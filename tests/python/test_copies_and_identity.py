"""Wherever compiled code holds a copy of an object, no change to either may be lost."""

import copy
import functools
import os
import types

import numpy as np
import pytest
from oracle import check
from scipy import optimize

import plait

pytestmark = pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
X = np.array([1.0, -2.0, 3.0])


class Particle:
    weight = 1.0

    def __init__(self, value):
        self.value = value


class Heavy(Particle):
    weight = 9.0


class Empty:
    pass


class Diverged(Exception):
    pass


def weighted(x):
    particles = [Particle(v) for v in x if v > 0]
    for particle in particles:
        particle.weight = particle.value * 2
    return sum(p.weight * p.value for p in particles)


def set_after_it_is_listed(x):
    things = []
    for v in x:
        if v > 0:
            things.append(thing := Empty())
            thing.value = v
    return sum(thing.value for thing in things)


def set_on_the_original_after_a_branch(x):
    first = Particle(x[0])
    chosen = first if x[0] > 0 else Particle(x[1])
    first.weight = 5.0
    return chosen.weight


@pytest.mark.parametrize("function", [weighted, set_after_it_is_listed, set_on_the_original_after_a_branch])
def test_an_attribute_that_an_object_did_not_have(function):
    compiled = plait.jit(function, strict=True)
    for x in (X, -X):
        check(function, x, compiled=compiled)


def test_a_new_attribute_has_its_derivative():
    assert plait.grad(weighted)(X).tolist() == [4, 0, 12]


def test_a_change_of_class_is_left_to_python():
    def promoted(x):
        particle = Particle(x[0])
        particle.__class__ = Heavy
        return particle.weight

    assert plait.jit(promoted)(X) == 9


def test_an_exception_holds_the_callers_own_objects():
    def failing(x, items):
        items.append(1.0)
        if x[0] > 0:
            raise Diverged(x, x[1:], items, x * 2)

    x, items = X.copy(), []
    with pytest.raises(Diverged) as caught:
        plait.jit(failing, strict=True)(x, items)
    whole, part, listed, new = caught.value.args
    assert whole is x and part.base is not None and np.shares_memory(part, x) and listed is items == [1.0]
    assert new.tolist() == [2, -4, 6]


def test_an_exception_sees_what_a_finally_writes():
    def failing(x):
        state = x * 2
        try:
            if x[0] > 0:
                raise Diverged(state)
        finally:
            state[0] = 9

    with pytest.raises(Diverged) as caught:
        plait.jit(failing)(X)
    assert caught.value.args[0].tolist() == [9, -4, 6]


def test_a_handler_that_python_runs_writes_through_the_exception():
    def recovered(x):
        try:
            os.getpid()
            state = np.arange(30000.0) * x[0]
            if x[0] > 0:
                raise Diverged(state)
            state = np.sin(state)
        except Diverged as error:
            os.getpid()
            error.args[0][0] = 5
        return state[0]

    assert plait.jit(recovered)(X) == 5


def test_a_result_may_refer_to_itself():
    def family(x):
        root = Particle(x[0])
        root.children = [Particle(root)]
        return root

    root = plait.jit(family, strict=True)(X)
    assert root.children[0].value is root and root.value == 1


def test_objects_that_hold_one_of_the_callers_are_refused_by_name():
    def shared(x, other):
        particles = [Particle(other) for v in x if v > 0]
        other.value = x[1]
        return particles[0].value.value

    with pytest.raises(plait.CompileError, match="cannot hold"):
        plait.jit(shared, strict=True)(X, Particle(1.0))


def test_the_order_of_an_array_in_a_list_that_data_sizes():
    def flattened(x):
        return next(iter([np.asfortranarray(np.outer(x, x[:2]) * v) for v in x if v > 0])).ravel("K")

    assert plait.jit(flattened)(X).tolist() == flattened(X).tolist()


def test_a_solver_is_not_run_on_tracers_when_sizes_vary(capfd):
    compiled = plait.jit(lambda x: optimize.fsolve(lambda z: z - x, x + 1), strict=True)
    for count in (6, 9):
        np.testing.assert_allclose(compiled(np.arange(1.0, count + 1)), np.arange(1.0, count + 1))
    assert not capfd.readouterr().err


def a_key(x):
    particles = [Particle(x[k]) for k in range(3)]
    weights = {p: p.value * 2 for p in particles}
    return sum(weights.get(p, 0.0) for p in [q for q in particles if q.value > 0])


def a_shuffled_choice(x):
    first, second = [x[0], x[1], x[2]], [x[1]] * 3
    np.random.default_rng(3).shuffle(first if x[0] > 0 else second)
    return first


@pytest.mark.parametrize("function", [a_key, a_shuffled_choice])
def test_a_chosen_object_is_its_original(function):
    compiled = plait.jit(function, strict=True)
    for x in (X, -X):
        check(function, x, compiled=compiled)


def copied_with_its_original(x):
    first = Particle(x[1])
    own, chosen = copy.deepcopy([first, first if x[0] > 0 else Particle(x[2])])
    own.value = 7.0
    return chosen.value


def copied_with_its_array(x):
    first = x * 2
    own, chosen = copy.deepcopy([first, first if x[0] > 0 else x * 3])
    own[0] = 7.0
    return chosen[0]


def given_a_shape(x):
    first, second = x * 2, x * 3
    chosen = first if x[0] > 0 else second
    chosen.shape = (3, 1)
    return first.shape


def made_read_only(x):
    first, second = x * 2, x * 3
    chosen = first if x[0] > 0 else second
    first.flags.writeable = False
    return chosen.flags.writeable


def read_only_on_one_path(x):
    chosen = np.broadcast_to(x, (1, 3))[0] if x[0] > 0 else x * 3
    try:
        chosen[0] = 9
    except ValueError:
        return x[0]
    return chosen[0]


def with_gaps(x):
    chosen = (x * 2)[::2] if x[0] > 0 else (x * 3)[::2]
    chosen.ravel()[0] = 9
    return chosen[0]


def with_gaps_in_a_list(x):
    rows = [(x * v)[::2] for v in x if v > 0]
    rows[0].ravel()[0] = 9
    return rows[0][0]


@pytest.mark.parametrize(
    "function",
    [
        *(copied_with_its_original, copied_with_its_array, given_a_shape, made_read_only),
        *(read_only_on_one_path, with_gaps, with_gaps_in_a_list),
    ],
)
def test_what_a_copy_cannot_show_is_left_to_python(function):
    compiled = plait.jit(function)
    for x in (X, -X):
        assert compiled(x.copy()) == function(x.copy())


def test_a_list_sees_a_write_to_an_array_that_two_objects_share():
    def first_kept(x, particles, other):
        kept = [p for p, v in zip(particles, x) if v > 0]
        other.value += 10
        return kept[0].value[0]

    shared = np.zeros(3)
    assert plait.jit(first_kept)(X, [Particle(shared), Particle(np.ones(3))], Particle(shared)) == 10


def test_two_objects_with_one_namespace():
    def bumped(first, second):
        first.value += 1
        return second.value

    first, second = Particle(1.0), Particle(1.0)
    second.__dict__ = first.__dict__
    assert plait.jit(bumped)(first, second) == 2


def test_a_lookup_that_a_class_gains_between_calls():
    class Late(types.SimpleNamespace):
        pass

    compiled, late = plait.jit(lambda x, late: x * late.value), Late(value=1.0)
    assert compiled(2.0, late) == 2
    Late.__getattribute__ = lambda self, name: 6.0 if name == "value" else object.__getattribute__(self, name)
    assert compiled(2.0, late) == 12


class Kinetics:
    def __init__(self, constant):
        self.constant, self.rate = constant, self.linear

    def linear(self, t):
        return self.constant * t


class Counted:
    made = 0

    def __new__(cls):
        Counted.made += 1
        return super().__new__(cls)


def copied_with_its_bound_method(x):
    twin = copy.deepcopy(original := Kinetics(2.0))
    twin.constant = x[0]
    return twin.rate(x[1]), original.rate(x[1]), copy.copy(twin).rate(1.0)


def copied_with_its_keys(x):
    first = Particle(x[0])
    twin, graph, members = copy.deepcopy((first, {first: 1}, {first}))
    twin.value += 1
    return twin in graph, first in graph, twin in members, first.value


def copied_with_its_parent(x):
    parent = Particle([])
    parent.value.append(Particle(parent))
    twin = copy.deepcopy(parent)
    return twin.value[0].value is twin, twin is parent


def copied_with_its_arguments(x):
    weights, log = x * 1, []
    weigh, note = copy.deepcopy((functools.partial(np.dot, weights), log.append))
    weights *= 2
    note(1)
    return weigh(x), log


@pytest.mark.parametrize(
    "function",
    [copied_with_its_bound_method, copied_with_its_keys, copied_with_its_parent, copied_with_its_arguments],
)
def test_a_deep_copy_reaches_what_pythons_does(function):
    check(function, X)


def copy_of_a_record(x):
    table = np.zeros(2, [("a", float)])
    row = copy.copy(table[1])
    table["a"] = x[0]
    return row["a"]


def copy_of_an_iterator(x):
    twin = copy.copy(items := iter([1, 2]))
    return next(twin), next(items)


def copy_of_a_counted_object(x):
    before = Counted.made
    copy.deepcopy(Counted())
    return Counted.made - before


@pytest.mark.parametrize("function", [copy_of_a_record, copy_of_an_iterator, copy_of_a_counted_object])
def test_what_cannot_be_copied_is_not_shared_instead(function):
    with pytest.raises(plait.CompileError, match="copying"):
        plait.jit(function, strict=True)(X)
    check(function, X, compiled=plait.jit(function))
