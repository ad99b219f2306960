"""Integer expressions for shapes and indices, and what can be proved about them.

A `Size` is a Python int, or a polynomial over symbols, floor divisions, minima and maxima. The normal form
is unique enough that `==` decides most equalities. A remainder is written `a - b * (a // b)`, so that
splitting an index and flattening it again cancels.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TypeAlias

from plait.ir import memos

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
TYPICAL_SIZE = 256  # stands in for a run-time value in cost estimates
_PROOF_DEPTH = 12
_REPEATS = {"div": 2, "min": 1, "max": 1}  # a proof goes through a dividend more than once
_NO_SYMBOLS: frozenset[Symbol] = frozenset()
_serials = itertools.count()

Size: TypeAlias = "int | Poly"
Shape: TypeAlias = "tuple[Size, ...]"
Atom: TypeAlias = "Symbol | Apply"
Monomial: TypeAlias = "tuple[Atom, ...]"


class Symbol:
    """An integer known only at run time. Its bounds are inclusive, and mention only older symbols."""

    __slots__ = ("applications", "hint", "lower", "order", "upper")

    def __init__(self, lower: Size | None = None, upper: Size | None = None, hint: int | None = None):
        self.order = (next(_serials), 0)
        self.lower, self.upper, self.hint = lower, upper, hint
        self.applications: dict[tuple[str, Size, Size], Apply] | None = None

    @property
    def size(self) -> Poly:
        return Poly({(self,): 1})


class Apply:
    """`left // right`, `min` or `max`. Equal applications are one object."""

    __slots__ = ("kind", "left", "order", "right", "symbols", "weight")

    def __init__(self, kind: str, left: Size, right: Size, newest: Symbol) -> None:
        self.kind, self.left, self.right = kind, left, right
        self.symbols = symbols(left) | symbols(right)
        self.order = (newest.order[0], next(_serials))
        self.weight = 1 + _REPEATS[kind] * (weight(left) + weight(right))


age: Callable[[Atom], tuple[int, int]] = operator.attrgetter("order")
"""A sort key that is the same in every process, unlike an object's address."""


def _normal(terms: dict[Monomial, int]) -> Size:
    if 0 in terms.values():
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not terms:
        return 0
    return terms[()] if len(terms) == 1 and () in terms else Poly(terms)


def terms_of(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, Poly) else {(): size}


def _add(terms: dict[Monomial, int], size: Size, times: int) -> dict[Monomial, int]:
    """Adds a multiple of a size to these terms, in place."""
    if not isinstance(size, Poly):
        if size:
            terms[()] = terms.get((), 0) + size * times
        return terms
    for monomial, factor in size.terms.items():
        terms[monomial] = terms.get(monomial, 0) + factor * times
    return terms


