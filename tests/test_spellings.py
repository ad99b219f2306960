"""Every spelling of the benchmarks does what NumPy does, when it is planned as if it were large."""

import pytest
import tiny
from oracle import check

from benchmarks.spellings.families import FAMILIES


@pytest.mark.parametrize(
    ("function", "family"),
    [pytest.param(x, family, id=x.__name__) for family in FAMILIES for x in family.spellings],
)
def test_spelling_matches_numpy(function, family):
    check(function, *family.arguments(27), rtol=1e-13, compiled=tiny.jit(function))
