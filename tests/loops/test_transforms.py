"""A seeded sample of `make fuzz-loops`: transforms applied at random keep a program's results."""

import collections

from generated.transforms import TRANSFORMS, transform_disagreement

from plait.loops.analysis import dependence

SEEDS = range(150)


def test_every_transform_applies_somewhere_and_changes_no_result():
    applied = collections.Counter()
    for seed in SEEDS:
        assert transform_disagreement(seed, applied) is None
    assert set(applied) == set(TRANSFORMS)


def test_a_dependence_test_that_sees_nothing_is_caught(monkeypatch):
    monkeypatch.setattr(dependence, "distance", lambda *_: None)
    assert any(map(transform_disagreement, SEEDS))
