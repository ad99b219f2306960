"""Fit the polynomials of `plait.backends.scalar.maths` and rewrite its `coefficients.py`.

Run it as `python tools/fit_polynomials.py`. Each fit is a weighted minimax one, by Remez's exchange on a
grid. Coefficients are rounded one at a time, and the rest are fitted again to absorb the rounding.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore[import-untyped]

OUTPUT = Path(__file__).resolve().parent.parent / "src/plait/backends/scalar/maths/coefficients.py"
PRECISIONS = {"float": 24, "double": 53}
GRID_POINTS = 300
mp.mp.dps = 60

Curve = Callable[[Any], Any]


class Fit(NamedTuple):
    name: str
    formula: str
    function: Curve  # what the polynomial approximates
    weight: Curve  # the relative error in the formula's result, per unit of error in the polynomial
    interval: tuple[float, float]
    terms: dict[str, int]


def odd_series(name: str, formula: str, whole: Curve, limit: float, terms: dict[str, int]) -> Fit:
    """whole(x) = x + x**3 P(x**2)."""

    def ratio(z: Any) -> Any:
        return whole(mp.sqrt(z)) / mp.sqrt(z)

    return Fit(name, formula, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), (0, limit**2), terms)


def even_series(name: str, formula: str, whole: Curve, limit: float, terms: dict[str, int]) -> Fit:
    """whole(x) = 1 + x**2 P(x**2)."""
    return odd_series(name, formula, lambda x: x * whole(x), limit, terms)


def atanh_ratio(z: Any) -> Any:
    return mp.atanh(mp.sqrt(z)) / mp.sqrt(z)


def erf_ratio(z: Any) -> Any:
    return mp.erf(mp.sqrt(z)) / mp.sqrt(z)


def erf_tail(limit: float, floor: float, terms: dict[str, int]) -> Fit:
    # The floor keeps erfc roughly right even where it no longer shows in erf.
    return Fit(
        "ERF_TAIL",
        "erf(1 + t) = 1 - 2**P(t)",
        lambda t: mp.log(mp.erfc(1 + t), 2),
        lambda t: mp.ln2 * (mp.erfc(1 + t) + floor),
        (0, limit - 1),
        terms,
    )


def both(single: int, double: int) -> dict[str, int]:
    return {"float": single, "double": double}


HALF_LN2 = (-0.3467, 0.3467)
LOG_QUOTIENT_SQUARED = (0, 0.1716**2)
QUARTER_PI = 0.8  # the quadrant of a large argument is rounded, so the remainder overshoots a little

FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r + r**2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.exp(r),
        HALF_LN2,
        both(5, 10),
    ),
    Fit(
        "EXPM1",
        "expm1(r) = r + r**2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        HALF_LN2,
        both(6, 11),
    ),
    Fit("EXP2", "2**r = 1 + r P(r)", lambda r: (2**r - 1) / r, lambda r: r / 2**r, (-0.5, 0.5), both(6, 11)),
    even_series("COTH", "r coth(r) = 1 + r**2 P(r**2)", lambda r: r * mp.coth(r), 0.6, both(3, 8)),
    Fit(
        "LOG1P",
        "log(1 + f) = f + f**2 P(f)",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: f**2 / mp.log1p(f),
        (-0.2929, 0.4143),
        {"float": 9},
    ),
    Fit(
        "ATANH",
        "2 atanh(s) = 2 s + s**3 P(s**2)",
        lambda z: 2 * (atanh_ratio(z) - 1) / z,
        lambda z: z / 2,
        LOG_QUOTIENT_SQUARED,
        {"double": 7},
    ),
    Fit(
        "ATANH_LONG",
        "atanh(s) = s + s**3 / 3 + s**5 P(s**2)",
        lambda z: (atanh_ratio(z) - 1 - z / 3) / z**2,
        lambda z: z**2,
        LOG_QUOTIENT_SQUARED,
        {"double": 8},
    ),
    Fit(
        "LOG2_SHORT",
        "2 atanh(s) / log(2) = s P(s**2), accurate enough for a float32 power",
        lambda z: 2 * atanh_ratio(z) / mp.ln2,
        lambda z: mp.ln2 / 2,
        LOG_QUOTIENT_SQUARED,
        {"double": 5},
    ),
    Fit(
        "INVERSE_CBRT",
        "(1 + f) ** (-1 / 3) = P(f), as a first estimate",
        lambda f: 1 / mp.cbrt(1 + f),
        lambda f: mp.cbrt(1 + f),
        (-0.2929, 0.4143),
        both(5, 5),
    ),
    odd_series("SIN", "sin(r) = r + r**3 P(r**2)", mp.sin, QUARTER_PI, both(3, 6)),
    even_series("COS", "cos(r) = 1 + r**2 P(r**2)", mp.cos, QUARTER_PI, both(4, 7)),
    even_series("COT", "r cot(r) = 1 + r**2 P(r**2)", lambda r: r * mp.cot(r), QUARTER_PI, both(4, 9)),
    odd_series("ATAN", "atan(q) = q + q**3 P(q**2)", mp.atan, 0.5, both(5, 12)),
    odd_series("ASIN", "asin(s) = s + s**3 P(s**2)", mp.asin, 0.5, both(5, 13)),
    Fit(
        "ERF",
        "erf(x) = x + x P(x**2)",
        lambda z: erf_ratio(z) - 1,
        lambda z: 1 / erf_ratio(z),
        (0, 1),
        both(7, 12),
    ),
    erf_tail(4, 1e-7, {"float": 7}),
    erf_tail(6, 1e-16, {"double": 19}),
]


def minimax(rows: list[list[Any]], goals: list[Any]) -> list[Any]:
    """The vector c that minimises the largest |row . c - goal|."""
    size = len(rows[0]) + 1
    reference = [(2 * k + 1) * len(rows) // (2 * size) for k in range(size)]
    for _ in range(50):
        system = mp.matrix([[*rows[point], (-1) ** k] for k, point in enumerate(reference)])
        *solution, level = mp.lu_solve(system, [goals[point] for point in reference])
        errors = [mp.fdot(row, solution) - goal for row, goal in zip(rows, goals)]
        sizes = [abs(error) for error in errors]
        if max(sizes) < 1.01 * abs(level):
            return solution
        candidates = [point for point, error in enumerate(sizes) if error > (1 - 1e-12) * abs(level)]
        runs = itertools.groupby(candidates, key=[error > 0 for error in errors].__getitem__)
        reference = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(reference) > size:
            reference.pop(0 if sizes[reference[0]] < sizes[reference[-1]] else -1)
    raise ArithmeticError("the exchange did not converge")


def rounded(value: Any, element: str) -> float:
    with mp.workprec(PRECISIONS[element]):
        return float(+value)


def solve(fit: Fit, element: str) -> tuple[list[float], float]:
    """The coefficients from the constant term up, and their worst error in units of epsilon."""
    low, high = fit.interval
    angles = [mp.pi * (k + 0.5) / GRID_POINTS for k in range(GRID_POINTS)]
    grid = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    weights = [abs(fit.weight(x)) for x in grid]
    goals = [weight * fit.function(x) for x, weight in zip(grid, weights)]
    coefficients = []
    for remaining in range(fit.terms[element], 0, -1):
        rows = [[weight * x**k for k in range(remaining)] for x, weight in zip(grid, weights)]
        coefficients.append(rounded(minimax(rows, goals)[0], element))
        goals = [goal - weight * coefficients[-1] for goal, weight in zip(goals, weights)]
        # Dividing the rest by x keeps the weight positive, which the exchange needs.
        goals = [goal * mp.sign(x) for goal, x in zip(goals, grid)]
        weights = [weight * abs(x) for weight, x in zip(weights, grid)]
    return coefficients, float(max(map(abs, goals)) * 2 ** (PRECISIONS[element] - 1))


def parts(value: Any, element: str, count: int) -> list[float]:
    """Floats of decreasing size whose sum is nearest to `value`."""
    found: list[float] = []
    for _ in range(count):
        found.append(rounded(value - mp.fsum(found), element))
    return found


def entry(element: str, values: list[float], remark: str = "") -> list[str]:
    rows = [" ".join(f"{value!r}," for value in values[k : k + 4]) for k in range(0, len(values), 4)]
    return [f'    "{element}": ({remark}', *(f"        {row}" for row in rows), "    ),"]


def main() -> None:
    lines = [
        '"""Written by tools/fit_polynomials.py. Polynomials run from the constant term up."""',
        "",
        "# fmt: off",
    ]
    for (name, formula), fits in itertools.groupby(FITS, key=lambda fit: (fit.name, fit.formula)):
        lines += [f"# {formula}", f"{name} = {{"]
        for fit in fits:
            for element in fit.terms:
                coefficients, error = solve(fit, element)
                lines += entry(element, coefficients, f"  # error {error:.2g} epsilon")
        lines += ["}", ""]
    lines.append("# Constants as sums of floats.")
    for name, value, count in [
        ("LN2", mp.ln2, 2),
        ("LOG2_E", 1 / mp.ln2, 2),
        ("LOG10_2", mp.log10(2), 2),
        ("LOG10_E", 1 / mp.ln10, 2),
        ("THIRD", mp.mpf(1) / 3, 2),
        ("HALF_PI", mp.pi / 2, 3),
    ]:
        sums = [f'    "{element}": {tuple(parts(value, element, count))},' for element in PRECISIONS]
        lines += [f"{name} = {{", *sums, "}"]
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