class Poly:
    __slots__ = ("_hash", "_symbols", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._symbols: frozenset[Symbol] | None = None

    def __eq__(self, other: object) -> bool:
        return type(other) is Poly and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __bool__(self) -> bool:
        raise TypeError("a symbolic size has no truth value")

    def __add__(self, other: Size) -> Size:
        if type(other) is not Poly and other == 0:
            return self
        return _normal(_add(self.terms.copy(), other, 1))

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, Poly):
            return self if other == 1 else _normal({m: factor * other for m, factor in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for (first, a), (second, b) in itertools.product(self.terms.items(), other.terms.items()):
            monomial = tuple(sorted(first + second, key=age))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return _normal(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        if type(other) is not Poly and other == 0:
            return self
        return _normal(_add(self.terms.copy(), other, -1))

    def __rsub__(self, other: int) -> Size:
        return _normal(_add({(): other} if other != 0 else {}, self, -1))

    def __floordiv__(self, other: Size) -> Size:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * floor_divide(self, other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * floor_divide(other, self)

    def __repr__(self) -> str:
        return show(self, lambda symbol: f"s{symbol.order[0]}")


def ordered_terms(size: Size) -> list[tuple[Monomial, int]]:
    terms = list(terms_of(size).items())
    if len(terms) > 1:
        terms.sort(key=lambda term: (not term[0], *map(age, term[0])))
    return terms


def show(size: Size, name: Callable[[Symbol], str]) -> str:
    def atom_text(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return name(atom)
        return f"{atom.kind}({show(atom.left, name)}, {show(atom.right, name)})"

    text = ""
    for monomial, factor in ordered_terms(size):
        factors = [str(abs(factor))] * (abs(factor) != 1 or not monomial) + [atom_text(a) for a in monomial]
        text += (" - " if factor < 0 else " + ") + "*".join(factors)
    return text[3:] if text[1] == "+" else "-" + text[3:]


def symbols(size: Size) -> frozenset[Symbol]:
    if not isinstance(size, Poly):
        return _NO_SYMBOLS
    if size._symbols is None:
        found: list[Symbol] = []
        for monomial in size.terms:
            for atom in monomial:
                if isinstance(atom, Apply):
                    found += atom.symbols
                else:
                    found.append(atom)
        size._symbols = frozenset(found)
    return size._symbols


def all_symbols(sizes: Iterable[Size | None]) -> frozenset[Symbol]:
    found = _NO_SYMBOLS
    for size in sizes:
        if type(size) is Poly:
            own = size._symbols or symbols(size)
            found = found | own if found else own
    return found


def weight(size: Size) -> int:
    """Roughly the work of writing it out, or of proving something of it."""
    atoms = (atom for monomial in terms_of(size) for atom in monomial)
    return sum(atom.weight if isinstance(atom, Apply) else 1 for atom in atoms)


def mentions(size: Size, symbol: Symbol) -> int:
    """The factor by which the weight of what replaces the symbol adds to the size's."""
    if symbol not in symbols(size):
        return 0
    return sum(
        _REPEATS[atom.kind] * (mentions(atom.left, symbol) + mentions(atom.right, symbol))
        if isinstance(atom, Apply)
        else atom is symbol
        for monomial in terms_of(size)
        for atom in monomial
    )


def is_linear(size: Size, variables: frozenset[Symbol]) -> bool:
    """Whether it is a sum of multiples of these symbols, and of what does not depend on them."""
    for monomial in terms_of(size):
        varying = [x for x in monomial if (x.symbols & variables if isinstance(x, Apply) else x in variables)]
        if len(varying) > 1 or any(isinstance(atom, Apply) for atom in varying):
            return False
    return True


def as_symbol(size: Size) -> Symbol | None:
    """The symbol that this size is, if it is nothing more."""
    if isinstance(size, Poly) and len(size.terms) == 1:
        ((monomial, factor),) = size.terms.items()
        if factor == 1 and len(monomial) == 1 and isinstance(monomial[0], Symbol):
            return monomial[0]
    return None


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def total(sizes: Iterable[Size]) -> Size:
    result: Size = 0
    for size in sizes:
        result = result + size
    return result


def dot(left: Iterable[Size], right: Iterable[Size]) -> Size:
    terms: dict[Monomial, int] = {}
    for a, b in zip(left, right):
        _add(terms, a * b, 1) if isinstance(b, Poly) else _add(terms, a, b)
    return _normal(terms)


def _apply(kind: str, left: Size, right: Size) -> Size:
    newest = max(symbols(left) | symbols(right), key=age)
    if newest.applications is None:
        newest.applications = {}
    known = newest.applications
    atom = known.get((kind, left, right)) or (known.get((kind, right, left)) if kind != "div" else None)
    if atom is None:
        atom = known[kind, left, right] = Apply(kind, left, right, newest)
    return Poly({(atom,): 1})


def minimum(left: Size, right: Size) -> Size:
    return left if at_most(left, right) else right if at_most(right, left) else _apply("min", left, right)


def maximum(left: Size, right: Size) -> Size:
    return right if at_most(left, right) else left if at_most(right, left) else _apply("max", left, right)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def long_divide(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    lead, scale = max(terms_of(divisor).items(), key=lambda t: (len(t[0]), [age(atom) for atom in t[0]]))
    quotient: Size = 0
    while True:
        steps = {
            rest: factor // scale
            for monomial, factor in terms_of(dividend).items()
            if (rest := _without(monomial, lead)) is not None and (factor % scale == 0 or not monomial)
        }
        step = _normal(steps)
        if step == 0:
            return quotient, dividend
        quotient, dividend = quotient + step, dividend - step * divisor


def floor_divide(dividend: Size, divisor: Size) -> Size:
    """Python's `//`, except that dividing by zero gives an arbitrary value: only empty arrays do it."""
    if divisor == 0:
        return 0
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    return _quotient(dividend, divisor)


@memos.latest(1024, typed=True)
def _quotient(dividend: Size, divisor: Size) -> Size:
    if at_most(0, dividend) and at_most(dividend + 1, divisor):
        return 0
    quotient, rest = long_divide(dividend, divisor)
    if rest == 0 or (at_most(0, rest) and at_most(rest + 1, divisor)):
        return quotient
    if isinstance(divisor, Poly) and len(divisor.terms) > 1:
        return _apply("div", dividend, divisor)
    if isinstance(rest, int) and isinstance(divisor, int):
        return quotient + rest // divisor
    if isinstance(divisor, int) and divisor > 0:  # (4 * i + j) // 12 is i // 3, if j is below 4
        for unit in sorted({math.gcd(divisor, factor) for factor in terms_of(rest).values()} - {1, divisor}):
            units, spare = long_divide(rest, unit)
            if at_most(0, spare) and at_most(spare + 1, unit):
                return quotient + floor_divide(units, divisor // unit)
    return quotient + _apply("div", rest, divisor)


def ceil_divide(dividend: Size, divisor: Size) -> Size:
    return floor_divide(dividend + divisor - 1, divisor)


def span(extent: Size, length: Size, position: Size) -> tuple[Size, Size]:
    """The start and the length of one of the pieces of this length that an extent is cut into."""
    is_even = isinstance(extent, int) and isinstance(length, int) and extent % length == 0
    return position * length, length if is_even else minimum(length, extent - position * length)


_APPLY: dict[str, Callable[[Size, Size], Size]] = {"div": floor_divide, "min": minimum, "max": maximum}


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    if not isinstance(size, Poly) or values.keys().isdisjoint(size._symbols or symbols(size)):
        return size
    terms: dict[Monomial, int] = {}
    for monomial, factor in size.terms.items():
        term: Size = 1
        for atom in monomial:
            if isinstance(atom, Apply):
                value = _APPLY[atom.kind](substitute(atom.left, values), substitute(atom.right, values))
            else:
                value = atom.size if (given := values.get(atom)) is None else given
            term = value if len(monomial) == 1 else term * value
        if factor == 1 and len(size.terms) == 1 and isinstance(term, Poly):
            return term  # which may already know its hash and its symbols
        _add(terms, term, factor)
    return _normal(terms)


def substitute_all(sizes: Iterable[Size], values: Mapping[Symbol, Size]) -> Shape:
    return tuple([substitute(size, values) if isinstance(size, Poly) else size for size in sizes])


def _split(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`(factor, rest)` such that `size == factor * atom + rest`."""
    with_atom, rest = {}, {}
    for monomial, factor in terms_of(size).items():
        if atom in monomial:
            position = monomial.index(atom)
            with_atom[monomial[:position] + monomial[position + 1 :]] = factor
        else:
            rest[monomial] = factor
    return _normal(with_atom), _normal(rest)


def coefficient(size: Size, symbol: Symbol) -> Size | None:
    """How much `size` grows for each step of `symbol`, or None if it is not linear in it."""
    if symbol not in symbols(size):
        return 0
    factor, rest = _split(size, symbol)
    return None if symbol in symbols(factor) or symbol in symbols(rest) else factor


def at_most(left: Size, right: Size) -> bool:
    """Whether `left <= right` can be proved."""
    gap = right - left
    return _prove_nonnegative(gap, _PROOF_DEPTH) if isinstance(gap, Poly) else gap >= 0


def differ(left: Size, right: Size) -> bool:
    """Whether `left != right` can be proved."""
    return at_most(left + 1, right) or at_most(right + 1, left)


def least(size: Size, kept: Collection[Symbol]) -> Size | None:
    """A lower bound in terms of these symbols, from the bounds of the others."""
    while others := symbols(size).difference(kept):
        step = coefficient(size, symbol := max(others, key=age))
        if step is None or not (at_most(0, step) or at_most(step, 0)):
            return None
        if (bound := symbol.lower if at_most(0, step) else symbol.upper) is None:
            return None
        size = substitute(size, {symbol: bound})
    return size


def tighten(nonnegative: Size) -> None:
    """Narrows the bounds of its newest symbol, where that is linear."""
    symbol = max(symbols(nonnegative), key=age, default=None)
    if symbol is not None and (step := coefficient(nonnegative, symbol)) in (1, -1):
        bound, old = symbol.size - nonnegative * step, symbol.lower if step == 1 else symbol.upper
        tightest = bound if old is None else (maximum if step == 1 else minimum)(old, bound)
        symbol.lower, symbol.upper = (tightest, symbol.upper) if step == 1 else (symbol.lower, tightest)
        _forget_proofs()


@contextlib.contextmanager
def assuming(nonnegative: Iterable[Size]) -> Iterator[None]:
    """Tightens bounds for a while."""
    claims = [x for x in nonnegative if isinstance(x, Poly)]
    before = {x: (x.lower, x.upper) for x in (max(symbols(claim), key=age) for claim in claims)}
    try:
        for claim in claims:
            tighten(claim)
        yield
    finally:
        for symbol, bounds in before.items():
            symbol.lower, symbol.upper = bounds
        if before:
            _forget_proofs()


def _forget_proofs() -> None:
    _prove_nonnegative.cache_clear()
    _atom_interval.cache_clear()
    _quotient.cache_clear()


def _nonnegative(size: Size, depth: int) -> bool:
    return _prove_nonnegative(size, depth) if isinstance(size, Poly) else size >= 0


@memos.latest(4096)
def _prove_nonnegative(size: Poly, depth: int) -> bool:
    """Replace the newest atom by whichever of its bounds makes `size` smallest, and go on."""
    if depth == 0:
        return False

    def holds(claim: Size) -> bool:
        return _nonnegative(claim, depth - 1)

    atom = max(itertools.chain(*size.terms), key=age)
    factor, rest = _split(size, atom)
    rising = holds(factor)
    monotonic = rising or holds(-factor)
    if isinstance(atom, Symbol):
        bound = atom.lower if rising else atom.upper
        return monotonic and bound is not None and holds(factor * bound + rest)
    if atom.kind != "div":
        either_is_a_bound = monotonic and rising == (atom.kind == "max")
        choices = (holds(factor * choice + rest) for choice in (atom.left, atom.right))
        return any(choices) if either_is_a_bound else all(choices)
    if not monotonic or not holds(atom.right - 1):
        return False
    if holds(atom.left) and holds(rest if rising else factor * atom.left + rest):
        return True
    scaled_bound = atom.left - atom.right + 1 if rising else atom.left
    return holds(factor * scaled_bound + (rest + 1) * atom.right - 1)


def interval(size: Size) -> tuple[int, int]:
    """Constant bounds, cheap and loose."""
    low = high = 0
    for monomial, factor in terms_of(size).items():
        ends = (factor, factor)
        for atom in monomial:
            corners = [a * b for a in ends for b in _atom_interval(atom)]
            ends = (min(corners), max(corners))
        low, high = low + ends[0], high + ends[1]
    return low, high


def fits(size: Size) -> bool:
    """Whether it is sure to fit in 64 bits."""
    low, high = interval(size)
    return low >= INT64_MIN and high <= INT64_MAX


@memos.latest(1024)
def _atom_interval(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        low = INT64_MIN if atom.lower is None else interval(atom.lower)[0]
        high = INT64_MAX if atom.upper is None else interval(atom.upper)[1]
        return max(low, INT64_MIN), min(high, INT64_MAX)
    (left_low, left_high), (right_low, right_high) = interval(atom.left), interval(atom.right)
    if atom.kind != "div":
        pick = min if atom.kind == "min" else max
        return pick(left_low, right_low), pick(left_high, right_high)
    if right_low > 0:
        corners = [a // b for a in (left_low, left_high) for b in (right_low, right_high)]
        return min(corners), max(corners)
    largest = max(-left_low, left_high)
    return -largest, largest


def evaluate(size: Size, value_of: Callable[[Symbol], int]) -> int:
    return _evaluate(size, {symbol: value_of(symbol) for symbol in symbols(size)})


def _evaluate(size: Size, values: dict[Atom, Size]) -> int:
    result: Size = 0
    for monomial, factor in terms_of(size).items():
        term: Size = factor
        for atom in monomial:
            if isinstance(atom, Apply) and atom not in values:
                values[atom] = _APPLY[atom.kind](_evaluate(atom.left, values), _evaluate(atom.right, values))
            term *= values[atom]
        result += term
    assert isinstance(result, int)
    return result


def _typical(symbol: Symbol) -> int:
    if symbol.hint is not None:
        return symbol.hint
    if symbol.lower is not None and symbol.upper is not None:
        low, high = (evaluate(bound, _typical) for bound in (symbol.lower, symbol.upper))
        return (low + high) // 2 if high - low < 2**30 else max(low, TYPICAL_SIZE)
    return TYPICAL_SIZE


def estimate(*sizes: Size) -> int:
    """A likely value of the product of some extents, for cost models."""
    count = 1
    for size in sizes:
        if isinstance(size, Poly):
            count *= guess if (guess := evaluate(size, _typical)) > 0 else TYPICAL_SIZE
        elif size > 1:
            count *= size
    return count
